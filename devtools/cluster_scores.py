"""Score a clustering by the pairs of files that it puts together."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import pair_confusion_matrix


class PairwiseScores(NamedTuple):
    precision: float
    recall: float
    f1: float


def compute_pairwise_scores(
    expected_labels: Sequence[Hashable], actual_labels: Sequence[Hashable]
) -> PairwiseScores:
    """Score the pairs that share one of `actual_labels` against those of `expected_labels`."""
    counts = pair_confusion_matrix(np.array(expected_labels, str), np.array(actual_labels, str))
    correct_count = counts[1, 1]
    actual_count, expected_count = counts[:, 1].sum(), counts[1].sum()
    return PairwiseScores(
        float(correct_count / max(1, actual_count)),
        float(correct_count / expected_count),
        float(2 * correct_count / (actual_count + expected_count)),
    )
