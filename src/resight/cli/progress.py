"""Progress on standard error: a bar on a terminal, and periodic lines otherwise."""

import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import typer

from resight.cli.output import print_status
from resight.records import Progress, ProgressCallback

_LINE_INTERVAL_SECONDS = 10
_NON_RESUMABLE_DELAY_SECONDS = 2
_BAR_WIDTH_COLUMNS = 20
_INTERRUPTED_EXIT_STATUS = 130

_BarCallback = Callable[[float, str], None]  # takes the completed fraction and the text


@contextmanager
def show_progress(label: str, is_resumable: bool = True) -> Generator[ProgressCallback]:
    """Yield a thread-safe callback that displays progress, and exit cleanly on Ctrl-C.

    Work that is not resumable is usually brief, so its progress appears only after a delay, and
    its bar is erased at the end.
    """
    try:
        with ExitStack() as stack:
            yield _ProgressDisplay(label, is_resumable, stack).update_progress
    except KeyboardInterrupt:
        print_status("Stopped. Run the same command to resume." if is_resumable else "Stopped.")
        raise typer.Exit(_INTERRUPTED_EXIT_STATUS) from None


@dataclass(slots=True)
class _Stage:
    """Consecutive reports in one unit, from which the rate is estimated."""

    start_time: float
    first: Progress
    latest: Progress


class _ProgressDisplay:
    def __init__(self, label: str, is_resumable: bool, stack: ExitStack) -> None:
        self._label = label
        self._is_resumable = is_resumable
        self._stack = stack  # closes the bar
        self._last_line_time = time.monotonic()
        delay = 0 if is_resumable else _NON_RESUMABLE_DELAY_SECONDS
        self._visible_from_time = self._last_line_time + delay
        self._stages_by_unit: dict[str, _Stage] = {}
        self._update_bar: _BarCallback | None = None
        self._lock = threading.Lock()  # a search reports from several threads

    def update_progress(self, progress: Progress) -> None:
        with self._lock:
            now = time.monotonic()
            stage = self._update_stage(progress, now)
            if now < self._visible_from_time:
                return
            text = _format_progress(stage.first, progress, now - stage.start_time)
            has_interval_elapsed = now > self._last_line_time + _LINE_INTERVAL_SECONDS
            if sys.stderr.isatty():
                self._draw_bar(progress.fraction, text)
            elif progress.done == progress.total or has_interval_elapsed:
                self._last_line_time = now
                print_status(f"{self._label} {text}")

    def _update_stage(self, progress: Progress, now: float) -> _Stage:
        """Return the stage of `progress`. A count that decreases starts a new stage."""
        stage = self._stages_by_unit.get(progress.unit)
        if stage is None or progress.done < stage.latest.done:
            stage = _Stage(start_time=now, first=progress, latest=progress)
            self._stages_by_unit[progress.unit] = stage
        stage.latest = progress
        return stage

    def _draw_bar(self, fraction: float, text: str) -> None:
        if self._update_bar is None:
            bar = _open_bar(self._label, is_transient=not self._is_resumable)
            self._update_bar = self._stack.enter_context(bar)
        self._update_bar(fraction, text)


@contextmanager
def _open_bar(label: str, is_transient: bool) -> Generator[_BarCallback]:
    from rich import console, progress

    with progress.Progress(
        label,
        progress.BarColumn(_BAR_WIDTH_COLUMNS),
        "{task.description}",
        console=console.Console(stderr=True, soft_wrap=True),
        transient=is_transient,
        redirect_stdout=sys.stdout.isatty(),  # results on a terminal are printed above the bar
    ) as bar:
        task_id = bar.add_task("", total=1)
        yield lambda fraction, text: bar.update(task_id, completed=fraction, description=text)


def _format_progress(first: Progress, latest: Progress, elapsed_seconds: float) -> str:
    """Format the count and, if there is progress since `first`, the rate and remaining time."""
    parts = [f"{latest.done:,}/{latest.total:,} {latest.unit}"]
    gained_fraction = latest.fraction - first.fraction
    if gained_fraction > 0 and elapsed_seconds > 0:
        parts.append(f"{(latest.done - first.done) / elapsed_seconds:.1f}/s")
        if latest.bytes:
            parts.append(f"{latest.bytes_done / elapsed_seconds / 1e6:.1f} MB/s")
        remaining_seconds = elapsed_seconds * max(0.0, 1 - latest.fraction) / gained_fraction
        parts.append(f"{timedelta(seconds=round(remaining_seconds))} left")
    return ", ".join(parts)
