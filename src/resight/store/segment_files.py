"""The envelope of every index file: a body, which is memory-mapped, followed by its CRC-32."""

import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_CHECKSUM_BYTES = 4
_READ_BLOCK_BYTES = 1 << 20


def encode_checksum(checksum: int) -> bytes:
    return checksum.to_bytes(_CHECKSUM_BYTES)


def map_segment_body(path: Path, verify_checksum: bool) -> NDArray[np.uint8]:
    """Map the body of the file at `path`. Raises OSError or ValueError if it is lost or damaged."""
    memory = np.asarray(np.memmap(path, mode="r"))
    body = memory[:-_CHECKSUM_BYTES]
    if verify_checksum and _compute_checksum(path, len(body)) != memory[len(body) :].tobytes():
        raise ValueError(f"{path} does not match its checksum")
    return body


def _compute_checksum(path: Path, byte_count: int) -> bytes:
    """Read the file in blocks: pages read through the memory map would stay resident."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(min(_READ_BLOCK_BYTES, byte_count - file.tell())):
            checksum = zlib.crc32(block, checksum)
    return encode_checksum(checksum)
