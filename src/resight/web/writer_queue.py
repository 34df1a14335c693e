"""Let the server's jobs take turns with indexing, so that they see every file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from resight.api.library import Library
from resight.indexing.watcher import watch_paths
from resight.records import IndexReport, Progress, ProgressCallback

_WAITING_UNIT = "files to index first"
_POLL_INTERVAL_SECONDS = 0.1


class WriterQueue:
    """Serialises the indexing of `watched_directories` and the jobs of one server."""

    def __init__(
        self, library: Library, watched_directories: list[Path], shutdown_event: threading.Event
    ) -> None:
        self._library = library
        self._watched_directories = watched_directories
        self._shutdown_event = shutdown_event
        self._lock = threading.Lock()
        self._is_first_run_pending = bool(watched_directories)

    def watch_directories(self) -> None:
        """Index the watched directories after every change, until the server stops."""
        roots = self._watched_directories
        try:
            for _ in watch_paths(
                self._run_indexing, roots, self._library.path, self._shutdown_event
            ):
                pass
        finally:
            self._is_first_run_pending = False

    @contextmanager
    def take_turn(self, progress: ProgressCallback) -> Iterator[None]:
        """Wait until no process is indexing, and suspend the server's own indexing in the block.

        The wait reports to `progress`, which can cancel it by raising an exception.
        """
        while True:
            indexing = self._library.progress()
            is_idle = indexing is None and not self._is_first_run_pending
            if is_idle and self._lock.acquire(blocking=False):
                break
            done, total = (indexing.done, indexing.total) if indexing else (0, 0)
            progress(Progress(done, total, unit=_WAITING_UNIT))
            self._shutdown_event.wait(_POLL_INTERVAL_SECONDS)
        try:
            yield
        finally:
            self._lock.release()

    def _run_indexing(self) -> IndexReport:
        with self._lock:
            report = self._library.index(self._watched_directories)
        self._is_first_run_pending = False
        return report
