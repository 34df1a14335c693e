"""Indexing with semantic vectors, reading them, and the commands that maintain a library."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet
from semantic_media import IMAGE_DESCRIPTIONS, SHOT_SECONDS, VIDEO_SHOT_DESCRIPTIONS, draw_shape
from synthetic import save_image, save_video

from devtools.inspection import fetch_rows, fetch_semantic_vectors, fetch_stored_frames
from resight import Library, LibraryError, UsageError
from resight.features.semantic import embed_images, embed_texts
from resight.store.database import FORMAT_VERSION, Database
from resight.store.file_queries import SearchScope
from resight.store.shard import Shard
from resight.store.sharded_store import ShardedStore

pytestmark = pytest.mark.usefixtures("single_core", "semantic_model")

LIBRARIES_DIRECTORY = Path(__file__).parent / "libraries"


def open_store(*libraries):
    shards = [Shard(Database(library.path)) for library in libraries]
    return closing(ShardedStore(dict(enumerate(shards))))


def search_text(store, text, scope=None):
    """Return the file name and the time of the frame that is nearest to `text`."""
    scope = scope or SearchScope()
    with store.open_snapshot():
        best = next(store.search_semantic_frames(embed_texts([text]), 3, scope).iter_best_first())
        [files] = store.get_files_by_content([best.content_id], scope).values()
    return files[0].path.name, best.time


def execute_sql(library, statement):
    library.close()
    with closing(sqlite3.connect(library.path / "library.sqlite")) as connection, connection:
        connection.execute(statement)


def test_each_description_finds_its_image_or_shot(semantic_library):
    with open_store(semantic_library) as store:
        for description in IMAGE_DESCRIPTIONS:
            expected_name = description.replace(" ", "-") + ".png"
            assert search_text(store, f"a {description}") == (expected_name, 0)
        for shot_index, description in enumerate(VIDEO_SHOT_DESCRIPTIONS):
            name, seconds = search_text(store, f"a {description}")
            assert (name, seconds // SHOT_SECONDS) == ("shapes.mp4", shot_index)
        name, _ = search_text(store, "a red circle", SearchScope(kind="video"))
        assert name == "shapes.mp4"


def test_every_key_frame_has_the_vector_of_its_thumbnail(semantic_library):
    key_frame_ids = {id for (id,) in fetch_rows(semantic_library, "SELECT id FROM cells")}
    with open_store(semantic_library) as store, store.open_snapshot():
        [frames] = store.iter_semantic_frames()
        [expected] = embed_images([store.load_picture(int(frames.ids[-1])).pixels])
        np.testing.assert_allclose(store.get_semantic_mean(), frames.vectors.mean(0), atol=1e-6)

    assert key_frame_ids <= set(frames.ids.tolist())
    assert frames.vectors[-1] @ expected > 0.999
    info = semantic_library.info()
    assert (info.semantic, info.semantic_pending) == (True, 0)
    assert info.semantic_frames == len(frames.ids) < info.frames


@pytest.mark.parametrize("version", [1, 2])
def test_released_library_gains_vectors_without_its_media(version, run_cli, tmp_path):
    shutil.unpack_archive(LIBRARIES_DIRECTORY / f"format-{version}.tar.xz", tmp_path)
    library = Library(tmp_path / "library")
    initial_frames = fetch_stored_frames(library)
    with (
        open_store(library) as store,
        store.open_snapshot(),
        pytest.raises(UsageError, match="run: resight index --semantic --library"),
    ):
        store.require_semantic_vectors()

    [report] = run_cli("index", "--semantic", "--library", library.path, "--json").json

    rows = fetch_semantic_vectors(library)
    assert {path for path, _, _ in rows} == {b"/archive/film.mp4", b"/archive/photo.jpg"}
    assert (report["semantic_frames"], report["vanished"]) == (len(rows), [])
    assert fetch_stored_frames(library) == initial_frames
    assert library.info().format == FORMAT_VERSION


def test_library_remembers_the_option_and_removal_deletes_vectors(
    writable_semantic_library, tmp_path
):
    library = writable_semantic_library
    initial_rows = fetch_semantic_vectors(library)
    path = save_image(tmp_path / "new.png", draw_shape("yellow triangle"))
    reports = []

    assert library.index(path, progress=reports.append).semantic_frames == 1
    assert (reports[-1].done, reports[-1].total, reports[-1].unit) == (1, 1, "semantic vectors")
    assert library.index(path).semantic_frames == 0
    with open_store(library) as store:
        assert search_text(store, "a yellow triangle") == ("new.png", 0)

    library.remove(path)
    assert library.info().semantic_frames == len(initial_rows)


def test_watched_directory_gains_vectors(writable_semantic_library, tmp_path):
    save_image(tmp_path / "watched" / "new.png", draw_shape("yellow triangle"))
    with closing(writable_semantic_library.watch(tmp_path / "watched")) as reports:
        assert next(reports).semantic_frames == 1


@pytest.mark.slow
def test_recipe_without_cells_embeds_its_key_frames_on_a_torch_device(semantic_media, tmp_path):
    library = Library(tmp_path / "library", recipe="vlad-128", device="cpu:0")
    video = save_video(tmp_path / "star.mp4", lambda _: draw_shape("yellow star"), 3, fps=1)

    library.index([semantic_media / "images/red-circle.png", video], semantic=True)

    with open_store(library) as store:
        assert search_text(store, "a red circle") == ("red-circle.png", 0)
        assert search_text(store, "a yellow star") == ("star.mp4", 0)


def test_indexing_without_the_option_needs_no_semantic_model(photo_directory, tmp_path):
    program = f"""
