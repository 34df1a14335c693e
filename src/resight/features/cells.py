"""The cells of a key frame, which a library stores for object search, and their binary format.

A cell is one of the 3 x 3 parts of an image. A block is the sum of the residuals of one visual
word in one cell. Only occupied blocks, those with at least one descriptor, are stored.

The format is little-endian:

    header   4 float32: extent; 4 uint16: words, dims, occupied blocks, pooled dims
    indices  uint16 per block: cell * words + word
    counts   uint16 per block: the number of descriptors
    steps    float16 per block: the quantisation step
    sums     dims / 2 bytes per block: two 4-bit values per byte, high nibble first
    pooled   9 * pooled dims int8
"""

import struct
from dataclasses import dataclass

import numpy as np

from resight.errors import translate_unpack_errors
from resight.numerics.arrays import Floats, l2_normalise, quantise_vectors
from resight.records import Box
from resight.vlad.encoding import Residuals
from resight.vlad.tiles import CELL_COUNT

_HEADER = struct.Struct("<4f4H")
_BLOCK_METADATA_BYTES = 6  # the index, count and step of one block
_MAX_QUANTISED_VALUE = 7  # a nibble holds -7 to 7, offset by 7
_MIN_QUANTISATION_STEP = 1e-4
# (256, 2) the two quantised values that each byte holds.
_BYTE_TO_VALUES = (
    np.stack(np.divmod(np.arange(256), 16), axis=1).astype(np.float32) - _MAX_QUANTISED_VALUE
)


@dataclass(frozen=True, slots=True)
class Cells:
    """The VLAD statistics and pooled network features of the nine cells of one image."""

    extent: Box  # the area that the grid covers, in fractions of the image
    residuals: Residuals  # sums are (9, words, dims), and counts are (9, words)
    pooled: Floats  # (9, pooled dims) the network's last stage; 0 columns without a network

    def to_bytes(self) -> bytes:
        """Serialise the cells. The quantisation is lossy."""
        _, word_count, dims = self.residuals.sums.shape
        counts = self.residuals.counts.ravel()
        block_indices = np.flatnonzero(counts)
        sums = self.residuals.sums.reshape(-1, dims)[block_indices]
        max_magnitudes = np.abs(sums).max(axis=1, keepdims=True)
        steps = np.maximum(max_magnitudes / _MAX_QUANTISED_VALUE, _MIN_QUANTISATION_STEP)
        nibbles = (np.rint(sums / steps) + _MAX_QUANTISED_VALUE).astype(np.uint8)
        quantised_pooled, _ = quantise_vectors(self.pooled)
        sections = (
            block_indices.astype("<u2"),
            counts[block_indices].astype("<u2"),
            steps.astype("<f2"),
            nibbles[:, ::2] << 4 | nibbles[:, 1::2],
            quantised_pooled,
        )
        pooled_dims = self.pooled.shape[1]
        header = _HEADER.pack(*self.extent, word_count, dims, len(block_indices), pooled_dims)
        return header + b"".join(section.tobytes() for section in sections)

    @classmethod
    @translate_unpack_errors("the cells of a key frame")
    def from_bytes(cls, data: bytes) -> Cells:
        """Deserialise the output of `to_bytes`. Raise `DamageError` if `data` is malformed."""
        *extent, word_count, dims, block_count, pooled_dims = _HEADER.unpack_from(data)
        body = np.frombuffer(data, np.uint8, offset=_HEADER.size)
        sums_start = _BLOCK_METADATA_BYTES * block_count
        pooled_start = sums_start + dims // 2 * block_count
        expected_size = pooled_start + CELL_COUNT * pooled_dims
        if len(body) != expected_size:
            raise ValueError(f"expected {expected_size} bytes after the header, got {len(body)}")

        metadata = body[:sums_start].view("<u2").reshape(3, block_count)
        block_indices, block_counts, step_bits = metadata
        quantised_sums = _BYTE_TO_VALUES.take(body[sums_start:pooled_start], axis=0)
        steps = step_bits.view("<f2")[:, None]
        sums = np.zeros((CELL_COUNT * word_count, dims), np.float32)
        sums[block_indices] = quantised_sums.reshape(block_count, dims) * steps
        counts = np.zeros(CELL_COUNT * word_count, np.float32)
        counts[block_indices] = block_counts
        residuals = Residuals(
            sums.reshape(CELL_COUNT, word_count, dims), counts.reshape(CELL_COUNT, word_count)
        )
        pooled = body[pooled_start:].view(np.int8).astype(np.float32)
        return cls(Box(*extent), residuals, l2_normalise(pooled.reshape(CELL_COUNT, pooled_dims)))
