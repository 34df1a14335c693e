"""Contents as the index records them, and the links between contents that are copies."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from resight.errors import DamageError
from resight.files.file_state import FileState
from resight.media.letterbox import Picture
from resight.records import IMAGE_SPAN, Box, Change, Segment, Span, invert_changes
from resight.store.catalogue import IndexedFile, MediaMetadata
from resight.store.frames import Thumbnail
from resight.store.sharded_store import ShardedStore
from resight.temporal.alignment import measure_covered_seconds

# A whole copy of a video may lack this many seconds, or else must cover this fraction.
_MAX_MISSING_SECONDS = 1.2
_MIN_COVERED_FRACTION = 0.98


@dataclass(frozen=True, eq=False)
class ContentRef:
    """A content in a store, and the indexed files that have its bytes. It compares by identity.

    It reads only the index. `ContentStatus` adds the current state of the files on disk.
    """

    store: ShardedStore
    files: list[IndexedFile]
    is_external: bool = False  # in the directory of `--against`, not in the library

    @property
    def content_id(self) -> int:
        return self.files[0].content_id

    @property
    def sha256(self) -> str:
        return self.files[0].sha256

    @property
    def metadata(self) -> MediaMetadata:
        return self.files[0].metadata

    @property
    def pixel_count(self) -> int:
        return self.metadata.width * self.metadata.height

    @cached_property
    def frame_ids(self) -> list[int]:
        return [frame_id for frame_id, _ in self.store.get_frame_times(self.content_id)]

    def get_file_states(self) -> dict[Path, FileState]:
        """Return the state that each file had when it was indexed."""
        content_ids = {file.content_id for file in self.files}  # each shard has its own id
        return {
            Path(state.path): state
            for content_id in content_ids
            for state in self.store.get_file_states(content_id)
        }

    def has_same_length(self, other: ContentRef) -> bool:
        """Return whether both are videos of about equal duration, or images of equal page count."""
        kind, other_kind = self.metadata.kind, other.metadata.kind
        if "image" in (kind, other_kind):
            return kind == other_kind and len(self.frame_ids) == len(other.frame_ids)
        return abs(self.metadata.duration - other.metadata.duration) <= _MAX_MISSING_SECONDS

    def load_first_picture(self) -> Picture:
        return self.store.load_picture(self.frame_ids[0])

    def read_thumbnail(self, time: float) -> Thumbnail:
        """Return the stored thumbnail that is nearest to `time` seconds."""
        frame_id = self.store.find_nearest_frame(self.content_id, time)
        if frame_id is None:
            raise DamageError(f"{self.files[0].path} has no stored frame")
        return self.store.get_thumbnail(frame_id)

    def find_intact_file(self) -> Path | None:
        """Return a file that exists and is unchanged, from any shard, or None."""
        content_ids = dict.fromkeys(file.content_id for file in self.files)
        return next(filter(None, map(self.store.find_intact_file, content_ids)), None)


type ContentPair = tuple[ContentRef, ContentRef]  # two contents that are yet to be verified


class PairResult(NamedTuple):
    """What verification found for a first content and a second.

    It refers to neither content, so that a worker process can return it and the cache can store it.
    """

    is_copy: bool = False
    is_aligned: bool = False  # images that are no copies by thumbnail, but whose corners coincide
    segments: tuple[Segment, ...] = (Segment(IMAGE_SPAN, IMAGE_SPAN),)  # `query` is the first
    shared_boxes: tuple[Box, Box] | None = None  # the common region, in fractions of each image
    changes: tuple[Change, ...] = ()  # how the first differs from the second
    score: float = 0.0
    is_displaced: bool = False  # the corners of the first map far from those of the second

    @property
    def is_linked(self) -> bool:
        """Whether the contents are copies, or are aligned and so worth comparing in full."""
        return self.is_copy or self.is_aligned

    def swap_sides(self) -> PairResult:
        segments = [segment.swap_sides() for segment in self.segments]
        segments.sort(key=lambda segment: (segment.query, segment.match))
        return self._replace(
            segments=tuple(segments),
            shared_boxes=self.shared_boxes and self.shared_boxes[::-1],
            changes=invert_changes(self.changes),
        )


@dataclass(frozen=True, eq=False)
class CopyLink:
    """Two contents, and the result that links them."""

    first: ContentRef
    second: ContentRef
    result: PairResult
    is_whole: bool  # they are copies over their full duration, or in all pages

    def swap_sides(self) -> CopyLink:
        return CopyLink(self.second, self.first, self.result.swap_sides(), self.is_whole)


def build_link(first: ContentRef, second: ContentRef, result: PairResult) -> CopyLink | None:
    """Return the link for `result`, or None if the contents are unrelated."""
    if not result.is_linked:
        return None
    is_whole = result.is_copy and _is_whole_copy(first, second, result.segments)
    return CopyLink(first, second, result, is_whole)


def _is_whole_copy(first: ContentRef, second: ContentRef, segments: tuple[Segment, ...]) -> bool:
    if first.metadata.kind == "image":
        return first.has_same_length(second)
    first_spans = [segment.query for segment in segments]
    second_spans = [segment.match for segment in segments]
    return _is_video_covered(first, first_spans) and _is_video_covered(second, second_spans)


def _is_video_covered(content: ContentRef, spans: list[Span]) -> bool:
    duration = content.metadata.duration
    required_seconds = min(_MIN_COVERED_FRACTION * duration, duration - _MAX_MISSING_SECONDS)
    return content.metadata.kind == "video" and measure_covered_seconds(spans) >= required_seconds
