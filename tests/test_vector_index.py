"""Tests of the vector index segments: merging, compression, checksums and rebuilding."""

import os
from unittest.mock import Mock

import numpy as np
import pytest
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.inspection import to_comparable_json
from resight import Box, Library
from resight.files.file_state import FileState
from resight.numerics.arrays import l2_normalise, pack_vectors
from resight.store import index_segments, segment_files, vector_index
from resight.store.catalogue import Catalogue, MediaMetadata
from resight.store.database import Database
from resight.store.file_queries import SearchScope
from resight.store.frame_chunks import FrameChunk, PackedFrame, insert_chunk
from resight.store.index_maintenance import update_indexes
from resight.store.semantic_vectors import insert_semantic_vectors
from resight.store.shard import Shard

pytestmark = pytest.mark.usefixtures("single_core")

DIMENSIONS = 768
NEIGHBOUR_COUNT = 10
# The layout of `large_database`.
VIDEO_COUNT = 100
FRAMES_PER_VIDEO = 200
DIRECTORY_COUNT = 10


def add_video(database, path, vectors):
    """Store a video at `path` with one frame per row of `vectors`, without any media file."""
    catalogue = Catalogue(database)
    content_id = catalogue.get_or_create_content(path.encode().ljust(32))
    frames = [
        PackedFrame(time, packed_vector, Box(0, 0, 1, 1), b"", None)
        for time, packed_vector in enumerate(pack_vectors(vectors))
    ]
    insert_chunk(database, content_id, FrameChunk(0, frames))
    catalogue.record_file(FileState(path, 1, "1 1 1", "0"), content_id)
    catalogue.publish_content(content_id, MediaMetadata("video", 1, 1, len(frames), None, None))


def search_frames(database, query_vectors, directory=None):
    with database.open_snapshot():
        return Shard(database).search_frames(query_vectors, NEIGHBOUR_COUNT, SearchScope(directory))


def get_segment_sizes(database):
    """Return the size in bytes of each segment file of the frame index, by file name."""
    return {path.name: path.stat().st_size for path in database.directory.glob("index/frames-*")}


@pytest.fixture
def small_segment_limits(monkeypatch):
    monkeypatch.setattr(index_segments, "MAX_EXACT_SEGMENT_ELEMENTS", 1000 * DIMENSIONS)
    monkeypatch.setattr(index_segments, "MAX_SEGMENT_ELEMENTS", 8000 * DIMENSIONS)
    monkeypatch.setattr(index_segments, "ALWAYS_VERIFIED_MAX_BYTES", 1000)
    monkeypatch.setattr(vector_index, "SCANNED_CODES", 8000)


@pytest.fixture
def large_database(small_segment_limits, tmp_path):
    """Return a database of 20,000 vectors in 300 clusters, and the vectors in frame id order."""
    rng = np.random.default_rng(0)
    cluster_centres = rng.normal(size=(300, DIMENSIONS))
    cluster_indices = rng.integers(300, size=VIDEO_COUNT * FRAMES_PER_VIDEO)
    noise = rng.normal(size=(len(cluster_indices), DIMENSIONS))
    vectors = l2_normalise(cluster_centres[cluster_indices] + noise).astype(np.float32)
    database = Database(tmp_path / "large")
    with database.open_writer(create={}):
        for index, video_vectors in enumerate(np.split(vectors, VIDEO_COUNT)):
            add_video(database, f"/{index % DIRECTORY_COUNT}/{index}.mp4", video_vectors)
        update_indexes(database)
    return database, vectors


