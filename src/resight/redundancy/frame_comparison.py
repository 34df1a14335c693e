"""Compare all frames of two files, and collect statistics on what each has that the other lacks.

A *measure* is one named size of a difference, such as "tint". The model has a *limit* for each:
the largest value that re-encoding explains.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field

import cv2
import numpy as np

from resight.numerics.arrays import Floats
from resight.records import Kind
from resight.redundancy import residuals
from resight.redundancy.frame_pairs import FrameMatch, Size, TimedFrame, iter_frame_matches
from resight.redundancy.generation import BlockSample, compute_generation_features, sample_blocks
from resight.redundancy.resampling import TILE_SIZE, compute_resampling_features, sample_tiles
from resight.redundancy.residuals import Residual
from resight.redundancy.source_file import SourceFile

# Sample sizes for the classifiers, over the whole file.
_SAMPLED_FRAME_COUNT = 16
_BLOCK_COUNT = 4000
_TILE_COUNT = 32
MAX_THUMBNAIL_LENGTH = 96  # of the smaller file's longer side
MAX_ICON_AREA = 128 * 128  # of the larger file
_SIZE_TOLERANCE_PIXELS = 2  # codecs require even dimensions
_MAX_CACHED_DIFFERENCES = 4  # kept until the same two frames are matched from the other side

type FilePair = tuple[SourceFile, SourceFile]
type FramePair = tuple[TimedFrame, TimedFrame]


@dataclass(slots=True)
class SideStatistics:
    """The comparison of one file's frames with their matches in the other file."""

    maxima: dict[str, float] = field(default_factory=dict)  # of each measure
    frame_count: int = 0
    pixel_count: int = 0
    error_sum: float = 0.0  # of the frames' mean luma errors
    colourfulness: float = 0.0
    is_exact: bool = True  # whether each frame has the same pixels as its match
    is_longer: bool = False  # whether it continues after the end of the other file
    block_samples: list[BlockSample] = field(default_factory=list)
    tile_samples: list[Floats] = field(default_factory=list)

    def find_exceeded_limits(self, limits: Mapping[str, float]) -> list[str]:
        """Return the measures that exceed `limits`. Raise `KeyError` for one not measured."""
        return [name for name, limit in limits.items() if self.maxima[name] > limit]

    def update_maxima(self, measures: Mapping[str, float]) -> None:
        for name, value in measures.items():
            self.maxima[name] = max(self.maxima.get(name, 0.0), value)


@dataclass(slots=True)
class _FrameDifference:
    planes: list[Residual]  # luma, then both chroma planes
    measures: dict[str, float]
    mean_error: float  # of the luma
    global_measures: dict[str, float] | None = None  # computed on demand; equal for both sides


class _ResidualWindow:
    """Residuals summed over one second, in which noise averages out and an overlay does not."""

    def __init__(self, first_match: FrameMatch) -> None:
        self._first_match = first_match
        self._frame_count = 0
        self._sums: list[Floats] = []  # error and activity of each plane, interleaved

    def contains(self, match: FrameMatch) -> bool:
        first = self._first_match
        return match.size == first.size and match.frame.time < first.frame.time + 1

    def add_residuals(self, planes: list[Residual]) -> None:
        arrays = [array for plane in planes for array in plane]
        if self._sums:
            for total, array in zip(self._sums, arrays, strict=True):
                total += array
        else:
            self._sums = [array.copy() for array in arrays]
        self._frame_count += 1

    def compute_measures(self) -> dict[str, float]:
        means = [total / self._frame_count for total in self._sums]
        planes = list(map(Residual, means[::2], means[1::2], strict=True))
        measures = _compute_local_measures(planes, self._first_match)
        return {f"lasting {name}": value for name, value in measures.items()}


