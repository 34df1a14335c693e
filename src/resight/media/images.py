"""Decode still images, multi-page TIFFs and animations with Pillow."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from resight.errors import MediaError, is_transient_error
from resight.media import jpeg_xl
from resight.media.dates import parse_image_date
from resight.media.pillow_conversion import PILLOW_ERRORS, convert_to_uint8, make_upright_frame
from resight.media.scaling import fit_size_within_area
from resight.media.source import FULL_SPAN, WORKING_AREA, Frame, MediaSource, get_sample_index
from resight.records import Span
from resight.runtime.worker_process import send_heartbeat

# The limit applies to the decoded size. A JPEG is downscaled as it is decoded, so it may be larger.
MAX_MEGAPIXELS = 300
# An allowlist, so that a file cannot select a Pillow plugin that starts another program.
_ALLOWED_FORMATS = (
    "JPEG",
    "PNG",
    "GIF",
    "BMP",
    "WEBP",
    "TIFF",
    "AVIF",
    "HEIF",
    "JPEG2000",
    "PPM",
    "PSD",
    "QOI",
)
# These formats have a weak signature or none, so each is tried only for its suffix.
_FORMATS_BY_SUFFIX = {".tga": "TGA", ".ico": "ICO", ".dib": "DIB", ".pcx": "PCX"}
_ANIMATION_FORMATS = {"GIF", "PNG", "WEBP", "AVIF"}
_PARTIALLY_DECODABLE_FORMATS = {"JPEG", "MPO", "PNG"}
_REDUCED_RESOLUTION_FLAG = 1  # in TIFF's NewSubfileType tag
# Browsers show an animation frame whose duration is at most 10 ms for 100 ms.
_MAX_IGNORED_DURATION_MILLISECONDS = 10
_DEFAULT_DURATION_SECONDS = 0.1

# This module runs in resight's own processes, so it may change Pillow's global settings.
pillow_heif.register_heif_opener()
# Pillow's built-in TIFF decoder corrupts planar 16-bit data.
TiffImagePlugin.READ_LIBTIFF = True
# Pillow's limit rejects a 200-megapixel photo before `draft` can downscale it.
# `check_megapixel_limit` applies our own.
Image.MAX_IMAGE_PIXELS = None
# Photoshop writes text chunks that exceed the default limits.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 256 << 20


@contextmanager
def translate_image_errors(path: Path) -> Iterator[None]:
    """Raise Pillow's exceptions as a `MediaError` for `path`."""
    try:
        yield
    except PILLOW_ERRORS as error:
        if isinstance(error, OSError) and is_transient_error(error) and error.strerror:
            raise MediaError(path, error.strerror) from error
        raise MediaError(path, f"damaged image ({error})") from error


def check_megapixel_limit(path: Path, width: int, height: int) -> None:
    """Raise a `MediaError` for `path` if `width` x `height` exceeds `MAX_MEGAPIXELS`."""
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise MediaError(
            path, f"{width} x {height} is over the limit of {MAX_MEGAPIXELS} megapixels"
        )


def open_image(path: Path, header: bytes) -> MediaSource | None:
    """Open `path` as a still image or an animation, or return None if it is not an image.

    `header` holds the first bytes of the file.
    """
    formats = list(_ALLOWED_FORMATS)
    if suffix_format := _FORMATS_BY_SUFFIX.get(path.suffix.lower()):
        formats.append(suffix_format)
    with translate_image_errors(path):
        if header.startswith(jpeg_xl.SIGNATURES):
            data = path.read_bytes()
            check_megapixel_limit(path, *jpeg_xl.read_header_size(data))
            return StillImageSource(path, jpeg_xl.decode_image(data))
        try:
            image = Image.open(path, formats=formats)
        except UnidentifiedImageError:
            return _open_tiff_with_opencv(path)
        if image.format in _ANIMATION_FORMATS and getattr(image, "is_animated", False):
            return AnimationSource(path, image)
        return StillImageSource(path, image)


def _open_tiff_with_opencv(path: Path) -> MediaSource | None:
    """Open the first page of a TIFF for which Pillow has no mode, such as floating-point RGB.

    Return None if the file is not a TIFF.
    """
    with path.open("rb") as file:
        if file.read(4) not in TiffImagePlugin.PREFIXES:
            return None
        file.seek(0)
        tags = Image.Exif()
        tags.load_from_fp(file)
        width = tags.get(ExifTags.Base.ImageWidth, 0)
        height = tags.get(ExifTags.Base.ImageLength, 0)
        check_megapixel_limit(path, width, height)
    values = cv2.imdecode(np.memmap(path, mode="r"), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB)
    if values is None:
        raise MediaError(path, "damaged TIFF, or unsupported pixel format")
    return StillImageSource(path, Image.fromarray(convert_to_uint8(values)))


