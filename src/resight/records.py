"""The public record types that resight takes and returns.

Their field names are also the keys of the JSON output. Times are in seconds from the start of a
file, and coordinates are in pixels of the upright image at its full resolution.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

Kind = Literal["image", "video"]
Verdict = Literal["copy", "related", "similar"]
Change = Literal[
    "mirrored", "turned", "tilted", "stretched", "cropped", "extended", "altered",
    "retimed", "reversed", "inserted", "removed", "reordered",
]  # fmt: skip
AudioStatus = Literal["same", "different", "missing", "added"]
AudioEditKind = Literal["replaced", "overdubbed", "muted", "added"]
VerificationBasis = Literal["originals", "thumbnails"]
Similarity = Literal["chamfer", "symmetric", "cosine"]
Role = Literal["keep", "identical", "re-encode", "version", "part", "whole", "unchecked"]
ClusterBasis = Literal["scene", "topic"]
DecisionKind = Literal["keep", "keep both", "not a duplicate"]
SortOrder = Literal["path", "added", "captured", "bytes"]
VocabularyInit = Literal["refit", "random"]  # how `Library.adapt` creates a new vocabulary
SourceReason = Literal[
    "more of the picture", "fewer overlays", "better quality", "earlier date", "fewer borders",
    "less of the picture", "more overlays", "worse quality", "later date", "more borders",
]  # fmt: skip
Transform = tuple[tuple[float, ...], ...]  # the rows of a 3 x 3 homography

_INVERSE_CHANGES: dict[Change, Change] = {
    "cropped": "extended",
    "extended": "cropped",
    "inserted": "removed",
    "removed": "inserted",
}
_MAX_UNEDITED_SPEED_ERROR = 0.08  # a frame rate conversion can change the speed by this much
_JSON_DECIMAL_PLACES = 4


class Span(NamedTuple):
    """A time range in a video.

    `start` and `end` are seconds from the start of the file, as a player shows them.
    """

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    def get_window(self, time: float, length: float) -> Span:
        """Return a span of `length` seconds around `time`, shifted to fit in this span.

        If it does not fit, it starts at `self.start`.
        """
        start = max(self.start, min(time - length / 2, self.end - length))
        return Span(start, start + length)

    def expand_by(self, seconds: float) -> Span:
        """Return this span extended by `seconds` at both ends."""
        return Span(self.start - seconds, self.end + seconds)

    def intersect_with(self, other: Span) -> Span:
        """Return the overlap with `other`. Its length is negative if the spans are disjoint."""
        return Span(max(self.start, other.start), min(self.end, other.end))

    def contains_time(self, time: float) -> bool:
        """Return whether `time` is in this span, including both ends."""
        return self.start <= time <= self.end


IMAGE_SPAN = Span(0.0, 0.0)  # the span of an image in a `Segment`


class Box(NamedTuple):
    """A rectangle in an upright image or frame, in pixels unless stated otherwise.

    `x` and `y` are the position of its top left corner, from the top left corner of the image.
    """

    x: float
    y: float
    width: float
    height: float

    @property
    def area(self) -> float:
        return self.width * self.height

    def scale_by(self, scale_x: float, scale_y: float) -> Box:
        """Return this box with its position and size multiplied by `scale_x` and `scale_y`."""
        return Box(self.x * scale_x, self.y * scale_y, self.width * scale_x, self.height * scale_y)

    def inside(self, outer: Box) -> Box:
        """Convert this box from fractions (0 to 1) of `outer` to the coordinates of `outer`."""
        x, y, width, height = self.scale_by(outer.width, outer.height)
        return Box(outer.x + x, outer.y + y, width, height)


@dataclass(frozen=True, slots=True)
class Hit:
    """An occurrence of the queried object in a video.

    Attributes:
        time: The time of the frame, in seconds.
        box: The location of the object in that frame.
    """

    time: float
    box: Box


@dataclass(frozen=True, slots=True)
class Segment:
    """A correspondence between a time range of the query and one of the match.

    Attributes:
        query: The range in the query, or `Span(0, 0)` if the query is an image.
        match: The range in the match, or `Span(0, 0)` if the match is an image.
        speed: Seconds of the match per second of the query, or None if the match is not a copy.
        reversed: Whether the start of `query` shows the end of `match`.
        changes: For a copy, how the query differs from the match within this segment.
        overlay: For a copy that is not identical, the alignment of one frame of this segment.
        transform: The rows of the 3 x 3 homography that maps (x, y, 1) from the query's pixels to
            the match's, in the frame of `overlay`.
    """

    query: Span
    match: Span
    speed: float | None = 1.0
    reversed: bool = False
    changes: tuple[Change, ...] = ()
    overlay: Overlay | None = None
    transform: Transform | None = field(default=None, metadata={"unrounded": True})

    @property
    def time_scale(self) -> float:
        """`speed` if there is one, and otherwise the ratio of the lengths of the two ranges."""
        if self.speed is not None:
            return self.speed
        return self.match.length / self.query.length if self.query.length else 1.0

    @property
    def is_retimed(self) -> bool:
        """Whether the speed differs by more than a frame rate conversion explains."""
        return self.speed is not None and abs(self.speed - 1) > _MAX_UNEDITED_SPEED_ERROR

    def to_match_time(self, query_time: float) -> float:
        """Return the time in the match that corresponds to `query_time`, in seconds."""
        offset = self.time_scale * (query_time - self.query.start)
        return self.match.end - offset if self.reversed else self.match.start + offset

    def swap_sides(self) -> Segment:
        """Return this segment with the roles of the query and the match exchanged."""
        return Segment(
            self.match,
            self.query,
            self.speed and 1 / self.speed,
            self.reversed,
            invert_changes(self.changes),
            self.overlay and self.overlay.swap_sides(),
            self.transform and _invert_transform(self.transform),
        )


def invert_changes(changes: tuple[Change, ...]) -> tuple[Change, ...]:
    """Return the changes of the match relative to the query, given those of the query."""
    return tuple(_INVERSE_CHANGES.get(change, change) for change in changes)


def _invert_transform(transform: Transform) -> Transform:
    import numpy as np  # slow to import, and nothing else in this module needs it

    return tuple(map(tuple, np.linalg.inv(transform).tolist()))


@dataclass(frozen=True, slots=True)
class Alteration:
    """A region in which a query shows different content from the file that it matches.

    Attributes:
        span: When the difference is visible, in the query's time.
        box: Where it is, in the query's pixels.
    """

    span: Span
    box: Box


@dataclass(frozen=True, slots=True)
class AudioEdit:
    """A time range in which a video copy's audio differs from that of the file that it matches.

    Attributes:
        span: The range, in the query's time.
        kind: "replaced" by other audio, "overdubbed" with other audio while the file's remains,
            "muted", or "added" where the file is silent.
    """

    span: Span
    kind: AudioEditKind


@dataclass(frozen=True, slots=True)
class Overlay:
    """The geometric alignment of one frame of the query with one frame of the match.

    Attributes:
        query: The time of the query's frame, in seconds.
        match: The time of the match's frame, in seconds.
        in_query: Four (x, y) corners, in the query's pixels.
        in_match: The corresponding corners, in the match's pixels.
    """

    query: float
    match: float
    in_query: tuple[tuple[float, float], ...]
    in_match: tuple[tuple[float, float], ...]

    def swap_sides(self) -> Overlay:
        """Return this overlay with the roles of the query and the match exchanged."""
        return Overlay(self.match, self.query, self.in_match, self.in_query)


@dataclass(frozen=True, slots=True)
class SharedRegion:
    """The only region that a query and its match share, such as a figure that was cut out.

    Attributes:
        in_query: The region in the query's pixels.
        in_match: The region in the match's pixels.
    """

    in_query: Box
    in_match: Box


@dataclass(frozen=True, slots=True)
class Provenance:
    """How close a copy is to the source, among the copies of the same picture or seconds.

    Attributes:
        rank: 1 for the closest copy, 2 for the next, and so on.
        reasons: At rank 1, its advantages over the other copies. At a later rank, its
            disadvantage against the closest copy. Empty if nothing distinguishes them.
    """

    rank: int
    reasons: tuple[SourceReason, ...]


@dataclass(frozen=True, slots=True)
class Origin:
    """The source of one time range of a query's picture or audio.

    Attributes:
        query: The range in the query.
        id: The library id of the source file, or None if no source was found.
        path: The path of the source file, or None if no source was found.
        match: The range in the source file, or None if no source was found.
        speed: Seconds of the source per second of the query.
        reversed: Whether the start of `query` shows the end of `match`.
        changes: How the query differs from the source file in this range.
        reasons: Why this file is credited, if the library has other copies of this range.
    """

    query: Span
    id: int | None = None
    path: Path | None = None
    match: Span | None = None
    speed: float = 1.0
    reversed: bool = False
    changes: tuple[Change, ...] = ()
    reasons: tuple[SourceReason, ...] = ()


class _NotebookDisplayMixin:
    """A mixin that lets Jupyter display a result as HTML."""

    __slots__ = ()

    def _repr_html_(self: Any) -> str:
        # Jupyter requires this method on the result, so this layer imports a higher one.
        from resight.reports.notebook import render_notebook_html

        return render_notebook_html(self)


@dataclass(frozen=True, slots=True)
class Match:
    """A library file that a search found.

    Attributes:
        id: The file's id in the library.
        path: The file's path.
        kind: "image" or "video".
        score: The strength of the match, from 0 to 1.
        verdict: "copy" if it derives from the same picture or footage as the query, "related" if
            it shows the same scene or object, or "similar" if it is only a nearest neighbour.
        segments: The corresponding time ranges. Empty if both files are images.
        box: For a box query, the best location of the object in this file.
        hits: For a box query, each occurrence of the object in this video.
        changes: For a copy, how the query differs from this file, over all segments.
        sha256: The hexadecimal SHA-256 digest of the file.
        captured: The capture date in the file's metadata, in ISO 8601.
        page: The matching page of a TIFF, counted from 1, or None for the first page.
        alterations: For a copy, the regions in which the query shows different content.
        sound: For a video copy, how the query's audio compares with this file's. None if both
            are silent or one cannot be read.
        verified: Whether the verification used the "originals" or the library's "thumbnails".
            None if only vectors were compared.
        overlay: For a copy that is not identical, its alignment with the query.
        query_page: The matching page of the query, counted from 1, or None for the first page.
        region: The shared region, if the files share only a part of each picture.
        provenance: For a copy, its rank among the other copies of the same picture or seconds.
            None if there are no others.
        audio_segments: The time ranges in which the query and this video have the same recording,
            whatever their pictures show.
        audio_offset: For a video copy, the seconds by which the query's audio lags its picture,
            relative to this file. None if the two share no audio that can be aligned.
        audio_edits: For a video copy, the time ranges in which the query's audio differs.
    """

    id: int
    path: Path
    kind: Kind
    score: float
    verdict: Verdict
    segments: tuple[Segment, ...] = ()
    box: Box | None = None
    hits: tuple[Hit, ...] = ()
    changes: tuple[Change, ...] = ()
    sha256: str = ""
    captured: str | None = None
    page: int | None = None
    alterations: tuple[Alteration, ...] = ()
    sound: AudioStatus | None = None
    verified: VerificationBasis | None = None
    overlay: Overlay | None = None
    query_page: int | None = None
    region: SharedRegion | None = None
    provenance: Provenance | None = None
    audio_segments: tuple[Segment, ...] = ()
    audio_offset: float | None = None
    audio_edits: tuple[AudioEdit, ...] = ()

    @property
    def moment(self) -> float:
        """A time in seconds at which this video shows the match, or this image's page index."""
        if self.overlay:
            return self.overlay.match
        segments = self.segments or self.audio_segments
        if self.kind == "image" or not segments:
            return (self.page or 1) - 1
        best_hit_times = (hit.time for hit in self.hits if hit.box == self.box)
        return next(best_hit_times, segments[0].match.middle)