class _Accumulator:
    """Collects the `SideStatistics` of both files from their frame matches."""

    def __init__(self, files: FilePair, duration_seconds: float) -> None:
        self.sides = SideStatistics(), SideStatistics()
        self._files = files
        self._is_video = files[0].kind == "video"
        self._sample_interval = duration_seconds / _SAMPLED_FRAME_COUNT
        self._next_sample_time = 0.0
        self._cached_differences: dict[tuple[TimedFrame, ...], _FrameDifference] = {}
        self._previous_mutual_match: tuple[TimedFrame, ...] = ()
        self._windows: dict[int, _ResidualWindow] = {}

    def add_match(self, match: FrameMatch, other_frame: TimedFrame) -> FramePair | None:
        """Measure `match`. Return its frames in file order if each is the other's match."""
        frames = (other_frame, match.frame) if match.side else (match.frame, other_frame)
        difference = self._cached_differences.pop(frames, None)
        is_mutual = difference is not None
        if difference is None:
            difference = _compute_difference(match, other_frame)
            self._cached_differences[frames] = difference
            if len(self._cached_differences) > _MAX_CACHED_DIFFERENCES:
                del self._cached_differences[next(iter(self._cached_differences))]

        side = self.sides[match.side]
        side.update_maxima(difference.measures)
        side.frame_count += 1
        side.pixel_count += math.prod(match.frame.size)
        side.error_sum += difference.mean_error
        side.is_exact = side.is_exact and match.frame.has_equal_pixels(other_frame)
        is_mismatch = (
            not side.is_exact
            and _requires_equal_pixels(self._files, frames)
            and not match.frame.has_equal_pixels(other_frame)
        )
        side.update_maxima({"mismatch": float(is_mismatch)})

        window = self._windows.get(match.side)
        if not (window and window.contains(match)):
            self.close_window(match.side)
            if difference.global_measures is None:
                difference.global_measures = _compute_global_measures(match, other_frame)
            side.update_maxima(difference.global_measures)
            colourfulness = residuals.measure_colourfulness(match.frame.get_planes(match.size))
            side.colourfulness = max(side.colourfulness, colourfulness)
        if self._is_video:
            window = self._windows.setdefault(match.side, _ResidualWindow(match))
            window.add_residuals(difference.planes)
        return frames if is_mutual else None

    def exceeds_limits(self, limits: Mapping[str, float]) -> bool:
        """Return whether both sides exceed a limit, among the measures that are taken so far."""
        return all(
            any(value > limits.get(name, math.inf) for name, value in side.maxima.items())
            for side in self.sides
        )

    def close_window(self, side_index: int) -> None:
        if window := self._windows.pop(side_index, None):
            self.sides[side_index].update_maxima(window.compute_measures())

    def sample_frames(self, frames: FramePair) -> None:
        """Sample blocks and tiles at intervals, which grow in case the duration is unknown."""
        sample_count = len(self.sides[0].block_samples)
        if frames[0].time >= self._next_sample_time:
            interval = max(self._sample_interval, (sample_count / _SAMPLED_FRAME_COUNT) ** 2)
            self._next_sample_time = frames[0].time + interval
            self._sample_side(0, frames, self._previous_mutual_match)
            self._sample_side(1, frames[::-1], self._previous_mutual_match[::-1])
        self._previous_mutual_match = frames if self._is_video else ()

    def _sample_side(
        self, index: int, frames: tuple[TimedFrame, ...], previous_frames: tuple[TimedFrame, ...]
    ) -> None:
        side, grid = self.sides[index], self._files[index].grid
        sample_count = len(side.block_samples)
        block_count = _BLOCK_COUNT // (_SAMPLED_FRAME_COUNT if self._is_video else sample_count + 1)
        tile_count = math.ceil(_TILE_COUNT * block_count / _BLOCK_COUNT)
        side.block_samples.append(sample_blocks(frames, previous_frames, grid, block_count))
        side.tile_samples.append(
            sample_tiles(frames[0].pixels, frames[1].pixels, grid, tile_count, seed=sample_count)
        )


def compare_frames(
    files: FilePair, limits: Mapping[str, float], select_size: Callable[..., Size] = min
) -> tuple[SideStatistics, SideStatistics]:
    """Compare `files` until both exceed `limits` or one ends. Raise `MediaError` for damage.

    `select_size` is `min` or `max`: it selects which of the two frame sizes to compare at.
    Blocks and tiles are sampled only with `min`, and only until both files exceed `limits`.
    """
    with files[0].open() as first, files[1].open() as second:
        accumulator = _Accumulator(files, min(first.header_duration, second.header_duration))
        with closing(iter_frame_matches(first, second, select_size)) as matches:
            for match in matches:
                if match.other_frame is None:
                    accumulator.sides[match.side].is_longer = True
                    break
                mutual_frames = accumulator.add_match(match, match.other_frame)
                if accumulator.exceeds_limits(limits):
                    break
                if mutual_frames and select_size is min:
                    accumulator.sample_frames(mutual_frames)
        for index, source in enumerate((first, second)):
            accumulator.close_window(index)
            if source.damage:
                raise source.make_error(source.damage)
    return accumulator.sides


