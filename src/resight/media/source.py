"""The interface of an open image or video, whichever library decodes it.

Times are in seconds from the start of the file, as a player shows them. A `rate` is a number of
samples per second, and an `area` is a number of pixels (width times height).
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from resight.errors import MediaError
from resight.media.chroma import extract_chroma
from resight.media.scaling import shrink_to_area, to_grayscale
from resight.numerics.arrays import Pixels
from resight.records import Kind, Span

FULL_SPAN = Span(0.0, math.inf)
# The default frame area in pixels. It is enough for a thumbnail, and for the network's input
# even if a letterbox covers two thirds of the frame.
WORKING_AREA = 512 * 288
UNLIMITED_AREA = 1 << 60  # disables downscaling
TIME_EPSILON = 1e-6  # absorbs the rounding error of a timestamp
_LOOKBACK_GROWTH_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Frame:
    """A decoded frame, upright and possibly downscaled."""

    time: float  # seconds in a video; the page index in an image
    pixels: Pixels
    size: tuple[int, int]  # the displayed (width, height), before downscaling
    chroma: Pixels | None = None  # of a grayscale frame; see `resight.media.chroma`


class SourceAttributes:
    """The attributes of a source that a decoder worker reports to its parent process."""

    kind: Kind
    header_duration: float = 0.0  # seconds, according to the header, which can be absent or wrong
    start_time: float = 0.0  # the container timestamp, in seconds, that corresponds to time 0
    is_seekable: bool = False  # whether a late span is as cheap to decode as an early one
    captured: str | None = None  # the capture date in ISO 8601
    frame_rate: float | None = None
    timecode: str | None = None  # of the first frame
    decoded_end: float = 0.0  # the time up to which `iter_frames` has read
    damage: str | None = None  # a description of what `iter_frames` could not decode

    def get_attributes(self) -> dict[str, object]:
        """Return the current value of each attribute that is declared above."""
        return {name: getattr(self, name) for name in SourceAttributes.__annotations__}


class MediaSource(SourceAttributes, ABC):
    """An open image or video. As a context manager, it closes the file on exit."""

    is_raw = False  # whether it is a camera RAW file, of which only a preview is decoded
    thread_count = 1  # the number of decoder threads that `iter_frames` may use

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        """Yield RGB frames of `span`, downscaled to about `area` pixels.

        There is one frame for each interval of 1 / `rate` seconds in which a frame starts.
        """

    def iter_grayscale_frames(self, span: Span, rate: float, area: int) -> Iterator[Frame]:
        """Yield the frames of `iter_frames` as grayscale and chroma, with about `area` pixels."""
        for frame in self.iter_frames(span, rate, area):
            yield split_frame_colour(frame, area)

    def find_last_frame_before(
        self, time: float, rate: float, area: int, lookback_seconds: float
    ) -> Frame | None:
        """Return the last frame before `time` that `iter_frames` yields for `rate` and `area`.

        A video with a variable frame rate can show one frame for minutes, so this searches
        backwards in growing windows. The first window is `lookback_seconds` long.
        """
        window_end = time
        while window_end > 0:
            window = Span(max(0.0, window_end - lookback_seconds), window_end)
            if last_frames := deque(self.iter_frames(window, rate, area), maxlen=1):
                return last_frames[0]
            window_end = window.start
            lookback_seconds *= _LOOKBACK_GROWTH_FACTOR
        return None

    @abstractmethod
    def close(self) -> None: ...

    def make_error(self, cause: str) -> MediaError:
        return MediaError(self.path, cause)

    def make_no_frames_error(self, time: float) -> MediaError:
        """Return the error for a span that starts at `time` seconds and yielded no frames."""
        if not time:
            return self.make_error("no frame could be decoded")
        return self.make_error(
            f"no frames after {time:g} s; the video is {self.decoded_end:.1f} s long"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def split_frame_colour(frame: Frame, area: int) -> Frame:
    """Convert the RGB `frame` to grayscale of at most `area` pixels, and its chroma."""
    grayscale = shrink_to_area(to_grayscale(frame.pixels), area)
    return Frame(frame.time, grayscale, frame.size, extract_chroma(frame.pixels))


def get_sample_index(time: float, rate: float) -> int:
    """Return the index of the interval of 1 / `rate` seconds that contains `time`.

    The intervals are counted from the start of the file, so they do not depend on the span.
    """
    return math.floor(time * rate + TIME_EPSILON)
