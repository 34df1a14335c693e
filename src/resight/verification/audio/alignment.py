"""Align two audio excerpts near the time mapping of their pictures.

The band levels of each quarter second of the query are correlated with the match at every lag. A
Viterbi path through those correlations follows drift and small cuts, which the pictures' segment
does not resolve, and keeps its lag through seconds that were replaced.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resight.fingerprints.spectrogram import FRAME_SAMPLES, HOP_SECONDS
from resight.numerics.arrays import Floats, Ints, Mask, l2_normalise
from resight.records import Segment, Span
from resight.verification.audio.spectra import (
    AudioExcerpt,
    compute_fine_structure,
    compute_moving_average,
    create_band_matrix,
)

MAX_OFFSET_SECONDS = 10.0
_CHUNK_FRAMES = 16
_MAX_LAG_FRAMES = round(MAX_OFFSET_SECONDS / HOP_SECONDS)
_BAND_MATRIX = create_band_matrix(48)
_CONTOUR_FRAMES = 11  # over which the mean level of a band is removed
_MIN_CONTOUR_NORM = 1.0  # a frame that changes less, such as a steady tone, has less weight

# Path costs, in units of one chunk's correlation.
_DRIFT_COST = 0.06  # per frame of lag
_JUMP_COST = 1.2
_LARGE_OFFSET_COST = 0.8  # less than a jump, or the path would evade it by jumping later
_MAX_JUMP_FRAMES = 32  # a larger shift within a segment is an edit
_LAG_COST_PER_SECOND = 0.004  # per chunk; among the repetitions of a loop, the nearest wins

_SMOOTHING_CHUNKS = 5
_MIN_LOCKED_CORRELATION = 0.25  # scripts/fit_audio_edits.py prints what unrelated audio reaches
_PITCH_SEARCH_RANGE = 0.04  # around the pictures' speed, which is an estimate
_PITCH_FRAME_COUNT = 48
_MIN_PITCH_GAIN = 1.1  # by which another pitch must correlate better than the unchanged one
_CONCLUSIVE_PITCH_SCORE = 0.6  # of the unchanged pitch; no other is tried


class AudioAlignment(NamedTuple):
    """The offset of the query's audio from its picture, at the centre of each chunk."""

    segment: Segment  # of the pictures
    times: Floats  # seconds of the query
    offsets: Floats  # seconds; positive if the audio is later than in the match
    correlations: Floats  # at that offset, smoothed over neighbouring chunks
    pitch_ratio: float = 1.0  # a frequency of the query, divided by that of the match

    @property
    def is_locked(self) -> Mask:
        """Whether the offset of each chunk is measured, rather than assumed."""
        return self.correlations > _MIN_LOCKED_CORRELATION

    def to_match_times(self, query_times: Floats) -> Floats:
        """Return the times in the match at which the audio of `query_times` is expected."""
        offsets = np.interp(query_times, self.times, self.offsets)
        return map_picture_times(self.segment, query_times - offsets)


def map_picture_times(segment: Segment, query_times: Floats) -> Floats:
    """Map `query_times` by the ends of `segment`, because its `speed` is rounded."""
    fractions = (query_times - segment.query.start) / segment.query.length
    if segment.reversed:
        fractions = 1 - fractions
    match_times: Floats = segment.match.start + fractions * segment.match.length
    return match_times


def align_audio(
    query: AudioExcerpt, match: AudioExcerpt, segment: Segment, query_span: Span
) -> AudioAlignment:
    """Align `query_span`, a part of `segment.query`. Without shared audio, the offsets are 0."""
    chunk_count = max(1, round(query_span.length / HOP_SECONDS / _CHUNK_FRAMES))
    frame_indices = np.arange(-_MAX_LAG_FRAMES, chunk_count * _CHUNK_FRAMES + _MAX_LAG_FRAMES)
    extended_times = query_span.start + frame_indices * HOP_SECONDS
    frame_times = extended_times[_MAX_LAG_FRAMES:-_MAX_LAG_FRAMES]
    chunk_times = frame_times.reshape(chunk_count, _CHUNK_FRAMES).mean(axis=1)
    query_contours = compute_contours(query.compute_spectra(frame_times))
    match_times = map_picture_times(segment, extended_times)

    def align_at_pitch(pitch_ratio: float) -> AudioAlignment:
        match_contours = compute_contours(match.compute_spectra(match_times, pitch_ratio))
        offsets, correlations = _track_offsets(_correlate_chunks(query_contours, match_contours))
        return AudioAlignment(segment, chunk_times, offsets, correlations, pitch_ratio)

    # A change of speed either keeps the pitch or scales it.
    speed = segment.match.length / segment.query.length
    pitch_ratios = [1.0, speed] if abs(speed - 1) > _PITCH_SEARCH_RANGE / 4 else [1.0]
    alignment = max(map(align_at_pitch, pitch_ratios), key=lambda item: item.correlations.sum())
    if not alignment.is_locked.any():
        alignment = alignment._replace(offsets=np.zeros(chunk_count))
    return alignment._replace(pitch_ratio=_estimate_pitch_ratio(query, match, alignment, speed))


