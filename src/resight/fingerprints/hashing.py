"""Hash triplets of peaks: an *anchor* and two strong peaks that follow it.

A hash holds the anchor's frequency and the steps in time and frequency to the other two. Pairs
would have 20 bits, and a query would read a large part of a large index; triplets have 28.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from resight.fingerprints.peaks import STORED_DENSITY, Peaks
from resight.numerics.arrays import Floats, Ints

HASH_BITS = 28
MAX_STEP_SECONDS = 1.0

_MIN_STEP_SECONDS = 0.02
_MAX_STEP_BINS = 63.0
_STORED_NEIGHBOUR_COUNT = 3
_UNUSABLE_RANK = 256
_TIME_CELL_SECONDS = 0.034
_TIME_CELL_BITS = 5
_STEP_CELL_BINS = 2.0
_STEP_CELL_BITS = 6
_ANCHOR_CELLS_PER_ROOT_BIN = 4.0  # cells widen with frequency, as the error of the speed does
_MIXING_FACTOR = 0x9E3779B  # being odd, it permutes the hashes, and makes their high bits uniform
_MAX_ANCHORS_PER_BATCH = 2000  # keeps the arrays of a long track in the CPU cache
# How close to a cell's border a query's value must be to probe the next cell too, in cells:
# for the anchor's frequency, and for the time and frequency steps of each neighbour.
_PROBE_MARGINS = np.array([0.1, 0.2, 0.15, 0.2, 0.15])


class Triplets(NamedTuple):
    """Triplets of peaks. The first axis of each array is the triplet."""

    anchors: Ints  # indices of peaks
    anchor_frequencies: Floats
    time_steps: Floats  # (triplets, 2), in seconds
    frequency_steps: Floats  # (triplets, 2), in bins


def hash_stored_peaks(peaks: Peaks) -> tuple[Ints, Floats]:
    """Return the hashes under which a track is indexed, and the times of their anchors."""
    stored = peaks.select_strongest(STORED_DENSITY)
    hashes: list[Ints] = [np.zeros(0, np.int64)]
    times: list[Floats] = [np.zeros(0)]
    for start in range(0, len(stored), _MAX_ANCHORS_PER_BATCH):
        anchors = np.arange(start, min(start + _MAX_ANCHORS_PER_BATCH, len(stored)))
        triplets = form_triplets(stored, anchors, _STORED_NEIGHBOUR_COUNT)
        hashes.append(_pack_cells(_to_cell_coordinates(triplets, 1, 1).astype(np.int64)))
        times.append(stored.times[triplets.anchors])
    return np.concatenate(hashes), np.concatenate(times)


def form_triplets(peaks: Peaks, anchors: Ints, neighbour_count: int) -> Triplets:
    """Combine each of `anchors` with all pairs of the `neighbour_count` best peaks after it."""
    times, frequencies = peaks.times, peaks.frequencies
    starts = np.searchsorted(times, times[anchors] + _MIN_STEP_SECONDS)
    ends = np.searchsorted(times, times[anchors] + MAX_STEP_SECONDS)
    width = max(int((ends - starts).max(initial=0)), neighbour_count)
    columns = np.arange(width, dtype=np.int32)

    def select_windows(values: Floats | Ints, dtype: type) -> NDArray[Any]:
        """Return the (anchors, width) `values` of the peaks after each anchor."""
        offset = starts[0] if len(starts) else 0
        selected_values: NDArray[Any] = values[offset : ends.max(initial=0)].astype(dtype)
        padded: NDArray[Any] = np.pad(selected_values, (0, width))
        return sliding_window_view(padded, width)[starts - offset]

    steps = select_windows(frequencies, np.float32) - frequencies[anchors, None].astype(np.float32)
    is_unusable = (abs(steps) >= _MAX_STEP_BINS) | (columns >= (ends - starts)[:, None])
    # Sorting by rank and then by column is faster as one packed key.
    keys = (select_windows(peaks.ranks, np.int32) + is_unusable * np.int32(_UNUSABLE_RANK)) * width
    keys += columns
    keys.sort(axis=1)
    best_keys = keys[:, :neighbour_count]
    neighbours = starts[:, None] + best_keys % width

    # Usable neighbours come first, so a pair is usable if its second member is.
    pair_columns = np.transpose(np.triu_indices(neighbour_count, 1))  # (pairs, 2)
    rows, pairs = np.nonzero(best_keys[:, pair_columns[:, 1]] < _UNUSABLE_RANK * width)
    members = neighbours[rows[:, None], pair_columns[pairs]]  # (triplets, 2)
    triplet_anchors = anchors[rows]
    return Triplets(
        triplet_anchors,
        frequencies[triplet_anchors],
        times[members] - times[triplet_anchors, None],
        frequencies[members] - frequencies[triplet_anchors, None],
    )


def hash_query_triplets(
    triplets: Triplets, speed: float, frequency_scale: float
) -> tuple[Ints, Ints]:
    """Return the hashes that `triplets` may have in a stored track, and the anchor of each.

    The track's times are `speed` times the query's, and its frequencies `frequency_scale` times.
    """
    coordinates = _to_cell_coordinates(triplets, speed, frequency_scale)
    lower_cells = (coordinates - _PROBE_MARGINS[:, None]).astype(np.int32)
    is_near_border = (coordinates + _PROBE_MARGINS[:, None]).astype(np.int32) > lower_cells
    # Bit d of a probe's number selects the upper cell in dimension d.
    dimension_bits = 1 << np.arange(len(_PROBE_MARGINS), dtype=np.uint8)[:, None]
    border_bits = (is_near_border * dimension_bits).sum(axis=0, dtype=np.uint8)
    all_probes = np.arange(1 << len(_PROBE_MARGINS), dtype=np.uint8)
    is_probed = all_probes & ~border_bits[:, None] == 0
    rows, probes = np.divmod(np.flatnonzero(is_probed), len(all_probes))
    cells = lower_cells.take(rows, axis=1)
    cells += probes.astype(np.uint8) & dimension_bits > 0
    return _pack_cells(cells), triplets.anchors[rows]


def _to_cell_coordinates(triplets: Triplets, speed: float, frequency_scale: float) -> Floats:
    """Return the (5, triplets) coordinates in cells, in the order of `_PROBE_MARGINS`."""
    anchor = _ANCHOR_CELLS_PER_ROOT_BIN * np.sqrt(triplets.anchor_frequencies * frequency_scale)
    times = triplets.time_steps * (speed / _TIME_CELL_SECONDS)
    steps = triplets.frequency_steps * (frequency_scale / _STEP_CELL_BINS)
    steps += 1 << (_STEP_CELL_BITS - 1)
    return np.stack([anchor, times[:, 0], steps[:, 0], times[:, 1], steps[:, 1]])


def _pack_cells(cells: Ints) -> Ints:
    """Pack (5, triplets) `cells` into hashes that do not depend on the order of the neighbours."""
    neighbour_bits = _TIME_CELL_BITS + _STEP_CELL_BITS
    first = cells[1] << _STEP_CELL_BITS | cells[2]
    second = cells[3] << _STEP_CELL_BITS | cells[4]
    hashes: Ints = cells[0] << 2 * neighbour_bits
    hashes |= np.minimum(first, second) << neighbour_bits | np.maximum(first, second)
    hashes *= _MIXING_FACTOR
    return hashes & ((1 << HASH_BITS) - 1)
