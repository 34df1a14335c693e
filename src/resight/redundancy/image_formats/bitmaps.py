"""The header fields and trailers of formats without tags: BMP, PNM, TGA, PCX and QOI.

Each function adds to a `MetadataSet` whatever a file stores besides its pixels. A *trailer* is the
data after the last pixel, which decoders ignore.
"""

import re
import struct

from resight.redundancy.image_formats.common_fields import (
    CENTIMETRES_PER_INCH,
    add_comment,
    add_resolution,
)
from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.metadata import COLOUR, MetadataSet

_BMP_FILE_HEADER = struct.Struct("<6x4sI")
_BMP_INFO_HEADER = struct.Struct("<Iii2xHIIiiI4x")
_CENTIMETRES_PER_METRE = 100
_BMP_UNCOMPRESSED, _BMP_BIT_FIELDS = 0, 3
_BMP_MASKS_END, _BMP_COLOUR_SPACE_END = 56, 108
_BMP_SRGB_SPACES = b"BGRs", b" niW"  # "sRGB" and "Win ", stored in little-endian order
_PNM_FIELD = re.compile(rb"((?:\s|#[^\r\n]*+)++)(\d{1,10})")
_PNM_COMMENT = re.compile(rb"#([^\r\n]*)")
_TGA_HEADER = struct.Struct("<B?B2xHB4sHHBx")
_TGA_EMPTY_FOOTER = bytes(8) + b"TRUEVISION-XFILE.\0"
_PCX_HEADER = struct.Struct("<6xH2xHHH49xBH6x54s")
_PCX_RUN = re.compile(rb"[\xc0-\xff].", re.DOTALL)
_PCX_PALETTE_SIZE = 769  # a marker byte and 256 RGB entries
_PCX_DEFAULT_DPI = 100  # Pillow always writes it
_QOI_HEADER_SIZE, _QOI_END_MARKER = 14, bytes(7) + b"\x01"


def add_bmp_elements(data: bytes, metadata: MetadataSet) -> None:
    """Add the resolution, colour space and unused bytes of `data`, a BMP or DIB file."""
    start = _BMP_FILE_HEADER.size if data.startswith(b"BM") else 0
    fields = _BMP_INFO_HEADER.unpack_from(data, start)
    header_size, width, height, bit_count, compression, raster_size = fields[:6]
    x_resolution, y_resolution, colour_count = fields[6:]
    if header_size < _BMP_INFO_HEADER.size:
        raise ValueError(f"unsupported BMP header size {header_size}")
    add_resolution(x_resolution, y_resolution, _CENTIMETRES_PER_METRE, metadata)
    reader = ByteReader(data, start)
    header = reader.read(header_size)
    colour_space = header[_BMP_MASKS_END:_BMP_COLOUR_SPACE_END]
    if any(colour_space) and not colour_space.startswith(_BMP_SRGB_SPACES):
        metadata.add_digest(COLOUR, colour_space)
    if compression == _BMP_BIT_FIELDS and header_size == _BMP_INFO_HEADER.size:
        reader.skip(12)  # three 4-byte channel masks
    if bit_count <= 8:
        reader.skip(4 * (colour_count or 1 << bit_count))
    if start:
        reserved, raster_offset = _BMP_FILE_HEADER.unpack_from(data)
        add_unreferenced_bytes(reserved, metadata)
        add_unreferenced_bytes(reader.read(raster_offset - reader.offset), metadata)
    if compression in (_BMP_UNCOMPRESSED, _BMP_BIT_FIELDS):
        raster_size = (width * bit_count + 31) // 32 * 4 * abs(height)
    raster = reader.read(raster_size)
    if (bit_count, compression) == (32, _BMP_UNCOMPRESSED):  # Pillow ignores the fourth byte
        add_unreferenced_bytes(raster[3::4], metadata)
    add_unreferenced_bytes(reader.read_remainder(), metadata)


def add_pnm_elements(data: bytes, metadata: MetadataSet) -> None:
    """Add the comments and the trailer of `data`, a binary PBM, PGM or PPM file."""
    field_count, band_count = {b"P4": (2, 1), b"P5": (3, 1), b"P6": (3, 3)}[data[:2]]
    reader, fields, comments = ByteReader(data, 2), [], []
    for _ in range(field_count):
        if not (match := _PNM_FIELD.match(data, reader.offset)):
            raise ValueError(f"expected a number at offset {reader.offset}")
        comments += [comment.strip() for comment in _PNM_COMMENT.findall(match[1])]
        fields.append(int(match[2]))
        reader.offset = match.end()
    add_comment(b"\n".join(comments), metadata)
    width, height, *max_value = fields
    row_size = (width + 7) // 8
    if max_value:
        row_size = width * band_count * (2 if max_value[0] > 255 else 1)
    reader.skip(1 + row_size * height)
    add_unreferenced_bytes(reader.read_remainder(), metadata)


def add_tga_elements(data: bytes, metadata: MetadataSet) -> None:
    """Add the image ID, the origin and the extension areas of the TGA file `data`."""
    reader = ByteReader(data)
    id_size, has_palette, image_type, entry_count, entry_bits, origin, width, height, bit_count = (
        _TGA_HEADER.unpack(reader.read(_TGA_HEADER.size))
    )
    add_comment(reader.read(id_size), metadata)
    add_unreferenced_bytes(origin, metadata)
    if has_palette:
        reader.skip(entry_count * ((entry_bits + 7) // 8))
    pixel_size, pixel_count = (bit_count + 7) // 8, width * height
    if image_type & 8:  # run-length encoded
        while pixel_count > 0:
            is_run, length = divmod(reader.read_integer(1), 128)
            reader.skip(pixel_size if is_run else pixel_size * (length + 1))
            pixel_count -= length + 1
    else:
        reader.skip((width * bit_count + 7) // 8 * height)
    add_unreferenced_bytes(reader.read_remainder().removesuffix(_TGA_EMPTY_FOOTER), metadata)


def add_pcx_elements(data: bytes, metadata: MetadataSet) -> None:
    """Add the resolution, the header filler and the trailer of the PCX file `data`."""
    top, bottom, x_dpi, y_dpi, plane_count, row_size, filler = _PCX_HEADER.unpack_from(data)
    if (x_dpi, y_dpi) != (_PCX_DEFAULT_DPI, _PCX_DEFAULT_DPI):
        add_resolution(x_dpi, y_dpi, CENTIMETRES_PER_INCH, metadata)
    add_unreferenced_bytes(filler, metadata)
    raster_end = _PCX_HEADER.size + (bottom - top + 1) * plane_count * row_size
    for run in _PCX_RUN.finditer(data, _PCX_HEADER.size):
        if run.start() >= raster_end:
            break
        raster_end -= (run[0][0] & 0x3F) - 2  # two bytes code the whole run
    trailer = ByteReader(data, raster_end).read_remainder()
    if (plane_count, len(trailer), trailer[:1]) != (1, _PCX_PALETTE_SIZE, b"\x0c"):
        add_unreferenced_bytes(trailer, metadata)


def add_qoi_elements(data: bytes, metadata: MetadataSet) -> None:
    """Add the trailer of the QOI file `data`."""
    end = data.index(_QOI_END_MARKER, _QOI_HEADER_SIZE) + len(_QOI_END_MARKER)
    add_unreferenced_bytes(data[end:], metadata)
