"""Tests of `Library.index`: change detection, invalid files, interruption and devices."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from synthetic import generate_image, save_image

from devtools.inspection import fetch_rows, fetch_stored_frames
from resight import Library, LibraryBusyError, LibraryError, UsageError


def get_file_names(matches):
    return [match.path.name for match in matches]


def count_stored_chunks(library):
    """Return the number of frame chunks that another process has committed to `library`."""
    if not (library.path / "library.sqlite-wal").exists():
        return 0
    with closing(sqlite3.connect(library.path / "library.sqlite")) as connection:
        [format_version] = connection.execute("PRAGMA user_version").fetchone()
        if not format_version:  # the schema does not exist yet
            return 0
        return connection.execute("SELECT count(*) FROM pieces").fetchone()[0]


def test_info_counts_indexed_files_and_frames(library):
    info = library.info()

    assert (info.images, info.videos, info.frames) == (12, 3, 12 + 3 * 18)
    assert info.video_seconds == pytest.approx(54)


def test_reindex_skips_unchanged_files(writable_library, archive):
    progress_updates = []

    report = writable_library.index(archive, progress=progress_updates.append)

    assert (report.added, report.unchanged, progress_updates) == (0, 15, [])


def test_final_progress_update_equals_total(empty_library, photo_directory):
    progress_updates = []

    empty_library.index(photo_directory, progress=progress_updates.append)

    final_update = progress_updates[-1]
    assert final_update.done == final_update.total == 3
    assert final_update.bytes_done == sum(path.stat().st_size for path in photo_directory.iterdir())


def test_reindex_detects_rewrite_with_same_size_and_mtime(empty_library, tmp_path):
    path = save_image(tmp_path / "a.bmp", generate_image(1))
    empty_library.index(path)
    original_stat = path.stat()
    save_image(path, generate_image(2))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))

    report = empty_library.index(path)

    assert report.added == 1
    assert empty_library.search(path)[0].score > 0.99
    assert empty_library.info().frames == 1


@pytest.mark.parametrize("move_type", ["file", "directory", "copy and delete"])
def test_moved_file_keeps_id_and_starts_no_worker(
    empty_library, photo_directory, move_type, monkeypatch
):
    old_path = photo_directory / "0.jpg"
    empty_library.index(photo_directory)
    old_id = empty_library.search(old_path)[0].id
    monkeypatch.setattr(sys, "executable", "no-such-python")  # starting a worker would fail
    if move_type == "directory":
        new_path = photo_directory.rename(photo_directory.with_name("pictures")) / "0.jpg"
    elif move_type == "file":
        new_path = old_path.rename(photo_directory / "new.jpg")
    else:
        new_path = shutil.copyfile(old_path, photo_directory / "new.jpg")
        old_path.unlink()

    report = empty_library.index(new_path.parent)

    expected_moved_count = 3 if move_type == "directory" else 1
    assert (report.added, report.vanished, report.moved) == (0, [], expected_moved_count)
    match = empty_library.search(new_path)[0]
    assert (match.id, match.path, empty_library.info().images) == (old_id, new_path, 3)


@pytest.mark.parametrize("change", ["add", "rename", "copy and delete", "unmount and copy"])
def test_identical_files_take_a_linear_number_of_existence_checks(
    empty_library, tmp_path, monkeypatch, change
):
    file_count = 100
    image_path = save_image(tmp_path / "image.jpg", generate_image(1))
    old_directory, new_directory = tmp_path / "root/old", tmp_path / "root/new"
    old_directory.mkdir(parents=True)
    for index in range(file_count):
        shutil.copyfile(image_path, old_directory / f"{index}.jpg")
    empty_library.index(old_directory, workers=1)
    ids_query = "SELECT inode, id FROM files ORDER BY id"
    old_ids = fetch_rows(empty_library, ids_query)
    if change == "rename":
        old_directory.rename(new_directory)
    else:
        shutil.copytree(old_directory, new_directory)
    if change == "copy and delete":
        for path in old_directory.iterdir():
            path.unlink()
    elif change == "unmount and copy":
        old_directory.rename(tmp_path / "unmounted")

    lexists = Mock(wraps=os.path.lexists)
    monkeypatch.setattr(os.path, "lexists", lexists)
    report = empty_library.index(new_directory)

    is_move = change in ("rename", "copy and delete")
    assert (report.moved, report.added) == ((file_count, 0) if is_move else (0, file_count))
    assert file_count <= lexists.call_count <= 3 * file_count
    if change == "rename":
        assert fetch_rows(empty_library, ids_query) == old_ids


def test_vanished_file_is_reported_and_excluded_from_search(
    empty_library, photo_directory, tmp_path
):
    empty_library.index(photo_directory)
    query = (photo_directory / "0.jpg").rename(tmp_path / "query.jpg")

    report = empty_library.index(photo_directory)

    assert report.vanished == [photo_directory / "0.jpg"]
    assert sorted(get_file_names(empty_library.search(query))) == ["1.jpg", "2.jpg"]
    assert empty_library.remove(vanished=True) == 1
    assert empty_library.info().vanished == []


@pytest.mark.parametrize("has_mount_point", [False, True])
def test_unmounted_drive_keeps_its_entries(
    empty_library, photo_directory, tmp_path, has_mount_point
):
    empty_library.index(photo_directory)
    unmounted_directory = photo_directory.rename(tmp_path / "unmounted")
    if has_mount_point:
        photo_directory.mkdir()

    report = empty_library.index(photo_directory)

    assert report.vanished == []
    assert "its entries stay" in report.skipped[0].cause
    assert empty_library.search(unmounted_directory / "1.jpg")[0].path == photo_directory / "1.jpg"


@pytest.mark.posix
def test_invalid_files_are_reported_with_cause_on_every_run(empty_library, photo_directory):
    (photo_directory / "empty.png").touch()
    (photo_directory / "text.mp4").write_text("hello")
    (photo_directory / "notes.txt").write_text("not media")
    (photo_directory / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(photo_directory / "pipe.jpg")
    expected_causes = {
        "dangling.jpg": "No such file or directory",
        "empty.png": "empty file",
        "pipe.jpg": "not a plain file",
        "text.mp4": "not an image or a video, or too damaged to open",
    }

    for _ in range(2):
        report = empty_library.index(photo_directory)

        assert report.added + report.unchanged == 3
        assert {problem.path.name: problem.cause for problem in report.skipped} == expected_causes


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of arbitrary bytes")
def test_index_handles_unusual_file_names_and_symlink_loops(empty_library, photo_directory):
    names = [os.fsdecode(b"caf\xe9.jpg"), "UPPER.JPG", "no suffix", "\N{SNOWMAN} 'a' \"b\".jpg"]
    for name in names:
        shutil.copyfile(photo_directory / "0.jpg", photo_directory / name)
    (photo_directory / "loop").symlink_to(photo_directory)

    report = empty_library.index(photo_directory)

    assert report.added == 7
    matches = empty_library.search(photo_directory / "0.jpg", top=5)
    assert set(get_file_names(matches)) == {"0.jpg", *names}


def test_remove_deletes_directory_entries_and_keeps_files(writable_library, archive):
    removed_count = writable_library.remove(archive / "films")

    assert removed_count == 3
    assert {match.kind for match in writable_library.search(archive / "films/1.mp4")} == {"image"}
    assert writable_library.info().frames == 12
    with pytest.raises(UsageError, match="not in the library"):
        writable_library.remove(archive / "photo")  # a prefix of the directory name "photos"


def test_stored_video_is_independent_of_worker_count(tmp_path, long_video):
    with (
        Library(tmp_path / "serial") as serial_library,
        Library(tmp_path / "parallel") as parallel_library,
    ):
        serial_library.index(long_video, workers=1)
        parallel_library.index(long_video, workers=3)

        assert len(fetch_stored_frames(serial_library)) == 330
        assert fetch_stored_frames(serial_library) == fetch_stored_frames(parallel_library)


@pytest.mark.posix
@pytest.mark.parametrize("signal_name", [pytest.param("SIGINT", marks=pytest.mark.slow), "SIGKILL"])
def test_resumed_indexing_matches_uninterrupted_indexing(
    tmp_path, long_video, empty_library, signal_name
):
    arguments = ["index", long_video, "--library", empty_library.path, "--workers", "1"]
    # A shell's background job ignores SIGINT, and its child processes inherit that.
    reset_sigint_handler = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        [sys.executable, "-m", "resight", *arguments], preexec_fn=reset_sigint_handler
    )
    while process.poll() is None and count_stored_chunks(empty_library) == 0:
        time.sleep(0.01)

    process.send_signal(signal.Signals[signal_name])

    assert process.wait() != 0
    assert empty_library.info().videos == 0
    assert empty_library.search(long_video, end=2) == []

    empty_library.index(long_video)

    with Library(tmp_path / "uninterrupted") as uninterrupted_library:
        uninterrupted_library.index(long_video)
        assert fetch_stored_frames(empty_library) == fetch_stored_frames(uninterrupted_library)


def test_indexing_rejects_second_writer_and_allows_readers(writable_library, photo_directory):
    def check_concurrent_access(_progress):
        with Library(writable_library.path) as other_library:
            assert other_library.info().videos == 3
            with pytest.raises(LibraryBusyError):
                other_library.index(photo_directory)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        writable_library.index(photo_directory, progress=check_concurrent_access)
    assert writable_library.index(photo_directory).added == 3


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 99", "Upgrade resight"),
        ("UPDATE settings SET value = 'x' WHERE name = 'fingerprint'", "does not have"),
    ],
)
def test_index_rejects_library_of_incompatible_version(
    writable_library, archive, statement, message
):
    with closing(sqlite3.connect(writable_library.path / "library.sqlite")) as connection:
        connection.executescript(statement)

    with pytest.raises(LibraryError, match=message):
        writable_library.index(archive)


def test_unmounted_drive_behind_symlink_keeps_its_entries(empty_library, photo_directory, tmp_path):
    drive_directory = tmp_path / "drive"
    link_path = photo_directory / "link"
    save_image(drive_directory / "external.jpg", generate_image(9))
    link_path.symlink_to(drive_directory)
    empty_library.index(photo_directory)
    drive_directory.rename(tmp_path / "unmounted")

    report = empty_library.index(photo_directory)

    skipped_paths = [problem.path for problem in report.skipped]
    assert (report.vanished, skipped_paths) == ([], [link_path])

    link_path.unlink()
    assert empty_library.index(photo_directory).vanished == [link_path / "external.jpg"]


def test_empty_mount_point_is_distinguished_from_emptied_directory(empty_library, photo_directory):
    second_file_system = Path("/dev/shm")
    if (
        not second_file_system.is_dir()
        or second_file_system.stat().st_dev == photo_directory.stat().st_dev
    ):
        pytest.skip("needs a second file system at /dev/shm")
    mount_point = photo_directory / "usb"
    with tempfile.TemporaryDirectory(dir=second_file_system) as drive_directory:
        mount_point.symlink_to(drive_directory)
        save_image(mount_point / "a.jpg", generate_image(9))
        local_path = save_image(photo_directory / "local" / "a.jpg", generate_image(9))
        empty_library.index(photo_directory)
    mount_point.unlink()
    mount_point.mkdir()
    local_path.unlink()

    report = empty_library.index(photo_directory)

    assert report.vanished == [local_path]
    assert empty_library.info().images == 4


def test_batched_torch_extraction_matches_default_backend(library, archive, tmp_path):
    device = "cuda" if torch.cuda.is_available() else "cpu:0"  # "cpu:0" selects torch on the CPU
    with Library(tmp_path / "batched", device=device) as batched_library:
        assert batched_library.index(archive).added == 15
    queries = [archive / "films/2.mp4", save_image(tmp_path / "q.png", generate_image(4)[40:, 30:])]

    for query in queries:
        matches = Library(batched_library.path).search(query, top=3)
        expected_matches = library.search(query, top=3)

        expected_verdicts = [(match.path, match.verdict) for match in expected_matches]
        expected_scores = [match.score for match in expected_matches]
        assert [(match.path, match.verdict) for match in matches] == expected_verdicts
        assert [match.score for match in matches] == pytest.approx(expected_scores, abs=2e-3)


def test_unknown_device_aborts_indexing_without_marking_files_skipped(photo_directory, tmp_path):
    with Library(tmp_path / "library", device="abacus") as library:
        with pytest.raises(UsageError, match="Cannot use the device 'abacus'"):
            library.index(photo_directory)
        assert library.info().skipped == []
