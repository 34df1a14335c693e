"""Convert the nine stored cells of an image to the 14 tile vectors that object search compares.

A tile is a square group of cells (see `resight.vlad.tiles`). Its code is its vector projected to
`CODE_DIMS` dimensions, which the tile index holds.

Unlike base vectors, tile vectors change: `resight adapt` replaces a library's `TileEncoder`.
Vectors from two different encoders must never be compared.
"""

import io
from dataclasses import dataclass

import numpy as np

from resight.features.cells import Cells
from resight.features.parameters import RecipeParameters
from resight.numerics.arrays import Floats, l2_normalise
from resight.vlad.adaptation import adapted
from resight.vlad.encoding import normalise
from resight.vlad.projection import Projection
from resight.vlad.tiles import sum_over_tiles, tile_residuals
from resight.vlad.vocabulary import Vocabulary

CODE_DIMS = 128
# The weight of the VLAD part in the dot product of two tile vectors that have a pooled part too.
_VLAD_WEIGHT = 0.5


@dataclass(frozen=True)
class TileEncoder:
    """The parameters with which one library encodes tiles."""

    vocabulary: Vocabulary  # assigns descriptors to words
    shift: Floats  # (words, dims) the adapted centres minus the vocabulary's centres
    code_projection: Projection  # projects a tile vector to its code

    @classmethod
    def from_parameters(cls, parameters: RecipeParameters) -> TileEncoder:
        """Return the recipe's default encoder, for a library that has not been adapted."""
        zero_shift = np.zeros_like(parameters.vocabulary.centres)
        return cls(parameters.vocabulary, zero_shift, parameters.projections["code"])

    @classmethod
    def from_bytes(cls, data: bytes) -> TileEncoder:
        """Deserialise the output of `to_bytes`."""
        with np.load(io.BytesIO(data)) as arrays:
            parameters = RecipeParameters.from_arrays(arrays)
            return cls(parameters.vocabulary, arrays["shift"], parameters.projections["code"])

    def to_bytes(self) -> bytes:
        """Serialise the encoder in .npz format. The projection matrix is quantised to int8."""
        parameters = RecipeParameters()
        parameters.vocabulary = self.vocabulary
        parameters.projections["code"] = self.code_projection
        stream = io.BytesIO()
        np.savez(stream, allow_pickle=False, shift=self.shift, **dict(parameters.iter_arrays()))
        return stream.getvalue()

    def encode_tiles(self, cells: Cells) -> Floats:
        """Return the (14, dims) tile vectors of `cells`, before `code_projection`."""
        return compute_tile_vectors(cells, self.shift)


def compute_tile_vectors(cells: Cells, shift: Floats) -> Floats:
    """Return (14, dims) unit vectors, with the centres moved by the (words, dims) `shift`.

    The last tile is the whole image.
    """
    vlads = normalise(adapted(tile_residuals(cells.residuals), shift))
    if not cells.pooled.size:
        return vlads
    pooled = l2_normalise(sum_over_tiles(cells.pooled))
    return np.hstack([vlads * _VLAD_WEIGHT**0.5, pooled * (1 - _VLAD_WEIGHT) ** 0.5])
