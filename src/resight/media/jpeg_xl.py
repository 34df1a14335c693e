"""Decode JPEG XL with the decoder of pillow-jxl-plugin.

The plugin's own image class does not load under Pillow 13, so the image is assembled here.
"""

import io
import re

from PIL import ExifTags, Image

SIGNATURES = b"\xff\x0a", b"\0\0\0\x0cJXL "  # a bare codestream, and a container
# Captures the size header of a codestream that is bare, or in a `jxlc` or `jxlp` box.
_SIZE_HEADER = re.compile(rb"(?:\A|jxlc|jxlp.{4})\xff\x0a(.{9})", re.DOTALL)
# Writers differ on what precedes the TIFF header in an `Exif` box.
_EXIF_PAYLOAD = re.compile(rb"(II\*\0|MM\0\*).*", re.DOTALL)
_ASPECT_RATIOS = 1, 12 / 10, 4 / 3, 3 / 2, 16 / 9, 5 / 4, 2  # for the ratio codes 1 to 7
_DIMENSION_BIT_COUNTS = 9, 13, 18, 30  # chosen by a 2-bit selector


def read_header_size(data: bytes) -> tuple[int, int]:
    """Return the (width, height) in the size header of the JPEG XL file `data`.

    The decoder reports the size only after it has decoded all pixels.
    """
    header = _SIZE_HEADER.search(data)
    remaining_bits = int.from_bytes(header[1], "little") if header else 0

    def read_bits(bit_count: int) -> int:
        nonlocal remaining_bits
        remaining_bits, value = divmod(remaining_bits, 1 << bit_count)
        return value

    def read_dimension(is_multiple_of_eight: bool) -> int:
        if is_multiple_of_eight:
            return 8 * (read_bits(5) + 1)
        bit_count = _DIMENSION_BIT_COUNTS[read_bits(2)]
        return read_bits(bit_count) + 1

    is_multiple_of_eight = bool(read_bits(1))
    height = read_dimension(is_multiple_of_eight)
    ratio_code = read_bits(3)
    if ratio_code:
        return int(height * _ASPECT_RATIOS[ratio_code - 1]), height
    return read_dimension(is_multiple_of_eight), height


def decode_image(data: bytes) -> Image.Image:
    """Decode the JPEG XL file `data`, with its metadata. Raises `ValueError` if it is damaged."""
    from pillow_jxl import Decoder

    try:
        is_recompressed_jpeg, info, decoded, icc_profile, boxes = Decoder(num_threads=0)(data)
    except Exception as error:  # the plugin raises several exception types of its own
        raise ValueError(error) from error
    if is_recompressed_jpeg:
        image: Image.Image = Image.open(io.BytesIO(decoded), formats=["JPEG"])
    else:
        mode = "F" if info.mode == "F;16" else info.mode
        image = Image.frombytes(mode, (info.width, info.height), bytes(decoded))
        payloads_by_type = {bytes(box.box_type): bytes(box.data) for box in boxes}
        image.info = {"icc_profile": icc_profile, "xmp": payloads_by_type.get(b"xml ", b"")}
        if exif := _EXIF_PAYLOAD.search(payloads_by_type.get(b"Exif", b"")):
            image.info["exif"] = exif[0]
        image.getexif().pop(ExifTags.Base.Orientation, None)  # the decoder has applied it
    image.format = "JXL"
    return image
