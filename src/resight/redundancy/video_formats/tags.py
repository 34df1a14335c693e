"""Add the tags and chapters of a video to a `MetadataSet`, independently of its container."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from resight.redundancy.metadata import CAMERA, DATE, PLACE, WORDS, MetadataSet

# Seconds. ITU-R BT.1359 gives 45 ms as the smallest detectable audio-to-video offset.
MAX_TIMING_ERROR = 0.045

_ENCODER_NAME = re.compile(
    r"""(lav[fc]|libebml|mkvmerge|handbrake|gstreamer|gpac|isomedia\ file|vlc|mencoder|virtualdub
    |google|chrome|x26[45]|xvid|divx|h\.26\d|hevc|(jvt/)?avc\ coding).{0,60}""",
    re.IGNORECASE | re.VERBOSE,
)
_DEFAULT_HANDLER_NAME = re.compile(
    r"""[\w -]{0,20}(video|sound|audio|subtitle|text|data|time\ ?code|alias)\ ?(media\ )?handler?
    |core\ media\ \w+|iso\ media\ file\ produced\ by\ google.{0,40}""",
    re.IGNORECASE | re.VERBOSE,
)
# Brands and statistics, which the muxer derives from the streams.
_DERIVED_KEY = re.compile(
    r"major_brand|minor_version|compatible_brands|vendor_id|duration|bps|number_of_(frames|bytes)"
    r"|_statistics_(tags|writing_app|writing_date_utc)"
)
_DEFAULT_LANGUAGE_SUFFIX = re.compile(r"-(eng|und)$")
_COORDINATES = re.compile(r"([+-]\d+(?:\.\d+)?)([+-]\d+(?:\.\d+)?)([+-]\d+(?:\.\d+)?)?/?")
_UNSET_DATES = datetime(1904, 1, 1, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC)
# These choose the name that users see. A key that matches none is compared all the same.
_DISPLAY_NAMES = {
    DATE: re.compile(r"creation_time$|creationdate$"),
    PLACE: re.compile(r"\blocation\b"),
    CAMERA: re.compile(r"\b(make|model|manufacturer|capture\.fps)$"),
    WORDS: re.compile(
        r"\b(title|artist|author|album|comment|description|synopsis|copyright|keywords|genre"
        r"|show|date|rating)$"
    ),
    "a timecode": re.compile(r"^timecode$"),
    "a track language": re.compile(r"^language$"),
}


@dataclass(frozen=True, slots=True, eq=False)
class TimedValue:
    """A value with timestamps in seconds, which are equal within `MAX_TIMING_ERROR`."""

    value: Hashable
    times: tuple[float, ...]

    def __hash__(self) -> int:
        return hash((self.value, len(self.times)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TimedValue)
            and (self.value, len(self.times)) == (other.value, len(other.times))
            and all(
                abs(time - other_time) <= MAX_TIMING_ERROR
                for time, other_time in zip(self.times, other.times, strict=True)
            )
        )


@dataclass(slots=True)
class DemuxerCoverage:
    """What FFmpeg reports of a file. A container parser adds everything else to the metadata."""

    stream_ids: list[int]  # without attachments and cover art
    sample_ranges: list[tuple[int, int]] = field(default_factory=list)  # (start, end) byte offsets
    tag_values: Counter[str] = field(default_factory=Counter)

    def consume_tag_value(self, payload: bytes) -> bool:
        """Return whether FFmpeg reported `payload` as a tag. Each tag accounts for one element."""
        text = payload.rstrip(b"\0").decode(errors="surrogateescape")
        self.tag_values[text] -= 1
        return not text or self.tag_values[text] >= 0


def is_encoder_name(text: str) -> bool:
    """Return whether `text` is the name and version of a known encoder or muxer."""
    return bool(_ENCODER_NAME.fullmatch(text))


def add_tag(metadata: MetadataSet, key: str, value: str, scope: Hashable = None) -> None:
    """Add a tag unless it is harmless. `scope` identifies its stream; None is the container."""
    key, value = _DEFAULT_LANGUAGE_SUFFIX.sub("", key.lower()), value.strip()
    if not value or _is_harmless_tag(key, value):
        return
    name = next((name for name, keys in _DISPLAY_NAMES.items() if keys.search(key)), None)
    if key == "creation_time":
        with suppress(ValueError):
            add_creation_time(metadata, datetime.fromisoformat(value))
            return
    if name == PLACE and (coordinates := _COORDINATES.fullmatch(value)):
        metadata.add(PLACE, tuple(float(number) for number in coordinates.groups("0")))
        return
    # Muxers move the timecode between the container, the video stream and a stream of its own.
    scope = None if key == "timecode" else scope
    metadata.add(name or f"tag {key[:60]!r}", (scope, key, value))


def add_creation_time(metadata: MetadataSet, time: datetime) -> None:
    """Add `time` with and without its fraction of a second, which MP4 cannot store."""
    if time not in _UNSET_DATES:
        metadata.add(DATE, time.isoformat())
        metadata.add(DATE, time.replace(microsecond=0).isoformat())


def add_chapter_starts(metadata: MetadataSet, chapters: Iterable[tuple[float, str]]) -> None:
    """Add a list of chapters, each given as its start in seconds and its title."""
    if chapters := list(chapters):
        starts, titles = zip(*chapters, strict=True)
        metadata.add("chapters", TimedValue(titles, starts))


def _is_harmless_tag(key: str, value: str) -> bool:
    if key in ("encoder", "software"):
        return is_encoder_name(value)
    if key == "handler_name":
        return bool(_DEFAULT_HANDLER_NAME.fullmatch(value))
    return (key, value) == ("language", "und") or bool(_DERIVED_KEY.fullmatch(key))
