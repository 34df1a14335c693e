"""Fields that several image formats store, normalised so that they survive a conversion."""

import re

from resight.redundancy.metadata import WORDS, MetadataSet

CENTIMETRES_PER_INCH = 2.54
THUMBNAIL = "an embedded thumbnail"
_DEFAULT_PIXELS_PER_CENTIMETRE = {(0, 0), (28, 28), (38, 38)}  # unset, 72 dpi and 96 dpi
_MAX_ASPECT_ERROR = 0.02  # FFmpeg stores the rounding error of a resize as a pixel aspect ratio
_ENCODER_COMMENT = re.compile(
    rb"Lavc[\d.]+|Created with (The )?GIMP|Created by OpenJPEG version [\d.]+"
    rb"|CREATOR: gd-jpeg v[\d.]+ \(using IJG JPEG v\d+\), (default quality|quality = \d+)"
)


def add_comment(comment: bytes, metadata: MetadataSet) -> None:
    """Add a free-text `comment`, unless it is only the name of an encoder."""
    comment = comment.strip(b"\0 \t\r\n")
    if comment and not _ENCODER_COMMENT.fullmatch(comment):
        metadata.add(WORDS, ("comment", comment))


def add_resolution(x: float, y: float, unit_length: float | None, metadata: MetadataSet) -> None:
    """Add `x` by `y` pixels per `unit_length` centimetres, or their ratio without a unit."""
    if unit_length:
        resolution = round(x / unit_length), round(y / unit_length)
        if resolution not in _DEFAULT_PIXELS_PER_CENTIMETRE:
            metadata.add("print resolution", resolution)
    elif x and y and abs(x / y - 1) > _MAX_ASPECT_ERROR:
        metadata.add("pixel aspect ratio", f"{x / y:.3g}")


def add_play_count(play_count: int, metadata: MetadataSet) -> None:
    """Add the number of times that an animation plays. The default, 0, means an endless loop."""
    metadata.add("a loop count", play_count)
