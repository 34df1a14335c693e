"""Reduce audio to the peaks of its spectrogram, which survive noise, filters and lossy coding.

Every step is local in time, so an excerpt has the same peaks as the track that it was cut from.
`scripts/fit_audio_fingerprints.py` prints the effect of each tuned constant.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resight.fingerprints.spectrogram import (
    BIN_COUNT,
    FRAME_SAMPLES,
    HOP_SAMPLES,
    HOP_SECONDS,
    SAMPLE_RATE_HZ,
    compute_power_spectra,
    split_frames,
)
from resight.numerics.arrays import Floats, Ints
from resight.records import Span

# Peaks per second. A query has more, because added sound displaces the peaks of its source.
STORED_DENSITY = 30
QUERY_DENSITY = 90

_RADIUS_FRAMES = 4  # of the neighbourhood in which a peak is the maximum
_RADIUS_BINS = 4
_MIN_BIN = 6  # 94 Hz, above mains hum
_MAX_BIN = 243  # 3,800 Hz, below the resampler's cut-off
_MIN_LEVEL_DB = -90.0  # relative to a full-scale sine
_DYNAMIC_RANGE_DB = 55.0  # below the loudest bin nearby; weaker peaks are often coding noise
_TONE_RADIUS_FRAMES = 3
_MAX_TONE_VARIATION_DB = 0.6
_TONE_DYNAMIC_RANGE_DB = 18.0
_TONE_REACH_FRAMES = 12
_MIN_PROMINENCE_DB = 1.5
_ONSET_FRAMES = 12
_ONSET_WEIGHT = 0.2
_BACKGROUND_SIZE = (9, 63)  # bins and frames
_BACKGROUND_WEIGHT = 0.7
_RANK_RADIUS_SECONDS = 0.5
_BLOCK_FRAMES = 1024
_MARGIN_FRAMES = 96  # the sum of the reaches of the floor, onset, background and ranking
_MAX_AMPLITUDE = 1e6  # bounds the samples of a damaged floating-point track
_DB_PER_NEPER = 10 / math.log(10)


@dataclass(frozen=True, slots=True)
class Peaks:
    """The spectrogram peaks of `span` of a track, as parallel arrays in order of time.

    `times` are in seconds and `frequencies` in fractional bins. A peak's rank is the number of
    stronger peaks in the second around it.
    """

    span: Span
    times: Floats
    frequencies: Floats
    ranks: Ints

    def __len__(self) -> int:
        return len(self.times)

    def select_span(self, span: Span) -> Peaks:
        """Return the peaks from `span.start` up to, but excluding, `span.end`."""
        rows = slice(*np.searchsorted(self.times, span))
        shared_span = self.span.intersect_with(span)
        return Peaks(shared_span, self.times[rows], self.frequencies[rows], self.ranks[rows])

    def select_strongest(self, density: int) -> Peaks:
        """Return about the `density` strongest peaks of each second."""
        rows = self.ranks < density
        return Peaks(self.span, self.times[rows], self.frequencies[rows], self.ranks[rows])


type _PeakColumns = tuple[Floats, Floats, Ints]


class PeakExtractor:
    """Extracts up to `density` peaks per second from consecutive blocks of mono samples.

    The first sample is at `start_time` seconds. The result does not depend on the block sizes.
    """

    def __init__(self, start_time: float = 0.0, density: int = QUERY_DENSITY) -> None:
        self._start_time = start_time
        self._density = density
        self._sample_count = 0
        self._buffer: Floats = np.zeros(0, np.float32)
        self._buffer_frame = 0  # the index of the frame at the start of `_buffer`
        self._next_frame = 0  # the first frame whose peaks are not in `_columns`
        self._columns: list[_PeakColumns] = [(np.zeros(0), np.zeros(0), np.zeros(0, np.uint8))]

    def add_samples(self, samples: Floats) -> None:
        """Append `samples`, which are at `SAMPLE_RATE_HZ` and nominally from -1 to 1."""
        self._sample_count += len(samples)
        if not abs(samples).max(initial=0) <= _MAX_AMPLITUDE:  # also true for NaN
            samples = np.nan_to_num(samples).clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
        self._buffer = np.concatenate([self._buffer, samples], dtype=np.float32)
        while self._count_pending_frames() >= _BLOCK_FRAMES + _MARGIN_FRAMES:
            self._process_frames(_BLOCK_FRAMES)

    def finish_peaks(self) -> Peaks:
        """Process the buffered samples, and return the peaks of all samples."""
        if pending_count := self._count_pending_frames():
            self._process_frames(pending_count)
        times, frequencies, ranks = map(np.concatenate, zip(*self._columns, strict=True))
        span = Span(self._start_time, self._start_time + self._sample_count / SAMPLE_RATE_HZ)
        return Peaks(span, times, frequencies, ranks)

    def _count_pending_frames(self) -> int:
        buffered_count = max(0, (len(self._buffer) - FRAME_SAMPLES) // HOP_SAMPLES + 1)
        return self._buffer_frame + buffered_count - self._next_frame

    def _process_frames(self, frame_count: int) -> None:
        first = self._next_frame - self._buffer_frame
        end = first + frame_count
        if self._buffer.any():  # a silent track or a gap can last hours
            self._columns.append(self._find_buffered_peaks(first, end))
        dropped_count = max(0, end - _MARGIN_FRAMES)
        self._buffer = self._buffer[dropped_count * HOP_SAMPLES :]
        self._buffer_frame += dropped_count
        self._next_frame += frame_count

    def _find_buffered_peaks(self, first: int, end: int) -> _PeakColumns:
        """Return the peaks from frame `first` of the buffer up to, but excluding, frame `end`."""
        frames = split_frames(self._buffer)[: end + _MARGIN_FRAMES]
        positions, frequencies, ranks = _find_peaks(compute_power_spectra(frames))
        rows = (positions >= first) & (positions < end) & (ranks < self._density)
        centre_samples = (positions[rows] + self._buffer_frame) * HOP_SAMPLES + FRAME_SAMPLES / 2
        times = self._start_time + centre_samples / SAMPLE_RATE_HZ
        return times, frequencies[rows], ranks[rows].astype(np.uint8)


def extract_peaks(
    blocks: Iterable[Floats], start_time: float = 0.0, density: int = QUERY_DENSITY
) -> Peaks:
    """Return the peaks of consecutive `blocks` of mono samples. See `PeakExtractor`."""
    extractor = PeakExtractor(start_time, density)
    for block in blocks:
        extractor.add_samples(block)
    return extractor.finish_peaks()


def _find_peaks(power: Floats) -> _PeakColumns:
    """Return the fractional frames, fractional bins and ranks of the peaks of (frames, bins)."""
    levels = np.log(power + np.float32(1e-14))
    levels *= _DB_PER_NEPER
    loudest = cv2.dilate(levels.max(axis=1, keepdims=True), np.ones((2 * _RADIUS_FRAMES + 1, 1)))
    floor = np.maximum(loudest - _DYNAMIC_RANGE_DB, _MIN_LEVEL_DB)
    is_audible = levels > np.maximum(floor, _compute_tone_floor(levels))
    levels = _emphasise_onsets(np.maximum(levels, floor))

    neighbourhood = np.ones((2 * _RADIUS_FRAMES + 1, 2 * _RADIUS_BINS + 1), np.uint8)
    is_maximum = (levels == cv2.dilate(levels, neighbourhood)) & is_audible
    frames, bins = np.divmod(np.flatnonzero(is_maximum), BIN_COUNT)
    is_inside = (frames >= _RADIUS_FRAMES) & (frames < len(levels) - _RADIUS_FRAMES)
    is_inside &= (bins >= _MIN_BIN) & (bins <= _MAX_BIN)
    frames, bins = frames[is_inside], bins[is_inside]
    is_prominent = _measure_prominence(levels, frames, bins) >= _MIN_PROMINENCE_DB
    frames, bins = frames[is_prominent], bins[is_prominent]

    # Subtracting the background spreads the peaks over the bands, whatever the equalisation.
    peak_levels = levels[frames, bins]
    strengths = peak_levels - _BACKGROUND_WEIGHT * cv2.blur(levels, _BACKGROUND_SIZE)[frames, bins]
    positions = frames + _interpolate_maximum(
        levels[frames - 1, bins], peak_levels, levels[frames + 1, bins]
    )
    frequencies = bins + _interpolate_maximum(
        levels[frames, bins - 1], peak_levels, levels[frames, bins + 1]
    )
    order = np.argsort(positions, kind="stable")
    return positions[order], frequencies[order], _rank_locally(positions[order], strengths[order])


def _compute_tone_floor(levels: Floats) -> Floats:
    """Return the (frames, 1) level in dB below which a steady tone hides the peaks around it.

    A tone's coding noise and aliasing have the same peaks in all files from the same encoder.
    """
    loudest_bins = levels[:, _MIN_BIN:].argmax(axis=1) + _MIN_BIN
    steps = np.arange(-_TONE_RADIUS_FRAMES, _TONE_RADIUS_FRAMES + 1)[:, None]
    nearby_frames = (np.arange(len(levels)) + steps).clip(0, len(levels) - 1)
    nearby_levels = levels[nearby_frames, loudest_bins]  # (steps, frames)
    is_tone = np.ptp(nearby_levels, axis=0) < _MAX_TONE_VARIATION_DB
    floor = np.where(is_tone, nearby_levels[0] - _TONE_DYNAMIC_RANGE_DB, _MIN_LEVEL_DB)
    widened = cv2.dilate(floor[:, None], np.ones((2 * _TONE_REACH_FRAMES + 1, 1)))
    return np.asarray(widened, np.float32)


def _emphasise_onsets(levels: Floats) -> Floats:
    """Subtract some of each bin's recent level, so that a sustained note peaks at its onset."""
    recent_levels = cv2.blur(
        levels, (1, _ONSET_FRAMES), anchor=(0, _ONSET_FRAMES - 1), borderType=cv2.BORDER_REPLICATE
    )
    return np.asarray(cv2.scaleAdd(recent_levels, -_ONSET_WEIGHT, levels), np.float32)


