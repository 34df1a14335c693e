"""The boxes of a JPEG 2000 file, and the marker segments of its codestream."""

import struct

from resight.redundancy.image_formats.boxes import add_unknown_box, iter_payloads
from resight.redundancy.image_formats.colour import add_icc_profile
from resight.redundancy.image_formats.common_fields import add_comment
from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.image_formats.photoshop import add_iptc_datasets
from resight.redundancy.image_formats.tiff import add_exif_tags
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.metadata import COLOUR, DEPTH, MetadataSet

_CODESTREAM_SIGNATURE = b"\xff\x4f"
_SIZ, _COM, _SOT, _SOD, _EOC = 0xFF51, 0xFF64, 0xFF90, 0xFF93, 0xFFD9
# CAP, SIZ, COD, COC, TLM, PLM, PLT, CPF, QCD, QCC, RGN, POC, PPM and PPT.
_CODING_MARKERS = {0xFF00 | code for code in bytes.fromhex("50515253555758595c5d5e5f6061")}
_CODING_BOXES = {b"jP  ", b"ftyp", b"ihdr", b"bpcc", b"cdef"}
_UUID_PARSERS = {
    b"JpgTiffExif->JP2": add_exif_tags,
    bytes.fromhex("be7acfcb97a942e89c71999491e3afac"): add_xmp_properties,
    bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38"): add_iptc_datasets,
}
_COMPONENT_TABLE_OFFSET, _UNSIGNED_8_BITS = 36, 7
_ENUMERATED_METHOD, _ICC_METHODS = 1, (2, 3)
_SRGB_SPACES = {struct.pack(">I", code) for code in (16, 17, 18)}  # sRGB, greyscale and sYCC


def add_jpeg2000_boxes(data: bytes, metadata: MetadataSet) -> None:
    """Add every element of `data`, a JP2 file or a bare codestream, that does not code pixels."""
    if data.startswith(_CODESTREAM_SIGNATURE):
        _add_codestream(data, metadata)
    else:
        _add_boxes(data, set(), metadata)


def _add_boxes(data: bytes, seen_types: set[bytes], metadata: MetadataSet) -> None:
    for box_type, payload in iter_payloads(data):
        is_first = box_type not in seen_types
        seen_types.add(box_type)
        if box_type == b"jp2h" and is_first:
            _add_boxes(payload, seen_types, metadata)
        elif box_type == b"jp2c" and is_first:
            _add_codestream(payload, metadata)
        elif box_type == b"colr":
            _add_colour_specification(payload, metadata)
        elif box_type == b"uuid" and payload[:16] in _UUID_PARSERS:
            _UUID_PARSERS[payload[:16]](payload[16:], metadata)
        elif not (box_type in _CODING_BOXES and is_first):
            add_unknown_box(box_type, payload, metadata)


def _add_colour_specification(payload: bytes, metadata: MetadataSet) -> None:
    method, specification = payload[0], payload[3:]
    if method in _ICC_METHODS:
        add_icc_profile(specification, metadata)
    elif method != _ENUMERATED_METHOD or specification not in _SRGB_SPACES:
        metadata.add_digest(COLOUR, payload)


def _add_codestream(data: bytes, metadata: MetadataSet) -> None:
    reader, tile_end, has_high_depth = ByteReader(data, 2), 0, False
    while (marker := reader.read_integer(2)) != _EOC:
        if marker == _SOD:
            reader.skip(tile_end - reader.offset)
            continue
        start = reader.offset - 2
        payload = reader.read(reader.read_integer(2) - 2)
        if marker == _SOT:
            tile_size = int.from_bytes(payload[2:6])
            tile_end = start + tile_size if tile_size else data.index(_EOC.to_bytes(2), start)
        elif marker == _SIZ:
            has_high_depth |= max(payload[_COMPONENT_TABLE_OFFSET::3]) > _UNSIGNED_8_BITS
        elif marker == _COM:
            add_comment(payload[2:], metadata)
        elif marker not in _CODING_MARKERS:
            metadata.add_labelled_digest("JPEG 2000 segments", f"0x{marker:04X}", payload)
    add_unreferenced_bytes(reader.read_remainder(), metadata)
    if has_high_depth:
        metadata.add_digest(DEPTH, data)
