"""Warp the frames of two videos onto one small grid, and search it for lines in time.

`resight.temporal.change_correlation` defines changes and lines.
"""

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.temporal.alignment import FrameTimes
from resight.temporal.change_correlation import ChangeCorrelator, FrameStack
from resight.verification.canvas import Canvas, Registration, blur_gaussian, normalise_contrast

_CHANGE_SECONDS = 0.2  # between the two frames of one change
_BLUR_PIXELS = 1.0  # tolerates a rough transform
_CONTRAST_WINDOW_PIXELS = 7


class ChangeSearch:
    """The frames of both videos on a grid of about `area` pixels over the overlap of `pair`.

    `query_frames` are those of `select_spaced_frames`. `target_frames` last until `target_end`.
    """

    def __init__(
        self,
        pair: Registration,
        query_frames: list[Picture],
        target_frames: list[Picture],
        target_end: float,
        area: int,
    ) -> None:
        self._pair = pair
        self._canvas = Canvas(pair, area)
        self._query_frames = query_frames
        self._target_images = np.stack([self._canvas.warp_target(frame) for frame in target_frames])
        timing = FrameTimes(_get_times(target_frames), target_end)
        self._target_stack = FrameStack(timing, self._flatten_images(self._target_images))

    def correlate_changes(self, matrix: Floats) -> ChangeCorrelator | None:
        """Correlate the changes under the transform `matrix`; None if the query has one frame."""
        if len(self._query_frames) < 2:
            return None
        images = np.stack([self._canvas.warp_query(frame, matrix) for frame in self._query_frames])
        times = _get_times(self._query_frames)
        query_stack = FrameStack(FrameTimes(times, times[-1]), self._flatten_images(images))
        expected_offset = self._pair.target.time - self._pair.query.time
        return ChangeCorrelator(query_stack, self._target_stack, expected_offset)

    def find_time_by_appearance(self) -> float:
        """Return the time of the target frame that is most like the pair's query, at any shift."""
        [query_image] = _normalise_images(self._canvas.warp_query(self._pair.query)[None])
        query_spectrum = cv2.dft(query_image * self._canvas.mask)
        target_images = _normalise_images(self._target_images)
        peaks = np.array(
            [
                cv2.idft(cv2.mulSpectrums(cv2.dft(image), query_spectrum, 0, conjB=True)).max()
                for image in target_images
            ]
        )
        correlations = peaks / (np.linalg.norm(target_images, axis=(1, 2)) + 1e-3)
        return float(self._target_stack.timing.times[correlations.argmax()])

    def _flatten_images(self, images: Floats) -> Floats:
        """Convert (frames, height, width) `images` to (frames, masked pixels) of zero mean."""
        # One call blurs all images. What leaks between two of them lies mostly outside the mask.
        blurred = blur_gaussian(images.reshape(-1, images.shape[2]), _BLUR_PIXELS)
        pixels: Floats = blurred.reshape(len(images), -1).compress(self._canvas.mask.ravel(), 1)
        pixels -= pixels.sum(axis=1, keepdims=True) / max(1, pixels.shape[1])
        return pixels


def select_spaced_frames(frames: list[Picture], time: float) -> list[Picture]:
    """Return those of `frames` that are about one change apart, counted from `time` seconds."""
    times = _get_times(frames)
    frame_seconds = max(1e-3, float(np.median(np.diff(times)))) if len(times) > 1 else 1
    interval = frame_seconds * max(1, round(_CHANGE_SECONDS / frame_seconds))
    first_time = min(times[-1], times[0] + (time - times[0] + 1e-4) % interval)
    spaced_times = np.arange(first_time, times[-1] + 1e-3, interval)
    return [frames[index] for index in np.unique(FrameTimes(times, 0).find_nearest(spaced_times))]


def _normalise_images(images: Floats) -> Floats:
    """Apply `normalise_contrast` to (frames, height, width) `images` in one call."""
    margin = _CONTRAST_WINDOW_PIXELS // 2
    padded = np.pad(images, ((0, 0), (margin, margin), (0, 0)), "edge")
    normalised = normalise_contrast(padded.reshape(-1, padded.shape[2]), _CONTRAST_WINDOW_PIXELS)
    return normalised.reshape(padded.shape)[:, margin:-margin]


def _get_times(frames: list[Picture]) -> Floats:
    return np.array([frame.time for frame in frames])