def compute_block_features(files: FilePair, sides: tuple[SideStatistics, SideStatistics]) -> Floats:
    """Return (2, features): the size ratio, a side's features, the other's and the difference."""
    first, second = (
        np.array(
            [*compute_generation_features(side.block_samples, file, side.pixel_count).values()]
        )
        for side, file in zip(sides, files, strict=True)
    )
    log_area_ratio = math.log(
        sides[0].pixel_count * sides[1].frame_count / (sides[0].frame_count * sides[1].pixel_count)
    )
    rows = [
        [log_area_ratio, *first, *second, *(first - second)],
        [-log_area_ratio, *second, *first, *(second - first)],
    ]
    return np.array(rows, np.float32)


def compute_tile_features(files: FilePair, sides: tuple[SideStatistics, SideStatistics]) -> Floats:
    """Return (2, features): each side's resampling features, followed by the other side's."""
    first, second = (
        compute_resampling_features(np.concatenate(side.tile_samples, axis=1), file.grid)
        for side, file in zip(sides, files, strict=True)
    )
    return np.array([first + second, second + first], np.float32)


def join_generation_features(kind: Kind, block_features: Floats, tile_features: Floats) -> Floats:
    """Return the (2, features) input of the generation classifier, with tiles for images only."""
    return np.hstack([block_features, tile_features]) if kind == "image" else block_features


def _requires_equal_pixels(files: FilePair, frames: FramePair) -> bool:
    """Return whether any difference between `frames` must count as content, not as noise.

    A small image has too few pixels to estimate noise from, and one pixel can be a whole detail.
    Between two lossless files of one size there is no compression noise to allow for.
    """
    smaller, larger = sorted((frame.size for frame in frames), key=math.prod)
    if max(smaller) <= MAX_THUMBNAIL_LENGTH or math.prod(larger) <= MAX_ICON_AREA:
        return True
    grid_offsets = [max(file.grid.left, file.grid.top) for file in files if file.grid]
    if min(*smaller, *larger) < TILE_SIZE + max(grid_offsets, default=0):  # no tile fits
        return True
    first, second = files
    are_lossless = first.is_lossless and second.is_lossless
    return are_lossless and first.has_palette == second.has_palette and smaller == larger


def _compute_difference(match: FrameMatch, other_frame: TimedFrame) -> _FrameDifference:
    first, second = match.frame.get_planes(match.size), other_frame.get_planes(match.size)
    motion = 0.0 if match.motion is None else match.motion
    luma = residuals.compute_residual(first.luma, second.luma, motion)
    # Chroma bleeds where luma has an edge.
    edge_activity = np.asarray(cv2.pyrDown(luma.activity), np.float32) / 4
    planes = [
        luma,
        residuals.compute_residual(first.red, second.red, edge_activity),
        residuals.compute_residual(first.blue, second.blue, edge_activity),
    ]
    return _FrameDifference(planes, _compute_local_measures(planes, match), cv2.mean(luma.error)[0])


def _compute_local_measures(planes: list[Residual], match: FrameMatch) -> dict[str, float]:
    """Return the measures that detect an edit to a small region."""
    luma, *chroma = planes
    contrast = residuals.measure_contrast(match.frame.get_planes(match.size).luma)
    return {
        "luma block": residuals.measure_block_error(luma) / contrast,
        "chroma block": max(map(residuals.measure_block_error, chroma)) / contrast,
        # Absolute, in 8-bit levels: no estimate of noise or activity raises these two limits.
        "luma error": float(luma.error.max()),
        "chroma error": max(float(plane.error.max()) for plane in chroma),
        "luma outlier": residuals.measure_outlier_ratio(luma),
        "chroma outlier": max(map(residuals.measure_outlier_ratio, chroma)),
    }


def _compute_global_measures(match: FrameMatch, other_frame: TimedFrame) -> dict[str, float]:
    """Return the measures that detect an edit to the whole frame."""
    first, second = match.frame.get_planes(match.size), other_frame.get_planes(match.size)
    smaller, larger = sorted((match.frame.size, other_frame.size))
    scale = math.sqrt(math.prod(smaller) / math.prod(larger))
    size_error = max(abs(smaller[axis] - larger[axis] * scale) for axis in (0, 1))
    # Resamplers differ in sharpness, so sharpening is measured only at equal sizes.
    sharpening = residuals.measure_sharpening(first.luma, second.luma) if smaller == larger else 0.0
    return {
        "tint": residuals.measure_tint(first, second),
        "shift": residuals.measure_shift(first.luma, second.luma) * smaller[0] / match.size[0],
        "stretch": (size_error - _SIZE_TOLERANCE_PIXELS) / max(smaller),
        "sharpening": sharpening,
    }
