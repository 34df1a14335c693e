"""Serialise the peaks of a track for storage. docs/library-format.md describes the layout."""

from bisect import bisect_left

import numpy as np

from resight.fingerprints.peaks import Peaks
from resight.records import Span

_TIME_STEPS_PER_SECOND = 1000
_FREQUENCY_STEPS_PER_BIN = 256
_RECORD_TYPE = np.dtype([("time", "<u4"), ("frequency", "<u2"), ("rank", "u1")])


def pack_peaks(peaks: Peaks) -> bytes:
    records = np.empty(len(peaks), _RECORD_TYPE)
    records["time"] = np.rint(peaks.times * _TIME_STEPS_PER_SECOND)
    records["frequency"] = np.rint(peaks.frequencies * _FREQUENCY_STEPS_PER_BIN)
    records["rank"] = peaks.ranks
    return records.tobytes()


def unpack_peaks(data: bytes, duration_seconds: float, span: Span | None = None) -> Peaks:
    """Invert `pack_peaks`, for `span` or by default the whole track of `duration_seconds`.

    Raises `ValueError` if that part of `data` is invalid.
    """
    records = np.frombuffer(data, _RECORD_TYPE)
    track_span = Span(0.0, duration_seconds)
    if span:
        # NumPy's binary search would copy the whole field first.
        first, end = (bisect_left(records["time"], time * _TIME_STEPS_PER_SECOND) for time in span)
        records = records[first:end]
    times = records["time"] / _TIME_STEPS_PER_SECOND
    if (np.diff(times, append=duration_seconds) < 0).any():
        raise ValueError(f"the times are not in order, or exceed {duration_seconds} s")
    frequencies = records["frequency"] / _FREQUENCY_STEPS_PER_BIN
    return Peaks(track_span.intersect_with(span or track_span), times, frequencies, records["rank"])
