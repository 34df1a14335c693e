"""Read single frames, crops and short spans of a file, in more detail than indexing does.

Files are decoded in a worker process. A `media` parameter is a path, or an image in memory.
"""

import math
from dataclasses import replace
from pathlib import Path

from resight.errors import RefusedQueryError
from resight.media.isolated_source import open_isolated
from resight.media.query_input import open_query
from resight.media.scaling import get_size
from resight.media.source import Frame, MediaSource
from resight.media.thumbnails import encode_thumbnail
from resight.numerics.arrays import Pixels
from resight.records import Box, Span

_MIN_BOX_SIDE_PIXELS = 8
_EVERY_FRAME_RATE = 1000  # samples per second, above any real frame rate
_MAX_FRAME_DELAY_SECONDS = 0.125  # a frame that starts later does not represent the requested time
_LOOKBACK_SECONDS = 1.0  # the first window of the search for a previous frame
_DENSE_RATE = 64  # samples per second
_DENSE_AREA_PIXELS = 400 * 225
_PREVIEW_QUALITY = 85


def read_dense_frames(path: Path, span: Span) -> list[Frame]:
    """Return every frame of `span` (up to 64 per second) as small grayscale pixels and chroma."""
    with open_isolated(path) as source:
        return list(source.iter_grayscale_frames(span, _DENSE_RATE, _DENSE_AREA_PIXELS))


def read_frame(media: Path | Frame, time: float, area: int) -> Frame:
    """Return the frame shown at or just after `time` seconds, with about `area` pixels.

    For an image, `time` is the page index.
    """
    with open_query(media) as source:
        return _read_source_frame(source, time, area)


def _read_source_frame(source: MediaSource, time: float, area: int) -> Frame:
    frame = None
    for frame in source.iter_frames(Span(time, math.inf), _EVERY_FRAME_RATE, area):
        if source.kind == "video" or frame.time >= time:
            break
    if source.kind == "video" and (frame is None or frame.time > time + _MAX_FRAME_DELAY_SECONDS):
        frame = read_previous_frame(source, time, area) or frame
    if frame is None:
        raise source.make_no_frames_error(time)
    return frame


def read_previous_frame(source: MediaSource, time: float, area: int) -> Frame | None:
    """Return the earlier frame that is still displayed at `time` seconds, with its time set to it.

    `source` must have been read past `time`; otherwise the video has ended, and this returns None.
    """
    if time >= source.decoded_end:
        return None
    frame = source.find_last_frame_before(time, _EVERY_FRAME_RATE, area, _LOOKBACK_SECONDS)
    return replace(frame, time=time) if frame else None


def read_crop(media: Path | Frame, time: float, box: Box, area: int) -> Pixels:
    """Return the pixels inside `box`, downscaled to about `area` pixels if there are more.

    `box` is in pixels of the full-resolution frame at `time` seconds, or of an image's first page.
    Raises `RefusedQueryError` if too little of `box` is inside the frame.
    """
    with open_query(media) as source:
        if source.kind != "video":
            time = 0
        frame = _read_source_frame(source, time, area)
    full_width, full_height = frame.size
    box = _clip_box(box, full_width, full_height)
    if min(box.width, box.height) < _MIN_BOX_SIDE_PIXELS:
        raise RefusedQueryError(
            source.path,
            f"the box must cover at least {_MIN_BOX_SIDE_PIXELS} x {_MIN_BOX_SIDE_PIXELS} pixels "
            f"of the {full_width} x {full_height} picture",
        )
    if get_size(frame.pixels) != frame.size:  # decode again, so that the box alone has `area`
        frame = read_frame(media, time, int(area * full_width * full_height / box.area))
    decoded_width, decoded_height = get_size(frame.pixels)
    decoded_box = box.scale_by(decoded_width / full_width, decoded_height / full_height)
    x, y, width, height = map(round, decoded_box)
    return frame.pixels[y : y + height, x : x + width]


def _clip_box(box: Box, width: int, height: int) -> Box:
    left = max(box.x, 0)
    top = max(box.y, 0)
    right = min(box.x + box.width, width)
    bottom = min(box.y + box.height, height)
    return Box(left, top, right - left, bottom - top)


def render_preview(path: Path, time: float = 0.0, area: int = 1280 * 720) -> bytes:
    """Return the frame at `time` seconds as a JPEG of at most `area` pixels, for a browser."""
    pixels = read_frame(path, time, area).pixels
    return encode_thumbnail(pixels, area, max_bytes=area, quality=_PREVIEW_QUALITY)