class Matches(list[Match], _NotebookDisplayMixin):
    """The results of a search: a list of `Match`, best first.

    Attributes:
        more_copies: Whether further copies were omitted because of the `top` limit.
        timeline: For a video query, the source of each of its time ranges, in order.
        audio_timeline: For a video or audio query, the same for its audio. Empty if it has none.
        is_ranking: Whether the query was not one file, so that nothing could be verified.
        unsearched: The number of files that a ranking omits because they lack semantic vectors.
    """

    is_ranking = False
    unsearched = 0
    more_copies = False
    timeline: tuple[Origin, ...] = ()
    audio_timeline: tuple[Origin, ...] = ()


@dataclass(frozen=True, slots=True)
class File:
    """An indexed file.

    Attributes:
        id: The file's id in the library.
        path: The file's path.
        kind: "image" or "video".
        width: The displayed width in pixels.
        height: The displayed height in pixels.
        duration: The duration of a video in seconds.
        captured: The capture date in the file's metadata, in ISO 8601.
        bytes: The file size.
        sha256: The hexadecimal SHA-256 digest of the file.
        available: Whether the file still exists and is unchanged.
        problem: Why the file is unavailable, or which part of it could not be read.
    """

    id: int
    path: Path
    kind: Kind
    width: int
    height: int
    duration: float
    captured: str | None
    bytes: int
    sha256: str
    available: bool
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Page:
    """One page of the listing that `Library.files` returns.

    Attributes:
        total: The number of files that pass the filters, on all pages.
        files: The files on this page.
    """

    total: int
    files: list[File]


