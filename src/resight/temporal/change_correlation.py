"""Find the offset, speed and direction between two videos from how their frames change.

A *change* is the difference of two frames of one video. Backgrounds, captions and logos cancel in
it, so two videos have the same changes only where they show the same moments. A *line* maps

    match time = offset + speed * query time,

and its speed is negative for a reversed copy. Every line is scored at once, from one product of
the query's changes with the match's frames. A *run* is the consecutive changes of the query that
support a line. All times are in seconds.
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, Ints
from resight.records import Segment, Span
from resight.temporal.alignment import FrameTimes

# The match is resampled at this step, which is also the resolution of an offset.
_STEP_SECONDS = 1 / 30
_SPEEDS = [sign * 2 ** (step / 6) for sign in (1, -1) for step in range(-12, 13)]  # 0.25 to 4
_OTHER_SPEEDS = [speed for speed in _SPEEDS if speed != 1]
_RETIMING_PENALTY = 0.1  # of the score of a line whose speed is not 1, as there are so many
_UNEXPECTED_PENALTY = 0.02
_EXPECTED_RADIUS_SECONDS = 1.0
_MAX_TIED_STEPS = 30
_CHANCE_CORRELATION = 0.3  # a change supports a line above this correlation
_NOISE_GREY_LEVELS = 0.25  # root mean square of a change that shows only compression flicker
_MIN_LINE_DISTANCE_SECONDS = 0.25  # between two lines that count as distinct


class FrameStack(NamedTuple):
    """Frames of one video in time order, on a pixel grid that both videos share."""

    timing: FrameTimes
    pixels: Floats  # (frames, pixels) grey levels


class Line(NamedTuple):
    """A line, and how well the changes of its run agree."""

    speed: float
    offset: float
    run: Span  # of the query
    score: float  # the sum over the run of each correlation above chance, times its seconds
    correlation: float  # the mean over the run

    def to_match_time(self, query_time: float) -> float:
        return self.offset + self.speed * query_time

    def to_segment(self) -> Segment:
        match_span = Span(*sorted(map(self.to_match_time, self.run)))
        return Segment(self.run, match_span, abs(self.speed), self.speed < 0)

    def is_near(self, other: Line) -> bool:
        """Return whether both lines pair the ends of this run with about the same moments."""
        return all(
            abs(self.to_match_time(time) - other.to_match_time(time)) < _MIN_LINE_DISTANCE_SECONDS
            for time in self.run
        )


class ChangeCorrelator:
    """Correlates the changes between consecutive frames of `query` with those of `match`.

    `query` needs at least two frames, at about equal intervals. Footage can repeat, so a line at
    speed 1 near `expected_offset` wins a tie.
    """

    def __init__(self, query: FrameStack, match: FrameStack, expected_offset: float = 0) -> None:
        self._expected_offset = expected_offset
        self._query_times = query.timing.times
        self._interval = float(np.median(np.diff(self._query_times)))
        self._start = float(match.timing.times[0])
        step_times = np.arange(self._start, match.timing.ends[-1], _STEP_SECONDS)
        self._frame_by_step = match.timing.find_nearest(step_times)

        pixel_count = max(1, query.pixels.shape[1])
        changes = np.diff(query.pixels, axis=0)
        frames = match.pixels - match.pixels.mean(axis=0)  # which keeps float32 products exact
        self._query_energy = (changes * changes).sum(axis=1, keepdims=True) / pixel_count
        self._products = (changes @ frames.T / pixel_count)[:, self._frame_by_step]
        self._gram_matrix = frames @ frames.T / pixel_count
        self._correlations_by_lag: dict[int, tuple[Floats, Floats]] = {}

    @property
    def motion(self) -> float:
        """The root mean square of the median change in the calmer video, in grey levels."""
        match_energy = self._compute_match_energy(self._get_lag(1))
        energies = (self._query_energy, match_energy) if len(match_energy) else (0.0,)
        return float(min(float(np.median(energy)) for energy in energies) ** 0.5)

    def find_lines(self, count: int) -> list[Line]:
        """Return up to `count` distinct lines with a positive score, best first."""
        unit_lines = self._find_peaks(1, count)
        lines: Iterable[Line] = unit_lines
        max_score = (1 - _CHANCE_CORRELATION) * np.ptp(self._query_times)
        if not unit_lines or unit_lines[0].score < (1 - _RETIMING_PENALTY) * max_score:
            lines = heapq.merge(lines, self._iter_retimed_lines(), key=lambda line: -line.score)
        distinct_lines: list[Line] = []
        for line in lines:
            if not any(map(line.is_near, distinct_lines)):
                distinct_lines.append(line)
            if len(distinct_lines) == count:
                break
        return distinct_lines

    def find_offsets_by_energy(self) -> list[float]:
        """Return the offset at speed 1 at which the amounts of change agree best, or none if few.

        Jolts and pauses make the amounts unique, and they agree even if the grids are misaligned.
        """
        lag = self._get_lag(1)
        steps, offsets = self._list_steps(1)
        is_inside = (steps >= 0) & (steps < len(self._frame_by_step) - lag)
        counts = is_inside.sum(axis=0)
        is_eligible = counts >= max(5, 0.6 * counts.max())
        if not is_eligible.any():
            return []
        match_energy = self._compute_match_energy(lag).take(steps[:, is_eligible], mode="clip")
        weights = is_inside[:, is_eligible] / counts[is_eligible]
        query_signal, match_signal = (
            amounts - (weights * amounts).sum(axis=0)
            for amounts in (self._query_energy**0.25, match_energy**0.25)
        )
        variances = (weights * query_signal**2).sum(axis=0) * (weights * match_signal**2).sum(0)
        correlations = (weights * query_signal * match_signal).sum(0) / np.sqrt(variances + 1e-9)
        return [float(offsets[is_eligible][correlations.argmax()])]

    def _get_lag(self, speed: float) -> int:
        """Return the number of the match's steps that one change of the query spans at `speed`."""
        return max(1, round(abs(speed) * self._interval / _STEP_SECONDS))

    def _list_steps(self, speed: float) -> tuple[Ints, Floats]:
        """Return the (changes, lines) earlier step of each change, and the (lines,) offsets."""
        times = self._query_times[:-1] if speed > 0 else self._query_times[1:]
        shifts = np.rint(speed * (times - times[0]) / _STEP_SECONDS).astype(np.intp)
        stride = 1 if abs(speed) == 1 else max(1, round(2.5 * abs(speed)))
        first_steps = np.arange(-shifts.max(), len(self._frame_by_step) - shifts.min(), stride)
        offsets = self._start + first_steps * _STEP_SECONDS - speed * times[0]
        return shifts[:, None] + first_steps, offsets

    def _compute_match_energy(self, lag: int) -> Floats:
        earlier, later = self._frame_by_step[:-lag], self._frame_by_step[lag:]
        squares = self._gram_matrix.diagonal()
        energy: Floats = squares[earlier] + squares[later] - 2 * self._gram_matrix[earlier, later]
        return energy.clip(0)

    def _get_correlations(self, lag: int) -> tuple[Floats, Floats]:
        """Return the (changes, steps + 2) correlations, and what chance would explain of each.

        The first and the last column stand for all steps outside the match.
        """
        if lag not in self._correlations_by_lag:
            noise = np.float32(_NOISE_GREY_LEVELS**2)
            match_energy = self._compute_match_energy(lag)
            products = self._products[:, lag:] - self._products[:, :-lag]
            shape = len(products), products.shape[1] + 2
            correlations = np.zeros(shape, np.float32)
            correlations[:, 1:-1] = products / np.sqrt(self._query_energy + noise)
            correlations[:, 1:-1] /= np.sqrt(match_energy + noise)
            # If neither video changes, that is no evidence for or against a line.
            energy = np.maximum(self._query_energy, match_energy)
            chance = np.ones(shape, np.float32)
            chance[:, 1:-1] = _CHANCE_CORRELATION * energy / (energy + 4 * noise)
            self._correlations_by_lag[lag] = correlations, chance
        return self._correlations_by_lag[lag]

    def _compute_gains(self, speed: float) -> tuple[Floats, Ints, Floats]:
        """Return by how much each change exceeds chance on each line at `speed`.

        The results are the (changes, lines) gains, their flat indices into the correlations of
        that speed's lag, and the (lines,) offsets.
        """
        correlations, chance = self._get_correlations(self._get_lag(speed))
        row_count, column_count = correlations.shape
        indices, offsets = self._list_steps(speed)
        np.maximum(np.minimum(indices, column_count - 2, out=indices), -1, out=indices)
        indices += np.arange(1, row_count * column_count, column_count)[:, None]
        signed_correlations = correlations if speed > 0 else -correlations
        return (signed_correlations - chance).take(indices), indices, offsets

    def _iter_retimed_lines(self) -> Iterator[Line]:
        """Yield the best line at each speed other than 1, best first.

        The lines of all speeds are scored in one pass, so few speeds need `_find_peaks`.
        """
        speeds = [
            speed for speed in _OTHER_SPEEDS if self._get_lag(speed) < len(self._frame_by_step)
        ]
        if not speeds:
            return
        gain_blocks = [self._compute_gains(speed)[0] for speed in speeds]
        boundaries = np.cumsum([0, *(block.shape[1] for block in gain_blocks)])
        run_scores, best_scores = np.zeros((2, boundaries[-1]), np.float32)
        for gains in np.hstack(gain_blocks):  # Kadane's maximum subarray search
            np.maximum(run_scores + gains, 0, out=run_scores)
            np.maximum(best_scores, run_scores, out=best_scores)
        scores = np.maximum.reduceat(best_scores, boundaries[:-1])
        for index in np.argsort(-scores, kind="stable").tolist():
            yield from self._find_peaks(speeds[index], 1)

    def _find_peaks(self, speed: float, count: int) -> list[Line]:
        """Return up to `count` distinct lines at `speed` with a positive score, best first."""
        lag = self._get_lag(speed)
        if lag >= len(self._frame_by_step):
            return []
        correlations, _ = self._get_correlations(lag)
        direction = 1 if speed > 0 else -1
        gains, indices, offsets = self._compute_gains(speed)
        # This is a maximum subarray search on each line. Row i covers the changes before change i.
        prefix_sums = np.zeros((len(gains) + 1, len(offsets)), np.float32)
        np.cumsum(gains, axis=0, out=prefix_sums[1:])
        run_scores = prefix_sums - np.minimum.accumulate(prefix_sums)
        scores = run_scores.max(axis=0) * self._interval * (1 - _RETIMING_PENALTY * (speed != 1))
        if speed == 1:
            is_expected = np.abs(offsets - self._expected_offset) < _EXPECTED_RADIUS_SECONDS
            scores[~is_expected] *= 1 - _UNEXPECTED_PENALTY

        lines = []
        for _ in range(count):
            index = int(scores.argmax())
            if scores[index] <= 0:
                break
            # At a low frame rate, adjacent offsets pair the same frames. Take the middle one.
            index += (
                int((scores[index : index + _MAX_TIED_STEPS] == scores[index]).cumprod().sum() - 1)
                // 2
            )
            stop = int(run_scores[:, index].argmax())
            first = int(prefix_sums[:stop, index].argmin())
            run = Span(float(self._query_times[first]), float(self._query_times[stop]))
            correlation = direction * float(correlations.take(indices[first:stop, index]).mean())
            lines.append(Line(speed, float(offsets[index]), run, float(scores[index]), correlation))
            scores[np.abs(offsets - offsets[index]) < _MIN_LINE_DISTANCE_SECONDS] = 0
        return lines
