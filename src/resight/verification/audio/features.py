"""Describe how two aligned excerpts differ, at each step of the query.

No feature depends on the volume or on the equalisation. Each is averaged over several window
lengths, and compared with its best value in the excerpt, which shows what the encoding alone does.
"""

from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats
from resight.records import Span
from resight.verification.audio.alignment import AudioAlignment, compute_contours
from resight.verification.audio.spectra import (
    BIN_COUNT,
    MIN_POWER,
    AudioExcerpt,
    compute_fine_structure,
    compute_moving_average,
    create_band_matrix,
)

STEP_SECONDS = 0.1
SILENCE_LEVEL_DB = -65.0  # relative to full scale
_FRAMES_PER_STEP = 3
_WINDOW_FRAME_COUNTS = 5, 15, 41
_BAND_MATRIX = create_band_matrix(20)
_WIDE_BAND_MATRIX = create_band_matrix(6)
_MIN_ERROR_DB = 0.15
_MAX_GAIN_DB = 30.0  # a track that is attenuated by much more is muted
_EPSILON = 1e-20


class StepFeatures(NamedTuple):
    """The measurements of each step. Levels are in dB relative to full scale."""

    times: Floats  # of each step's centre, in seconds of the query
    query_levels: Floats
    match_levels: Floats
    gain_db: float  # from the match to the query, where they share audio
    matrix: Floats  # (steps, features), the input of the classifiers


