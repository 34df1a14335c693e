"""Read the metadata and coding parameters that the redundancy check needs from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from resight.media.images import PillowSource, check_megapixel_limit, translate_image_errors
from resight.media.opening import open_media
from resight.media.source import MediaSource
from resight.media.video import VideoSource, open_container
from resight.numerics.arrays import Floats
from resight.records import Kind
from resight.redundancy.image_metadata import read_image_metadata
from resight.redundancy.metadata import MetadataSet
from resight.redundancy.result import RAW_DATA
from resight.redundancy.video_metadata import read_video_metadata

_LOSSY_FORMATS = {"JPEG", "MPO", "HEIF", "AVIF", "JPEG2000", "JXL"}
_WEBP_HEADER_BYTES = 1 << 16  # searched for the chunk of a lossless bitstream


class JpegGrid(NamedTuple):
    """The luma quantiser and block offset of a JPEG, after its EXIF orientation is applied."""

    steps: Floats  # (8, 8)
    left: int
    top: int


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file's metadata and coding parameters, and the settings with which to decode it."""

    path: Path
    kind: Kind
    metadata: MetadataSet
    coded_byte_count: int  # of the image file, or of the video stream
    is_lossless: bool
    has_palette: bool = False
    grid: JpegGrid | None = None
    has_tracks: bool = False  # whether it is a container, which may hold audio
    is_remuxed: bool = False  # whether it has the tags of an MP4 in another container
    colorspace: int | None = None  # FFmpeg's number of the colour matrix to decode with
    background_colour: str | None = None  # onto which transparent pixels are composited

    def open(self) -> MediaSource:
        source = open_media(self.path)
        if isinstance(source, VideoSource):
            source.colorspace = self.colorspace
        elif isinstance(source, PillowSource):
            source.background_colour = self.background_colour
        return source


def read_source_file(path: Path) -> SourceFile:
    with open_media(path) as source:
        if source.is_raw:
            metadata = MetadataSet()
            metadata.add_digest(RAW_DATA, path.read_bytes())
            return SourceFile(path, "image", metadata, path.stat().st_size, is_lossless=True)
        if isinstance(source, PillowSource):
            with translate_image_errors(path):
                return _read_image_file(path, source.kind, source.image)
    return _read_video_file(path)


def _read_video_file(path: Path) -> SourceFile:
    container, stream = open_container(path)
    with container:
        metadata, coded_byte_count = read_video_metadata(path, container, stream)
        has_brand = "major_brand" in map(str.lower, container.metadata)
        return SourceFile(
            path,
            "video",
            metadata,
            coded_byte_count,
            is_lossless=not stream.codec_context.codec.lossy,
            has_tracks=True,
            is_remuxed=has_brand and "mp4" not in container.format.name,
            colorspace=stream.codec_context.colorspace,
        )


def _read_image_file(path: Path, kind: Kind, image: Image.Image) -> SourceFile:
    check_megapixel_limit(path, *image.size)
    is_lossy = image.format in _LOSSY_FORMATS or "jpeg" in str(image.info.get("compression"))
    if image.format == "WEBP":
        with path.open("rb") as file:
            is_lossy = b"VP8L" not in file.read(_WEBP_HEADER_BYTES)
    has_palette = image.mode in ("1", "P")
    grid = _read_jpeg_grid(image)
    metadata = read_image_metadata(path, image)
    return SourceFile(path, kind, metadata, path.stat().st_size, not is_lossy, has_palette, grid)


def _read_jpeg_grid(image: Image.Image) -> JpegGrid | None:
    if not (tables := getattr(image, "quantization", None)):
        return None
    steps = np.reshape(tables[min(tables)], (8, 8)).clip(1)
    width, height = image.size
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):
        steps, width, height = steps.T, height, width
    # A flip moves the partial blocks to the left or top border.
    left = width % 8 if orientation in (2, 3, 6, 7) else 0
    top = height % 8 if orientation in (3, 4, 7, 8) else 0
    return JpegGrid(steps.astype(np.float32), left, top)
