"""The chunks of a PNG file, and the bytes after them."""

import re
import struct
import zlib

from resight.redundancy.image_formats.colour import (
    add_chromaticities,
    add_code_points,
    add_gamma,
    add_icc_profile,
)
from resight.redundancy.image_formats.common_fields import (
    add_comment,
    add_play_count,
    add_resolution,
)
from resight.redundancy.image_formats.parsing import ByteReader, add_unreferenced_bytes
from resight.redundancy.image_formats.photoshop import add_iptc_datasets, add_photoshop_resources
from resight.redundancy.image_formats.tiff import add_exif_tags
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.metadata import COLOUR, EMBEDDED, WORDS, MetadataSet

MAX_INFLATION_RATIO = 100  # for one chunk; a chunk that expands further is compared by digest
_INFLATE_BLOCK_SIZE = 1 << 14
_PIXEL_CHUNKS = {b"IHDR", b"IDAT", b"IEND", b"tRNS", b"fcTL", b"fdAT"}
_TEXT_CHUNKS = {b"tEXt", b"zTXt", b"iTXt"}
_COLOUR_TYPE_OFFSET, _INDEXED_COLOUR = 25, 3
_IMAGE_HEADER = struct.Struct(">16xIIBB2x?")  # from the start of the file
_BAND_COUNT_BY_COLOUR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# The first column, first row, column step and row step of each pass of an interlaced image.
_ADAM7_PASSES = (
    (0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)
)  # fmt: skip
_FIXED_POINT_SCALE = 100_000
_UNIT_LENGTHS = {0: None, 1: 100.0}  # in centimetres
_HARMLESS_KEYWORDS = {"Software", "date:create", "date:modify", "date:timestamp"}
_IMAGEMAGICK_MARKER = b"date:create\0"
# ImageMagick writes the current time, a white background and an upright orientation by default.
_IMAGEMAGICK_DEFAULTS = re.compile(rb"tIME.{7}|bKGD(.|(\0\xff|\xff\xff)+)|orNT\x01", re.DOTALL)
_RAW_PROFILE_PREFIX = "Raw profile type "

type Chunk = tuple[bytes, bytes]


def add_png_chunks(data: bytes, metadata: MetadataSet) -> None:
    """Add every chunk of the PNG file `data` that does not code pixels."""
    reader, chunk_type = ByteReader(data, 8), b""
    chunks: list[Chunk] = []
    pixel_stream = _PixelStream()
    while chunk_type != b"IEND":
        size, chunk_type = reader.read_integer(4), reader.read(4)
        payload = reader.read(size)
        reader.skip(4)
        if chunk_type == b"IDAT":
            add_unreferenced_bytes(pixel_stream.skip_compressed_bytes(payload), metadata)
        elif chunk_type == b"IEND":
            add_unreferenced_bytes(payload + reader.read_remainder(), metadata)
        elif chunk_type == b"PLTE" and data[_COLOUR_TYPE_OFFSET] == _INDEXED_COLOUR:
            continue
        elif chunk_type not in _PIXEL_CHUNKS:
            chunks.append((chunk_type, payload))
    if pixel_stream.inflated_size > _compute_raster_size(data):
        metadata.add_digest(EMBEDDED, data)
    if any(payload.startswith(_IMAGEMAGICK_MARKER) for _, payload in chunks):
        chunks = _remove_imagemagick_chunks(chunks)
    for chunk_type, payload in chunks:
        _add_chunk(chunk_type, payload, metadata)


class _PixelStream:
    """Inflates the IDAT chunks in blocks, to find the size and the end of their zlib stream."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()
        self.inflated_size = 0

    def skip_compressed_bytes(self, payload: bytes) -> bytes:
        """Consume `payload`, and return the part that follows the end of the stream."""
        if self._stream.eof:
            return payload
        offset = 0
        while offset < len(payload) and not self._stream.eof:
            block = payload[offset : offset + _INFLATE_BLOCK_SIZE]
            self.inflated_size += len(self._stream.decompress(block))
            offset += _INFLATE_BLOCK_SIZE
        return self._stream.unused_data + payload[offset:]


def _compute_raster_size(data: bytes) -> int:
    """Return the number of inflated bytes that a decoder reads from the PNG file `data`."""
    width, height, bit_depth, colour_type, is_interlaced = _IMAGE_HEADER.unpack_from(data)
    pixel_bits = bit_depth * _BAND_COUNT_BY_COLOUR_TYPE[colour_type]
    size = 0
    for left, top, column_step, row_step in _ADAM7_PASSES if is_interlaced else [(0, 0, 1, 1)]:
        if column_count := len(range(left, width, column_step)):
            row_size = 1 + (column_count * pixel_bits + 7) // 8  # with its filter byte
            size += row_size * len(range(top, height, row_step))
    return size


def _remove_imagemagick_chunks(chunks: list[Chunk]) -> list[Chunk]:
    """Remove ImageMagick's default chunks, and its text copies of the tags in the EXIF chunk."""
    has_exif = any(
        chunk_type == b"eXIf" or payload.startswith(b"Raw profile type exif\0")
        for chunk_type, payload in chunks
    )
    return [
        (chunk_type, payload)
        for chunk_type, payload in chunks
        if not _IMAGEMAGICK_DEFAULTS.fullmatch(chunk_type + payload)
        and not (has_exif and chunk_type in _TEXT_CHUNKS and payload.startswith(b"exif:"))
    ]


