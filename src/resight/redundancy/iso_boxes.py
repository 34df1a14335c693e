"""Iteration over ISO BMFF boxes, as in MP4, QuickTime, HEIF, AVIF, JPEG 2000 and JPEG XL files."""

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

MALFORMED = b""  # the type of a byte range that is not a valid box
_HEADER_SIZE, _LARGE_HEADER_SIZE = 8, 16


class Box(NamedTuple):
    """A box's four-byte type and its offsets. The payload is `data[payload_start:end]`."""

    type: bytes
    start: int
    payload_start: int
    end: int


def iter_boxes(
    data: bytes | memoryview | mmap.mmap, start: int = 0, end: int | None = None
) -> Iterator[Box]:
    """Yield the sibling boxes in `data[start:end]`, which cover every byte of that range.

    From the first invalid or truncated box on, the rest of the range is one box of type
    `MALFORMED` without a header. The payload of a `uuid` box starts with its 16-byte UUID.
    """
    end = len(data) if end is None else min(end, len(data))
    while start + _HEADER_SIZE <= end:
        size, box_type = struct.unpack_from(">I4s", data, start)
        header_size = _HEADER_SIZE
        if size == 0:
            size = end - start
        elif size == 1:
            header_size = _LARGE_HEADER_SIZE
            size = int.from_bytes(data[start + _HEADER_SIZE : start + header_size])
        if not header_size <= size <= end - start:
            break
        yield Box(box_type, start, start + header_size, start + size)
        start += size
    if start < end:
        yield Box(MALFORMED, start, start, end)
