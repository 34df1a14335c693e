"""Detect the cuts around a moment of a video."""

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats, l2_normalise
from resight.records import Span
from resight.verification.clip import Clip

MAX_CUT_CORRELATION = 0.6  # `scripts/report_video_thresholds.py` prints its error rates

_MIN_SHOT_SECONDS = 1.0
_GRID_SIZE = 16, 12


def correlate_consecutive_frames(frames: list[Picture]) -> Floats:
    """Return the (frames - 1,) correlations of each of `frames` with the next, on a coarse grid."""
    grids = [frame.resize_grayscale(_GRID_SIZE) for frame in frames]
    pixels = np.stack(grids).reshape(len(frames), -1).astype(np.float32)
    vectors = l2_normalise(pixels - pixels.mean(axis=1, keepdims=True))
    correlations: Floats = (vectors[1:] * vectors[:-1]).sum(axis=1)
    return correlations


def is_in_short_shot(clip: Clip, time: float) -> bool:
    """Return whether cuts limit the shot at `time` seconds to less than `_MIN_SHOT_SECONDS`."""
    frames = clip.read_frames(Span(time, time).expand_by(_MIN_SHOT_SECONDS))
    is_cut = correlate_consecutive_frames(frames) < MAX_CUT_CORRELATION
    cut_times = [frames[index + 1].time for index in np.flatnonzero(is_cut).tolist()]
    start = max((cut for cut in cut_times if cut <= time), default=clip.span.start)
    end = min((cut for cut in cut_times if cut > time), default=clip.span.end)
    return bool(cut_times) and end - start < _MIN_SHOT_SECONDS
