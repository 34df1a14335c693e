"""A visual vocabulary: cluster centres, called words, that quantise local descriptors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resight.arguments import (
    NonNegativeInteger,
    PositiveInteger,
    build_argument_error,
    validate_arguments,
)
from resight.errors import UsageError
from resight.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Vocabulary:
    """The centres of the visual words. A descriptor belongs to the word with the nearest centre."""

    centres: Floats  # (words, dims)

    @classmethod
    @validate_arguments
    def learn(cls, descriptors: Floats, words: PositiveInteger, seed: int = 0) -> Vocabulary:
        """Cluster (count, dims) `descriptors` into `words` centres with k-means."""
        import faiss

        _validate_descriptor_count(descriptors, words)
        kmeans = faiss.Kmeans(
            descriptors.shape[1],
            words,
            niter=20,
            seed=seed,
            min_points_per_centroid=1,
            max_points_per_centroid=2000,
        )
        kmeans.train(np.ascontiguousarray(descriptors, np.float32))
        return cls(kmeans.centroids)

    @classmethod
    @validate_arguments
    def random(
        cls, descriptors: Floats, words: PositiveInteger, seed: NonNegativeInteger = 0
    ) -> Vocabulary:
        """Sample `words` of the (count, dims) `descriptors` as centres, without clustering.

        This is the paper's "no vocabulary" setting, which relies on adaptation to move the centres.
        """
        _validate_descriptor_count(descriptors, words)
        indices = np.random.default_rng(seed).choice(len(descriptors), words, replace=False)
        return cls(descriptors[indices].astype(np.float32))

    @property
    def words(self) -> int:
        """The number of visual words."""
        return len(self.centres)

    def assign(self, descriptors: Floats) -> Ints:
        """Return the (count,) index of the nearest centre to each of (count, dims) descriptors."""
        _validate_descriptor_shape(descriptors, self.centres.shape[1])
        # Minimising |x - c|^2 over the centres c is the same as maximising x.c - |c|^2 / 2.
        scores = descriptors @ self.centres.T
        scores -= self._half_squared_norms
        word_indices: Ints = scores.argmax(axis=1)
        return word_indices

    @cached_property
    def _half_squared_norms(self) -> Floats:
        return np.asarray(np.square(self.centres).sum(axis=1) / 2)


def _validate_descriptor_shape(descriptors: object, dims: int | None = None) -> None:
    requirement = f"a NumPy array of shape (count, {dims or 'dims'})"
    if not isinstance(descriptors, np.ndarray):
        raise build_argument_error("descriptors", requirement, descriptors)
    if descriptors.ndim != 2 or dims not in (None, descriptors.shape[1]):
        raise build_argument_error("descriptors", requirement, descriptors.shape)


def _validate_descriptor_count(descriptors: Floats, word_count: int) -> None:
    _validate_descriptor_shape(descriptors)
    if len(descriptors) < word_count:
        raise UsageError(
            f"`words` must be at most the number of descriptors, {len(descriptors)}, "
            f"got {word_count}."
        )
