"""Evaluate a logistic regression that `scripts/fit_classifier.py` exports."""

from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats


class LogisticModel(NamedTuple):
    """A linear binary classifier. The field names are keys in the `.npz` files."""

    weights: Floats  # (features,)
    intercept: Floats  # a scalar

    def predict_probability(self, features: Floats) -> float:
        """Return the probability of the positive class for one vector of `features`."""
        log_odds = features @ self.weights + self.intercept
        return float(1 + np.tanh(log_odds / 2)) / 2  # the logistic function, without overflow