@pytest.mark.slow
def test_segments_merge_and_shrink_without_losing_frames(empty_library, tmp_path):
    videos = [
        save_video(tmp_path / f"{seed}.mp4", make_frame_renderer(seed, 70, (96, 54)), 140, fps=1)
        for seed in (11, 12, 13)
    ]

    def is_retrieved(video):
        return empty_library.search(video, start=80, end=83, verify=False)[0].path == video

    for video in videos:
        empty_library.index(video)

    [segment_path] = empty_library.path.glob("index/frames-*")
    merged_size = segment_path.stat().st_size
    assert [is_retrieved(video) for video in videos] == [True, True, True]

    empty_library.remove(videos[1])

    [segment_path] = empty_library.path.glob("index/frames-*")
    assert segment_path.stat().st_size == pytest.approx(2 / 3 * merged_size, rel=0.05)
    assert [is_retrieved(video) for video in videos] == [True, False, True]


@pytest.mark.parametrize("corruption", ["delete", "truncate", "reverse"])
@pytest.mark.slow
def test_missing_or_corrupt_segment_is_rebuilt(empty_library, long_video, corruption):
    empty_library.index(long_video)
    expected_matches = empty_library.search(long_video, start=200, end=204)
    [segment_path] = empty_library.path.glob("index/frames-*")
    original_bytes = segment_path.read_bytes()
    head, tail = original_bytes[:999], original_bytes[999:]
    segment_path.unlink()
    if corruption == "truncate":
        segment_path.write_bytes(head)
    elif corruption == "reverse":
        segment_path.write_bytes(head + tail[::-1])

    with Library(empty_library.path) as reopened_library:
        assert reopened_library.search(long_video, start=200, end=204) == expected_matches

    assert segment_path.read_bytes() == original_bytes


@pytest.mark.parametrize("directory_index", [None, 3])
def test_large_index_is_compressed_and_matches_exhaustive_search(large_database, directory_index):
    database, vectors = large_database
    assert sum(get_segment_sizes(database).values()) < 0.35 * vectors.size
    noise = 0.03 * np.random.default_rng(1).normal(size=(21, DIMENSIONS))
    queries = l2_normalise(vectors[::999] + noise)
    exact_similarities = queries @ vectors.T
    directory = None
    if directory_index is not None:
        directory = f"/{directory_index}"
        video_indices = np.arange(len(vectors)) // FRAMES_PER_VIDEO
        exact_similarities[:, video_indices % DIRECTORY_COUNT != directory_index] = -1

    results = [
        search_frames(database, query[None].astype(np.float32), directory) for query in queries
    ]

    vector_indices = np.vstack([result.ids for result in results]) - 1  # frame ids start at 1
    similarities = np.vstack([result.similarities for result in results])
    expected_similarities = np.take_along_axis(exact_similarities, vector_indices, 1)
    assert similarities == pytest.approx(expected_similarities, abs=2e-3)
    cutoff_similarities = np.sort(exact_similarities)[:, [-NEIGHBOUR_COUNT]]
    recall = np.mean(expected_similarities >= cutoff_similarities - 1e-3)
    assert recall >= 0.95


def test_adding_and_removing_file_does_not_rebuild_large_segments(large_database):
    database, vectors = large_database
    initial_sizes = get_segment_sizes(database)

    with database.open_writer():
        add_video(database, "/new.mp4", -vectors[:150])
        Catalogue(database).remove_path("/0/0.mp4")
        Catalogue(database).drop_unused_contents()
        update_indexes(database)

    assert len(initial_sizes) == 3 and initial_sizes.items() < get_segment_sizes(database).items()
    added_frame_id = 20_008
    assert search_frames(database, -vectors[7:8]).ids[0, 0] == added_frame_id
    removed_frame_id = 8
    neighbours = search_frames(database, vectors[7:8]).iter_best_first()
    assert removed_frame_id not in [neighbour.frame_id for neighbour in neighbours]


def test_large_segment_is_checksummed_only_after_modification(large_database, monkeypatch):
    database, vectors = large_database
    queries = vectors[:5]
    compute_checksum = Mock(wraps=segment_files._compute_checksum)
    monkeypatch.setattr(segment_files, "_compute_checksum", compute_checksum)

    expected_ids = search_frames(database, queries).ids
    assert compute_checksum.call_count == 0

    segment_path = database.directory / "index" / min(get_segment_sizes(database))
    segment_path.write_bytes(segment_path.read_bytes()[::-1])
    os.utime(segment_path, (1, 1))
    assert np.array_equal(search_frames(database, queries).ids, expected_ids)
    assert compute_checksum.call_count == 1

    with database.open_writer():
        update_indexes(database)
    compute_checksum.reset_mock()
    search_frames(database, queries)
    assert compute_checksum.call_count == 0