def compute_contours(power: Floats) -> Floats:
    """Return the (frames, bands) changes in log level of `power`, with a norm of at most 1."""
    levels = power @ _BAND_MATRIX
    log_levels = np.log(levels + 0.003 * levels.mean(axis=1, keepdims=True))
    changes = log_levels - compute_moving_average(log_levels, _CONTOUR_FRAMES)
    norms = np.linalg.norm(changes, axis=1, keepdims=True)
    contours: Floats = changes / np.maximum(norms, _MIN_CONTOUR_NORM)
    return contours


def _correlate_chunks(query_contours: Floats, match_contours: Floats) -> Floats:
    """Return the (chunks, lags) correlations. The match has `_MAX_LAG_FRAMES` more at each end."""
    lag_count = 2 * _MAX_LAG_FRAMES + 1
    rows = []
    for start in range(0, len(query_contours), _CHUNK_FRAMES):
        end = start + _CHUNK_FRAMES
        products = query_contours[start:end] @ match_contours[start : end + lag_count - 1].T
        rows.append(sliding_window_view(products, lag_count, axis=1).trace() / _CHUNK_FRAMES)
    return np.stack(rows)


def _track_offsets(correlations: Floats) -> tuple[Floats, Floats]:
    """Return each chunk's offset in seconds and its correlation, along the best path."""
    offsets = np.arange(_MAX_LAG_FRAMES, -_MAX_LAG_FRAMES - 1, -1) * HOP_SECONDS
    scores = correlations - _LAG_COST_PER_SECOND * np.abs(offsets)
    scores[0] -= _LARGE_OFFSET_COST * (np.abs(offsets) > _MAX_JUMP_FRAMES * HOP_SECONDS)
    path = _find_lag_path(scores).clip(1, len(offsets) - 2)
    before, peak, after = (correlations[np.arange(len(path)), path + step] for step in (-1, 0, 1))
    # The vertex of a parabola through three lags is more precise than one frame.
    vertices = (after - before) / np.maximum(4 * peak - 2 * (before + after), 1e-3)
    path_offsets = offsets[path] - vertices.clip(-1, 1) * HOP_SECONDS
    return (
        np.median(_list_neighbours(path_offsets), axis=1),
        _list_neighbours(peak).mean(axis=1),
    )


def _list_neighbours(values: Floats) -> Floats:
    padded = np.pad(values, _SMOOTHING_CHUNKS // 2, mode="symmetric")
    return sliding_window_view(padded, _SMOOTHING_CHUNKS)


def _find_lag_path(scores: Floats) -> Ints:
    """Return the lag index of each chunk that maximises `scores` less the costs of changes."""
    distances = np.abs(np.arange(-_MAX_JUMP_FRAMES, _MAX_JUMP_FRAMES + 1))
    costs = np.where(distances <= 1, _DRIFT_COST * distances, _JUMP_COST)
    drift_kernel, jump_kernel = np.ones((1, 3), np.uint8), np.ones((1, len(costs)), np.uint8)
    totals = scores.astype(np.float64)
    for index in range(1, len(totals)):
        previous = totals[index - 1]
        drifted = cv2.dilate(previous[None], drift_kernel)[0] - _DRIFT_COST
        jumped = cv2.dilate(previous[None], jump_kernel)[0] - _JUMP_COST
        totals[index] += np.maximum(previous, np.maximum(drifted, jumped))
    path = [int(totals[-1].argmax())]
    for row in np.pad(totals, ((0, 0), (_MAX_JUMP_FRAMES,) * 2), constant_values=-np.inf)[-2::-1]:
        lag = path[-1]
        path.append(lag - _MAX_JUMP_FRAMES + int((row[lag : lag + len(costs)] - costs).argmax()))
    return np.array(path[::-1])


def _estimate_pitch_ratio(
    query: AudioExcerpt, match: AudioExcerpt, alignment: AudioAlignment, speed: float
) -> float:
    """Return the ratio, 1 or near `speed`, at which the best aligned frames' spectra agree most."""
    query_times = alignment.times[np.argsort(-alignment.correlations)[:_PITCH_FRAME_COUNT]]
    match_times = alignment.to_match_times(query_times)
    _, query_structure = compute_fine_structure(query.compute_spectra(query_times))

    def correlate_structure(ratio: float) -> float:
        _, match_structure = compute_fine_structure(match.compute_spectra(match_times, ratio))
        return float(l2_normalise(query_structure.ravel()) @ l2_normalise(match_structure.ravel()))

    unchanged_score = _MIN_PITCH_GAIN * correlate_structure(1.0)
    if unchanged_score > _CONCLUSIVE_PITCH_SCORE:
        return 1.0
    centre = round(FRAME_SAMPLES * speed)
    radius = round(centre * _PITCH_SEARCH_RANGE)
    ratios = np.arange(centre - radius, centre + radius + 1) / FRAME_SAMPLES
    score, ratio = max((correlate_structure(ratio), ratio) for ratio in ratios.tolist())
    return float(ratio) if score > unchanged_score else 1.0
