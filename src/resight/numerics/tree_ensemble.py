"""Evaluate the gradient-boosted decision trees that `scripts/fit_*.py` export."""

from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, Ints


class TreeEnsemble(NamedTuple):
    """A binary classifier, stored as parallel arrays over the nodes of all its trees.

    Both children of a leaf are the leaf itself. The field names are keys in the `.npz` files.
    """

    roots: Ints  # the root node of each tree
    measure: Ints  # the index of the feature that each node tests
    threshold: Floats
    left: Ints  # the child for a feature value of at most `threshold`
    right: Ints
    value: Floats  # a leaf's contribution to the log-odds

    def predict_probability(self, features: Floats) -> float:
        """Return the probability of the positive class for one vector of `features`."""
        [log_odds] = self.predict_log_odds(features[None])
        return float(1 + np.tanh(log_odds / 2)) / 2  # the logistic function, without overflow

    def predict_log_odds(self, rows: Floats) -> Floats:
        """Return the log-odds of the positive class for each of the (examples, features) `rows`."""
        nodes = np.tile(self.roots, (len(rows), 1))  # the current node of each row in each tree
        row_indices = np.arange(len(rows))[:, None]
        while (self.left[nodes] != nodes).any():
            goes_left = rows[row_indices, self.measure[nodes]] <= self.threshold[nodes]
            nodes = np.where(goes_left, self.left[nodes], self.right[nodes])
        log_odds: Floats = self.value[nodes].sum(axis=1)
        return log_odds