import sys, resight
library = resight.Library({str(tmp_path / "library")!r})
library.index({str(photo_directory)!r})
library.search({str(photo_directory / "0.jpg")!r})
print(library.info().semantic, "sentencepiece" in sys.modules)
"""
    environment = os.environ | {"RESIGHT_CACHE": str(tmp_path / "cache")}

    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    assert output.split() == ["False", "False"]
    assert len(list((tmp_path / "cache" / "graphs").iterdir())) == 1  # the recipe's network


def test_killed_run_keeps_its_vectors_and_resumes(writable_semantic_library, semantic_library):
    library = writable_semantic_library
    expected_rows = fetch_semantic_vectors(semantic_library)
    execute_sql(library, "DELETE FROM semantic_vectors")
    command = [sys.executable, "-m", "resight", "index", "--semantic", "--library", library.path]

    with subprocess.Popen(command) as process:
        while process.poll() is None and not fetch_semantic_vectors(library):
            time.sleep(0.02)
        process.kill()

    stored_count = len(fetch_semantic_vectors(library))
    assert stored_count > 0
    assert library.check().damaged == []
    assert library.index().semantic_frames == len(expected_rows) - stored_count
    assert fetch_semantic_vectors(library) == expected_rows


def test_check_computes_a_damaged_vector_again(writable_semantic_library, semantic_library):
    library = writable_semantic_library
    execute_sql(
        library,
        """UPDATE semantic_vectors SET vector = x'00ff'
        WHERE content = (SELECT min(id) FROM contents WHERE kind = 'image')""",
    )

    report = library.check()

    assert [problem.cause for problem in report.mended] == ["some semantic vectors were damaged"]
    assert fetch_semantic_vectors(library) == fetch_semantic_vectors(semantic_library)
    assert library.check().mended == []


def test_merge_copies_vectors_and_computes_missing_ones(semantic_library, empty_library, tmp_path):
    plain_library = Library(tmp_path / "plain")
    plain_library.index(save_image(tmp_path / "new.png", draw_shape("yellow triangle")))
    reports = []

    empty_library.merge([semantic_library.path, plain_library.path], progress=reports.append)

    assert {report.total for report in reports if report.unit == "semantic vectors"} == {1}
    assert set(fetch_semantic_vectors(empty_library)) > set(
        fetch_semantic_vectors(semantic_library)
    )
    assert empty_library.info().semantic_pending == 0


def test_several_libraries_are_read_as_one(semantic_library, empty_library, tmp_path):
    empty_library.index(save_image(tmp_path / "new.png", draw_shape("yellow triangle")))
    with open_store(semantic_library, empty_library) as store:
        with store.open_snapshot():
            assert not store.has_semantic_vectors()
            with pytest.raises(UsageError, match=empty_library.path.name):
                store.require_semantic_vectors()

        empty_library.index(semantic=True)

        assert search_text(store, "a yellow triangle") == ("new.png", 0)
        assert search_text(store, "a red circle") == ("red-circle.png", 0)
        with store.open_snapshot():
            content_ids = np.hstack([block.content_ids for block in store.iter_semantic_frames()])
            frames = store.get_semantic_frames(content_ids[::-1].tolist())
            mean = store.get_semantic_mean()
    np.testing.assert_array_equal(frames.content_ids, content_ids)
    assert len(content_ids) == semantic_library.info().semantic_frames + 1
    np.testing.assert_allclose(mean, frames.vectors.mean(axis=0), atol=1e-6)


def test_export_has_a_column_of_semantic_vectors(semantic_library, tmp_path):
    semantic_library.export(tmp_path / "frames.parquet")

    rows = parquet.read_table(tmp_path / "frames.parquet").to_pylist()
    exported_rows = [row for row in rows if row["semantic_vector"] is not None]
    stored_rows = fetch_semantic_vectors(semantic_library)
    for row, (path, seconds, packed_vector) in zip(exported_rows, stored_rows, strict=True):
        codes = np.frombuffer(packed_vector, np.int8).astype(float)
        assert (row["path"], row["time"]) == (os.fsdecode(path), seconds)
        np.testing.assert_allclose(row["semantic_vector"], codes / np.linalg.norm(codes), atol=1e-6)


def test_vectors_of_another_model_are_refused(writable_semantic_library):
    library = writable_semantic_library
    execute_sql(library, "UPDATE settings SET value = 'other' WHERE name = 'semantic model'")
    with pytest.raises(LibraryError, match="of the model 'other'"):
        library.index(semantic=True)


def test_index_without_a_path_needs_the_option_and_a_library(run_cli, tmp_path):
    assert "PATH" in run_cli("index", status=2).stderr
    assert "No library" in run_cli("index", "--semantic", status=1).stderr
    assert not (tmp_path / ".resight").exists()