@dataclass(frozen=True, slots=True)
class Problem:
    """A file or directory that an operation reports, such as one that it could not read.

    Attributes:
        path: The file or directory.
        cause: The reason, as text for users.
    """

    path: Path
    cause: str


@dataclass(frozen=True, slots=True)
class Unread:
    """The numbers of files that indexing could not read, and that a search can therefore miss.

    Attributes:
        skipped: The number that could not be read at all.
        partly_read: The number that were indexed only in part.
    """

    skipped: int
    partly_read: int


@dataclass(frozen=True, slots=True)
class Answer(_NotebookDisplayMixin):
    """The result for one query of `Library.search_many`, and one line of `resight search --json`.

    Attributes:
        query: The query's path or, for a query from memory, its index among the queries.
            For a combined query, a label that names its parts.
        matches: The matches, best first. Empty if there is an `error`.
        unread: The numbers of library files that could not be searched fully.
        more_copies: Whether further copies were omitted because of the `top` limit.
        timeline: For a video query, the source of each of its time ranges, in order.
        audio_timeline: For a video or audio query, the same for its audio. Empty if it has none.
        error: Why the query could not be searched for, or None.
        is_refused: Whether `error` is due to the search options rather than to the file.
        examples: For a combined query, the path of each example or, if it has none, its index.
        text: The description that the query consists of or includes, or None.
        unsearched: The number of files that a ranking omits because they lack semantic vectors.
    """

    query: str | int
    matches: list[Match]
    unread: Unread
    more_copies: bool = False
    timeline: tuple[Origin, ...] = ()
    error: str | None = field(default=None, metadata={"optional": True})
    is_refused: bool = field(default=False, repr=False)
    audio_timeline: tuple[Origin, ...] = ()
    examples: tuple[str | int, ...] = field(default=(), metadata={"optional": True})
    text: str | None = field(default=None, metadata={"optional": True})
    unsearched: int = field(default=0, metadata={"optional": True})

    @classmethod
    def from_matches(cls, query: str | int, matches: Matches, unread: Unread) -> Answer:
        return cls(
            query,
            matches,
            unread,
            matches.more_copies,
            matches.timeline,
            audio_timeline=matches.audio_timeline,
            unsearched=matches.unsearched,
        )

    @classmethod
    def from_combined_query(
        cls, examples: tuple[str | int, ...], text: str | None, matches: Matches, unread: Unread
    ) -> Answer:
        answer = cls.from_matches(format_query_label(examples, text), matches, unread)
        return replace(answer, examples=examples, text=text)

    @property
    def is_combined(self) -> bool:
        """Whether `query` is the label of a combined query, rather than a path or an index."""
        return bool(self.examples or self.text)

    @property
    def has_match(self) -> bool:
        """Whether any match is a "copy" or "related"."""
        return any(match.verdict != "similar" for match in self.matches)


