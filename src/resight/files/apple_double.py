"""Parse the "._" files in which macOS stores extended attributes on other file systems."""

import struct

FINDER_INFO = "com.apple.FinderInfo"
RESOURCE_FORK = "com.apple.ResourceFork"

_MAGIC = b"\x00\x05\x16\x07"
_HEADER = struct.Struct(">4s20xH")  # magic, entry count
_ENTRY = struct.Struct(">III")  # ID, offset, length
_RESOURCE_FORK_ID, _FINDER_INFO_ID = 2, 9
_FINDER_INFO_SIZE = 32
_ATTRIBUTES_HEADER = struct.Struct(">2x4s30xH")  # magic, attribute count
_ATTRIBUTE_ENTRY = struct.Struct(">II2xB")  # value offset, value length, name length
_BLANK_FORK_SIZE, _BLANK_FORK_TEXT = 286, b"This resource fork intentionally left blank"


def parse_apple_double(data: bytes) -> dict[str, bytes]:
    """Return the extended attributes in the AppleDouble file `data`, by name.

    Raises ValueError if `data` is not a well-formed AppleDouble file.
    """
    attributes = {}
    try:
        magic, entry_count = _HEADER.unpack_from(data)
        if magic != _MAGIC:
            raise ValueError(f"expected the AppleDouble magic {_MAGIC!r}, got {magic!r}")
        for index in range(entry_count):
            entry_id, offset, length = _ENTRY.unpack_from(data, _HEADER.size + index * _ENTRY.size)
            value = _slice_exactly(data, offset, length)
            if entry_id == _FINDER_INFO_ID:
                attributes[FINDER_INFO] = value[:_FINDER_INFO_SIZE]
                if any(value[_FINDER_INFO_SIZE:]):
                    attributes |= _parse_attributes(data, offset + _FINDER_INFO_SIZE)
            elif entry_id != _RESOURCE_FORK_ID:
                attributes[f"AppleDouble entry {entry_id}"] = value
            elif value and not (length == _BLANK_FORK_SIZE and _BLANK_FORK_TEXT in value):
                attributes[RESOURCE_FORK] = value
    except struct.error as error:
        raise ValueError(f"the AppleDouble file is truncated: {error}") from error
    return attributes


def _parse_attributes(data: bytes, offset: int) -> dict[str, bytes]:
    magic, attribute_count = _ATTRIBUTES_HEADER.unpack_from(data, offset)
    if magic != b"ATTR":
        raise ValueError(f"expected b'ATTR' after the Finder info, got {magic!r}")
    offset += _ATTRIBUTES_HEADER.size
    attributes = {}
    for _ in range(attribute_count):
        value_offset, value_length, name_length = _ATTRIBUTE_ENTRY.unpack_from(data, offset)
        name = _slice_exactly(data, offset + _ATTRIBUTE_ENTRY.size, name_length)
        attributes[name.rstrip(b"\0").decode()] = _slice_exactly(data, value_offset, value_length)
        entry_size = _ATTRIBUTE_ENTRY.size + name_length
        offset += entry_size + -entry_size % 4  # entries are aligned to 4 bytes
    return attributes


def _slice_exactly(data: bytes, offset: int, length: int) -> bytes:
    if length and offset + length > len(data):
        raise ValueError(f"{length} bytes at offset {offset} exceed the file size {len(data)}")
    return data[offset : offset + length]