class PillowSource(MediaSource):
    """The decoding steps that still images and animations have in common."""

    background_colour: str | None = None  # fills transparent regions; None chooses white or black

    def __init__(self, path: Path, image: Image.Image) -> None:
        super().__init__(path)
        self.image = image

    def close(self) -> None:
        self.image.close()

    def _iter_frame_indices(self) -> Iterator[int]:
        """Seek `self.image` to each of its frames in turn, and yield the frame's index.

        A damaged frame after the first ends the iteration and sets `self.damage`.
        """
        yield 0
        for index in itertools.count(1):
            try:
                self.image.seek(index)
                self._load_pixels()
            except EOFError:
                return
            except PILLOW_ERRORS as error:
                if is_transient_error(error):
                    raise
                self.damage = f"only the first {index} frames could be read ({error})"
                return
            send_heartbeat()
            yield index

    def _load_pixels(self) -> None:
        check_megapixel_limit(self.path, *self.image.size)
        self.image.load()

    def _load_available_pixels(self, min_size: tuple[int, int]) -> None:
        """Decode the current frame, downscaled towards `min_size` if the format supports that.

        As viewers do, decode the intact part of a truncated file.
        """
        self.image.draft(None, min_size)
        try:
            self._load_pixels()
        except OSError as error:
            is_truncated = "truncated" in str(error)
            if not is_truncated or self.image.format not in _PARTIALLY_DECODABLE_FORMATS:
                raise
            self.image.close()
            self.image = Image.open(self.path, formats=_ALLOWED_FORMATS)
            self.damage = "cut off"
            self.image.draft(None, min_size)
            ImageFile.LOAD_TRUNCATED_IMAGES = True
            try:
                self._load_pixels()
            finally:
                ImageFile.LOAD_TRUNCATED_IMAGES = False

    def _decode_frame(self, time: float, area: int) -> Frame:
        """Return the current frame at about `area` pixels, and set `self.captured` from it."""
        stored_size = self.image.size  # `draft` changes it
        self._load_available_pixels(fit_size_within_area(stored_size, area))
        if self.image.format == "TIFF":  # Pillow applies a TIFF's orientation as it loads
            stored_size = self.image.size
        if not self.captured:
            with suppress(*PILLOW_ERRORS):
                self.captured = parse_image_date(self.image.getexif(), self._get_xmp_packet())
        return make_upright_frame(time, self.image, stored_size, area, self.background_colour)

    def _get_xmp_packet(self) -> bytes:
        packet = self.image.info.get("xmp") or b""
        return packet.encode() if isinstance(packet, str) else bytes(packet)


class StillImageSource(PillowSource):
    """A still image. Each page of a TIFF is a frame whose time is the page index."""

    kind = "image"

    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        """Yield every page, downscaled to about `area` pixels. `span` and `rate` are ignored."""
        frame_indices = self._iter_tiff_pages() if self.image.format == "TIFF" else iter([0])
        for page_index in itertools.count():
            with translate_image_errors(self.path):
                if next(frame_indices, None) is None:
                    return
                frame = self._decode_frame(page_index, area)
            yield frame

    def _iter_tiff_pages(self) -> Iterator[int]:
        """Seek to each page and yield its frame index, skipping the previews of other pages."""
        for index in self._iter_frame_indices():
            if index == 0 or not self._is_reduced_resolution():
                yield index

    def _is_reduced_resolution(self) -> bool:
        subfile_type = self.image.getexif().get(ExifTags.Base.NewSubfileType, 0)
        return bool(subfile_type & _REDUCED_RESOLUTION_FLAG)


class AnimationSource(PillowSource):
    """An animated GIF, PNG, WebP or AVIF, which is treated as a video."""

    kind = "video"

    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        frame_indices = self._iter_frame_indices()
        last_sample_index = -math.inf
        self.decoded_end = 0.0
        with translate_image_errors(self.path):
            self.image.seek(0)
        while self.decoded_end < span.end:
            with translate_image_errors(self.path):
                if next(frame_indices, None) is None:
                    return
                self._load_pixels()  # the duration is available only after loading
                time = self.decoded_end
                self.decoded_end += self._get_frame_duration()
                is_before_span = self.decoded_end <= span.start
                if is_before_span or get_sample_index(time, rate) <= last_sample_index:
                    continue
                frame = self._decode_frame(max(time, span.start), area)
            last_sample_index = get_sample_index(frame.time, rate)
            yield frame

    def _get_frame_duration(self) -> float:
        """Return the number of seconds for which a browser shows the current frame."""
        milliseconds: float = self.image.info.get("duration", 0)
        if milliseconds > _MAX_IGNORED_DURATION_MILLISECONDS:
            return milliseconds / 1e3
        return _DEFAULT_DURATION_SECONDS
