"""Searching several libraries as shards, merging libraries, and exporting vectors."""

import os
import shutil

import numpy as np
import pytest
from pyarrow import parquet
from synthetic import generate_image, save_image

from devtools.inspection import fetch_stored_frames, to_comparable_json
from resight import Library, LibraryError, Shards, UsageError
from resight.features.registry import load_recipe


@pytest.mark.xdist_group("shards")
def test_shards_return_the_same_results_as_one_library(sharded_media):
    image_query, _ = sharded_media.searches[0]
    with Shards([shard.path for shard in sharded_media.shards]) as shards:
        for (query, options), expected in zip(
            sharded_media.searches, sharded_media.expected_matches, strict=True
        ):
            assert to_comparable_json(shards.search(query, **options)) == expected
        assert to_comparable_json(shards.duplicates()) == sharded_media.duplicates
        for match in shards.search(image_query):
            assert shards.file(match.id).path == match.path
            assert shards.thumbnail(match.id).startswith(b"\xff\xd8")


@pytest.mark.xdist_group("shards")
def test_only_query_commands_accept_several_libraries(sharded_media, run_cli):
    image_query, _ = sharded_media.searches[0]
    library_options = []
    for shard in sharded_media.shards:
        library_options += ["--library", shard.path]

    [search] = run_cli("search", image_query, *library_options, "--json", "--html", "r.html").json
    assert to_comparable_json(search["matches"]) == sharded_media.expected_matches[0]

    result = run_cli("info", *library_options, status=2)
    assert "Only search, duplicates" in result.stderr

    result = run_cli("duplicates", *library_options, "--library", "absent", status=1)
    assert "No library at" in result.stderr


@pytest.mark.xdist_group("shards")
def test_merged_library_equals_one_that_indexed_every_file(sharded_media, run_cli, tmp_path):
    image_query, _ = sharded_media.searches[0]
    shard_paths = [shard.path for shard in sharded_media.shards]
    initial_shard_rows = [fetch_stored_frames(shard) for shard in sharded_media.shards]

    [report] = run_cli("merge", *shard_paths, "--library", "merged", "--json").json

    assert (report["added"], report["unchanged"]) == (sharded_media.full_library.files().total, 1)
    with Library(tmp_path / "merged") as merged:
        assert fetch_stored_frames(merged) == fetch_stored_frames(sharded_media.full_library)
        assert to_comparable_json(merged.search(image_query)) == sharded_media.expected_matches[0]
        assert merged.merge(shard_paths).added == 0
        assert merged.index(sharded_media.directory).added == 0
    assert [fetch_stored_frames(shard) for shard in sharded_media.shards] == initial_shard_rows


def test_libraries_with_different_vocabularies_can_be_searched_and_merged(
    writable_library, archive, empty_library, tmp_path
):
    image_path = save_image(tmp_path / "other.jpg", generate_image(40))
    empty_library.index(image_path)
    writable_library.adapt(start="refit")
    with Shards([empty_library.path, writable_library.path]) as shards:
        for query in (image_path, archive / "photos/3.jpg"):
            assert shards.search(query, box=(100, 80, 220, 180))[0].path == query

    writable_library.close()
    reference_library = Library(shutil.copytree(writable_library.path, tmp_path / "reference"))
    writable_library.merge(empty_library.path)
    reference_library.index(image_path)
    assert fetch_stored_frames(writable_library) == fetch_stored_frames(reference_library)


def test_merge_keeps_decisions_and_the_newer_file_at_a_conflicting_path(photo_directory, tmp_path):
    older_library = Library(tmp_path / "older")
    newer_library = Library(tmp_path / "newer")
    merged = Library(tmp_path / "merged")
    crop_path = save_image(photo_directory / "crop.jpg", generate_image(0)[20:])
    older_library.index(photo_directory)
    older_library.mark_distinct(photo_directory / "0.jpg", crop_path)
    conflicting_path = save_image(photo_directory / "1.jpg", generate_image(50))
    newer_library.index(conflicting_path)

    assert merged.merge([older_library.path, newer_library.path]).skipped == []
    report = merged.merge(older_library.path)
    assert [problem.path for problem in report.skipped] == [conflicting_path]
    assert merged.search(conflicting_path)[0].score == 1

    [decision] = merged.decisions()
    assert decision.files == older_library.decisions()[0].files
    assert merged.duplicates().versions == []
    merged.undo_decision(decision.id)
    assert len(merged.duplicates().versions) == 1


def test_libraries_with_different_recipes_cannot_be_combined(library, tmp_path):
    image_path = save_image(tmp_path / "a.png", generate_image(1, 96, 64))
    with Library(tmp_path / "vlad", recipe="vlad") as vlad_library:
        vlad_library.index(image_path)

    with pytest.raises(UsageError, match="two recipes"):
        Shards([library.path, vlad_library.path]).search(image_path)
    with pytest.raises(UsageError, match="two recipes"):
        Library(tmp_path / "merged").merge([library.path, vlad_library.path])
    with pytest.raises(LibraryError, match="No library"):
        Library(tmp_path / "merged").merge([library.path, tmp_path / "absent"])
    assert not (tmp_path / "merged").exists()


def test_export_writes_path_time_and_vector_of_each_frame(
    writable_library, archive, run_cli, tmp_path
):
    non_utf8_path = save_image(tmp_path / os.fsdecode(b"caf\xe9.png"), generate_image(60))
    writable_library.index(non_utf8_path)

    assert "67 rows" in run_cli("export", "a.parquet", "--library", writable_library.path).stdout

    rows = parquet.read_table(tmp_path / "a.parquet").to_pylist()
    video_rows = [row for row in rows if row["path"] == str(archive / "films/2.mp4")]
    assert [int(row["time"]) for row in video_rows] == list(range(18))
    [image_row] = [row for row in rows if row["path"].endswith(r"caf\xe9.png")]
    assert writable_library.file(image_row["id"]).path == non_utf8_path
    expected_vector = load_recipe().embed_image(generate_image(60))
    assert np.dot(image_row["vector"], expected_vector) == pytest.approx(1, abs=1e-3)
    with pytest.raises(UsageError, match="exists"):
        writable_library.export(non_utf8_path)
