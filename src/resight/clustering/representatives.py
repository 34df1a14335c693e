"""Choose the content that represents a cluster."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from resight.duplicates.links import ContentRef
from resight.errors import MediaError
from resight.media.frame_access import read_frame
from resight.media.letterbox import remove_letterbox
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area, to_grayscale
from resight.media.thumbnails import IMAGE_THUMBNAIL_LIMITS
from resight.numerics.arrays import Floats, Pixels
from resight.runtime.threads import map_concurrently

_ORIGINAL_AREA_PIXELS = 1000 * 750  # a JPEG of 12 megapixels decodes quickly at this size
_THUMBNAIL_AREA_PIXELS, _ = IMAGE_THUMBNAIL_LIMITS
_MIN_FINALIST_RATIO = 0.75  # of the best thumbnail's sharpness, for an original to be read
_DENOISING_SIGMA_PIXELS = 1.0


def find_most_typical(vectors: Floats) -> int:
    """Return the index of the row of (members, dimensions) `vectors` nearest to their mean."""
    return int((vectors @ vectors.mean(axis=0)).argmax())


def find_sharpest(images: list[ContentRef]) -> ContentRef:
    """Return the sharpest of `images`.

    A thumbnail does not show slight blur, so the originals decide among the best thumbnails, unless
    one of those originals is unavailable.
    """
    if len(images) == 1:
        return images[0]
    thumbnail_area = _choose_common_area(images, _THUMBNAIL_AREA_PIXELS)
    sharpness_by_image = {
        image: measure_sharpness(image.read_thumbnail(0).decode_picture().pixels, thumbnail_area)
        for image in images
    }
    min_sharpness = _MIN_FINALIST_RATIO * max(sharpness_by_image.values())
    finalists = [image for image in images if sharpness_by_image[image] >= min_sharpness]
    if len(finalists) > 1:
        sharpness_by_image = _measure_originals(finalists) or sharpness_by_image
    return max(finalists, key=sharpness_by_image.__getitem__)


def measure_sharpness(pixels: Pixels, area: int) -> float:
    """Return the strength of the fine detail in `pixels` at `area` pixels, relative to contrast."""
    size = scale_size_to_area(get_size(pixels), area)
    grayscale = resize_pixels(to_grayscale(pixels), size).astype(np.float32)
    denoised = cv2.GaussianBlur(grayscale, (0, 0), _DENOISING_SIGMA_PIXELS)
    _, detail = cv2.meanStdDev(cv2.Laplacian(denoised, cv2.CV_32F))
    _, contrast = cv2.meanStdDev(denoised)
    return float(detail.item() / (contrast.item() + 1))


def _choose_common_area(images: list[ContentRef], max_area: int) -> int:
    """Return an area to which a smaller image is enlarged, so that it counts as less sharp."""
    return min(max_area, max(image.pixel_count for image in images))


def _measure_originals(images: list[ContentRef]) -> dict[ContentRef, float] | None:
    """Return the sharpness of each image's file, or None if any of them cannot be read."""
    paths = [path for image in images if (path := image.find_intact_file())]
    area = _choose_common_area(images, _ORIGINAL_AREA_PIXELS)

    def measure_file(path: Path) -> float:
        return measure_sharpness(remove_letterbox(read_frame(path, 0, area)).pixels, area)

    if len(paths) == len(images):
        with suppress(MediaError):
            return dict(zip(images, map_concurrently(measure_file, paths), strict=True))
    return None