def format_query_label(examples: Iterable[str | int], text: str | None = None) -> str:
    """Return a label such as "a.jpg + example 2 + at night" for the parts of a combined query."""
    labels = [f"example {name + 1}" if isinstance(name, int) else name for name in examples]
    return " + ".join([*labels, text] if text else labels)


@dataclass(slots=True)
class IndexReport:
    """The outcome of one run of `Library.index`.

    Attributes:
        added: The number of new or modified files that were indexed.
        unchanged: The number of files that were already indexed.
        moved: The number of indexed files that were found at a new path.
        vanished: The indexed files that no longer exist.
        skipped: The files and directories that could not be read.
        partly_read: The files that were indexed only in part.
        passed_over: The paths that were excluded, by a pattern or by default (such as the trash).
        semantic_frames: The number of semantic vectors that were computed.
        audio_skipped: The indexed videos whose audio could not be fingerprinted in this run.
    """

    added: int = 0
    unchanged: int = 0
    moved: int = 0
    vanished: list[Path] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    partly_read: list[Problem] = field(default_factory=list)
    passed_over: list[Problem] = field(default_factory=list)
    semantic_frames: int = 0
    audio_skipped: list[Problem] = field(default_factory=list)


@dataclass(slots=True)
class MergeReport:
    """The outcome of `Library.merge`.

    Attributes:
        added: The number of files that were added.
        unchanged: The number of files that the library already had.
        skipped: The files that could not be merged.
    """

    added: int = 0
    unchanged: int = 0
    skipped: list[Problem] = field(default_factory=list)