def _add_chunk(chunk_type: bytes, payload: bytes, metadata: MetadataSet) -> None:
    match chunk_type:
        case b"tEXt" | b"zTXt" | b"iTXt":
            _add_text(chunk_type, payload, metadata)
        case b"eXIf":
            add_exif_tags(payload, metadata)
        case b"iCCP":
            add_icc_profile(_inflate(payload.partition(b"\0")[2][1:]), metadata)
        case b"sRGB" if len(payload) == 1:
            metadata.add_default(COLOUR)
        case b"gAMA":
            add_gamma(struct.unpack(">I", payload)[0] / _FIXED_POINT_SCALE, metadata)
        case b"cHRM":
            coordinates = [value / _FIXED_POINT_SCALE for value in struct.unpack(">8I", payload)]
            add_chromaticities(coordinates, metadata)
        case b"cICP":
            primaries, transfer, _, is_full_range = payload
            add_code_points(primaries, transfer, metadata)
            if not is_full_range:
                metadata.add(COLOUR, "narrow range")
        case b"pHYs":
            x, y, unit = struct.unpack(">IIB", payload)
            add_resolution(x, y, _UNIT_LENGTHS[unit], metadata)
        case b"acTL":
            add_play_count(struct.unpack(">II", payload)[1], metadata)
        case _:
            metadata.add_labelled_digest("PNG chunks", chunk_type.decode("latin-1"), payload)


def _add_text(chunk_type: bytes, payload: bytes, metadata: MetadataSet) -> None:
    keyword_bytes, _, text = payload.partition(b"\0")
    keyword, language, translated_keyword = keyword_bytes.decode("latin-1"), b"", b""
    if chunk_type == b"zTXt":
        text = _inflate(text[1:])
    elif chunk_type == b"iTXt":
        is_compressed = text[0]
        language, translated_keyword, text = text[2:].split(b"\0", 2)
        text = _inflate(text) if is_compressed else text
    if keyword == "XML:com.adobe.xmp":
        add_xmp_properties(text, metadata)
    elif keyword.startswith(_RAW_PROFILE_PREFIX):
        _add_raw_profile(keyword.removeprefix(_RAW_PROFILE_PREFIX), text, metadata)
    elif keyword.lower() == "comment" and not language + translated_keyword:
        add_comment(text, metadata)
    elif keyword not in _HARMLESS_KEYWORDS:
        metadata.add(WORDS, ("PNG", keyword, language, translated_keyword, text))


def _add_raw_profile(profile_type: str, text: bytes, metadata: MetadataSet) -> None:
    """Add a block in ImageMagick's text encoding: lines with a name, a size and hex digits."""
    _, _, _, digits = text.split(b"\n", 3)
    block = bytes.fromhex(digits.decode())
    if profile_type == "exif" or block.startswith(b"Exif\0\0"):
        add_exif_tags(block, metadata)
    elif profile_type == "xmp":
        add_xmp_properties(block, metadata)
    elif profile_type in ("icc", "icm"):
        add_icc_profile(block, metadata)
    elif block.startswith(b"8BIM"):
        add_photoshop_resources(block, metadata)
    elif profile_type == "iptc":
        add_iptc_datasets(block, metadata)
    else:
        metadata.add_labelled_digest("PNG chunks", _RAW_PROFILE_PREFIX + profile_type, block)


def _inflate(compressed: bytes) -> bytes:
    stream = zlib.decompressobj()
    inflated = stream.decompress(compressed, MAX_INFLATION_RATIO * len(compressed))
    if not stream.eof or stream.unused_data:
        raise ValueError(f"{len(compressed)} bytes are not one zlib stream of acceptable size")
    return inflated
