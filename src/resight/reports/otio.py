"""Export of a query's timeline as OpenTimelineIO, so that a video editor can link its sources."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from resight.files.paths import resolve_path
from resight.media.playback import TimecodeInfo, read_timecode_info
from resight.records import IMAGE_SPAN, Answer, Origin
from resight.text import escape_control_characters

_DEFAULT_FRAME_RATE = 25.0  # for an animated image or an audio file, which have no frame rate
_MAX_TRACK_OVERLAP_SECONDS = 0.25  # clips that overlap by less are put on the same track
_TIMECODE = re.compile(r"(\d+):(\d\d):(\d\d)([:;.])(\d+)")


@dataclass(slots=True)
class _Track:
    end: float  # seconds of the query
    items: list[Any] = field(default_factory=list)  # OpenTimelineIO clips and gaps


def serialise_timelines(answers: list[Answer]) -> bytes:
    """Return the .otio file of one answer's timeline, or of a collection of several."""
    timelines = [_build_timeline(answer) for answer in answers]
    root = (
        timelines[0] if len(timelines) == 1 else otio.schema.SerializableCollection("", timelines)
    )
    text: str = otio.core.serialize_json_to_string(root)
    return text.encode()


def _build_timeline(answer: Answer) -> Any:
    """Build the video tracks V1, V2, ... and the audio tracks A1, A2, ... of `answer`."""
    query_path = resolve_path(str(answer.query))
    get_timecode_info = cache(read_timecode_info)
    frame_rate = get_timecode_info(query_path).frame_rate or _DEFAULT_FRAME_RATE
    start = min(origin.query.start for origin in (*answer.timeline, *answer.audio_timeline))
    timeline = otio.schema.Timeline(
        escape_control_characters(query_path.name),
        global_start_time=_round_to_frames(start, frame_rate),
    )
    for kind, origins in (("Video", answer.timeline), ("Audio", answer.audio_timeline)):
        tracks = _arrange_tracks(origins, start, frame_rate, get_timecode_info)
        timeline.tracks.extend(
            otio.schema.Track(f"{kind[0]}{number}", track.items, kind=kind)
            for number, track in enumerate(tracks, 1)
        )
    return timeline


def _arrange_tracks(
    origins: Iterable[Origin],
    start: float,
    frame_rate: float,
    get_timecode_info: Callable[[Path], TimecodeInfo],
) -> list[_Track]:
    """Lay out `origins` from `start` seconds. One without a file is a gap; overlaps add tracks."""
    tracks: list[_Track] = []
    for origin in origins:
        track = _find_free_track(tracks, origin.query.start)
        if track is None:
            track = _Track(end=start)
            tracks.append(track)
        gap_end = origin.query.start if origin.path else origin.query.end
        gap_duration = _round_to_frames(gap_end - track.end, frame_rate)
        if gap_duration.value > 0:
            track.items.append(otio.schema.Gap(duration=gap_duration))
            track.end += gap_duration.to_seconds()
        if origin.path:
            source_info = get_timecode_info(origin.path)
            duration = origin.query.end - track.end
            clip = _build_clip(origin, origin.path, source_info, frame_rate, duration)
            track.items.append(clip)
            track.end += clip.duration().to_seconds()
    return tracks


def _find_free_track(tracks: list[_Track], time: float) -> _Track | None:
    return next((track for track in tracks if track.end < time + _MAX_TRACK_OVERLAP_SECONDS), None)


def _build_clip(
    origin: Origin, path: Path, source_info: TimecodeInfo, query_frame_rate: float, duration: float
) -> Any:
    """Build the clip of `origin` that lasts `duration` seconds on the timeline.

    In OpenTimelineIO, a clip's source range has its timeline duration, regardless of its speed.
    """
    frame_rate = source_info.frame_rate or query_frame_rate
    source_span = origin.match or IMAGE_SPAN
    first_frame = _parse_timecode(source_info.timecode, frame_rate)
    available_range = None
    if source_info.duration:
        available_range = TimeRange(first_frame, _round_to_frames(source_info.duration, frame_rate))
    source_range = TimeRange(
        first_frame + _round_to_frames(source_span.start, frame_rate),
        _round_to_frames(duration, frame_rate),
    )
    clip = otio.schema.Clip(
        escape_control_characters(path.name),
        otio.schema.ExternalReference(path.as_uri(), available_range),
        source_range,
        {"resight": {"query": list(origin.query), "match": list(source_span)}},
    )
    time_scalar = -origin.speed if origin.reversed else origin.speed
    if source_span == IMAGE_SPAN:
        clip.effects.append(otio.schema.FreezeFrame())
    elif time_scalar != 1:
        clip.effects.append(otio.schema.LinearTimeWarp(time_scalar=time_scalar))
    return clip


def _parse_timecode(timecode: str | None, frame_rate: float) -> Any:
    """Return the frame number of an SMPTE `timecode` as a RationalTime, or 0 if it is invalid.

    OpenTimelineIO's own parser accepts only broadcast frame rates.
    """
    parsed = _TIMECODE.fullmatch(timecode or "")
    if not parsed:
        return RationalTime(0, frame_rate)
    hours, minutes, seconds, separator, frames = parsed.groups()
    total_minutes = 60 * int(hours) + int(minutes)
    frame_number = (60 * total_minutes + int(seconds)) * round(frame_rate) + int(frames)
    if separator != ":":
        # Drop-frame timecode skips 2 numbers per 30 fps each minute, except every tenth minute.
        frame_number -= round(frame_rate / 15) * (total_minutes - total_minutes // 10)
    return RationalTime(frame_number, frame_rate)


def _round_to_frames(seconds: float, frame_rate: float) -> Any:
    return RationalTime(round(seconds * frame_rate), frame_rate)
