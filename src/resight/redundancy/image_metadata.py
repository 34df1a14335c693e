"""The metadata of a still image or an animation: all but a list of harmless elements."""

from collections.abc import Callable
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from resight.media.images import check_megapixel_limit
from resight.redundancy.image_formats.bitmaps import (
    add_bmp_elements,
    add_pcx_elements,
    add_pnm_elements,
    add_qoi_elements,
    add_tga_elements,
)
from resight.redundancy.image_formats.colour import add_icc_profile
from resight.redundancy.image_formats.gif import add_gif_blocks
from resight.redundancy.image_formats.heif import add_heif_boxes
from resight.redundancy.image_formats.jpeg import add_jpeg_segments
from resight.redundancy.image_formats.jpeg2000 import add_jpeg2000_boxes
from resight.redundancy.image_formats.parsing import digest_if_malformed
from resight.redundancy.image_formats.png import add_png_chunks
from resight.redundancy.image_formats.tiff import add_tiff_tags
from resight.redundancy.image_formats.webp import add_webp_chunks
from resight.redundancy.metadata import DEPTH, TRANSPARENCY, MetadataSet

_PARSERS: dict[str | None, Callable[[bytes, MetadataSet], None]] = {
    "AVIF": add_heif_boxes,
    "BMP": add_bmp_elements,
    "DIB": add_bmp_elements,
    "GIF": add_gif_blocks,
    "HEIF": add_heif_boxes,
    "JPEG": add_jpeg_segments,
    "JPEG2000": add_jpeg2000_boxes,
    "MPO": add_jpeg_segments,
    "PCX": add_pcx_elements,
    "PNG": add_png_chunks,
    "PPM": add_pnm_elements,
    "QOI": add_qoi_elements,
    "TGA": add_tga_elements,
    "TIFF": add_tiff_tags,
    "WEBP": add_webp_chunks,
}
_HIGH_DEPTH_FORMATS = {"PNG", "TIFF", "PPM", "AVIF"}  # Pillow reduces them to 8 bits
_RGB_OR_GREY_MODES = {"1", "L", "LA", "P", "PA", "RGB", "RGBA", "I", "I;16", "I;16B", "F"}
# A GIF with more colours is taken for a quantised picture, whose indices mean nothing.
_MAX_GIF_LABEL_COUNT = 64
# Lossy coding spreads visible colours this far under transparent pixels, and adds this much noise.
_COLOUR_BLEED_PIXELS = 8
_MAX_HIDDEN_NOISE_LEVELS = 24


def read_image_metadata(path: Path, image: Image.Image) -> MetadataSet:
    """Return the metadata of the file at `path`, and leave its open `image` at the last page."""
    metadata, data = MetadataSet(), path.read_bytes()
    if image.format not in _PARSERS:  # PSD, ICO, JPEG XL, or a TIFF that only OpenCV decodes
        metadata.add_digest("layers or other data", data)
        if profile := image.info.get("icc_profile"):
            add_icc_profile(profile, metadata)
        return metadata
    with digest_if_malformed(f"{image.format} structure", data, metadata):
        _PARSERS[image.format](data, metadata)
    if image.info.get("bit_depth", 8) > 8:
        metadata.add_digest(DEPTH, data)
    is_lossy = image.format in ("AVIF", "HEIF") or (image.format == "WEBP" and b"VP8L" not in data)
    is_animated_gif = image.format == "GIF" and getattr(image, "is_animated", False)
    pages = [image] if image.format in ("MPO", "HEIF") else ImageSequence.Iterator(image)
    for page in pages:
        check_megapixel_limit(path, *page.size)
        if page.mode not in _RGB_OR_GREY_MODES:
            metadata.add_digest(f"{page.mode} colour", page.tobytes())
        if page.mode in ("P", "PA") and not is_animated_gif:
            _add_palette(page, metadata)
        if page.has_transparency_data:
            _add_transparency(page, is_lossy, metadata)
    if image.format in _HIGH_DEPTH_FORMATS:
        _add_high_depth_samples(data, metadata)
    return metadata


def _add_palette(page: Image.Image, metadata: MetadataSet) -> None:
    """Add the index of each pixel, which is the data of a label mask, and the palette entries."""
    if page.format == "GIF" and page.getcolors(_MAX_GIF_LABEL_COUNT) is None:
        return
    metadata.add_digest("palette indices", page.tobytes())
    for index, colour in enumerate(batched(page.getpalette() or [], 3, strict=False)):
        if any(colour):  # encoders pad a palette with black
            metadata.add("palette entries", (index, colour))


def _add_transparency(page: Image.Image, is_lossy: bool, metadata: MetadataSet) -> None:
    pixels = np.asarray(page if page.mode == "RGBA" else page.convert("RGBA"))
    alpha = pixels[..., 3]
    if alpha.min() == 255:
        return
    metadata.add_digest(TRANSPARENCY, alpha.tobytes())
    if page.format == "GIF":  # it stores one index for all transparent pixels
        return
    is_hidden = alpha == 0
    if _has_hidden_content(pixels, is_hidden, is_lossy):
        metadata.add_digest("colours under transparent pixels", pixels[is_hidden].tobytes())


def _has_hidden_content(
    pixels: NDArray[np.uint8], is_hidden: NDArray[np.bool_], is_lossy: bool
) -> bool:
    """Return whether the (height, width, 4) `pixels` vary by more than noise where `is_hidden`."""
    tolerance = 0
    if is_lossy:
        kernel = np.ones((2 * _COLOUR_BLEED_PIXELS + 1,) * 2, np.uint8)
        is_hidden = cv2.erode(is_hidden.astype(np.uint8), kernel).astype(np.bool_)
        tolerance = _MAX_HIDDEN_NOISE_LEVELS
    if not is_hidden.any():
        return False
    return any(np.ptp(pixels[..., band][is_hidden]) > tolerance for band in range(3))


def _add_high_depth_samples(data: bytes, metadata: MetadataSet) -> None:
    try:
        is_decoded, pages = cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:  # a dimension exceeds OpenCV's limit
        is_decoded, pages = False, []
    if not is_decoded:
        metadata.add_digest(DEPTH, data)
    for page in pages:
        if page.dtype != np.uint8:
            metadata.add_digest(DEPTH, page.tobytes())
