"""The chunks of a WebP file, and the bytes after them."""

import struct
from collections.abc import Iterator

from resight.redundancy.image_formats.colour import add_icc_profile
from resight.redundancy.image_formats.common_fields import add_play_count
from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.image_formats.tiff import add_exif_tags
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.metadata import MetadataSet

_FRAME_HEADER_SIZE = 16
_CHUNK_PARSERS = {b"EXIF": add_exif_tags, b"XMP ": add_xmp_properties, b"ICCP": add_icc_profile}
# The decoder reads only the first chunk with each role in a file or a frame.
_CODING_ROLES = {b"VP8X": "header", b"ALPH": "alpha", b"VP8 ": "image", b"VP8L": "image"}


def add_webp_chunks(data: bytes, metadata: MetadataSet) -> None:
    """Add every chunk of the WebP file `data`, and of its frames, that does not code pixels."""
    reader = ByteReader(data)
    (riff_size,) = struct.unpack("<4xI", reader.read(8))
    _add_chunks(reader.read(riff_size).removeprefix(b"WEBP"), metadata, is_frame=False)
    add_unreferenced_bytes(reader.read_remainder(), metadata)


def _add_chunks(data: bytes, metadata: MetadataSet, is_frame: bool) -> None:
    seen_roles = set()
    for chunk_type, payload in _iter_chunks(data):
        if chunk_type in _CODING_ROLES and _CODING_ROLES[chunk_type] not in seen_roles:
            seen_roles.add(_CODING_ROLES[chunk_type])
        elif chunk_type in _CHUNK_PARSERS:
            _CHUNK_PARSERS[chunk_type](payload, metadata)
        elif chunk_type == b"ANIM":
            add_play_count(struct.unpack("<IH", payload)[1], metadata)
        elif chunk_type == b"ANMF" and not is_frame:
            _add_chunks(payload[_FRAME_HEADER_SIZE:], metadata, is_frame=True)
        else:
            metadata.add_labelled_digest("WebP chunks", chunk_type.decode("latin-1"), payload)


def _iter_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    reader = ByteReader(data)
    while not reader.is_at_end:
        chunk_type, size = struct.unpack("<4sI", reader.read(8))
        yield chunk_type, reader.read(size)
        reader.offset += size % 2
