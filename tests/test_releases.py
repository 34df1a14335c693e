"""Libraries written by earlier releases open and migrate without loss.

`libraries/format-N.tar.xz` contains an adapted library of the files of `create_release_media`,
written by the release that introduced format N. From format 2, it also has a decision and an
exclusion. From format 3, it has semantic vectors, and its video has the audio
`generate_audio(1, 4)`.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from synthetic import (
    generate_audio,
    generate_image,
    make_frame_renderer,
    remux_video,
    save_image,
    save_video,
)

from devtools.inspection import fetch_rows, fetch_stored_frames
from resight import Library, LibraryError
from resight.store.database import FORMAT_VERSION
from resight.store.migrations import MIGRATIONS

pytestmark = pytest.mark.usefixtures("single_core")

LIBRARIES_DIRECTORY = Path(__file__).parent / "libraries"


def create_release_media(directory):
    save_image(directory / "photo.jpg", generate_image(1))
    save_video(directory / "film.mp4", make_frame_renderer(2), 4)
    (directory / "empty.png").touch()
    return directory


def unpack_library(name, directory):
    """Unpack `libraries/NAME.tar.xz` into `directory`, and return the path of its library."""
    shutil.unpack_archive(LIBRARIES_DIRECTORY / f"{name}.tar.xz", directory)
    return directory / "library"


def read_schema(library):
    """Return the sorted (name, SQL tokens) of the schema, so that whitespace is ignored."""
    definitions = fetch_rows(library, "SELECT name, sql FROM sqlite_schema")
    return sorted((name, (sql or "").split()) for name, sql in definitions)


@pytest.fixture
def format_1_library(tmp_path):
    """Yield a format 1 library with one "not a duplicate" decision in that format's table."""
    library_path = unpack_library("format-1", tmp_path)
    with closing(sqlite3.connect(library_path / "library.sqlite")) as connection, connection:
        connection.execute("INSERT INTO distinct_pairs SELECT min(sha256), max(sha256) FROM items")
    with Library(library_path) as library:
        yield library


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_library_opens_with_all_its_data(version, tmp_path, request):
    if version > 2:
        request.getfixturevalue("semantic_model")
    library_path = unpack_library(f"format-{version}", tmp_path)
    media_directory = create_release_media(tmp_path / "media")

    with Library(library_path) as library:
        info = library.info()
        assert (info.images, info.videos, info.adapted, len(info.skipped)) == (1, 1, True, 1)
        if version > 1:
            assert len(library.decisions()) == 1
            assert info.excluded == {"/archive": ["*.gif"]}
        assert len(fetch_stored_frames(library)) == info.frames == 5

        for name in ("photo.jpg", "film.mp4"):
            best_match = library.search(media_directory / name)[0]
            assert (best_match.path, best_match.verdict) == (Path("/archive", name), "copy")
        box = 100, 80, 220, 180
        box_match = library.search(media_directory / "photo.jpg", box=box)[0]
        assert box_match.box == pytest.approx(box, abs=20)

        assert library.index(save_image(tmp_path / "new.jpg", generate_image(3))).added == 1


def test_format_3_library_is_searched_by_audio_and_by_text(tmp_path, semantic_model):
    silent_video = save_video(tmp_path / "silent.mp4", make_frame_renderer(9), 4)
    query = remux_video(silent_video, tmp_path / "query.mp4", [generate_audio(1, 4)])

    with Library(unpack_library("format-3", tmp_path)) as library:
        [audio_match] = [match for match in library.search(query) if match.audio_segments]
        assert audio_match.path.name == "film.mp4"
        assert len(library.search(text="coloured shapes")) == 2


def test_trained_format_1_library_returns_the_released_scores_before_and_after_migration(tmp_path):
    # The archive also contains query.mp4, and answers.json with the release's scores for it.
    library_path = unpack_library("format-1-trained", tmp_path)
    scores_by_similarity = json.loads((tmp_path / "answers.json").read_text())

    with Library(library_path) as library:
        for version in (1, FORMAT_VERSION):
            info = library.info()
            assert (info.format, info.adapted, info.encoder) == (version, True, "trained")
            [decision] = library.decisions()
            assert {file.path.name for file in decision.files} == {"0-0.mp4", "1-0.mp4"}
            for similarity, expected_scores in scores_by_similarity.items():
                matches = library.search(tmp_path / "query.mp4", similarity=similarity, top=16)
                scores = {match.path.name: match.score for match in matches}
                assert scores == pytest.approx(expected_scores, abs=5e-3)
            assert library.check().damaged == []
            library.index([])  # the first write migrates the library

        library.undo_training()
        assert library.info().encoder == "none"


def test_first_write_migrates_format_1_to_the_current_schema(format_1_library, library):
    initial_frames = fetch_stored_frames(format_1_library)
    initial_decisions = format_1_library.decisions()
    assert {file.path.name for file in initial_decisions[0].files} == {"photo.jpg", "film.mp4"}
    assert format_1_library.info().format == 1

    format_1_library.index([])

    assert format_1_library.info().format == FORMAT_VERSION
    assert fetch_stored_frames(format_1_library) == initial_frames
    assert format_1_library.decisions() == initial_decisions
    assert read_schema(format_1_library) == read_schema(library)


def test_failed_migration_is_rolled_back(format_1_library, monkeypatch):
    initial_schema = read_schema(format_1_library)
    initial_decisions = format_1_library.decisions()
    monkeypatch.setitem(MIGRATIONS, 1, MIGRATIONS[1] + "SELECT no_such_function();")

    with pytest.raises(LibraryError):
        format_1_library.index([])

    assert read_schema(format_1_library) == initial_schema
    assert format_1_library.decisions() == initial_decisions
    assert format_1_library.info().format == 1


def test_read_only_format_1_library_is_read_and_merged_without_migration(
    format_1_library, run_cli_unprivileged
):
    database_path = format_1_library.path / "library.sqlite"
    initial_bytes = database_path.read_bytes()
    database_path.chmod(0o444)
    format_1_library.path.chmod(0o555)

    [[decision]] = run_cli_unprivileged("decisions", "--library", "library", "--json").json
    assert decision["kind"] == "not a duplicate"
    assert (
        run_cli_unprivileged("duplicates", "--library", "library", "--json").json[0]["groups"] == []
    )

    run_cli_unprivileged("merge", "library")
    assert run_cli_unprivileged("decisions", "--json").json == [[decision]]
    assert database_path.read_bytes() == initial_bytes
