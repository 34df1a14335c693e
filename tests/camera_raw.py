"""A minimal DNG writer.

A DNG is a TIFF file, whose tags are stored in image file directories (IFDs). This writer's first
IFD describes a JPEG preview, and points to an IFD for the sensor data and one for EXIF.
"""

import io
import struct

import numpy as np
from PIL import Image

# The TIFF field types, and their `struct` formats.
_BYTE = 1
_ASCII = 2
_SHORT = 3
_LONG = 4
_STRUCT_FORMATS = {_BYTE: "B", _ASCII: "B", _SHORT: "H", _LONG: "I"}

# The file layout, in bytes.
_PREVIEW_IFD_OFFSET = 8
_SENSOR_IFD_OFFSET = 1024
_EXIF_IFD_OFFSET = 1536
_SENSOR_DATA_OFFSET = 2048

_WHITE_LEVEL = 4095


def save_dng(path, pixels, orientation=1, preview_scale=1.0, preview_pixels=None):
    """Write (height, width, 3) RGB `pixels` to `path` as a DNG, and return `path`.

    `orientation` is the EXIF value. `preview_scale` is the preview's width as a fraction of the
    sensor's. The preview shows `preview_pixels`, by default `pixels`.
    """
    height, width, _ = pixels.shape
    preview_size = int(preview_scale * width), int(preview_scale * height)
    buffer = io.BytesIO()
    preview = Image.fromarray(pixels if preview_pixels is None else preview_pixels)
    preview.resize(preview_size).save(buffer, "JPEG", quality=90)
    jpeg = buffer.getvalue()
    mosaic = _encode_bayer_mosaic(pixels)

    preview_tags = _build_strip_tags(preview_size, _SENSOR_DATA_OFFSET + len(mosaic), jpeg) | {
        254: (_LONG, [1]),  # NewSubfileType: reduced resolution
        258: (_SHORT, [8, 8, 8]),  # BitsPerSample
        259: (_SHORT, [7]),  # Compression: JPEG
        262: (_SHORT, [6]),  # PhotometricInterpretation: YCbCr
        271: (_ASCII, b"Test\0"),  # Make
        272: (_ASCII, b"Camera\0"),  # Model
        274: (_SHORT, [orientation]),  # Orientation
        277: (_SHORT, [3]),  # SamplesPerPixel
        330: (_LONG, [_SENSOR_IFD_OFFSET]),  # SubIFDs
        34665: (_LONG, [_EXIF_IFD_OFFSET]),  # ExifIFD
        50706: (_BYTE, [1, 4, 0, 0]),  # DNGVersion
    }
    sensor_tags = _build_strip_tags((width, height), _SENSOR_DATA_OFFSET, mosaic) | {
        254: (_LONG, [0]),  # NewSubfileType: full resolution
        258: (_SHORT, [16]),  # BitsPerSample
        259: (_SHORT, [1]),  # Compression: none
        262: (_SHORT, [32803]),  # PhotometricInterpretation: colour filter array
        277: (_SHORT, [1]),  # SamplesPerPixel
        33421: (_SHORT, [2, 2]),  # CFARepeatPatternDim
        33422: (_BYTE, [0, 1, 1, 2]),  # CFAPattern: RGGB
        50717: (_SHORT, [_WHITE_LEVEL]),  # WhiteLevel
    }
    exif_tags = {36867: (_ASCII, b"2019:05:04 03:02:01\0")}  # DateTimeOriginal

    header = b"II*\0" + struct.pack("<I", _PREVIEW_IFD_OFFSET)
    for offset, tags in (
        (_PREVIEW_IFD_OFFSET, preview_tags),
        (_SENSOR_IFD_OFFSET, sensor_tags),
        (_EXIF_IFD_OFFSET, exif_tags),
    ):
        header = header.ljust(offset, b"\0") + _encode_ifd(tags, offset)
    path.write_bytes(header.ljust(_SENSOR_DATA_OFFSET, b"\0") + mosaic + jpeg)
    return path


def _encode_bayer_mosaic(pixels):
    linear_pixels = (pixels / 255) ** 2.2 * _WHITE_LEVEL
    row_parity, column_parity = np.indices(pixels.shape[:2]) % 2
    channels = (row_parity + column_parity)[..., None]
    return np.take_along_axis(linear_pixels, channels, 2).astype("<u2").tobytes()


def _build_strip_tags(size, offset, strip):
    width, height = size
    return {
        256: (_LONG, [width]),  # ImageWidth
        257: (_LONG, [height]),  # ImageLength
        273: (_LONG, [offset]),  # StripOffsets
        278: (_LONG, [height]),  # RowsPerStrip
        279: (_LONG, [len(strip)]),  # StripByteCounts
    }


def _encode_ifd(tags, offset):
    """Serialise `tags`, {tag: (field type, values)}, as an IFD that starts at byte `offset`.

    A value longer than 4 bytes is stored after the IFD, and its entry contains its offset.
    """
    ifd_size = 2 + 12 * len(tags) + 4  # the entry count, the entries and the next IFD's offset
    entries = struct.pack("<H", len(tags))
    external_values = b""
    for tag, (field_type, values) in sorted(tags.items()):
        field = struct.pack(f"<{len(values)}{_STRUCT_FORMATS[field_type]}", *values)
        if len(field) > 4:
            value_offset = offset + ifd_size + len(external_values)
            external_values += field.ljust(32, b"\0")
            field = struct.pack("<I", value_offset)
        entries += struct.pack("<HHI4s", tag, field_type, len(values), field)
    return entries + bytes(4) + external_values
