"""The units of an HEVC or AV1 image that do not code pixels, such as SEI messages."""

import re

from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.metadata import MetadataSet

_HEVC_CODING_TYPES = {*range(10), *range(16, 22), *range(32, 38)}  # slices, parameters, delimiters
_HEVC_LAYER_MASK = 0x01F8  # of a NAL unit header; decoders show only layer 0
_HVCC_HEADER_SIZE = 22
_AV1C_HEADER_SIZE = 4
_X265_SIGNATURE = re.compile(rb"\x4e\x01\x05\xff*.{17}x265 \(build [ -~]+\0?\x80", re.DOTALL)
_AV1_CODING_TYPES = {1, 2, 3, 4, 6, 7}  # headers, delimiters, tile groups and frames
_MAX_LEB128_SIZE = 8


def add_hevc_units(data: bytes, metadata: MetadataSet) -> None:
    """Add the other NAL units in `data`, where a 4-byte length precedes each unit."""
    reader = ByteReader(data)
    while not reader.is_at_end:
        _add_hevc_unit(reader.read(reader.read_integer(4)), metadata)


def add_hevc_configuration(payload: bytes, metadata: MetadataSet) -> None:
    """Add the other NAL units in the `payload` of an `hvcC` box."""
    reader = ByteReader(payload, _HVCC_HEADER_SIZE)
    for _ in range(reader.read_integer(1)):
        reader.skip(1)  # the unit type, which each unit repeats
        for _ in range(reader.read_integer(2)):
            _add_hevc_unit(reader.read(reader.read_integer(2)), metadata)
    add_unreferenced_bytes(reader.read_remainder(), metadata)


def _add_hevc_unit(unit: bytes, metadata: MetadataSet) -> None:
    unit_type = unit[0] >> 1
    is_base_layer = not int.from_bytes(unit[:2]) & _HEVC_LAYER_MASK
    is_coding_unit = is_base_layer and unit_type in _HEVC_CODING_TYPES
    if not is_coding_unit and not _X265_SIGNATURE.fullmatch(unit):
        metadata.add_labelled_digest("bitstream data", f"NAL type {unit_type}", unit)


def add_av1_configuration(payload: bytes, metadata: MetadataSet) -> None:
    """Add the other open bitstream units in the `payload` of an `av1C` box."""
    add_av1_units(payload[_AV1C_HEADER_SIZE:], metadata)


def add_av1_units(data: bytes, metadata: MetadataSet) -> None:
    """Add the other open bitstream units (OBUs) in `data`."""
    reader = ByteReader(data)
    while not reader.is_at_end:
        header = reader.read_integer(1)
        unit_type, has_extension, has_size = header >> 3, header & 4, header & 2
        reader.skip(1 if has_extension else 0)
        unit = reader.read(_read_leb128(reader)) if has_size else reader.read_remainder()
        if unit_type not in _AV1_CODING_TYPES:
            metadata.add_labelled_digest("bitstream data", f"OBU type {unit_type}", unit)


def _read_leb128(reader: ByteReader) -> int:
    value = 0
    for index in range(_MAX_LEB128_SIZE):
        has_more, digit = divmod(reader.read_integer(1), 128)
        value |= digit << 7 * index
        if not has_more:
            break
    return value
