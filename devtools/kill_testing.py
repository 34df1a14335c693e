"""Kill a command at random times, resume it, and compare the result with an uninterrupted run."""

import shutil
import sqlite3
import subprocess
import sys
import time
from typing import NamedTuple

import pytest

from devtools.inspection import fetch_rows, fetch_stored_frames, to_comparable_json
from resight import Library, LibraryError

_DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_ATOMIC_SUBCOMMANDS = ("adapt", "train")


class _LibraryState(NamedTuple):
    frames: list
    encoder_settings: list
    video_vectors: list
    matches: list


def verify_kill_recovery(arguments, initial_library, query, directory, kill_count, rng):
    """Assert that a command leaves a consistent library when killed, and that a rerun completes it.

    Args:
        arguments: The `resight` subcommand and its arguments, without `--library`.
        initial_library: The path of the library that each run starts from, or None for no library.
        query: The file whose search results are compared.
        directory: The parent directory of the working library.
        kill_count: The number of runs to kill.
        rng: The generator of the kill times.

    Returns:
        The number of killed runs that had committed changes.
    """
    library_path = directory / "killed"
    command = [sys.executable, "-m", "resight", *map(str, arguments), "--library", library_path]

    _reset_library(library_path, initial_library)
    initial_state = _read_state(library_path, query) if initial_library else None
    start_time = time.monotonic()
    subprocess.run(command, check=True, **_DISCARD_OUTPUT)
    run_seconds = time.monotonic() - start_time
    final_state = _read_state(library_path, query)
    assert final_state != initial_state

    killed_count = 0
    committed_count = 0
    while killed_count < kill_count:
        _reset_library(library_path, initial_library)
        if not _run_until_killed(command, rng.uniform(0.1, 1) * run_seconds):
            run_seconds *= 0.9  # the run finished first, so kill the next one earlier
            continue
        killed_count += 1
        try:
            state = _read_state(library_path, query)
        except LibraryError, sqlite3.OperationalError:
            # This is valid only if the kill preceded the creation of the library.
            assert not initial_library
            with pytest.raises(LibraryError, match="No library"):
                Library(library_path).info()
        else:
            _assert_consistent(arguments[0], state, initial_state, final_state)
            if state.frames and state != initial_state:
                committed_count += 1
        subprocess.run(command, check=True, **_DISCARD_OUTPUT)
        assert _read_state(library_path, query) == final_state
    return committed_count


def _reset_library(library_path, initial_library):
    shutil.rmtree(library_path, ignore_errors=True)
    if initial_library:
        shutil.copytree(initial_library, library_path)


def _run_until_killed(command, timeout_seconds):
    """Run `command` and kill it after `timeout_seconds`. Return False if it exited earlier."""
    with subprocess.Popen(command, **_DISCARD_OUTPUT) as process:
        try:
            process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            return True
    return False


def _read_state(library_path, query):
    settings_query = "SELECT value FROM settings WHERE name IN ('view', 'encoder')"
    videos_query = "SELECT sha256, vector FROM videos JOIN contents ON contents.id = content"
    with Library(library_path) as library:
        assert fetch_rows(library, "PRAGMA integrity_check") == [("ok",)]
        encoder_settings = fetch_rows(library, settings_query)
        matches = to_comparable_json(library.search(query, top=3, verify=False))
        video_vectors = sorted(fetch_rows(library, videos_query))
        return _LibraryState(fetch_stored_frames(library), encoder_settings, video_vectors, matches)


def _assert_consistent(subcommand, state, initial_state, final_state):
    if subcommand in _ATOMIC_SUBCOMMANDS:
        assert state in (initial_state, final_state)
    if subcommand != "adapt":
        # Every file that is present has all of its frames.
        paths = {row[0] for row in state.frames}
        assert state.frames == [row for row in final_state.frames if row[0] in paths]
