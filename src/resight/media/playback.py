"""Read what a player or a video editor needs: a file's size, timing and displayed frames.

Each read uses an `IsolatedSource`, which decodes in a worker process to contain decoder crashes.
"""

from pathlib import Path
from typing import Literal, NamedTuple

from resight.errors import MediaError
from resight.media.audio_playback import read_audio_duration
from resight.media.isolated_source import IsolatedSource
from resight.media.source import Frame, MediaSource
from resight.media.thumbnails import encode_thumbnail
from resight.records import Span

_PLAYBACK_RATE = 30  # frames per second
_PLAYBACK_AREA_PIXELS = 640 * 360
_PLAYBACK_JPEG_QUALITY = 80
_SCAN_RATE = 0.1  # samples per second while reading a file to find its duration
_TIME_TOLERANCE_SECONDS = 0.1

PlaybackKind = Literal["image", "video", "audio"]


class PlaybackInfo(NamedTuple):
    """The displayed size in pixels and the duration in seconds of a file."""

    kind: PlaybackKind
    width: int
    height: int
    duration: float
    is_plain: bool  # the result of `is_browser_playable`
    problem: str | None = None  # the damage that was found while reading


class TimecodeInfo(NamedTuple):
    """The values with which a video editor converts seconds to frame numbers."""

    frame_rate: float | None = None
    timecode: str | None = None  # of the first frame
    duration: float = 0.0  # seconds, according to the header


def is_browser_playable(source: MediaSource) -> bool:
    """Return whether a browser that has the codec can play the original file of `source`.

    The browser's timestamps must equal resight's, which start at 0 for every file.
    """
    return (
        source.is_seekable
        and source.header_duration > 0
        and abs(source.start_time) < _TIME_TOLERANCE_SECONDS
    )


def read_playback_info(path: Path) -> PlaybackInfo:
    """Return the size and duration of the file at `path`. Raises `MediaError`."""
    try:
        return _read_picture_info(path)
    except MediaError as error:
        if not error.is_audio_only:
            raise
    return PlaybackInfo("audio", 0, 0, read_audio_duration(path), is_plain=False)


def _read_picture_info(path: Path) -> PlaybackInfo:
    with IsolatedSource(path) as source:
        frames = source.iter_frames(rate=_SCAN_RATE)
        first_frame = next(frames, None)
        if first_frame is None:
            raise source.make_no_frames_error(0)
        is_playable = is_browser_playable(source)
        if source.kind == "image" or is_playable:
            duration = source.header_duration
        else:
            for _ in frames:  # the header is unreliable, so read to the end
                pass
            duration = source.decoded_end
        width, height = first_frame.size
        return PlaybackInfo(source.kind, width, height, duration, is_playable, source.damage)


def read_displayed_frames(path: Path, span: Span) -> list[tuple[float, bytes]]:
    """Return the time in seconds and a JPEG of each frame that is displayed during `span`.

    The first frame may start before `span`. There are at most `_PLAYBACK_RATE` frames per second.
    """
    with IsolatedSource(path) as source:
        frames = source.iter_frames(span, _PLAYBACK_RATE, _PLAYBACK_AREA_PIXELS)
        encoded_frames = [_encode_frame(frame) for frame in frames]
        first_time = encoded_frames[0][0] if encoded_frames else None
        if first_time is None or first_time > span.start + _TIME_TOLERANCE_SECONDS:
            previous_frame = source.find_last_frame_before(
                span.start, _PLAYBACK_RATE, _PLAYBACK_AREA_PIXELS, lookback_seconds=span.length
            )
            if previous_frame:
                encoded_frames.insert(0, _encode_frame(previous_frame))
        return encoded_frames


def _encode_frame(frame: Frame) -> tuple[float, bytes]:
    area = _PLAYBACK_AREA_PIXELS
    max_bytes = area  # one byte per pixel
    jpeg = encode_thumbnail(frame.pixels, area, max_bytes, quality=_PLAYBACK_JPEG_QUALITY)
    return frame.time, jpeg


def read_timecode_info(path: Path) -> TimecodeInfo:
    """Return the timing of the video at `path`, or defaults for an image or an unreadable file."""
    try:
        with IsolatedSource(path) as source:
            return TimecodeInfo(source.frame_rate, source.timecode, source.header_duration)
    except MediaError:
        return TimecodeInfo()