@dataclass(slots=True)
class CheckReport:
    """The outcome of `Library.check`. The library is intact if `damaged` is empty.

    Attributes:
        mended: The damage that was repaired.
        damaged: The damage that remains.
        gone: The indexed files that no longer exist.
        moved: The indexed files that no longer exist, but whose content is indexed at another path.
        changed: The files that were modified after they were indexed.
    """

    mended: list[Problem] = field(default_factory=list)
    damaged: list[Problem] = field(default_factory=list)
    gone: list[Path] = field(default_factory=list)
    moved: list[Problem] = field(default_factory=list)
    changed: list[Path] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Progress:
    """The state of a running operation.

    Attributes:
        done: The number of completed items.
        total: The total number of items.
        bytes_done: The size of the completed items, if the operation measures sizes.
        bytes: The size of all items, or 0 if the operation does not measure sizes.
        unit: What the items are, such as "files" or "queries".
    """

    done: int
    total: int
    bytes_done: int = 0
    bytes: int = 0
    unit: str = "files"

    @property
    def fraction(self) -> float:
        """The completed fraction, by bytes if known, since they predict the time better."""
        return self.bytes_done / self.bytes if self.bytes else self.done / max(self.total, 1)


ProgressCallback = Callable[[Progress], None]  # may raise an exception to cancel the operation


def ignore_progress(progress: Progress) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


