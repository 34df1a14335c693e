"""Centre adaptation: move each visual word's centre to the mean of a collection's descriptors.

Adaptation needs only the stored sums and counts. It changes the centre that is subtracted from a
descriptor, but not the word to which the descriptor is assigned. Queries and images that are added
later must therefore also be assigned with the original centres.
"""

from collections.abc import Iterable

import numpy as np

from resight.numerics.arrays import Floats
from resight.vlad.encoding import Residuals

_ROUNDING_ERROR_PER_DESCRIPTOR = 1e-5


def centre_shift(collection: Iterable[Residuals]) -> Floats:
    """Return the (words, dims) offset from each centre to the mean of its descriptors.

    `collection` holds the residuals of each image. A word without descriptors has offset zero.
    """
    total_sums = np.zeros((), np.float64)
    total_counts = np.zeros((), np.float64)
    for residuals in collection:
        total_sums = total_sums + residuals.sums
        total_counts = total_counts + residuals.counts
    return np.asarray(total_sums / np.maximum(total_counts, 1)[..., None], np.float32)


def adapted(residuals: Residuals, shift: Floats) -> Floats:
    """Return the (..., words, dims) sums of `residuals` relative to centres moved by `shift`."""
    sums: Floats = residuals.sums - residuals.counts[..., None] * shift
    # If only this image uses a word, its sum is zero up to rounding error. Intra-normalisation
    # would scale that error to unit length, so it is cleared.
    squared_norms = np.einsum("...i,...i->...", sums, sums)
    sums[squared_norms < np.square(_ROUNDING_ERROR_PER_DESCRIPTOR * residuals.counts)] = 0
    return sums
