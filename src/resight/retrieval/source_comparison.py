"""Decide whether two copies of a query show the same content, and which is closer to the source."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache
from itertools import product
from typing import Literal, NamedTuple

import cv2
import numpy as np

from resight.errors import MediaError
from resight.media.frame_access import read_frame
from resight.media.letterbox import Picture, remove_letterbox
from resight.media.scaling import to_grayscale
from resight.numerics.arrays import Floats
from resight.numerics.geometry import project_image_corners
from resight.records import IMAGE_SPAN, Segment, Span
from resight.retrieval.copy_segments import are_in_separate_regions
from resight.retrieval.matching import MatchResult
from resight.retrieval.source_measures import (
    measure_detail_advantage,
    measure_overlay_advantage,
    measure_picture_advantage,
)
from resight.store.sharded_store import ShardedStore
from resight.verification.canvas import Canvas, Registration, build_pixel_to_frame_matrix
from resight.verification.clip import Clip

Criterion = Literal["picture", "overlays", "borders", "quality", "date"]

_MIN_COMMON_SECONDS = 1.0  # or half of the shorter segment
_MIN_SAME_PICTURE_CORRELATION = 0.3
_CORRELATION_AREA_PIXELS = 96 * 72
_DECODE_AREA_PIXELS = 2560 * 1600
_CACHED_PICTURE_COUNT = 12
_FRAME_TIME_EPSILON_SECONDS = 0.02  # selects the frame that starts nearest to a time

_MIN_PICTURE_ADVANTAGE = 0.05
_MIN_BORDER_ADVANTAGE = 0.1
_MIN_CLEAR_DETAIL_ADVANTAGE = 0.5  # outweighs a capture date
_MIN_DETAIL_ADVANTAGE = 0.12  # outweighs a modification time
_MIN_DATE_ADVANTAGE_SECONDS = 2  # the resolution of FAT's modification times


class Preference(NamedTuple):
    """The outcome of comparing two copies. `criterion` is None for a tie."""

    is_first_closer: bool
    criterion: Criterion | None


class _CommonRange(NamedTuple):
    span: Span  # in the query
    first: Segment
    second: Segment


class SourceComparer:
    """Compares `copies` of `query`, which its methods take by index. It caches every result.

    A tie favours the lower index.
    """

    def __init__(self, copies: list[MatchResult], query: Clip, store: ShardedStore) -> None:
        self._copies = copies
        self._query = query
        self._store = store
        self._load_picture = lru_cache(_CACHED_PICTURE_COUNT)(self._read_picture)
        self._get_common_range = cache(self._find_common_range)
        self._get_preference = cache(self._compute_preference)

    def have_same_content(self, first: int, second: int) -> bool:
        """Return whether both copies show the same region of the query at the same time."""
        return self._get_common_range(min(first, second), max(first, second)) is not None

    def compare_copies(self, first: int, second: int) -> Preference:
        """Return which copy is closer to the source. They must have the same content."""
        if first < second:
            return self._get_preference(first, second)
        is_second_closer, criterion = self._get_preference(second, first)
        return Preference(not is_second_closer, criterion)

    def _compute_preference(self, first: int, second: int) -> Preference:
        for criterion, advantage, threshold in self._iter_advantages(first, second):
            if abs(advantage) > threshold:
                return Preference(advantage > 0, criterion)
        return Preference(True, None)

    def _iter_advantages(self, first: int, second: int) -> Iterator[tuple[Criterion, float, float]]:
        """Yield (criterion, advantage of `first`, minimum magnitude), strongest evidence first."""
        common = self._get_common_range(first, second)
        assert common
        time = _select_time(common.span)
        pair, are_originals = self._align_copies(first, second, common, time)
        detail_advantage = 0.0
        if pair.outline is not None:
            yield "picture", measure_picture_advantage(pair), _MIN_PICTURE_ADVANTAGE
            yield "overlays", measure_overlay_advantage(pair), 0
            for altered_time in self._list_altered_times(first, second, common.span, time):
                altered_pair, _ = self._align_copies(first, second, common, altered_time)
                if altered_pair.outline is not None:
                    yield "overlays", measure_overlay_advantage(altered_pair), 0
            if are_originals:  # a thumbnail has neither the resolution nor the noise of its file
                detail_advantage = measure_detail_advantage(pair)
        yield "quality", detail_advantage, _MIN_CLEAR_DETAIL_ADVANTAGE
        copies = self._copies[first], self._copies[second]
        if any(copy.match.captured for copy in copies):
            yield "date", _measure_date_advantage(*copies), _MIN_DATE_ADVANTAGE_SECONDS
        if pair.outline is not None:
            yield "borders", _measure_border_advantage(*copies, pair), _MIN_BORDER_ADVANTAGE
        yield "quality", detail_advantage, _MIN_DETAIL_ADVANTAGE
        yield "date", _measure_date_advantage(*copies), _MIN_DATE_ADVANTAGE_SECONDS

    def _list_altered_times(self, first: int, second: int, span: Span, time: float) -> list[float]:
        """Return a time in each copy's longest alteration in `span` that is absent at `time`."""
        times = []
        for index in (first, second):
            altered_spans = [
                alteration.span.intersect_with(span)
                for alteration in self._copies[index].match.alterations
                if not alteration.span.contains_time(time)
            ]
            longest_span = max(altered_spans, key=lambda span: span.length, default=IMAGE_SPAN)
            if longest_span.length > 0:
                times.append(longest_span.middle)
        return times

    def _find_common_range(self, first: int, second: int) -> _CommonRange | None:
        """Return the longest range of the query in which both copies have the same content."""
        first_match, second_match = self._copies[first].match, self._copies[second].match
        if first_match.query_page != second_match.query_page:
            return None
        segment_pairs = product(self._list_segments(first), self._list_segments(second))
        ranges = (
            _CommonRange(segment.query.intersect_with(other.query), segment, other)
            for segment, other in segment_pairs
        )
        common = max(ranges, key=lambda common: common.span.length)
        shorter, longer = sorted((common.first.query.length, common.second.query.length))
        if first_match.kind == second_match.kind:
            min_seconds = min(_MIN_COMMON_SECONDS, shorter / 2)
        else:
            min_seconds = longer / 2  # a screenshot is not a source of the video around it
        if common.span.length < min_seconds:
            return None
        if not are_in_separate_regions(common.first, common.second):
            return common
        # A small region inside a large one is either a tight crop or an inset of other content.
        pair, _ = self._align_copies(first, second, common, _select_time(common.span))
        if pair.outline is None:
            return None
        correlation = Canvas(pair, _CORRELATION_AREA_PIXELS).correlate_pair(pair)
        return common if correlation >= _MIN_SAME_PICTURE_CORRELATION else None

    def _list_segments(self, index: int) -> tuple[Segment, ...]:
        """Return the segments of a copy. For an image query, return only the best one."""
        match = self._copies[index].match
        if self._query.kind == "video":
            return match.segments
        moment = Span(match.moment, match.moment)
        return (Segment(IMAGE_SPAN, moment, overlay=match.overlay),)

    def _align_copies(
        self, first: int, second: int, common: _CommonRange, query_time: float
    ) -> tuple[Registration, bool]:
        """Return the copies' frames at `query_time`, and whether both are from original files."""
        first_picture, first_matrix, is_first_original = self._load_view(
            first, common.first, query_time
        )
        second_picture, second_matrix, is_second_original = self._load_view(
            second, common.second, query_time
        )
        matrix = second_matrix @ np.linalg.inv(first_matrix)
        pair = Registration(matrix, first_picture, second_picture)
        return pair, is_first_original and is_second_original

    def _load_view(
        self, index: int, segment: Segment, query_time: float
    ) -> tuple[Picture, Floats, bool]:
        """Return a copy's frame, the transform from the query to it, and whether it is original."""
        copy = self._copies[index]
        time = (
            segment.to_match_time(query_time) if copy.match.kind == "video" else copy.match.moment
        )
        picture, is_original = self._load_picture(index, time)
        if segment.transform:
            return picture, np.array(segment.transform), is_original
        if copy.evidence:
            return picture, copy.evidence[0].pair.matrix, is_original
        if self._query.kind == "video":
            return picture, np.eye(3), is_original
        # Images with identical thumbnails can differ in size.
        unit_to_query = build_pixel_to_frame_matrix((1, 1), self._query.load_sample(0).region)
        unit_to_copy = build_pixel_to_frame_matrix((1, 1), picture.region)
        return picture, unit_to_copy @ np.linalg.inv(unit_to_query), is_original

    def _read_picture(self, index: int, time: float) -> tuple[Picture, bool]:
        """Return a copy's frame at `time`, and False if only its thumbnail is available."""
        file = self._copies[index].files[0]
        if path := self._store.find_intact_file(file.content_id):
            with suppress(MediaError):
                start = max(0.0, time - _FRAME_TIME_EPSILON_SECONDS)
                picture = remove_letterbox(read_frame(path, start, _DECODE_AREA_PIXELS))
                return replace(picture, pixels=to_grayscale(picture.pixels)), True
        frame_times = self._store.get_frame_times(file.content_id)
        frame_id, _ = min(frame_times, key=lambda item: abs(item[1] - time))
        return self._store.load_picture(frame_id), False


