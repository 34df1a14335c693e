"""The extension blocks of a GIF file, and the bytes after its trailer."""

import re

from resight.redundancy.image_formats.colour import add_icc_profile
from resight.redundancy.image_formats.common_fields import (
    add_comment,
    add_play_count,
    add_resolution,
)
from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.metadata import MetadataSet

_IMAGE, _EXTENSION, _TRAILER = b",", b"!", b";"
_GRAPHIC_CONTROL, _COMMENT, _APPLICATION = 0xF9, 0xFE, 0xFF
_LOOP_EXTENSION = re.compile(rb"NETSCAPE2\.0\x01(..)", re.DOTALL)
_SRGB_GAMMA_EXTENSION = re.compile(rb"ImageMagickgamma=0(\.4545\d*)?")
_ICC_PREFIX = b"ICCRGBG1012"
# XMP is not split into sub-blocks. Its suffix leads a sub-block reader to the terminator.
_XMP_PREFIX, _XMP_SUFFIX = b"\x0bXMP DataXMP", bytes([1, *range(255, -1, -1), 0])


def add_gif_blocks(data: bytes, metadata: MetadataSet) -> None:
    """Add every block of the GIF file `data` that does not code pixels or frame times."""
    reader = ByteReader(data, 10)
    flags, _, aspect_code = reader.read(3)
    if aspect_code:
        add_resolution(64, aspect_code + 15, None, metadata)
    _skip_colour_table(reader, flags)
    while (introducer := reader.read(1)) != _TRAILER:
        if introducer == _IMAGE:
            _skip_colour_table(reader, flags=reader.read(9)[-1])
            reader.skip(1)
            _read_sub_blocks(reader)
        elif introducer == _EXTENSION:
            _add_extension(reader, metadata)
        else:
            raise ValueError(f"unknown block {introducer!r} before offset {reader.offset}")
    add_unreferenced_bytes(reader.read_remainder(), metadata)


def _add_extension(reader: ByteReader, metadata: MetadataSet) -> None:
    label, start = reader.read_integer(1), reader.offset
    payload = _read_sub_blocks(reader)
    encoded = reader.data[start : reader.offset]
    if label == _COMMENT:
        add_comment(payload, metadata)
    elif label != _APPLICATION:
        if (label, len(payload)) != (_GRAPHIC_CONTROL, 4):
            metadata.add_labelled_digest("GIF extensions", f"0x{label:02X}", payload)
    elif encoded.startswith(_XMP_PREFIX):
        add_xmp_properties(encoded.removeprefix(_XMP_PREFIX).removesuffix(_XMP_SUFFIX), metadata)
    elif payload.startswith(_ICC_PREFIX):
        add_icc_profile(payload.removeprefix(_ICC_PREFIX), metadata)
    elif loop := _LOOP_EXTENSION.fullmatch(payload):
        if repeat_count := int.from_bytes(loop[1], "little"):
            add_play_count(repeat_count + 1, metadata)
    elif not _SRGB_GAMMA_EXTENSION.fullmatch(payload):
        metadata.add_labelled_digest("GIF extensions", payload[:11].decode("latin-1"), encoded)


def _skip_colour_table(reader: ByteReader, flags: int) -> None:
    if flags & 0x80:
        reader.skip(3 * (2 << (flags & 7)))


def _read_sub_blocks(reader: ByteReader) -> bytes:
    blocks = []
    while size := reader.read_integer(1):
        blocks.append(reader.read(size))
    return b"".join(blocks)
