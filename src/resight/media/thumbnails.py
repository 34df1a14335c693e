"""Encode and decode thumbnails: small JPEGs that replace a file for verification and display."""

import math

import cv2
import numpy as np

from resight.errors import DamageError
from resight.media.scaling import shrink_to_area
from resight.numerics.arrays import Pixels

# The (area, max_bytes) arguments of `encode_thumbnail`. They follow from the storage budget of
# 24 KB per image and 25 MB per hour of video.
IMAGE_THUMBNAIL_LIMITS = 384 * 288, 11_500
KEY_FRAME_THUMBNAIL_LIMITS = 368 * 208, 7_000
FRAME_THUMBNAIL_LIMITS = 144 * 81, 1_950

_MIN_QUALITY = 25
_QUALITY_EXPONENT = 0.6  # a JPEG's byte count is roughly proportional to quality ** this
_TARGET_BYTE_FRACTION = 0.96  # a retry aims below the limit, because the estimate is rough


def get_thumbnail_limits(is_image: bool, is_key_frame: bool) -> tuple[int, int]:
    """Return the (area, max_bytes) of the stored thumbnail of an image or a video's frame."""
    if is_image:
        return IMAGE_THUMBNAIL_LIMITS
    return KEY_FRAME_THUMBNAIL_LIMITS if is_key_frame else FRAME_THUMBNAIL_LIMITS


def encode_thumbnail(pixels: Pixels, area: int, max_bytes: int, quality: int = 50) -> bytes:
    """Encode RGB `pixels` as a JPEG of at most `area` pixels and `max_bytes` bytes.

    If the JPEG is too large at the initial `quality`, the quality is lowered first, then the area.
    """
    bgr_pixels = cv2.cvtColor(shrink_to_area(pixels, area), cv2.COLOR_RGB2BGR)
    pixel_count = bgr_pixels.size / 3
    target_area = float(area)
    while True:
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        _, encoded = cv2.imencode(".jpg", shrink_to_area(bgr_pixels, target_area), options)
        jpeg = encoded.tobytes()
        if len(jpeg) <= max_bytes:
            return jpeg
        byte_ratio = _TARGET_BYTE_FRACTION * max_bytes / len(jpeg)
        required_quality = math.floor(quality * byte_ratio ** (1 / _QUALITY_EXPONENT))
        next_quality = max(_MIN_QUALITY, required_quality)
        if next_quality == _MIN_QUALITY:
            remaining_ratio = byte_ratio * (quality / next_quality) ** _QUALITY_EXPONENT
            target_area = min(target_area, pixel_count) * min(1.0, remaining_ratio)
        quality = next_quality


def decode_thumbnail(data: bytes) -> Pixels:
    """Return the RGB pixels of the JPEG `data`. Raises `DamageError` if it cannot be decoded."""
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB) if data else None
    if pixels is None:
        raise DamageError("a thumbnail cannot be read")
    return pixels