@dataclass(frozen=True, slots=True)
class LibraryInfo:
    """The settings and contents of a library, from `Library.info`.

    Attributes:
        path: The library's directory.
        format: The version of its storage format.
        recipe: The name of its feature extraction recipe.
        adapted: Whether `Library.adapt` has adapted its vocabulary.
        encoder: The origin of its temporal encoder.
        images: The number of images.
        videos: The number of videos.
        video_seconds: The total duration of the videos.
        frames: The number of indexed frames.
        bytes: The size of the library itself, without the media files.
        vanished: The indexed files that no longer existed at the last scan.
        skipped: The files and directories that could not be read.
        partly_read: The files that were indexed only in part.
        excluded: The exclusion patterns, by indexed directory.
        semantic: Whether indexing computes semantic vectors.
        semantic_frames: The number of images and video frames that have one.
        semantic_pending: The number of distinct files that still lack theirs.
        audio_seconds: The total duration of the audio that has fingerprints.
        audio_pending: The number of videos whose audio has not been read.
    """

    path: Path
    format: int
    recipe: str
    adapted: bool
    encoder: str
    images: int
    videos: int
    video_seconds: float
    frames: int
    bytes: int
    vanished: list[Path]
    skipped: list[Problem]
    partly_read: list[Problem]
    excluded: dict[str, list[str]]
    semantic: bool = False
    semantic_frames: int = 0
    semantic_pending: int = 0
    audio_seconds: float = 0.0
    audio_pending: int = 0


@dataclass(frozen=True, slots=True)
class Adaptation:
    """The outcome of `Library.adapt`.

    Attributes:
        version: The version number of the adapted vocabulary, which each adaptation increments.
        pictures: The number of images and key frames that it was adapted to.
        words: The number of visual words (cluster centres) in the vocabulary.
        moved: The mean distance by which the centres moved. Descriptors have unit length.
    """

    version: int
    pictures: int
    words: int
    moved: float


@dataclass(frozen=True, slots=True)
class Scores:
    """The mean average precision of a temporal encoder, from 0 to 1.

    Attributes:
        cosine: With the cosine similarity of video-level vectors.
        chamfer: With the Chamfer similarity of frame-level vectors.
    """

    cosine: float
    chamfer: float


@dataclass(frozen=True, slots=True)
class TrainingReport:
    """The outcome of `Library.train`.

    Attributes:
        clips: The number of clips. An encoder that the library switches to learns from all.
        held_out: The number of them, from separate sources, that were held out for validation.
        before: The scores of the previous encoder on the held-out clips.
        after: Their scores with the new encoder, when it is trained without them.
        switched: Whether the library now uses the trained encoder, because it scored better.
    """

    clips: int
    held_out: int
    before: Scores
    after: Scores
    switched: bool


@dataclass(frozen=True, slots=True)
class Member:
    """A file in a set of duplicates.

    Attributes:
        id: The file's id in the library, or None for a file outside the library.
        path: The file's path.
        kind: "image" or "video".
        width: The displayed width in pixels.
        height: The displayed height in pixels.
        duration: The duration of a video in seconds.
        captured: The capture date in the file's metadata, in ISO 8601.
        modified: The modification time in ISO 8601, in local time.
        bytes: The file size.
        sha256: The hexadecimal SHA-256 digest of the file.
        role: In a `Group`, "keep", "identical" or "re-encode"; in a `PartialCopy`, "part" or
            "whole"; otherwise "version" or "unchecked".
        differences: How it differs from the first member, or why it is unchecked, as text.
    """

    id: int | None
    path: Path
    kind: Kind
    width: int
    height: int
    duration: float
    captured: str | None
    modified: str
    bytes: int
    sha256: str
    role: Role
    differences: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Family:
    """A set of files that are copies of each other.

    Attributes:
        members: The files.
        files: The path of each member, in the same order.
        ids: The id of each member, in the same order.
    """

    members: tuple[Member, ...]
    files: tuple[Path, ...] = field(init=False)
    ids: tuple[int | None, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(member.path for member in self.members))
        object.__setattr__(self, "ids", tuple(member.id for member in self.members))


@dataclass(frozen=True, slots=True)
class Group(Family):
    """A file to keep, which is the first member, and its spare copies.

    A spare file can be removed without loss of information.

    Attributes:
        keep: The path of the file to keep.
        reason: Why that file was chosen, as text for users.
        freed: The number of bytes that removing the spare files frees.
    """

    keep: Path
    reason: str
    freed: int