def compute_step_features(
    query: AudioExcerpt, match: AudioExcerpt, alignment: AudioAlignment, query_span: Span
) -> StepFeatures:
    """Measure `query_span` in steps of about `STEP_SECONDS`."""
    times = list_frame_times(query_span, _FRAMES_PER_STEP)
    query_power = query.compute_spectra(times)
    match_power = match.compute_spectra(alignment.to_match_times(times), alignment.pitch_ratio)
    shared_bin_count = round(BIN_COUNT * alignment.pitch_ratio)
    query_power[:, shared_bin_count:] = match_power[:, shared_bin_count:] = MIN_POWER
    frame_features, gain_db, excerpt_features = _compare_spectra(query_power, match_power)

    step_centres = slice(_FRAMES_PER_STEP // 2, None, _FRAMES_PER_STEP)
    short, medium, long = (
        compute_moving_average(frame_features, count)[step_centres]
        for count in _WINDOW_FRAME_COUNTS
    )
    # The best aligned steps are the likeliest to be unedited.
    best_steps = medium[:, 0] >= np.quantile(medium[:, 0], 0.8)
    baseline = medium[best_steps].mean(axis=0)
    speed = alignment.segment.match.length / alignment.segment.query.length
    constants = [*baseline, *excerpt_features, abs(np.log(speed / alignment.pitch_ratio))]
    constant_columns = np.tile(constants, (len(short), 1))
    matrix = np.hstack(
        [
            short,
            medium,
            long,
            short - baseline,
            medium - baseline,
            long - baseline,
            constant_columns,
        ]
    )
    return StepFeatures(
        times[step_centres],
        _measure_step_levels(query_power),
        _measure_step_levels(match_power),
        gain_db,
        matrix.astype(np.float32),
    )


def list_frame_times(span: Span, frames_per_step: int) -> Floats:
    """Return the centres of the equal frames that make up the steps of `span`."""
    frame_count = frames_per_step * max(1, round(span.length / STEP_SECONDS))
    return span.start + (np.arange(frame_count) + 0.5) * span.length / frame_count


def _compare_spectra(query: Floats, match: Floats) -> tuple[Floats, float, list[float]]:
    """Return the (frames, features) differences, the gain in dB, and features of all frames."""
    query_envelope, query_structure = compute_fine_structure(query)
    match_envelope, match_structure = compute_fine_structure(match)
    correlations = _correlate_rows(query_structure, match_structure, np.ones_like(query))

    query_levels, match_levels = _to_decibels(query.sum(axis=1)), _to_decibels(match.sum(axis=1))
    is_audible = np.minimum(query_levels, match_levels) > SILENCE_LEVEL_DB
    smoothed_correlations = compute_moving_average(correlations[:, None], 9)[:, 0]
    weights = (smoothed_correlations.clip(0.02) ** 4 * np.where(is_audible, 1, 1e-2))[:, None]
    query_bands = compute_moving_average(query @ _BAND_MATRIX, 3).clip(MIN_POWER)
    match_bands = compute_moving_average(match @ _BAND_MATRIX, 3).clip(MIN_POWER)
    band_gains_db = _compute_weighted_median(_to_decibels(query_bands / match_bands), weights)
    [gain_db] = _compute_weighted_median((query_levels - match_levels)[:, None], weights)
    band_gains = 10 ** (band_gains_db / 10)

    expected_envelope = match_envelope * np.sqrt(_BAND_MATRIX @ band_gains)
    unmasked_weights = np.minimum(1, expected_envelope / query_envelope) ** 4
    columns = [
        correlations,
        _correlate_rows(query_structure, match_structure, query_envelope),
        _correlate_rows(query_structure, match_structure, expected_envelope),
        _correlate_rows(query_structure, match_structure, unmasked_weights),
        (compute_contours(query) * compute_contours(match)).sum(axis=1),
        *_measure_band_residuals(query_bands, match_bands * band_gains, weights),
        *_measure_correlation_losses(query_structure, match_structure, weights),
        (query_levels - np.quantile(query_levels, 0.9)).clip(-60),
        (match_levels - np.quantile(match_levels, 0.9)).clip(-60),
    ]
    # An equaliser is smooth, unlike the ratio of two unrelated spectra.
    gain_roughness = np.quantile(np.abs(np.diff(band_gains_db, 2)), [0.5, 1]).tolist()
    clipped_gain_db = float(np.clip(gain_db, -_MAX_GAIN_DB, _MAX_GAIN_DB))
    return np.column_stack(columns).astype(np.float32), clipped_gain_db, gain_roughness


def _measure_band_residuals(query: Floats, expected: Floats, frame_weights: Floats) -> list[Floats]:
    """Return each frame's mean difference in dB, and its spread and extremes over the bands."""
    floor = 0.001 * np.maximum(query, expected).mean(axis=1, keepdims=True)
    residuals = _to_decibels((query + floor) / (expected + floor))
    weights = np.sqrt(np.sqrt(query + expected))
    means = np.average(residuals, axis=1, weights=weights)
    deviations = np.abs(residuals - means[:, None])
    low, median, high = np.quantile(residuals, [0.1, 0.5, 0.9], axis=1)
    # An overdub stands out in the bands that the encoder otherwise reproduces closely.
    excesses = compute_moving_average(residuals - median[:, None], 3)
    typical_errors = _compute_weighted_median(np.abs(excesses), frame_weights) + _MIN_ERROR_DB
    outliers = np.log1p(np.sort(excesses / typical_errors)[:, -3:].mean(axis=1).clip(0))
    spreads = np.average(deviations, axis=1, weights=weights)
    return [means, spreads, low, high, high - median, outliers]


def _measure_correlation_losses(query: Floats, match: Floats, weights: Floats) -> list[Floats]:
    """Return the largest and the mean log ratio of a band's decorrelation to its typical one."""
    products, query_norms, match_norms = (
        compute_moving_average((first * second) @ _WIDE_BAND_MATRIX, 3)
        for first, second in ((query, match), (query, query), (match, match))
    )
    correlations = products / np.sqrt((query_norms * match_norms).clip(_EPSILON))
    decorrelations = np.log(1.01 - correlations.clip(0, 1))
    losses = decorrelations - _compute_weighted_median(decorrelations, weights)
    return [losses.max(axis=1), losses.mean(axis=1)]


def _correlate_rows(first: Floats, second: Floats, weights: Floats) -> Floats:
    """Return the weighted cosine of each pair of rows."""
    weights = weights / (weights.max(axis=1, keepdims=True) + _EPSILON)
    weighted_first = first * weights
    products = np.vecdot(weighted_first, second)
    norms = np.sqrt(np.vecdot(weighted_first, first) * np.vecdot(second * weights, second))
    cosines: Floats = products / (norms + _EPSILON)
    return cosines


def _compute_weighted_median(values: Floats, weights: Floats) -> Floats:
    """Return the median of each column of `values`, with (rows, 1) `weights`."""
    medians: Floats = np.quantile(values, 0.5, axis=0, weights=weights[:, 0], method="inverted_cdf")
    return medians


def _measure_step_levels(power: Floats) -> Floats:
    return _to_decibels(power.sum(axis=1).reshape(-1, _FRAMES_PER_STEP).mean(axis=1))


def _to_decibels(power: Floats) -> Floats:
    decibels: Floats = 10 * np.log10(power)
    return decibels
