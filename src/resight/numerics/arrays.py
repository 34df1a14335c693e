"""Array type aliases, and the vector operations that all layers share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Pixels = NDArray[Any]  # uint8, with shape (height, width, 3) for RGB or (height, width) for grey

_EPSILON = 1e-12  # prevents division by zero
_INT8_MAX = 127


def l2_normalise(vectors: Floats) -> Floats:
    """Scale `vectors`, of shape (..., dimensions), to unit length. Zero vectors stay zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    normalised: Floats = vectors / np.maximum(norms, _EPSILON)
    return normalised


def quantise_vectors(vectors: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Quantise `vectors`, of shape (..., dimensions), to int8.

    Return the codes and the scales, of shape (..., 1). Their product approximates `vectors`.
    """
    scales = np.abs(vectors).max(axis=-1, keepdims=True, initial=_EPSILON) / _INT8_MAX
    return np.rint(vectors / scales).astype(np.int8), scales.astype(np.float32)


def pack_vectors(vectors: Floats) -> list[bytes]:
    """Serialise each row of the unit `vectors` as int8. Normalisation later restores the scale."""
    codes, _ = quantise_vectors(vectors)
    return [row.tobytes() for row in codes]


def unpack_vectors(codes: Ints) -> Floats:
    """Return the float32 unit vectors for int8 `codes` of shape (..., dimensions)."""
    return l2_normalise(codes.astype(np.float32))
