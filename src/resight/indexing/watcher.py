"""Index directories again after each file system event, and periodically.

The periodic *rescan* is needed because network drives produce no events, and neither do
directories beyond the operating system's limit on watches.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import watchfiles

from resight.errors import LibraryBusyError
from resight.records import IndexReport

RESCAN_INTERVAL_LIMITS_SECONDS = 30, 300  # the minimum and the maximum interval between rescans
_RESCAN_TIME_FRACTION = 0.05  # of the elapsed time that rescans may take, within those limits
_QUIET_PERIOD_MILLISECONDS = 500  # without an event, after which a file counts as complete
_MAX_DEBOUNCE_MILLISECONDS = 20 * _QUIET_PERIOD_MILLISECONDS  # if events do not stop


def watch_paths(
    run_indexing: Callable[[], IndexReport],
    roots: list[Path],
    library_directory: Path,
    stop: threading.Event | None,
) -> Iterator[IndexReport]:
    """Yield the report of `run_indexing` now and after each change, until `stop` is set.

    Changes below `roots` count, except those in `library_directory`. The first run starts after
    the watch is established, so that no change is missed.
    """
    min_interval, max_interval = RESCAN_INTERVAL_LIMITS_SECONDS
    next_run_time = 0.0
    for has_changed in _poll_changes(roots, library_directory, stop or threading.Event()):
        if not has_changed and time.monotonic() < next_run_time:
            continue
        next_run_time = 0.0  # if the library is busy, retry at the next poll
        start_time = time.monotonic()
        with suppress(LibraryBusyError):
            report = run_indexing()
            end_time = time.monotonic()
            interval = (end_time - start_time) / _RESCAN_TIME_FRACTION
            next_run_time = end_time + min(max_interval, max(min_interval, interval))
            yield report


def _poll_changes(
    roots: list[Path], library_directory: Path, stop: threading.Event
) -> Iterator[bool]:
    """Yield, at intervals, whether a file below `roots` may have changed.

    A watch that fails, as it does on a file name that is not UTF-8, is restarted. Its first poll
    yields True, since events may have been lost. If no watch can start, only rescans remain.
    """
    while not stop.is_set():
        is_watching = False
        with suppress(OSError, RuntimeError, ValueError):
            for changes in watchfiles.watch(
                *(root for root in roots if root.exists()),
                watch_filter=lambda _, path: not Path(path).is_relative_to(library_directory),
                step=_QUIET_PERIOD_MILLISECONDS,
                debounce=_MAX_DEBOUNCE_MILLISECONDS,
                rust_timeout=_QUIET_PERIOD_MILLISECONDS,
                yield_on_timeout=True,
                stop_event=stop,
                ignore_permission_denied=True,
            ):
                yield bool(changes) or not is_watching
                is_watching = True
        if not is_watching and not stop.is_set():
            yield False
            min_interval, _ = RESCAN_INTERVAL_LIMITS_SECONDS
            stop.wait(min_interval)
