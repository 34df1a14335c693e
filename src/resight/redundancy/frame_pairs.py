"""Pair each frame of two files with the other file's most similar frame at the same time."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import cv2

from resight.media.source import UNLIMITED_AREA, Frame, MediaSource
from resight.media.video import VideoSource
from resight.numerics.arrays import Pixels
from resight.redundancy.residuals import Planes, compute_planes
from resight.runtime.threads import prefetch_items
from resight.runtime.worker_process import send_heartbeat

_ALL_FRAMES_RATE = 1000  # a sampling rate, in frames per second, that no file reaches
_PREFETCH_FRAME_COUNT = 2
_TOLERANCE_SECONDS = 0.1  # by which a change of frame rate or container can move a frame

type Size = tuple[int, int]


class TimedFrame:
    """A frame or a page. `time` is in seconds since the file's first frame."""

    def __init__(self, index: int, time: float, frame: Frame) -> None:
        self.index = index
        self.time = time
        self.pixels = frame.pixels
        self.size = frame.size
        self._planes_by_size: dict[Size, Planes] = {}

    def get_planes(self, size: Size) -> Planes:
        if size not in self._planes_by_size:
            self._planes_by_size[size] = compute_planes(self.pixels, size)
        return self._planes_by_size[size]

    def has_equal_pixels(self, other: TimedFrame) -> bool:
        """Compare without the full-size temporary array of `np.array_equal`."""
        has_same_shape = self.pixels.shape == other.pixels.shape
        return has_same_shape and cv2.norm(self.pixels, other.pixels, cv2.NORM_INF) == 0


class FrameMatch(NamedTuple):
    side: int  # the index of the file that holds `frame`
    frame: TimedFrame
    other_frame: TimedFrame | None  # None after the end of the other file
    size: Size  # at which the frames are compared
    motion: Pixels | None  # the luma change since the previous frame that both files show


class _FrameBuffer:
    """A sliding window over the decoded frames of one file."""

    def __init__(self, source: MediaSource, frames: Iterator[Frame]) -> None:
        self.next_index = 0  # of the first frame that has not been paired
        self._source = source
        self._start_time = 0.0
        self._has_ended = False
        self._buffered: deque[TimedFrame] = deque()
        self._frames = self._assign_times(frames)

    def _assign_times(self, frames: Iterator[Frame]) -> Iterator[TimedFrame]:
        for index, frame in enumerate(frames):
            if index == 0:
                self._start_time = frame.time
            yield TimedFrame(index, frame.time - self._start_time, frame)
        if not self._buffered:
            raise self._source.make_no_frames_error(0)
        self._has_ended = True
        if self._source.kind == "image":
            self._source.close()  # frees the decoder's copy of the pixels

    def peek_frame(self) -> TimedFrame | None:
        """Return the frame at `next_index`, or None after the end of the file."""
        while not self._buffered or self._buffered[-1].index < self.next_index:
            if not self._buffer_frame():
                return None
        if self._source.kind == "image" and self._buffered[-1].index == self.next_index:
            self._buffer_frame()  # reaches the end of one page before the other file is decoded
        return self._buffered[self.next_index - self._buffered[0].index]

    def get_window(self, time: float, tolerance: float) -> list[TimedFrame]:
        """Return the frames displayed within `tolerance` of `time`, which must not decrease."""
        while not self._buffered or self._buffered[-1].time < time + tolerance:
            if not self._buffer_frame():
                break
        while len(self._buffered) > 1 and self._buffered[1].time <= time - tolerance:
            self._buffered.popleft()
        end_time = max(self._source.decoded_end - self._start_time, self._buffered[-1].time)
        if self._has_ended and time > end_time + tolerance:
            return []
        return [frame for frame in self._buffered if frame.time <= time + tolerance]

    def _buffer_frame(self) -> bool:
        """Decode one more frame, and return whether there was one."""
        send_heartbeat()
        if frame := next(self._frames, None):
            self._buffered.append(frame)
        return frame is not None


def iter_frame_matches(
    first: MediaSource, second: MediaSource, select_size: Callable[..., Size]
) -> Generator[FrameMatch]:
    """Yield a match for each frame of either file, in time order.

    `select_size` is `min` or `max`: it selects which of the two frame sizes to compare at.
    Videos are decoded on other threads, so close the generator before using either source again.
    """
    tolerance = _TOLERANCE_SECONDS if first.kind == "video" else 0.0
    with ExitStack() as stack:
        buffers = [_FrameBuffer(source, _read_frames(source, stack)) for source in (first, second)]
        yield from _match_frames(buffers, tolerance, select_size)


def _read_frames(source: MediaSource, stack: ExitStack) -> Iterator[Frame]:
    """Return every full-size frame of `source`. A video's decoding thread ends with `stack`."""
    frames = source.iter_frames(rate=_ALL_FRAMES_RATE, area=UNLIMITED_AREA)
    if isinstance(source, VideoSource):
        return stack.enter_context(prefetch_items(frames, _PREFETCH_FRAME_COUNT))
    return frames


def _match_frames(
    buffers: list[_FrameBuffer], tolerance: float, select_size: Callable[..., Size]
) -> Iterator[FrameMatch]:
    while pending := {side: frame for side in (0, 1) if (frame := buffers[side].peek_frame())}:
        side, frame = min(pending.items(), key=lambda item: item[1].time)
        window = buffers[side].get_window(frame.time, tolerance)
        other_window = buffers[1 - side].get_window(frame.time, tolerance)
        buffers[side].next_index += 1
        if not other_window:
            yield FrameMatch(side, frame, None, frame.size, None)
            continue
        size = select_size(frame.size, other_window[0].size, key=lambda s: (math.prod(s), s))
        other_frame = _find_most_similar(frame, other_window, size)
        motion = _compute_motion(frame, window, size)
        other_motion = _compute_motion(other_frame, other_window, size)
        common_motion = cv2.min(motion, other_motion) if tolerance else None
        yield FrameMatch(side, frame, other_frame, size, common_motion)


def _find_most_similar(frame: TimedFrame, candidates: list[TimedFrame], size: Size) -> TimedFrame:
    def compute_distances(candidate: TimedFrame) -> tuple[float, float]:
        luma_distance = cv2.norm(frame.get_planes(size).luma, candidate.get_planes(size).luma)
        return luma_distance, abs(frame.time - candidate.time)

    return min(candidates, key=compute_distances)


def _compute_motion(frame: TimedFrame, window: list[TimedFrame], size: Size) -> Pixels:
    previous = next((other for other in window if other.index == frame.index - 1), frame)
    return cv2.absdiff(frame.get_planes(size).luma, previous.get_planes(size).luma)