@pytest.mark.slow
def test_compressed_index_returns_same_matches_as_exact_index(
    library, archive, tmp_path, monkeypatch
):
    searches = [
        (save_image(tmp_path / "q.png", generate_image(4)[40:, 30:]), {}),
        (archive / "photos/7.jpg", {"box": (150, 100, 200, 160)}),
        (archive / "photos/7.jpg", {"box": (150, 100, 200, 160), "kind": "image"}),
        (archive / "films/2.mp4", {"start": 4, "end": 9, "similarity": "cosine"}),
    ]

    def run_searches(target_library):
        return [
            to_comparable_json(target_library.search(query, top=1, **options))
            for query, options in searches
        ]

    expected = run_searches(library)
    monkeypatch.setattr(index_segments, "MAX_EXACT_SEGMENT_ELEMENTS", 0)

    # The library has too few rows for a segment file, so each search indexes them in memory.
    with Library(library.path) as compressed_library:
        results = run_searches(compressed_library)

    assert results == expected


@pytest.mark.parametrize("row_count", [400, 3000], ids=["exact", "compressed"])
def test_semantic_vectors_are_found_if_older_frames_gain_them_later(
    row_count, small_segment_limits, tmp_path
):
    # As in the real model, all vectors share one large element and so are similar.
    vectors = np.random.default_rng(0).normal(size=(row_count, DIMENSIONS)).astype(np.float32)
    vectors[:, 0] += 50
    vectors = l2_normalise(vectors)
    rows = list(enumerate(pack_vectors(vectors), 1))
    database = Database(tmp_path / "library")
    with database.open_writer(create={}):
        add_video(database, "/video.mp4", vectors[:, :8])
        for part in (rows[row_count // 2 :], rows[: row_count // 2]):
            insert_semantic_vectors(database, part)
            update_indexes(database)

    with database.open_snapshot():
        neighbours = Shard(database).search_semantic_frames(vectors[::20], 1, SearchScope())

    assert neighbours.ids.ravel().tolist() == list(range(1, row_count + 1, 20))
    np.testing.assert_allclose(neighbours.similarities, 1, atol=0.005)
    assert len(list(database.directory.glob("index/semantic_vectors-*"))) == 1


def test_query_far_from_all_semantic_vectors_finds_its_nearest(
    small_segment_limits, monkeypatch, tmp_path
):
    monkeypatch.setattr(vector_index, "SCANNED_CODES", 1_000_000)
    monkeypatch.setattr(vector_index, "_UNWHITENED_RERANKED_CANDIDATES", 60)
    # Images share one direction, and texts another.
    rng = np.random.default_rng(0)
    image_offset, text_offset = 3 * rng.normal(size=(2, DIMENSIONS))
    vectors = l2_normalise(rng.normal(size=(3000, DIMENSIONS)) + image_offset).astype(np.float32)
    queries = l2_normalise(rng.normal(size=(20, DIMENSIONS)) + text_offset).astype(np.float32)
    database = Database(tmp_path / "library")
    with database.open_writer(create={}):
        add_video(database, "/video.mp4", vectors[:, :8])
        insert_semantic_vectors(database, enumerate(pack_vectors(vectors), 1))
        update_indexes(database)

    shard = Shard(database)
    with database.open_snapshot():
        recalls = [
            np.isin(
                np.argsort(vectors @ query)[-NEIGHBOUR_COUNT:] + 1,
                shard.search_semantic_frames(query[None], NEIGHBOUR_COUNT, SearchScope()).ids,
            ).mean()
            for query in queries
        ]

    assert np.mean(recalls) > 0.8
