"""The image file directories (IFDs) of a TIFF file, a BigTIFF file or an EXIF block."""

import struct
from fractions import Fraction
from typing import NamedTuple

from resight.redundancy.image_formats.parsing import CoverageReader

_BYTE, _ASCII, _UNDEFINED = 1, 2, 7
_RATIONAL_TYPES = 5, 10
# The struct format of one value of each field type.
_FORMATS = {
    **{1: "B", 2: "B", 3: "H", 4: "I", 5: "II", 6: "b", 7: "B", 8: "h", 9: "i", 10: "ii"},
    **{11: "f", 12: "d", 13: "I", 16: "Q", 17: "q", 18: "Q", 129: "B"},
}


class Entry(NamedTuple):
    """One field of a directory."""

    type: int
    data: bytes
    byte_order: str

    def unpack_numbers(self) -> list[int]:
        """Return the stored numbers. A rational is two of them."""
        value_format = self.byte_order + _FORMATS[self.type][0]
        return [number for (number,) in struct.iter_unpack(value_format, self.data)]

    def unpack_floats(self) -> list[float]:
        """Return the values as floats, with 0 for a rational whose denominator is 0."""
        numbers = self.unpack_numbers()
        if self.type not in _RATIONAL_TYPES:
            return [float(number) for number in numbers]
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        return [numerator / denominator if denominator else 0 for numerator, denominator in pairs]

    def normalise(self) -> bytes:
        """Return the value in a form that depends on neither byte order nor integer width."""
        if self.type == _ASCII:
            return self.data.rstrip(b"\0 ")
        if self.type in (_BYTE, _UNDEFINED):
            return self.data
        numbers = self.unpack_numbers()
        if self.type not in _RATIONAL_TYPES:
            return " ".join(map(str, numbers)).encode()
        return " ".join(
            str(Fraction(numerator, denominator)) if denominator else f"{numerator}/0"
            for numerator, denominator in zip(numbers[::2], numbers[1::2], strict=True)
        ).encode()


type Directory = dict[int, Entry]


class DirectoryReader(CoverageReader):
    """A reader that raises `ValueError`, `KeyError` or `struct.error` for a malformed structure."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._byte_order = {b"II": "<", b"MM": ">"}[data[:2]]
        is_big_tiff = b"+" in data[2:4]
        self._count_format, self._offset_format = "QQ" if is_big_tiff else "HI"
        self._offset_size = 8 if is_big_tiff else 4
        self._visited_offsets: set[int] = set()
        self.read(0, self._offset_size)
        self.first_offset = self._read_number(self._offset_format, self._offset_size)

    def read_directory(self, offset: int) -> tuple[Directory, int]:
        """Return the entries at `offset` by tag, and the offset of the next directory or 0."""
        if offset in self._visited_offsets:
            raise ValueError(f"the directory at offset {offset} is referenced twice")
        self._visited_offsets.add(offset)
        entry_count = self._read_number(self._count_format, offset)
        offset += struct.calcsize(self._count_format)
        layout = struct.Struct(f"{self._byte_order}HH{self._offset_format}{self._offset_size}s")
        table = self.read(offset, entry_count * layout.size)
        directory: Directory = {}
        for tag, field_type, count, data in layout.iter_unpack(table):
            size = count * struct.calcsize("<" + _FORMATS[field_type])
            if size > self._offset_size:
                (data_offset,) = struct.unpack(self._byte_order + self._offset_format, data)
                data = bytes(self.read(data_offset, size))
            entry = Entry(field_type, data[:size], self._byte_order)
            if directory.setdefault(tag, entry) != entry:
                raise ValueError(f"tag {tag} has two values in one directory")
        return directory, self._read_number(self._offset_format, offset + len(table))

    def _read_number(self, number_format: str, offset: int) -> int:
        layout = struct.Struct(self._byte_order + number_format)
        return int(layout.unpack(self.read(offset, layout.size))[0])
