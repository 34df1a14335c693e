"""Read camera RAW files through the preview image that the camera embedded in them."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rawpy
from PIL import ExifTags, Image

from resight.media.dates import parse_image_date
from resight.media.images import (
    MAX_MEGAPIXELS,
    StillImageSource,
    check_megapixel_limit,
    translate_image_errors,
)
from resight.media.pillow_conversion import PILLOW_ERRORS, UPRIGHT_ORIENTATION
from resight.media.source import FULL_SPAN, WORKING_AREA, Frame
from resight.numerics.arrays import Floats, l2_normalise
from resight.records import Span

_EXIF_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # indexed by LibRaw's flip code
_MIN_PREVIEW_PIXELS = 480  # on the long side
_COMPARISON_SIZE = 40, 40  # in pixels; square, so that a rotation keeps the shape
_MAX_ASPECT_RATIO_ERROR = 0.03  # a preview with a larger one is a crop, and cannot be compared
_MIN_PREVIEW_CORRELATION = 0.5  # between the gradients of a preview and of its own sensor data


class RawSource(StillImageSource):
    """A camera RAW file.

    If its preview is missing, too small or of another picture, the sensor data is demosaiced,
    which is much slower.
    """

    is_raw = True

    def __init__(self, path: Path, raw: rawpy.RawPy) -> None:
        sizes = raw.sizes
        self._sensor_long_side = max(sizes.width, sizes.height)
        min_long_side = min(_MIN_PREVIEW_PIXELS, self._sensor_long_side / 2)
        image = _extract_preview(raw)
        is_dng, captured = _read_tags(path)
        # A camera writes the preview of its own format, but any program may write that of a DNG.
        if (
            image is None
            or max(image.size) < min_long_side
            or (is_dng and _shows_other_picture(image, raw))
        ):
            check_megapixel_limit(path, sizes.width, sizes.height)
            demosaiced = raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
            image = Image.fromarray(demosaiced)
        # Some cameras store the preview upright, whereas the sensor data is always landscape.
        is_upright = (image.width < image.height) != (sizes.width < sizes.height)
        orientation = UPRIGHT_ORIENTATION if is_upright else _EXIF_ORIENTATIONS[sizes.flip & 7]
        image.getexif()[ExifTags.Base.Orientation] = orientation
        super().__init__(path, image)
        self.captured = captured or self.captured

    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        """Yield the preview, with `Frame.size` scaled to the resolution of the sensor."""
        for frame in super().iter_frames(span, rate, area):
            preview_width, preview_height = frame.size
            preview_long_side = max(frame.size)
            width = round(preview_width * self._sensor_long_side / preview_long_side)
            height = round(preview_height * self._sensor_long_side / preview_long_side)
            yield replace(frame, size=(width, height))


def open_raw(path: Path) -> RawSource | None:
    """Open the RAW file at `path`, or return None if LibRaw does not recognise it."""
    # LibRaw gets a file object, because with a file name it may also open neighbouring files.
    with translate_image_errors(path), path.open("rb") as file:
        try:
            raw = rawpy.imread(file)
        except rawpy.LibRawError:
            return None
        try:
            with raw:
                return RawSource(path, raw)
        except rawpy.LibRawError as error:
            raise ValueError("its RAW data cannot be read") from error


def _read_tags(path: Path) -> tuple[bool, str | None]:
    """Return whether the file at `path` is a DNG, and its capture date."""
    # LibRaw has the date too, but rawpy decodes all sensor data before it returns it.
    with suppress(*PILLOW_ERRORS), path.open("rb") as file:
        exif = Image.Exif()
        exif.load_from_fp(file)
        return ExifTags.Base.DNGVersion in exif, parse_image_date(exif)
    return False, None


def _shows_other_picture(preview: Image.Image, raw: rawpy.RawPy) -> bool:
    """Return whether `preview` is not a picture of the sensor data. False if that is unknown.

    A program that extracts the frames of a burst may give each one the preview of the first.
    """
    width, height = raw.sizes.width, raw.sizes.height
    preview_ratio = max(preview.size) / min(preview.size)
    aspect_ratio_error = abs(preview_ratio * min(width, height) / max(width, height) - 1)
    if aspect_ratio_error > _MAX_ASPECT_RATIO_ERROR or width * height > MAX_MEGAPIXELS * 1e6:
        return False
    try:
        sensor_levels = _downsample(raw.raw_image_visible)
    except rawpy.LibRawError:
        return False
    sensor_gradients = _compute_unit_gradients(np.sqrt(sensor_levels - sensor_levels.min()))
    # Decode a second instance, so that `preview` can still be decoded at any reduced size.
    small_preview = _extract_preview(raw) or preview
    small_preview.draft("L", _COMPARISON_SIZE)
    preview_levels = _downsample(np.asarray(small_preview.convert("L")))
    # The preview may be stored upright.
    correlations = (
        _compute_unit_gradients(np.rot90(preview_levels, turn_count)) @ sensor_gradients
        for turn_count in range(4)
    )
    return bool(max(correlations) < _MIN_PREVIEW_CORRELATION)


def _downsample(pixels: np.typing.NDArray[np.integer]) -> Floats:
    """Return the mean over the channels of `pixels`, at `_COMPARISON_SIZE`."""
    resized = cv2.resize(pixels, _COMPARISON_SIZE, interpolation=cv2.INTER_AREA)
    levels: Floats = np.atleast_3d(resized).mean(axis=2, dtype=np.float32)
    return levels


def _compute_unit_gradients(levels: Floats) -> Floats:
    return l2_normalise(np.ravel(np.gradient(levels)))


def _extract_preview(raw: rawpy.RawPy) -> Image.Image | None:
    with suppress(rawpy.LibRawError, OSError):
        preview = raw.extract_thumb()
        if isinstance(preview.data, bytes):
            return Image.open(io.BytesIO(preview.data), formats=["JPEG"])
        return Image.fromarray(preview.data.squeeze())
    return None
