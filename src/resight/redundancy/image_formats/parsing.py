"""Bounds-checked access to untrusted bytes, and the fallback for bytes that cannot be parsed."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from resight.redundancy.metadata import EMBEDDED, MetadataSet

MAX_READS_PER_BYTE = 4  # keeps the work linear when many offsets refer to one range
_VIDEO_SIGNATURE = re.compile(rb"\0\0\0.ftyp(mp4|iso|qt  |avc1)", re.DOTALL)
_PADDING = re.compile(rb"\0*+|\xff*+|[\r\n ]*+")


@contextmanager
def digest_if_malformed(label: str, data: bytes, metadata: MetadataSet) -> Iterator[None]:
    """Add the digest of all of `data` under `label` if the enclosed parser fails."""
    try:
        yield
    except ValueError, LookupError, OverflowError, struct.error, zlib.error:
        metadata.add_labelled_digest("unparsed data", label, data)


def add_unreferenced_bytes(data: bytes | memoryview, metadata: MetadataSet) -> None:
    """Add the digest of a trailer or of a gap between elements, unless `data` is padding."""
    if not _PADDING.fullmatch(data):
        name = "an embedded video" if _VIDEO_SIGNATURE.search(data) else EMBEDDED
        metadata.add_digest(name, data)


class ByteReader:
    """A sequential reader that raises `ValueError` at the end of its data."""

    def __init__(self, data: bytes, offset: int = 0) -> None:
        self.data, self.offset = data, offset

    @property
    def is_at_end(self) -> bool:
        return self.offset >= len(self.data)

    def skip(self, size: int) -> None:
        if not 0 <= size <= len(self.data) - self.offset:
            raise ValueError(f"cannot read {size} bytes at offset {self.offset}")
        self.offset += size

    def read(self, size: int) -> bytes:
        self.skip(size)
        return self.data[self.offset - size : self.offset]

    def read_integer(self, size: int) -> int:
        """Read an unsigned big-endian integer of `size` bytes."""
        return int.from_bytes(self.read(size))

    def read_remainder(self) -> bytes:
        return self.read(len(self.data) - self.offset)


class CoverageReader:
    """A random-access reader that can list the byte ranges that were never read."""

    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self._ranges: list[tuple[int, int]] = []
        self._remaining_budget = MAX_READS_PER_BYTE * len(data)

    def read(self, offset: int, size: int) -> memoryview:
        if not 0 <= offset <= offset + size <= len(self._data):
            raise ValueError(f"cannot read {size} bytes at offset {offset}")
        self._remaining_budget -= max(size, 1)
        if self._remaining_budget < 0:
            raise ValueError(f"the data is referenced more than {MAX_READS_PER_BYTE} times")
        self._ranges.append((offset, offset + size))
        return self._data[offset : offset + size]

    def iter_gaps(self) -> Iterator[memoryview]:
        covered_end = 0
        for start, end in sorted([*self._ranges, (len(self._data), len(self._data))]):
            if start > covered_end:
                yield self._data[covered_end:start]
            covered_end = max(covered_end, end)
