"""A recipe's fitted parameters, and their serialisation as named arrays.

The array `centres` is the vocabulary. A projection NAME is three arrays: `NAME.mean`,
`NAME.matrix` (int8) and `NAME.steps` (the quantisation step of each matrix column).
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from resight.numerics.arrays import Floats, quantise_vectors
from resight.vlad.projection import Projection
from resight.vlad.vocabulary import Vocabulary


class RecipeParameters:
    """A vocabulary and named projections. A new instance is empty, for fitting to fill in."""

    def __init__(self) -> None:
        self.vocabulary = Vocabulary(np.zeros((0, 0), np.float32))
        self.projections: dict[str, Projection] = {}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> RecipeParameters:
        """Restore the parameters from the output of `iter_arrays`. Other keys are ignored."""
        parameters = cls()
        parameters.vocabulary = Vocabulary(arrays["centres"])
        projection_names = [key.removesuffix(".mean") for key in arrays if key.endswith(".mean")]
        for name in projection_names:
            matrix = arrays[f"{name}.matrix"] * arrays[f"{name}.steps"]
            parameters.projections[name] = Projection(arrays[f"{name}.mean"], matrix)
        return parameters

    @classmethod
    def from_file(cls, path: Path) -> RecipeParameters:
        """Load the parameters from the .npz file at `path`."""
        with np.load(path) as arrays:
            return cls.from_arrays(arrays)

    def iter_arrays(self) -> Iterator[tuple[str, Floats]]:
        """Yield the (key, array) pairs to store. Matrices are int8, a quarter of float32's size."""
        yield "centres", self.vocabulary.centres
        for name, projection in self.projections.items():
            quantised_columns, steps = quantise_vectors(projection.matrix.T)
            yield f"{name}.mean", projection.mean
            yield f"{name}.matrix", np.ascontiguousarray(quantised_columns.T)
            yield f"{name}.steps", steps.T