def _measure_prominence(levels: Floats, frames: Ints, bins: Ints) -> Floats:
    """Return the dB by which each maximum exceeds the border of its neighbourhood.

    A tone, a hum or a sweep is a ridge that crosses the border, so it has no prominence.
    """
    frame_steps, bin_steps = np.mgrid[
        -_RADIUS_FRAMES : _RADIUS_FRAMES + 1, -_RADIUS_BINS : _RADIUS_BINS + 1
    ]
    is_border = (abs(frame_steps) == _RADIUS_FRAMES) | (abs(bin_steps) == _RADIUS_BINS)
    border_steps = (frame_steps * BIN_COUNT + bin_steps)[is_border]
    border_levels = levels.ravel()[border_steps[:, None] + (frames * BIN_COUNT + bins)]
    prominence: Floats = levels[frames, bins] - border_levels.max(axis=0)
    return prominence


def _interpolate_maximum(before: Floats, centre: Floats, after: Floats) -> Floats:
    """Return the position, from -0.5 to 0.5, of the vertex of the parabola through three levels."""
    vertex: Floats = (after - before) / np.maximum(4 * centre - 2 * (before + after), 1e-6)
    return vertex.astype(np.float64)


def _rank_locally(positions: Floats, strengths: Floats) -> Ints:
    """Count, for each peak, the stronger ones within `_RANK_RADIUS_SECONDS`."""
    if not len(positions):
        return np.zeros(0, np.int64)
    radius = _RANK_RADIUS_SECONDS / HOP_SECONDS
    starts = np.searchsorted(positions, positions - radius)
    counts = np.searchsorted(positions, positions + radius) - starts
    width = int(counts.max())
    windows = sliding_window_view(np.pad(strengths, (0, width)), width)[starts]
    is_stronger = (windows > strengths[:, None]) & (np.arange(width) < counts[:, None])
    ranks: Ints = np.count_nonzero(is_stronger, axis=1)
    return ranks