@dataclass(frozen=True, slots=True)
class PartialCopy(Family):
    """A file (the first member) that contains a part of another (the second member).

    Attributes:
        segments: The shared time ranges, with `query` in the first and `match` in the second.
    """

    segments: tuple[Segment, ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """A file in the `against` directory of `Library.duplicates`, and its copy in the library.

    Attributes:
        folder: The path of the file in the `against` directory.
        library: The path of the library file.
        id: The id of the library file.
        score: The strength of the match, from 0 to 1.
        changes: How the first file differs from the library file.
        segments: The shared time ranges, with `match` in the library file.
    """

    folder: Path
    library: Path
    id: int
    score: float
    changes: tuple[Change, ...]
    segments: tuple[Segment, ...]


@dataclass(frozen=True, slots=True)
class DirectoryOverlap:
    """How many files of one directory have an identical or a better copy in another.

    If one directory contains the other, the files of the inner one count only for that one.

    Attributes:
        directory: The directory whose indexed files are counted, at any depth.
        other: The directory that holds the copies.
        total: The number of files in `directory`.
        shared: How many of them are also in `other`.
        unique: The remaining files.
    """

    directory: Path
    other: Path
    total: int
    shared: int
    unique: tuple[Path, ...]


@dataclass(frozen=True, slots=True)
class Duplicates(_NotebookDisplayMixin):
    """The result of `Library.duplicates`.

    Attributes:
        groups: The sets of copies that contain spare files.
        partial: The pairs in which one file contains a part of the other.
        versions: The sets of complete copies in which no file is spare.
        unchecked: The sets of copies in which a file could not be accessed.
        skipped: The copies that are missing, modified or damaged.
        freed: The number of bytes that removing all spare files frees.
        pairs: With `against`, that directory's copies of library files, best first.
        directories: The directories that share the most files, largest overlap first.
    """

    groups: list[Group]
    partial: list[PartialCopy]
    versions: list[Family]
    unchecked: list[Family]
    skipped: list[Problem]
    freed: int
    pairs: list[Pair] = field(default_factory=list)
    directories: list[DirectoryOverlap] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Cluster:
    """Files that show one scene or one topic.

    Attributes:
        id: The cluster's position in its `Clustering`, from 1.
        files: The paths of the files, in ascending order.
        representative: One of `files`: for a burst, the sharpest photo.
        ids: The file ID of each of `files`.
    """

    id: int
    files: list[Path]
    representative: Path
    ids: list[int]


@dataclass(frozen=True, slots=True)
class Clustering:
    """The result of `Library.cluster`.

    Attributes:
        clusters: The clusters, largest first. Each indexed file is in exactly one.
        pending: By topic, the number of distinct files that have no semantic vectors yet.
    """

    clusters: list[Cluster]
    pending: int = field(default=0, metadata={"optional": True})


@dataclass(frozen=True, slots=True)
class Decided:
    """A file or directory in a `Decision`, as it was when the decision was made.

    Attributes:
        path: Its path, if known.
        sha256: The hexadecimal SHA-256 digest of the file, or None for a directory.
    """

    path: Path | None
    sha256: str | None


@dataclass(frozen=True, slots=True)
class Decision:
    """A user's choice that overrides the automatic handling of duplicates.

    Attributes:
        id: The id to pass to `Library.undo_decision`.
        kind: "keep", "keep both" or "not a duplicate".
        files: The files or directories to which it applies.
    """

    id: int
    kind: DecisionKind
    files: tuple[Decided, ...]


@dataclass(frozen=True, slots=True)
class Move:
    """The move of one spare file by `Library.clean`.

    Attributes:
        file: The spare file.
        keep: The path of the copy that is kept.
        to: The destination path of the spare file.
        sidecars: The sidecar files that move to the same directory.
    """

    file: Member
    keep: Path
    to: Path
    sidecars: tuple[Path, ...]


@dataclass(slots=True)
class CleanReport:
    """The outcome of `Library.clean`, or its plan in a dry run.

    Attributes:
        done: Whether the files were moved. False in a dry run.
        moves: The completed or planned moves.
        left: The spare files that stay in place, with the reasons.
        freed: The number of bytes that deleting the destination directory frees.
        journal: The file that records the moves for `Library.undo_clean`, if there is one.
    """

    done: bool
    moves: list[Move] = field(default_factory=list)
    left: list[Problem] = field(default_factory=list)
    freed: int = 0
    journal: Path | None = None


@dataclass(slots=True)
class UndoReport:
    """The outcome of `Library.undo_clean`.

    Attributes:
        restored: The original paths of the files that were moved back.
        left: The files that could not be moved back, with the reasons.
        sidecar_count: How many of the paths in `restored` are sidecar files.
    """

    restored: list[Path] = field(default_factory=list)
    left: list[Problem] = field(default_factory=list)
    sidecar_count: int = 0


@dataclass(frozen=True, slots=True)
class Comparison(_NotebookDisplayMixin):
    """The result of `resight.compare`. The first file is the query, and the second the match.

    Attributes:
        files: The two paths, with None for an input from memory.
        verdict: As in `Match`.
        score: As in `Match`.
        segments: The corresponding time ranges.
        covered: For each file, the fraction that the other shares: of a video's duration, or of
            an image's area. Both are 0 unless the verdict is "copy".
        changes: How the first file differs from the second.
        sha256: The two hexadecimal SHA-256 digests, with None for an input of decoded pixels.
        alterations: The regions in which the first file shows different content, for copies and
            for related images that can be aligned.
        sound: As in `Match`.
        picture: A PNG image that shows both files and their differences.
        region: As in `Match`.
        audio_segments: As in `Match`.
        audio_offset: As in `Match`.
        audio_edits: As in `Match`.
    """

    files: tuple[Path | None, Path | None]
    verdict: Verdict
    score: float
    segments: tuple[Segment, ...]
    covered: tuple[float, float]
    changes: tuple[Change, ...]
    sha256: tuple[str | None, str | None]
    alterations: tuple[Alteration, ...]
    sound: AudioStatus | None
    picture: bytes = field(repr=False)
    region: SharedRegion | None = None
    audio_segments: tuple[Segment, ...] = ()
    audio_offset: float | None = None
    audio_edits: tuple[AudioEdit, ...] = ()


@dataclass(frozen=True, slots=True)
class QueryResult:
    """The score of one query in one task of a benchmark.

    Attributes:
        task: The name of the task, which is a key of `Evaluation.scores`.
        query: The name of the query.
        box: The queried region, if the benchmark specifies one.
        score: The query's contribution to the task's score, usually its average precision.
    """

    task: str
    query: str
    box: Box | None
    score: float


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The result of `resight.evaluate`.

    Attributes:
        scores: The score of each task, by name.
        queries: The number of evaluated queries.
        missing: The names in the ground truth that have no readable file.
        results: The score of each query in each task.
    """

    scores: dict[str, float]
    queries: int
    missing: list[str]
    results: list[QueryResult]


def to_json_value(value: Any, is_rounded: bool = True) -> Any:
    """Convert `value` recursively to the dicts, lists, strings and numbers of its JSON form."""
    if is_dataclass(value):
        return _convert_record(value)
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, is_rounded) for item in value]
    if isinstance(value, float) and is_rounded:
        return round(value, _JSON_DECIMAL_PLACES)
    return str(value) if isinstance(value, Path) else value


def _convert_record(record: Any) -> dict[str, Any]:
    """Convert a dataclass, omitting fields with `repr=False` and empty fields marked optional."""
    json_object = {}
    for record_field in fields(record):
        value = getattr(record, record_field.name)
        is_omitted = record_field.metadata.get("optional") and not value
        if record_field.repr and not is_omitted:
            is_rounded = not record_field.metadata.get("unrounded")
            json_object[record_field.name] = to_json_value(value, is_rounded)
    return json_object
