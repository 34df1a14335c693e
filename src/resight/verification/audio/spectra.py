"""Power spectra of frames at arbitrary times, and their reduction to frequency bands."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resight.fingerprints.spectrogram import FRAME_SAMPLES, SAMPLE_RATE_HZ, compute_power_spectra
from resight.numerics.arrays import Floats

BIN_COUNT = 232  # up to 3.6 kHz, above which resamplers attenuate the signal
MIN_POWER = 1e-14  # of a bin; keeps the logarithm of digital silence finite
_FIRST_BIN = 4  # excludes the DC offset and rumble, which encoders remove
_POWER_PER_MEAN_SQUARE = 3  # of all bins of `compute_power_spectra`


class AudioExcerpt(NamedTuple):
    """Mono samples at `SAMPLE_RATE_HZ`, of which the first is at `start` seconds of its file."""

    samples: Floats
    start: float = 0.0

    def compute_spectra(self, times: Floats, pitch_ratio: float = 1.0) -> Floats:
        """Return the (times, BIN_COUNT) power spectra of the frames centred on `times`.

        The spectra are those of the audio played `pitch_ratio` times as fast. The bins of a frame
        sum to its mean square. Times outside the excerpt are silent.
        """
        size = round(FRAME_SAMPLES * pitch_ratio)
        padded = np.pad(self.samples, size)
        starts = np.rint((times - self.start) * SAMPLE_RATE_HZ + size / 2).astype(int)
        frames = sliding_window_view(padded, size)[starts.clip(0, len(padded) - size)]
        spectra = compute_power_spectra(frames)[:, _FIRST_BIN:BIN_COUNT] / _POWER_PER_MEAN_SQUARE
        power = np.full((len(times), BIN_COUNT), MIN_POWER, np.float32)
        power[:, _FIRST_BIN : _FIRST_BIN + spectra.shape[1]] += spectra
        return power


def create_band_matrix(band_count: int) -> Floats:
    """Return the (BIN_COUNT, band_count) matrix that sums bins into bands of growing width."""
    positions = np.log1p(np.arange(BIN_COUNT - _FIRST_BIN + 1) / 40)
    band_indices = (band_count * positions[:-1] / positions[-1]).astype(int)
    matrix = np.eye(band_count, dtype=np.float32)[band_indices]
    return np.pad(matrix, ((_FIRST_BIN, 0), (0, 0)))


def compute_moving_average(values: Floats, frame_count: int = 1, bin_count: int = 1) -> Floats:
    """Average (frames, bins) `values` over a window of `frame_count` by `bin_count` cells."""
    averages: Floats = np.asarray(cv2.blur(values, (bin_count, frame_count)), np.float32)
    return averages


def compute_fine_structure(power: Floats) -> tuple[Floats, Floats]:
    """Split (frames, bins) `power` into the magnitude's envelope, and its relative deviation."""
    magnitude = np.sqrt(power)
    envelope = compute_moving_average(magnitude, bin_count=11)
    # Encoders discard or synthesise the bins that are far below the rest of their frame.
    floor = 0.15 * magnitude.mean(axis=1, keepdims=True)
    return envelope, (magnitude - envelope) / (envelope + floor)
