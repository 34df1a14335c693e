"""`check` detects and repairs corruption, and reports missing, moved and modified files."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.inspection import fetch_rows, fetch_stored_frames
from resight import Library, LibraryError

pytestmark = pytest.mark.usefixtures("single_core")

WHERE_FIRST_FRAME = "WHERE id = (SELECT min(id) FROM cells)"
WHERE_LAST_VIDEO_FRAME = "WHERE id = (SELECT max(id) FROM frames WHERE time > 0)"
CORRUPTING_STATEMENTS = {
    "invalid thumbnail": f"UPDATE thumbnails SET jpeg = x'00ff00' {WHERE_FIRST_FRAME}",
    "truncated thumbnail": f"UPDATE thumbnails SET jpeg = substr(jpeg, 1, 900) {WHERE_FIRST_FRAME}",
    "missing thumbnail": f"DELETE FROM thumbnails {WHERE_FIRST_FRAME}",
    "truncated vector": f"UPDATE frames SET vector = substr(vector, 2) {WHERE_FIRST_FRAME}",
    "truncated cells": f"UPDATE cells SET data = substr(data, 1, 99) {WHERE_FIRST_FRAME}",
    "missing video frame": f"DELETE FROM frames {WHERE_LAST_VIDEO_FRAME}",
}


def apply_corruption(library, statement):
    library.close()
    with closing(sqlite3.connect(library.path / "library.sqlite", autocommit=True)) as connection:
        connection.execute("PRAGMA foreign_keys = ON")
        assert connection.execute(statement).rowcount


@pytest.fixture
def small_library(empty_library, photo_directory):
    """Return a library of three images and one video, all of which the test may modify."""
    save_video(photo_directory / "video.mp4", make_frame_renderer(1), 3)
    empty_library.index(photo_directory, workers=1)
    return empty_library


def test_check_does_not_modify_an_intact_library(run_cli, writable_library):
    writable_library.close()
    database_path = writable_library.path / "library.sqlite"
    initial_bytes = database_path.read_bytes()

    result = run_cli("check", "--library", writable_library.path)

    assert result.stdout == "The library is intact.\n"
    assert database_path.read_bytes() == initial_bytes


@pytest.mark.parametrize("corruption", CORRUPTING_STATEMENTS)
def test_check_reindexes_a_file_with_corrupt_rows(writable_library, library, corruption):
    apply_corruption(writable_library, CORRUPTING_STATEMENTS[corruption])

    report = writable_library.check()

    assert len(report.mended) == 1
    assert report.damaged == []
    assert fetch_stored_frames(writable_library) == fetch_stored_frames(library)
    assert writable_library.check().mended == []


def test_corruption_error_names_the_check_command(run_cli, small_library, tmp_path):
    apply_corruption(small_library, "UPDATE thumbnails SET jpeg = x'00ff00'")
    query = save_image(tmp_path / "q.png", generate_image(1)[30:])
    library_option = "--library", small_library.path

    assert "run: resight check" in run_cli("search", query, *library_option, status=1).stderr
    assert run_cli("check", *library_option).stdout.count(": repaired;") == 4
    assert "copy" in run_cli("search", query, *library_option).stdout


def test_corruption_is_reported_until_the_original_is_available(
    run_cli, small_library, photo_directory, tmp_path
):
    initial_frames = fetch_stored_frames(small_library)
    apply_corruption(small_library, CORRUPTING_STATEMENTS["invalid thumbnail"])

    moved_directory = photo_directory.rename(tmp_path / "moved")
    [report] = run_cli("check", "--library", small_library.path, "--json", status=1).json
    assert [problem["path"] for problem in report["damaged"]] == [str(photo_directory / "0.jpg")]
    assert len(report["gone"]) == 4

    moved_directory.rename(photo_directory)
    small_library.index(photo_directory)
    assert small_library.check().damaged == []
    assert fetch_stored_frames(small_library) == initial_frames


def test_check_rebuilds_a_corrupt_index_segment(writable_library, long_video):
    writable_library.index(long_video)
    writable_library.close()
    segment_path = next((writable_library.path / "index").iterdir())
    segment_bytes = bytearray(segment_path.read_bytes())
    segment_bytes[len(segment_bytes) // 2] ^= 1
    segment_path.write_bytes(segment_bytes)

    assert [problem.path for problem in writable_library.check().mended] == [segment_path]
    assert writable_library.check().mended == []


@pytest.mark.parametrize("table", ["thumbnails", "frames_by_time", "contents", "files"])
@pytest.mark.slow
def test_check_recovers_a_database_with_a_corrupt_root_page(
    writable_library, library, archive, table
):
    writable_library.mark_distinct(archive / "photos/1.jpg", archive / "photos/2.jpg")
    initial_decisions = writable_library.decisions()
    writable_library.close()
    [(page_size,)] = fetch_rows(writable_library, "PRAGMA page_size")
    [(root_page,)] = fetch_rows(
        writable_library, f"SELECT rootpage FROM sqlite_schema WHERE name = '{table}'"
    )
    with (writable_library.path / "library.sqlite").open("r+b") as database_file:
        database_file.seek((root_page - 1) * page_size)
        database_file.write(b"\xa5" * page_size)
    with pytest.raises(LibraryError, match="resight check"):
        writable_library.search(archive / "films/1.mp4", start=1, end=3)

    report = writable_library.check()
    assert "run index again" in report.mended[0].cause
    assert (writable_library.path / "damaged.sqlite").exists()

    writable_library.index(archive)
    assert fetch_stored_frames(writable_library) == fetch_stored_frames(library)
    assert writable_library.decisions() == initial_decisions
    assert writable_library.search(archive / "photos/1.jpg")[0].score == 1


@pytest.mark.parametrize("lost_bytes", [4096, 30_000])
def test_check_recovers_a_truncated_database(small_library, photo_directory, lost_bytes):
    small_library.keep(photo_directory / "0.jpg")
    initial_frames = fetch_stored_frames(small_library)
    initial_decisions = small_library.decisions()
    small_library.close()
    database_path = small_library.path / "library.sqlite"
    os.truncate(database_path, database_path.stat().st_size - lost_bytes)
    with pytest.raises(LibraryError, match="resight check"):
        small_library.info()

    assert small_library.check().damaged == []

    small_library.index(photo_directory)
    assert fetch_stored_frames(small_library) == initial_frames
    assert small_library.decisions() == initial_decisions


@pytest.mark.parametrize("retained_bytes", [50, 60_000])
def test_damaged_cached_library_is_rebuilt_by_indexing(photo_directory, retained_bytes):
    with Library.for_folder(photo_directory) as library:
        library.index(photo_directory)
    os.truncate(library.path / "library.sqlite", retained_bytes)

    with Library.for_folder(photo_directory) as library:
        library.index(photo_directory)

        assert library.search(photo_directory / "1.jpg")[0].path.name == "1.jpg"


def test_check_does_not_modify_an_unrecoverable_database(writable_library):
    writable_library.close()
    database_path = writable_library.path / "library.sqlite"
    invalid_bytes = b"\xa5" * 9000
    database_path.write_bytes(invalid_bytes)

    with pytest.raises(LibraryError, match="from a backup"):
        writable_library.check()

    assert database_path.read_bytes() == invalid_bytes


def test_check_lists_missing_moved_and_modified_files_and_forgets_on_request(
    small_library, photo_directory, tmp_path
):
    small_library.keep(photo_directory / "0.jpg")
    destination = tmp_path / "new"
    shutil.copytree(photo_directory, destination, ignore=shutil.ignore_patterns("[12].jpg"))
    modified_path = save_image(tmp_path / "changed.jpg", generate_image(8))
    shutil.rmtree(photo_directory)
    small_library.index([destination, modified_path])
    save_image(modified_path, generate_image(9))

    report = small_library.check()
    assert report.gone == [photo_directory / "1.jpg", photo_directory / "2.jpg"]
    assert report.changed == [modified_path]
    assert [move.path for move in report.moved] == [
        photo_directory / "0.jpg",
        photo_directory / "video.mp4",
    ]
    assert small_library.files().total == 7

    small_library.check(forget=True)
    remaining_paths = {file.path for file in small_library.files().files}
    assert remaining_paths == {modified_path, *destination.iterdir()}
    assert small_library.decisions()[0].files[0].path == destination / "0.jpg"