def _select_time(span: Span) -> float:
    """Return a time near the middle of `span`. Similar spans get the same, which saves decoding."""
    whole_second = float(int(span.middle + 0.25))
    return whole_second if abs(whole_second - span.middle) < span.length / 3 else span.middle


def _measure_border_advantage(first: MatchResult, second: MatchResult, pair: Registration) -> float:
    """Return the log ratio of the whole frames of `second` and `first`, at one scale.

    If both show the same picture, the larger frame has a letterbox or other padding around it.
    """
    first_metadata, second_metadata = first.files[0].metadata, second.files[0].metadata
    first_frame = project_image_corners(pair.matrix, (first_metadata.width, first_metadata.height))
    first_area = max(1.0, cv2.contourArea(first_frame))
    return math.log(second_metadata.width * second_metadata.height / first_area)


def _measure_date_advantage(first: MatchResult, second: MatchResult) -> float:
    """Return by how many seconds `first` predates `second`, or 0 if a date is unknown.

    The capture dates decide. A missing one, or two equal ones, give way to modification times.
    """
    uses_capture_dates = first.match.captured != second.match.captured
    timestamps = []
    for copy in (first, second):
        try:
            if uses_capture_dates and copy.match.captured:
                timestamps.append(datetime.fromisoformat(copy.match.captured).timestamp())
            else:
                timestamps.append(min(file.path.stat().st_mtime for file in copy.files))
        except OSError, ValueError, OverflowError:
            return 0.0
    return timestamps[1] - timestamps[0]
