"""Propose where a few seconds of a query occur, by letting its hashes vote for time offsets."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from resight.fingerprints.hashing import MAX_STEP_SECONDS, form_triplets, hash_query_triplets
from resight.fingerprints.peaks import Peaks
from resight.fingerprints.spectrogram import HOP_SECONDS
from resight.numerics.arrays import Ints
from resight.records import Span

SPEED_STEP = 0.02
_MAX_SPEED_STEPS = 3
# The peaks per second and neighbours per anchor of a query, at its own speed and at the others.
_UNCHANGED_FAN_OUT = (60, 7)
_RETIMED_FAN_OUT = (30, 3)
_OFFSET_BIN_BITS = 2  # a vote counts for its bin of 4 frames, and the previous bin
_MIN_VOTE_COUNT = 2
_ANCHOR_BITS = 12
_HYPOTHESIS_BITS = 4
_INDEX_BITS = 32

type PositionLookup = Callable[[Ints], tuple[Ints, Ints]]  # as `PostingTable.find_positions`


class SpeedHypothesis(NamedTuple):
    """A change of speed. Resampling changes the pitch too, and time stretching does not."""

    speed: float  # seconds of the track per second of the query
    is_resampled: bool

    @property
    def frequency_scale(self) -> float:
        return 1 / self.speed if self.is_resampled else 1.0


class Proposal(NamedTuple):
    """A position in the index that may correspond to the middle of a query's window."""

    position: int
    hypothesis: SpeedHypothesis


HYPOTHESES = [SpeedHypothesis(1.0, is_resampled=True)] + [
    SpeedHypothesis(1 + sign * step * SPEED_STEP, is_resampled)
    for step in range(1, _MAX_SPEED_STEPS + 1)
    for sign in (1, -1)
    for is_resampled in (True, False)
]


def iter_proposals(
    query: Peaks, window: Span, find_positions: PositionLookup
) -> Iterator[Proposal]:
    """Yield the proposals for `window` of `query`, from the most votes to the fewest.

    Each anchor in `window`, which is at most 30 seconds long, votes once per offset.
    """
    peaks = query.select_span(Span(window.start, window.end + MAX_STEP_SECONDS))
    hashes, voters, frame_offsets = _hash_window(peaks, window)
    # Sorting packed keys is several times faster than `argsort`.
    keys = np.sort(hashes.astype(np.int64) << _INDEX_BITS | np.arange(len(hashes)))
    hit_indices, positions = find_positions(keys >> _INDEX_BITS)
    rows = keys[hit_indices] & ((1 << _INDEX_BITS) - 1)
    offset_bins = (positions - frame_offsets[rows]) >> _OFFSET_BIN_BITS
    hypothesis_indices, anchors = np.divmod(voters[rows], 1 << _ANCHOR_BITS)
    cells, vote_counts = _count_votes(offset_bins << _HYPOTHESIS_BITS | hypothesis_indices, anchors)
    for cell in cells[np.argsort(-vote_counts, kind="stable")]:
        offset_bin, hypothesis_index = divmod(int(cell), 1 << _HYPOTHESIS_BITS)
        yield Proposal((offset_bin + 1) << _OFFSET_BIN_BITS, HYPOTHESES[hypothesis_index])


def _hash_window(peaks: Peaks, window: Span) -> tuple[Ints, Ints, Ints]:
    """Return the hashes, their voters, and the frames from the middle of `window` to each anchor.

    A voter is the index of a hypothesis, followed by `_ANCHOR_BITS` for that of an anchor.
    """
    columns = []
    first_index = 0
    for (density, neighbour_count), hypotheses in (
        (_UNCHANGED_FAN_OUT, HYPOTHESES[:1]),
        (_RETIMED_FAN_OUT, HYPOTHESES[1:]),
    ):
        strongest = peaks.select_strongest(density)
        anchors = np.flatnonzero(strongest.times < window.end)[: 1 << _ANCHOR_BITS]
        triplets = form_triplets(strongest, anchors, neighbour_count)
        frames = (strongest.times - window.middle) / HOP_SECONDS
        for index, hypothesis in enumerate(hypotheses, first_index):
            hashes, hash_anchors = hash_query_triplets(
                triplets, hypothesis.speed, hypothesis.frequency_scale
            )
            offsets = np.rint(frames * hypothesis.speed).astype(np.int64)[hash_anchors]
            columns.append((hashes, index << _ANCHOR_BITS | hash_anchors, offsets))
        first_index += len(hypotheses)
    all_hashes, voters, frame_offsets = map(np.concatenate, zip(*columns, strict=True))
    return all_hashes, voters, frame_offsets


def _count_votes(cells: Ints, anchors: Ints) -> tuple[Ints, Ints]:
    """Return the cells that enough distinct `anchors` vote for, and their numbers of votes."""
    votes = np.sort(cells << _ANCHOR_BITS | anchors)
    # Most votes are isolated. Dropping them first keeps the cost low for a large index.
    bin_stride = 1 << (_HYPOTHESIS_BITS + _ANCHOR_BITS)
    is_close = np.diff(votes) < 2 * bin_stride
    votes = votes[np.append(is_close, False) | np.append(False, is_close)] if len(votes) else votes
    votes = np.sort(np.concatenate([votes, votes - bin_stride]))
    is_distinct = np.diff(votes, prepend=votes[:1] - 1) > 0
    voted_cells = votes[is_distinct] >> _ANCHOR_BITS
    starts = np.flatnonzero(np.diff(voted_cells, prepend=voted_cells[:1] - 1))
    counts = np.diff(starts, append=len(voted_cells))
    has_enough_votes = counts >= _MIN_VOTE_COUNT
    return voted_cells[starts[has_enough_votes]], counts[has_enough_votes]
