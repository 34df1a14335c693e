"""Refine the similarities of video-level vectors with the other videos of their collection.

*Centring* subtracts what all videos have in common. *Whitening* attenuates the few directions of
large variance, so that a video's nearest neighbours share its details. *Neighbour expansion* then
moves each vector towards its neighbours, which joins different recordings of one event.

`scripts/fit_reranking.py` prints the scores of other values of the constants.
"""

from dataclasses import dataclass

import numpy as np

from resight.numerics.arrays import Floats, l2_normalise

BACKGROUND_SAMPLE_SIZE = 256  # videos
MEAN_PRIOR_COUNT = 4  # zero vectors that join the sample, which shrinks the mean of a small one
SCALE_PRIOR_COUNT = 16  # likewise, vectors whose elements all have the same variance
WHITENING_VARIANCE = 0.015  # a direction with this fraction of the variance has its energy halved
NEIGHBOUR_COUNT = 20
NEIGHBOUR_EXPONENT = 2  # a neighbour's weight is this power of its similarity
EXPANSION_ROUNDS = 4
DIRECT_WEIGHT = 0.2  # in the final score, of the similarity without expansion


@dataclass(frozen=True, slots=True)
class Background:
    """The centring and whitening of a collection, as a mean, scales and a low-rank linear map."""

    mean: Floats  # (dims,)
    scales: Floats  # (dims,) factors that equalise the variances of the elements
    directions: Floats  # (rank, dims), orthonormal
    gains: Floats  # (rank,); every other direction has a gain of 1

    @classmethod
    def fit(cls, sample: Floats, whiten: bool) -> Background:
        """Estimate the background from at most `BACKGROUND_SAMPLE_SIZE` (count, dims) unit vectors.

        A smaller `sample` has a proportionally weaker effect.
        """
        mean = sample.sum(axis=0) / (len(sample) + MEAN_PRIOR_COUNT)
        if not whiten:
            return cls(mean, np.ones_like(mean), sample[:0], mean[:0])
        squares = np.square(sample - mean)
        scales = (squares.sum(axis=0) + SCALE_PRIOR_COUNT * squares.mean()) ** -0.5
        centred = l2_normalise((sample - mean) * scales)
        # The Gram matrix is smaller than the scatter matrix, and has its non-zero eigenvalues.
        eigenvalues, eigenvectors = np.linalg.eigh(centred @ centred.T)
        variances = eigenvalues.clip(0) / BACKGROUND_SAMPLE_SIZE
        gains = (1 + variances / WHITENING_VARIANCE) ** -0.5
        return cls(mean, scales, l2_normalise(eigenvectors.T @ centred), gains)

    def transform_vectors(self, vectors: Floats) -> Floats:
        """Return the centred, whitened and L2-normalised (..., dims) `vectors`.

        NetVLAD's frame vectors have fewer dimensions than its video vectors, and are unchanged.
        """
        if vectors.shape[-1] != len(self.mean):
            return vectors
        return l2_normalise(self._apply_gains((vectors - self.mean) * self.scales))

    def transform_clips(self, clips: list[Floats]) -> list[Floats]:
        """Apply `transform_vectors` to each of the (frames, dims) `clips`, in one pass."""
        ends = np.cumsum([len(clip) for clip in clips])
        return np.split(self.transform_vectors(np.vstack(clips)), ends[:-1])

    def compute_probe(self, query: Floats) -> Floats:
        """Return a unit vector with which an index of untransformed vectors can be searched.

        Its inner product with a vector equals their transformed similarity to `query`, except
        for a constant offset and for the normalisation of that vector.
        """
        return l2_normalise(self._apply_gains(self.transform_vectors(query)) * self.scales)

    def _apply_gains(self, vectors: Floats) -> Floats:
        corrections = ((vectors @ self.directions.T) * (self.gains - 1)) @ self.directions
        result: Floats = vectors + corrections
        return result


def expand_neighbours(vectors: Floats, pool_size: int) -> Floats:
    """Move each of the (count, dims) unit `vectors` towards its nearest neighbours.

    Only the first `pool_size` rows can be neighbours, so the time is linear in `count`, and a
    row's result does not depend on any row after the pool.
    """
    pool_size = min(pool_size, len(vectors))
    rank_weights = np.linspace(1, 0, NEIGHBOUR_COUNT, endpoint=False, dtype=np.float32)[:pool_size]
    for _ in range(EXPANSION_ROUNDS):
        pool = vectors[:pool_size]
        similarities = (vectors @ pool.T).clip(0)
        np.fill_diagonal(similarities, 0)
        nearest = np.argsort(-similarities, axis=1)[:, :NEIGHBOUR_COUNT]
        nearest_similarities = np.take_along_axis(similarities, nearest, axis=1)
        weights = np.zeros_like(similarities)
        neighbour_weights = rank_weights * nearest_similarities**NEIGHBOUR_EXPONENT
        np.put_along_axis(weights, nearest, neighbour_weights, axis=1)
        vectors = l2_normalise(vectors + weights @ pool)
    return vectors


def blend_similarities(direct: Floats, expanded: Floats) -> Floats:
    """Return the final scores. The `direct` similarities order the videos within one event."""
    scores: Floats = DIRECT_WEIGHT * direct + (1 - DIRECT_WEIGHT) * expanded
    return scores
