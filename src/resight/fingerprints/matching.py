"""Find the recordings that a query shares with indexed tracks, one window of the query at a time.

Time and memory are linear in the length of the query.
"""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from resight.fingerprints.alignment import MIN_SCORE, AudioAlignment, verify_proposal
from resight.fingerprints.chaining import AlignmentChains
from resight.fingerprints.peaks import STORED_DENSITY, Peaks
from resight.fingerprints.postings import (
    PostingTable,
    count_positions,
    create_postings,
    to_track_time,
)
from resight.fingerprints.voting import SpeedHypothesis, iter_proposals
from resight.numerics.arrays import Ints
from resight.records import Span

_WINDOW_SECONDS = 5.0
_CONTEXT_SECONDS = 2.0  # verified on both sides of a window, so that its alignments overlap
_MIN_CONTINUATION_SCORE = 12.0  # lower than `MIN_SCORE`, since only one offset is tried
_MAX_FAILED_PROPOSALS = 8  # per window
_MAX_MATCHES_PER_TRACK = 3  # per window; looped music matches at many offsets
_SAME_OFFSET_SECONDS = 0.2


class TrackIndex(Protocol):
    """Tracks with an inverted index of their hashes. See `resight.fingerprints.postings`."""

    def find_positions(self, hashes: Ints) -> tuple[Ints, Ints]:
        """Return the index in the sorted `hashes` and the position of each hit."""

    def locate_position(self, position: int) -> tuple[int, float] | None:
        """Return the id of the track at `position` and the time in it, or None to ignore it."""

    def load_peaks(self, track_id: int, span: Span) -> Peaks:
        """Return the stored peaks in `span` of a track."""


class _Candidate(NamedTuple):
    track_id: int
    match_time: float  # that corresponds to the middle of the window
    hypothesis: SpeedHypothesis


class MemoryTrackIndex:
    """A `TrackIndex` of one or more `tracks`, whose ids are their indices."""

    def __init__(self, tracks: list[Peaks]) -> None:
        self._tracks = [track.select_strongest(STORED_DENSITY) for track in tracks]
        self._stride = max(count_positions(track.span.end) for track in tracks)
        self._table = PostingTable.from_batches(
            create_postings(track, index * self._stride) for index, track in enumerate(self._tracks)
        )

    def find_positions(self, hashes: Ints) -> tuple[Ints, Ints]:
        return self._table.find_positions(hashes)

    def locate_position(self, position: int) -> tuple[int, float] | None:
        track_id, relative_position = divmod(position, self._stride)
        is_inside = 0 <= track_id < len(self._tracks)
        return (track_id, to_track_time(relative_position)) if is_inside else None

    def load_peaks(self, track_id: int, span: Span) -> Peaks:
        return self._tracks[track_id].select_span(span)


def align_peaks(query: Peaks, reference: Peaks) -> list[AudioAlignment]:
    """Return the recordings that two tracks share, in order of and disjoint in the query's time."""
    return search_tracks(query, MemoryTrackIndex([reference]), 1).get(0, [])


def search_tracks(
    query: Peaks, index: TrackIndex, max_track_count: int
) -> dict[int, list[AudioAlignment]]:
    """Return the alignments of `query` with the tracks of `index`, by track id.

    Each window of the query adds matches until it has `max_track_count` tracks. The alignments
    of a track are in order of the query's time, and disjoint in it.
    """
    chains: dict[int, AlignmentChains] = {}
    matches: dict[int, list[AudioAlignment]] = {}
    for window in _split_windows(query):
        matches = _WindowSearch(query, window, index).find_matches(matches, max_track_count)
        for track_id, alignments in matches.items():
            chains.setdefault(track_id, AlignmentChains()).add_alignments(alignments)

    def clip_to_track(track_id: int, span: Span) -> Span:
        return index.load_peaks(track_id, span).span

    return {
        track_id: track_chains.resolve_alignments(query.span, partial(clip_to_track, track_id))
        for track_id, track_chains in chains.items()
    }


def _split_windows(query: Peaks) -> Iterator[Span]:
    if not len(query):
        return
    start, end = float(query.times[0]), float(query.times[-1])
    window_count = max(1, math.ceil((end - start) / _WINDOW_SECONDS))
    yield from itertools.starmap(
        Span, itertools.pairwise(np.linspace(start, end, window_count + 1).tolist())
    )


class _WindowSearch:
    """The search for one `window` of `query`."""

    def __init__(self, query: Peaks, window: Span, index: TrackIndex) -> None:
        self._query = query.select_span(window.expand_by(_CONTEXT_SECONDS))
        self._window = window
        self._index = index
        self._matches: dict[int, list[AudioAlignment]] = {}
        self._failed_candidates: list[_Candidate] = []

    def find_matches(
        self, previous_matches: dict[int, list[AudioAlignment]], max_track_count: int
    ) -> dict[int, list[AudioAlignment]]:
        """Continue the matches of the previous window, then verify the proposals of this one."""
        for track_id, alignments in previous_matches.items():
            for alignment in alignments:
                self._continue_alignment(track_id, alignment)
        proposed_tracks: set[int] = set()
        for proposal in iter_proposals(self._query, self._window, self._index.find_positions):
            location = self._index.locate_position(proposal.position)
            if location is None:
                continue
            candidate = _Candidate(*location, proposal.hypothesis)
            if len(proposed_tracks | {candidate.track_id}) > max_track_count:
                break
            if self._is_novel(candidate) and not self._verify_candidate(candidate, MIN_SCORE):
                self._failed_candidates.append(candidate)
                if len(self._failed_candidates) == _MAX_FAILED_PROPOSALS:
                    break
            if candidate.track_id in self._matches:
                proposed_tracks.add(candidate.track_id)
        return self._matches

    def _continue_alignment(self, track_id: int, alignment: AudioAlignment) -> None:
        is_resampled = alignment.speed == 1 or alignment.frequency_scale != 1
        hypothesis = SpeedHypothesis(alignment.speed, is_resampled)
        candidate = _Candidate(track_id, alignment.to_match_time(self._window.middle), hypothesis)
        if alignment.query.end > self._window.start - _CONTEXT_SECONDS and self._is_novel(
            candidate
        ):
            self._verify_candidate(candidate, _MIN_CONTINUATION_SCORE)

    def _is_novel(self, candidate: _Candidate) -> bool:
        """Return whether `candidate` differs from those that were verified in this window."""
        alignments = self._matches.get(candidate.track_id, [])
        if len(alignments) >= _MAX_MATCHES_PER_TRACK:
            return False
        known_times = [alignment.to_match_time(self._window.middle) for alignment in alignments]
        known_times += [
            failed.match_time
            for failed in self._failed_candidates
            if (failed.track_id, failed.hypothesis) == (candidate.track_id, candidate.hypothesis)
        ]
        return all(abs(time - candidate.match_time) > _SAME_OFFSET_SECONDS for time in known_times)

    def _verify_candidate(self, candidate: _Candidate, min_score: float) -> bool:
        """Add the alignments of `candidate` to the matches, and return whether it has any."""
        track_id, match_time, hypothesis = candidate
        middle = self._window.middle
        start, end = (match_time + hypothesis.speed * (time - middle) for time in self._query.span)
        reference = self._index.load_peaks(track_id, Span(start, end))
        alignments = verify_proposal(
            self._query, reference, middle, match_time, hypothesis, min_score
        )
        if alignments:
            self._matches.setdefault(track_id, []).extend(alignments)
        return bool(alignments)
