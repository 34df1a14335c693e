"""VLAD encoding: aggregate a set of local descriptors to one vector.

A residual is a descriptor minus the centre of its nearest visual word. A block is the sum of the
residuals of one word. A VLAD is the concatenation of all blocks, normalised.
"""

from typing import Literal, NamedTuple

import numpy as np

from resight.errors import UsageError
from resight.numerics.arrays import Floats, Ints, l2_normalise
from resight.vlad.vocabulary import Vocabulary

Normalisation = Literal["l2", "ssr", "intra"]


class Residuals(NamedTuple):
    """The sum of the residuals and the number of descriptors, per visual word."""

    sums: Floats  # (..., words, dims)
    counts: Floats  # (..., words)

    def total(self) -> Residuals:
        """Sum over the first axis, for example to combine the cells of an image."""
        return Residuals(self.sums.sum(axis=0), self.counts.sum(axis=0))


def accumulate(
    vocabulary: Vocabulary, descriptors: Floats, groups: Ints | None = None, group_count: int = 1
) -> Residuals:
    """Sum the residuals of (count, dims) `descriptors` per word of `vocabulary`.

    `groups` optionally gives each descriptor an index below `group_count`. Each group is then
    summed separately, and the result has a first axis of length `group_count`.
    """
    word_count, dims = vocabulary.centres.shape
    block_indices = vocabulary.assign(descriptors)
    if groups is not None:
        block_indices = block_indices + groups * word_count
    counts = np.bincount(block_indices, minlength=group_count * word_count)
    occupied = np.flatnonzero(counts)

    # Sorting makes the descriptors of each block contiguous, as `reduceat` requires.
    sorted_descriptors = descriptors[np.argsort(block_indices, kind="stable")]
    block_starts = np.cumsum(counts)[occupied] - counts[occupied]
    descriptor_sums = np.add.reduceat(sorted_descriptors, block_starts, axis=0)

    float_counts = counts.astype(np.float32)
    centres = vocabulary.centres[occupied % word_count]
    sums = np.zeros((len(counts), dims), np.float32)
    sums[occupied] = descriptor_sums - float_counts[occupied, None] * centres
    shape = (word_count,) if groups is None else (group_count, word_count)
    return Residuals(sums.reshape(*shape, dims), float_counts.reshape(shape))


def normalise(blocks: Floats, method: Normalisation = "intra") -> Floats:
    """Flatten (..., words, dims) residual sums to (..., words * dims) unit vectors.

    `method` selects the step before the final L2 normalisation:

    - "intra" L2-normalises each block, so that a repeated pattern cannot dominate the vector.
    - "ssr" takes the signed square root of each element, which only reduces that effect.
    - "l2" does nothing.
    """
    if method == "intra":
        blocks = l2_normalise(blocks)
    elif method == "ssr":
        blocks = np.sign(blocks) * np.sqrt(np.abs(blocks))
    elif method != "l2":
        raise UsageError(f"`method` must be 'intra', 'ssr' or 'l2', got {method!r}.")
    *batch_shape, word_count, dims = blocks.shape
    return l2_normalise(blocks.reshape(*batch_shape, word_count * dims))


def encode(vocabulary: Vocabulary, descriptors: Floats, method: Normalisation = "intra") -> Floats:
    """Return the (words * dims,) VLAD of (count, dims) `descriptors`, normalised by `method`."""
    return normalise(accumulate(vocabulary, descriptors).sums, method)
