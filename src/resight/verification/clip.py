"""Give the pipeline access to the frames of a query or of a library's content.

*Samples* are the frames that have a vector, and are always available. The frames between them are
decoded on demand from the *original*, the media file. An image is a clip with one sample per page.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from resight.errors import MediaError
from resight.media.chroma import extract_chroma
from resight.media.frame_access import read_dense_frames
from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels
from resight.numerics.arrays import Floats, Pixels
from resight.records import Box, Kind, Span
from resight.runtime.worker_process import send_heartbeat
from resight.verification.keypoints import Keypoints, find_normalised_keypoints, mirror_keypoints
from resight.verification.panel_detection import find_panels

_MAX_CACHED_FRAMES = 1500  # of about 100 KB each
_MAX_SHORT_CLIP_SECONDS = 12.0
_MIN_WHOLE_DECODE_FRACTION = 0.45  # of a short clip; a read of that much decodes all of it
_MAX_CACHED_KEYPOINT_SETS = 32
_PANEL_RADIUS_SECONDS = 2.0  # panels are detected in the samples within this distance
_PANEL_SAMPLE_COUNT = 5
_FRAME_RADIUS_SECONDS = 0.05  # `read_frame` chooses among the frames within this distance
_MAX_FRAME_RADIUS_SECONDS = 0.6
_TIME_EPSILON_SECONDS = 1e-6
_PYRAMID_FACTOR = 4


@dataclass(frozen=True, slots=True)
class _DecodedFrame(Picture):
    """A whole grayscale frame of the original."""

    chroma: Pixels | None
    # `pixels` reduced by `_PYRAMID_FACTOR`, once that has been needed.
    _reduced_pixels: list[Pixels] = field(default_factory=list)

    def resize_grayscale(self, size: tuple[int, int]) -> Pixels:
        """Resize as `Picture` does. The first two halvings are cached, as most grids are small."""
        width, height = (side // _PYRAMID_FACTOR for side in get_size(self.pixels))
        if size[0] > width or size[1] > height:
            return resize_pixels(self.pixels, size)
        if not self._reduced_pixels:
            self._reduced_pixels.append(resize_pixels(self.pixels, (width, height)))
        return resize_pixels(self._reduced_pixels[0], size)


@dataclass(eq=False)
class Clip:
    """The samples of an image or video, with caches of decoded frames, keypoints and panels."""

    kind: Kind
    times: Floats  # (samples,) ascending seconds; for an image, page indices
    vectors: Floats  # (samples, dimensions)
    end: float  # seconds
    load_sample: Callable[[int], Picture]  # takes a sample index
    path: Path | None  # of the original; None if that is unavailable or has changed
    # Tests whether the file has a size in bytes and a hexadecimal SHA-256.
    has_hash: Callable[[int, str], bool] = lambda size, sha256: False
    on_read: Callable[[], None] = send_heartbeat  # may raise to cancel a long comparison
    later_pages: tuple[Clip, ...] = ()  # of a multi-page query, each searched separately
    _frames_by_second: dict[int, list[Picture]] = field(default_factory=dict)
    _keypoint_cache: dict[object, Keypoints] = field(default_factory=dict)
    _panels_by_sample: dict[int, list[Box]] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def span(self) -> Span:
        return Span(float(self.times[0]), self.end)

    @property
    def has_original_video(self) -> bool:
        """Whether the frames between the samples can be decoded."""
        return self.kind == "video" and self.path is not None

    def select_spans(self, spans: list[Span]) -> Clip | None:
        """Return a clip of the samples in `spans`, without an original; None if there are none."""
        indices = [
            index
            for index, time in enumerate(self.times)
            if any(span.contains_time(time) for span in spans)
        ]
        if not indices:
            return None
        return Clip(
            kind=self.kind,
            times=self.times[indices],
            vectors=self.vectors[indices],
            end=self.end,
            load_sample=lambda index: self.load_sample(indices[index]),
            path=None,
        )

    def find_sample_index(self, time: float) -> int:
        """Return the index of the sample nearest to `time`."""
        return int(np.abs(self.times - time).argmin())

    def get_sample(self, time: float) -> Picture:
        """Return the sample nearest to `time`."""
        return self.load_sample(self.find_sample_index(time))

    def get_samples(self, span: Span) -> list[Picture]:
        """Return the last sample at or before the start of `span`, then the samples within it."""
        start, stop = np.searchsorted(self.times, span, side="right").tolist()
        return [self.load_sample(index) for index in range(max(0, start - 1), max(1, stop))]

    def read_frames(self, span: Span) -> list[Picture]:
        """Return every frame of the original in `span`, or the samples if that yields none."""
        self.on_read()
        span = span.intersect_with(self.span)
        start = span.start - _TIME_EPSILON_SECONDS
        end = span.end - _TIME_EPSILON_SECONDS
        with self._lock:
            if self.has_original_video:
                self._cache_frames(self._select_seconds_to_decode(span))
            frames = [
                frame
                for second in _list_seconds(span)
                for frame in self._frames_by_second.get(second, ())
                if start <= frame.time < end
            ]
        return frames or self.get_samples(span)

    def preload_frames(self) -> None:
        """Decode all of a short video at once, for a caller that will read most of it in parts."""
        if self.span.length <= _MAX_SHORT_CLIP_SECONDS:
            self.read_frames(self.span)

    def read_frame(self, time: float) -> Picture:
        """Return the frame nearest to `time`; without an original, the nearest sample."""
        if not self.has_original_video:
            return self.get_sample(time)
        time = max(self.span.start, min(time, self.end - _FRAME_RADIUS_SECONDS / 2))
        frames = self.read_frames(Span(time, time).expand_by(_FRAME_RADIUS_SECONDS))
        if not isinstance(frames[0], _DecodedFrame):  # the frame rate is low
            frames = self.read_frames(Span(time, time).expand_by(_MAX_FRAME_RADIUS_SECONDS))
        return min(frames, key=lambda frame: abs(frame.time - time))

    def read_chroma(self, time: float) -> Picture | None:
        """Return the chroma of the frame that `read_frame` returns, or None if it has none."""
        frame = self.read_frame(time)
        chroma = frame.chroma if isinstance(frame, _DecodedFrame) else None
        if frame.pixels.ndim == 3:
            chroma = extract_chroma(frame.pixels)
        return None if chroma is None else Picture(frame.time, chroma, frame.region)

    def get_keypoints(
        self, picture: Picture, mirrored: bool = False, use_orb: bool = False
    ) -> Keypoints:
        """Return the keypoints of `picture`, which is a frame of this clip or a crop of one.

        With `mirrored`, return those of its horizontal mirror image. They are SIFT keypoints, or
        ORB keypoints with `use_orb`.
        """
        if mirrored and not use_orb:
            return mirror_keypoints(self.get_keypoints(picture))
        key = picture.time, picture.region, picture.pixels.shape, mirrored, use_orb
        pixels = np.fliplr(picture.pixels) if mirrored else picture.pixels
        with self._lock:
            if key not in self._keypoint_cache:
                if len(self._keypoint_cache) == _MAX_CACHED_KEYPOINT_SETS:
                    oldest_key = next(iter(self._keypoint_cache))
                    del self._keypoint_cache[oldest_key]
                self._keypoint_cache[key] = find_normalised_keypoints(pixels, use_orb)
            return self._keypoint_cache[key]

    def get_panels(self, time: float) -> list[Box]:
        """Return the panels of the sample nearest to `time`, best first, in frame coordinates."""
        index = self.find_sample_index(time)
        if index not in self._panels_by_sample:
            radius = _PANEL_RADIUS_SECONDS if self.kind == "video" else 0
            nearby_times = self.times[index] + np.linspace(-radius, radius, _PANEL_SAMPLE_COUNT)
            nearby_indices = sorted(set(map(self.find_sample_index, nearby_times)))
            sample = self.load_sample(index)
            nearby_samples = list(map(self.load_sample, nearby_indices))
            self._panels_by_sample[index] = find_panels(sample, nearby_samples)
        return self._panels_by_sample[index]

    def _select_seconds_to_decode(self, span: Span) -> range:
        """Return the seconds that `span` touches, or all seconds if it is much of a short clip.

        Each further read would decode from the previous key frame again.
        """
        max_seconds = min(_MAX_SHORT_CLIP_SECONDS, span.length / _MIN_WHOLE_DECODE_FRACTION)
        return _list_seconds(self.span if self.span.length <= max_seconds else span)

    def _cache_frames(self, seconds: range) -> None:
        """Decode the uncached part of `seconds`. If that fails, stop using the original."""
        assert self.path
        missing_seconds = [second for second in seconds if second not in self._frames_by_second]
        if not missing_seconds:
            return
        if sum(map(len, self._frames_by_second.values())) > _MAX_CACHED_FRAMES:
            self._frames_by_second = {
                second: frames
                for second, frames in self._frames_by_second.items()
                if second in seconds
            }
        start, stop = missing_seconds[0], missing_seconds[-1] + 1
        try:
            decoded_frames = read_dense_frames(self.path, Span(start, stop))
        except MediaError:
            self.path = None
            self._frames_by_second = {}
            return
        self._frames_by_second |= {second: [] for second in range(start, stop)}
        for frame in decoded_frames:
            second = math.floor(frame.time + _TIME_EPSILON_SECONDS)
            picture = _DecodedFrame(frame.time, frame.pixels, Box(0, 0, *frame.size), frame.chroma)
            self._frames_by_second.setdefault(second, []).append(picture)


def _list_seconds(span: Span) -> range:
    return range(math.floor(span.start), math.ceil(span.end))
