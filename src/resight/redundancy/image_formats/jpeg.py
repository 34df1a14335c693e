"""The segments of a JPEG file, and the bytes between and after them."""

import hashlib
import io
import re
import struct

from PIL import Image

from resight.redundancy.image_formats.colour import add_icc_profile
from resight.redundancy.image_formats.common_fields import (
    CENTIMETRES_PER_INCH,
    THUMBNAIL,
    add_comment,
    add_resolution,
)
from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.image_formats.photoshop import add_photoshop_resources
from resight.redundancy.image_formats.tiff import add_exif_tags
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.metadata import EMBEDDED, MetadataSet

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_EOI, _SOS, _COM = 0xD9, 0xDA, 0xFE
_APP0, _APP1, _APP2, _APP13, _APP14, _APP15 = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xEF
# Frame headers, Huffman, arithmetic and quantisation tables, scans and restart intervals.
_CODING_MARKERS = {*range(0xC0, 0xC8), *range(0xC9, 0xD0), *range(0xDA, 0xDE)}
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_ICC_PREFIX = b"ICC_PROFILE\0"
_PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
_JFIF_HEADER = struct.Struct(">7xBHH2x")
_ADOBE_SEGMENT_SIZE = 12  # it holds only the colour transform, which the decoder applies
_SCAN_PROBE_BYTES = 16  # fewer could hold only bits that do not change a pixel
_UNIT_LENGTHS = {0: None, 1: CENTIMETRES_PER_INCH, 2: 1.0}


def add_jpeg_segments(data: bytes, metadata: MetadataSet) -> None:
    """Add every segment of the first image in `data`. Further images are part of the trailer."""
    reader, marker = ByteReader(data, 2), 0
    profile_parts, photoshop_parts = [], []
    while match := _MARKER.search(data, reader.offset):
        if marker != _SOS:  # entropy-coded data follows a scan header
            add_unreferenced_bytes(data[reader.offset : match.start()], metadata)
        elif match[0][1] == _EOI and _has_unused_scan_bytes(data, reader.offset, match.start()):
            metadata.add_digest(EMBEDDED, data[reader.offset : match.start()])
        marker, reader.offset = match[0][1], match.end()
        if marker == _EOI:
            break
        payload = reader.read(reader.read_integer(2) - 2)
        if marker == _APP2 and payload.startswith(_ICC_PREFIX):
            profile_parts.append(payload.removeprefix(_ICC_PREFIX))
        elif marker == _APP13 and payload.startswith(_PHOTOSHOP_PREFIX):
            photoshop_parts.append(payload.removeprefix(_PHOTOSHOP_PREFIX))
        elif marker not in _CODING_MARKERS:
            _add_segment(marker, payload, metadata)
    add_unreferenced_bytes(reader.read_remainder(), metadata)
    add_photoshop_resources(b"".join(photoshop_parts), metadata)
    if profile_parts:
        # Each part starts with its sequence number and the number of parts.
        profile = b"".join(part[2:] for part in sorted(profile_parts))
        if len({part[:1] for part in profile_parts}) < len(profile_parts):
            metadata.add_labelled_digest("unparsed data", "ICC segments", profile)
        add_icc_profile(profile, metadata)


def _has_unused_scan_bytes(data: bytes, start: int, end: int) -> bool:
    """Return whether the last scan, `data[start:end]`, continues after its last coded block.

    Decoders skip such bytes, so removing the end of the scan then leaves the pixels unchanged.
    A difference nearly always shows at reduced size, which takes a quarter of the time.
    """
    scan_size = len(data[start:end].rstrip(b"\0\xff"))
    if scan_size <= _SCAN_PROBE_BYTES:
        return False
    truncated_data = data[: start + scan_size - _SCAN_PROBE_BYTES] + bytes([0xFF, _EOI])
    try:
        return all(
            _hash_pixels(truncated_data, is_reduced) == _hash_pixels(data, is_reduced)
            for is_reduced in (True, False)
        )
    except OSError as error:
        raise ValueError(f"cannot decode the scan at offset {start}") from error


def _hash_pixels(data: bytes, is_reduced: bool) -> bytes:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        if is_reduced:
            image.draft(None, (1, 1))  # the decoder's smallest scale, one eighth
        return hashlib.sha256(image.tobytes()).digest()


def _add_segment(marker: int, payload: bytes, metadata: MetadataSet) -> None:
    if marker == _COM:
        add_comment(payload, metadata)
    elif marker == _APP0 and payload.startswith(b"JFIF\0"):
        unit, x, y = _JFIF_HEADER.unpack_from(payload)
        add_resolution(x, y, _UNIT_LENGTHS[unit], metadata)
        if thumbnail := payload[_JFIF_HEADER.size :]:
            metadata.add_digest(THUMBNAIL, thumbnail)
    elif marker == _APP1 and payload.startswith(b"Exif\0\0"):
        add_exif_tags(payload, metadata)
    elif marker == _APP1 and payload.startswith(_XMP_PREFIX):
        add_xmp_properties(payload.removeprefix(_XMP_PREFIX), metadata)
    elif marker == _APP2 and payload.startswith(b"MPF\0"):
        metadata.add_digest(EMBEDDED, payload)
    elif (marker, payload[:5], len(payload)) != (_APP14, b"Adobe", _ADOBE_SEGMENT_SIZE):
        label = f"APP{marker - _APP0}" if _APP0 <= marker <= _APP15 else f"0x{marker:02X}"
        metadata.add_labelled_digest("JPEG segments", label, payload)
