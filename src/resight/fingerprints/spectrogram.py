"""The short-time power spectrum of mono audio at `SAMPLE_RATE_HZ`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from resight.numerics.arrays import Floats

SAMPLE_RATE_HZ = 8000  # telephones, small loudspeakers and low bit rates preserve this band
FRAME_SAMPLES = 512
HOP_SAMPLES = 128
HOP_SECONDS = HOP_SAMPLES / SAMPLE_RATE_HZ
BIN_COUNT = FRAME_SAMPLES // 2 + 1


def split_frames(samples: Floats) -> Floats:
    """Return a (frames, `FRAME_SAMPLES`) view of `samples`, with a frame every `HOP_SAMPLES`."""
    if len(samples) < FRAME_SAMPLES:
        return np.zeros((0, FRAME_SAMPLES), np.float32)
    return sliding_window_view(samples, FRAME_SAMPLES)[::HOP_SAMPLES]


def compute_power_spectra(frames: Floats) -> Floats:
    """Return the (..., `BIN_COUNT`) power of (..., `FRAME_SAMPLES`) `frames`.

    A full-scale sine has a power of 1 in its bin. Frames of another length have proportionally
    more or fewer bins.
    """
    window = np.hanning(frames.shape[-1])
    scaled_window = (2 * window / window.mean()).astype(np.float32)
    # With the default `norm`, NumPy takes three times as long for float32.
    power: Floats = np.square(np.abs(np.fft.rfft(frames * scaled_window, norm="forward")))
    return power
