"""Measure how much of one file's audio is missing from another's.

A track is predicted from the channels of a reference track, band by band, which allows for a
codec's filters and for downmixing. The residual is the content that only this track has.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.media.audio import SAMPLE_RATE_HZ, iter_samples, list_decodable_tracks
from resight.numerics.arrays import Floats
from resight.redundancy.video_formats.tags import MAX_TIMING_ERROR

_WINDOW_SIZE = 1024
_WINDOWS_PER_CELL = 8  # a quarter of a second
_CHUNK_SIZE = 32 * _WINDOWS_PER_CELL * _WINDOW_SIZE  # samples that share one lag and one mix
_MAX_LAG = SAMPLE_RATE_HZ // 6
_HARMLESS_LAG = round(MAX_TIMING_ERROR * SAMPLE_RATE_HZ)
_MIN_PEAK_RATIO = 0.9  # a periodic signal has correlation peaks of about equal height
_BAND_EDGES = [
    round(hertz * _WINDOW_SIZE / SAMPLE_RATE_HZ)
    for hertz in (60, 250, 500, 1e3, 2e3, 4e3, 8e3, 12e3, 15e3)
]
_WAVEFORM_BAND_COUNT = 5  # above 4 kHz, codecs preserve a band's energy and not its waveform
_SILENCE_ENERGY = 1e-7  # mean square: 70 dB below full scale
_MASKED_FRACTION = 0.03  # of a cell's energy; a weaker band is inaudible by itself
_EXTRA_BAND_RATIO = 10  # of a band's energy fractions in the two tracks
_CODEC_NOISE_FRACTION = 3e-4  # of the total energy

Spectra = NDArray[np.complexfloating[Any, Any]]


class AudioResidual(NamedTuple):
    """The part of a track that a reference track does not predict."""

    worst: float  # the largest fraction of the energy in one cell of one band
    overall: float  # the fraction of the total energy
    has_extra_band: bool  # the track has a frequency band that the reference lacks
    is_silent: bool
    is_offset: bool  # the reference has the content at another offset from the video
    track_index: int = 0
    reference_index: int = 0


def measure_track_residuals(
    path: Path, reference_path: Path | None, max_residual: float
) -> list[AudioResidual]:
    """Return the residual of each decodable track at `path` that is not silent.

    The reference is the first track at `reference_path` for which `worst` is at most
    `max_residual`, or else the closest one. Without any track, the reference is silence.
    """
    residuals = []
    reference_indices = list_decodable_tracks(reference_path) if reference_path else []
    for track_index in list_decodable_tracks(path):
        candidates = []
        for index in sorted(reference_indices, key=lambda index: index != track_index) or [0]:
            reference: Iterable[Floats] = ()
            if reference_path and reference_indices:
                reference = iter_samples(reference_path, index, fill_gaps=True)
            residual = measure_residual(iter_samples(path, track_index, fill_gaps=True), reference)
            candidates.append(residual._replace(track_index=track_index, reference_index=index))
            if residual.worst <= max_residual:
                break
        residuals.append(min(candidates))
    return [residual for residual in residuals if not residual.is_silent]


def measure_residual(track: Iterable[Floats], reference: Iterable[Floats]) -> AudioResidual:
    """Compare two sequences of (channels, samples) blocks at `SAMPLE_RATE_HZ`."""
    worst, peak_energy, is_offset = 0.0, 0.0, False
    totals = np.zeros((3, len(_BAND_EDGES) - 1))
    silence = np.zeros((1, _CHUNK_SIZE + 2 * _MAX_LAG), np.float32)
    chunk_pairs = zip_longest(_split_chunks(track), _split_chunks(reference), fillvalue=silence)
    for padded_chunk, padded_reference in chunk_pairs:
        chunk = padded_chunk[:, _MAX_LAG:-_MAX_LAG]
        lag = _estimate_lag(chunk, padded_reference)
        aligned_reference = padded_reference[:, _MAX_LAG + lag :][:, :_CHUNK_SIZE]
        cells = _compute_cell_energies(_compute_spectra(chunk), _compute_spectra(aligned_reference))
        energy, residual = cells[:2, :, :_WAVEFORM_BAND_COUNT]
        cell_totals = cells[0].sum(axis=1, keepdims=True)
        floor = _MASKED_FRACTION * (cell_totals + cell_totals.mean()) + 10 * _SILENCE_ENERGY
        worst = max(worst, float((np.minimum(residual, energy) / (energy + floor)).max()))
        peak_energy = max(peak_energy, float(cell_totals.max()))
        totals += cells.sum(axis=1)
        # The lag means nothing in silence, or between unrelated signals.
        is_match = energy.max() > _SILENCE_ENERGY and residual.sum() < energy.sum() / 2
        is_offset |= bool(is_match and abs(lag) > _HARMLESS_LAG)
    energy, residual, reference_energy = totals
    overall = residual[:_WAVEFORM_BAND_COUNT].sum() / (energy.sum() + _SILENCE_ENERGY)
    fractions, reference_fractions = (
        bands / (bands.sum() + _SILENCE_ENERGY) for bands in (energy, reference_energy)
    )
    is_extra_band = fractions > _EXTRA_BAND_RATIO * reference_fractions + _CODEC_NOISE_FRACTION
    is_silent = peak_energy < _SILENCE_ENERGY
    return AudioResidual(worst, float(overall), bool(is_extra_band.any()), is_silent, is_offset)


def _split_chunks(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """Yield chunks of `_CHUNK_SIZE` samples, with `_MAX_LAG` adjacent samples on either side."""
    buffered: list[Floats] = []
    sample_count, padded_size = 0, _CHUNK_SIZE + 2 * _MAX_LAG
    for block in blocks:
        if not buffered:
            buffered, sample_count = [np.zeros((len(block), _MAX_LAG), np.float32)], _MAX_LAG
        buffered.append(block)
        sample_count += block.shape[1]
        while sample_count >= padded_size:
            joined = np.nan_to_num(np.hstack(buffered), copy=False)
            yield joined[:, :padded_size]
            buffered, sample_count = [joined[:, _CHUNK_SIZE:]], sample_count - _CHUNK_SIZE
    for start in range(0, sample_count - _MAX_LAG, _CHUNK_SIZE):
        padded = np.pad(np.nan_to_num(np.hstack(buffered), copy=False), ((0, 0), (0, padded_size)))
        yield padded[:, start : start + padded_size]


def _estimate_lag(chunk: Floats, padded_reference: Floats) -> int:
    """Return the number of samples by which the reference lags behind `chunk`."""
    fft_size = 9 * _CHUNK_SIZE // 8  # covers the padding, and has only small prime factors
    spectrum, reference_spectrum = (
        np.fft.rfft(signal.mean(axis=0), fft_size) for signal in (chunk, padded_reference)
    )
    cross_spectrum = reference_spectrum * spectrum.conj()
    # Partial whitening keeps a hum from aligning a whole period off.
    whitened = cross_spectrum / (np.abs(cross_spectrum) ** 0.5 + 1e-9)
    correlation = np.fft.irfft(whitened, fft_size)[: 2 * _MAX_LAG + 1]
    central = correlation[_MAX_LAG - _HARMLESS_LAG : _MAX_LAG + _HARMLESS_LAG + 1]
    if central.max() >= _MIN_PEAK_RATIO * correlation.max():
        return int(central.argmax()) - _HARMLESS_LAG
    return int(correlation.argmax()) - _MAX_LAG


def _compute_spectra(chunk: Floats) -> Spectra:
    """Return (windows, bins, channels), scaled so that the squares sum to the mean square."""
    taper = np.hanning(_WINDOW_SIZE).astype(np.float32)
    windows = chunk.reshape(len(chunk), -1, _WINDOW_SIZE) * taper
    spectra: Spectra = np.moveaxis(np.fft.rfft(windows), 0, 2) * (2.3 / _WINDOW_SIZE)
    return spectra


def _compute_cell_energies(spectra: Spectra, reference_spectra: Spectra) -> Floats:
    """Return the (3, cells, bands) energies of the track, its residual and the reference."""
    bands, cell_count = [], len(spectra) // _WINDOWS_PER_CELL
    for low, high in pairwise(_BAND_EDGES):
        target, reference = (
            bins[:, low:high].reshape(-1, bins.shape[2]) for bins in (spectra, reference_spectra)
        )
        residual = target - reference @ np.linalg.lstsq(reference, target, rcond=1e-3)[0]
        powers = (np.square(np.abs(bins)).mean(axis=1) for bins in (target, residual, reference))
        bands.append([power.reshape(cell_count, -1).sum(axis=1) for power in powers])
    return np.moveaxis(np.array(bands), 0, 2) / _WINDOWS_PER_CELL
