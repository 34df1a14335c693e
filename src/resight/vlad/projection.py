"""Dimensionality reduction by principal component analysis (PCA) with whitening."""

from dataclasses import dataclass

import numpy as np

from resight.arguments import PositiveInteger, validate_arguments
from resight.errors import UsageError
from resight.numerics.arrays import Floats, l2_normalise


@dataclass(frozen=True)
class Projection:
    """A callable that subtracts `mean`, multiplies by `matrix` and L2-normalises."""

    mean: Floats  # (dims,)
    matrix: Floats  # (dims, kept)

    @classmethod
    @validate_arguments
    def fit(cls, vectors: Floats, kept: PositiveInteger, shrinkage: float = 0.1) -> Projection:
        """Fit the first `kept` principal components of (count, dims) `vectors`, whitened.

        `shrinkage` times the mean variance is added to the variance of each component. This
        limits the amplification of weak components, which a small sample estimates poorly.
        """
        count, dims = vectors.shape
        max_kept = min(count - 1, dims)
        if kept > max_kept:
            raise UsageError(
                f"`kept` must be at most {max_kept} for {count} vectors of {dims} dimensions, "
                f"got {kept}."
            )
        mean = vectors.mean(axis=0)
        centred = vectors - mean
        # With fewer vectors than dimensions, the Gram matrix is smaller than the covariance
        # matrix and has the same non-zero eigenvalues.
        uses_gram_matrix = count < dims
        scatter = centred @ centred.T if uses_gram_matrix else centred.T @ centred
        eigenvalues, eigenvectors = np.linalg.eigh(scatter.astype(np.float64) / count)
        largest_first = slice(None, -kept - 1, -1)  # `eigh` sorts in ascending order
        components = eigenvectors[:, largest_first].astype(np.float32)
        if uses_gram_matrix:
            components = l2_normalise(components.T @ centred).T.astype(np.float32)
        variances = eigenvalues[largest_first].clip(1e-12) + shrinkage * eigenvalues.sum() / dims
        return cls(mean.astype(np.float32), (components / np.sqrt(variances)).astype(np.float32))

    def __call__(self, vectors: Floats) -> Floats:
        """Project (..., dims) `vectors` to (..., kept) unit vectors."""
        return l2_normalise((vectors - self.mean) @ self.matrix)
