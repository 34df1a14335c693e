"""Helpers that read a library's contents for comparison, and inject faults into its workers."""

import sqlite3
import threading
from contextlib import closing, contextmanager, suppress

import psutil

from resight.records import to_json_value

_FLOAT_TOLERANCE = 1e-3
_POLL_INTERVAL_SECONDS = 0.01
_ID_KEYS = ("id", "ids")


def fetch_rows(library, query):
    """Run the SQL `query` on a separate connection to `library`, and return all rows."""
    with closing(sqlite3.connect(library.path / "library.sqlite")) as connection:
        return connection.execute(query).fetchall()


def fetch_stored_frames(library):
    """Return one row per frame with all that indexing extracted, ordered by path and time.

    The first column is the path. Row ids are omitted, so the rows of two libraries are comparable.
    """
    return fetch_rows(
        library,
        """SELECT path, sha256, kind, items.width, items.height, duration, captured, damage,
            time, vector, x, y, jpeg, data
        FROM items JOIN frames USING (content)
        JOIN thumbnails ON thumbnails.id = frames.id LEFT JOIN cells ON cells.id = frames.id
        ORDER BY path, time""",
    )


def fetch_semantic_vectors(library):
    """Return (path, time, packed vector) for each semantic vector, ordered by path and time."""
    return fetch_rows(
        library,
        """SELECT path, time, vector FROM items JOIN semantic_vectors USING (content)
        ORDER BY path, time""",
    )


def to_comparable_json(result):
    """Convert matches or duplicates to a JSON value that is comparable between libraries.

    Ids are removed, since they are specific to a library. Floats compare equal within 0.001.
    """
    return _normalise_json(to_json_value(result))


class _ApproximateFloat(float):
    def __eq__(self, other):
        return abs(self - other) < _FLOAT_TOLERANCE


def _normalise_json(value):
    if isinstance(value, dict):
        return {key: _normalise_json(item) for key, item in value.items() if key not in _ID_KEYS}
    if isinstance(value, list):
        return [_normalise_json(item) for item in value]
    if isinstance(value, float):
        return _ApproximateFloat(value)
    return value


@contextmanager
def signal_readers(parent, path, send_signal, once=False):
    """Call `send_signal(process)` for each descendant of `parent` that has `path` open.

    A thread polls until the context exits or, with `once`, until a poll has found a reader.
    On exit, assert that at least one process was signalled.
    """
    stop_event = threading.Event()
    signalled_processes = []

    def poll_descendants():
        while not stop_event.wait(_POLL_INTERVAL_SECONDS):
            with suppress(psutil.Error):
                for process in parent.children(recursive=True):
                    if _has_open_file(process, path):
                        send_signal(process)
                        signalled_processes.append(process)
            if once and signalled_processes:
                return

    polling_thread = threading.Thread(target=poll_descendants)
    polling_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        polling_thread.join()
    assert signalled_processes, f"no descendant process opened {path}"


def _has_open_file(process, path):
    try:
        return any(file.path == str(path) for file in process.open_files())
    except psutil.Error:  # a process that has exited must not end the scan of the others
        return False
