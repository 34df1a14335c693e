"""Tests for object search with a query box, and for vocabulary adaptation."""

import shutil

import numpy as np
import pytest
from synthetic import generate_image, save_image, save_video

from resight import Library, UsageError
from resight.media.scaling import resize_pixels
from resight.store.vector_index import VectorIndex
from resight.text import parse_box
from resight.training.augmentations import paste_pixels
from resight.vlad import overlap

pytestmark = pytest.mark.usefixtures("single_core")

OBJECT_PIXELS = generate_image(50, 200, 150)
QUERY_BOX = 40, 30, 200, 150
REFERENCE_BOX = 290, 280, 160, 120


def render_query():
    return paste_pixels(generate_image(60), OBJECT_PIXELS, *QUERY_BOX[:2])


@pytest.fixture
def query_path(tmp_path):
    """Return an image that shows the object at QUERY_BOX."""
    return save_image(tmp_path / "query.jpg", render_query(), quality=90)


@pytest.fixture
def reference_path(tmp_path):
    """Return a letterboxed image that shows the object at REFERENCE_BOX."""
    pixels = paste_pixels(generate_image(61), resize_pixels(OBJECT_PIXELS, (160, 120)), 290, 200)
    return save_image(tmp_path / "reference.jpg", np.pad(pixels, ((80, 80), (0, 0), (0, 0))))


def assert_object_is_located(library, query_path):
    best_match = library.search(query_path, box=QUERY_BOX)[0]
    assert best_match.path.name == "reference.jpg"
    assert overlap(best_match.box, REFERENCE_BOX) > 0.8


@pytest.mark.parametrize("recipe", ["fast", "accurate", "vlad"])
def test_small_object_is_located_before_and_after_adapt(
    tmp_path, archive, query_path, reference_path, recipe
):
    distractor_paths = sorted((archive / "photos").iterdir())[:4]
    with Library(tmp_path / "library", recipe=recipe) as library:
        library.index([reference_path, *distractor_paths])
        assert_object_is_located(library, query_path)

        library.adapt()

        assert_object_is_located(library, query_path)
        assert library.search(archive / "photos/1.jpg")[0].path.name == "1.jpg"


def test_box_is_in_original_pixels_of_large_query(writable_library, reference_path, tmp_path):
    writable_library.index(reference_path)
    large_query = save_image(tmp_path / "large.jpg", resize_pixels(render_query(), (2880, 2160)))
    scaled_box = [6 * coordinate for coordinate in QUERY_BOX]

    best_match = writable_library.search(large_query, box=scaled_box)[0]

    assert best_match.path == reference_path


def test_video_match_has_hit_for_every_second_with_object(writable_library, query_path, tmp_path):
    def render_frame(time):
        if 6 <= time < 12:
            return paste_pixels(generate_image(71), OBJECT_PIXELS, int(20 * time) - 100, 100)
        return generate_image(70 + int(time // 6))

    writable_library.index(save_video(tmp_path / "video.mp4", render_frame, 20, fps=4))

    best_match = writable_library.search(query_path, box=QUERY_BOX)[0]

    assert best_match.path.name == "video.mp4"
    assert [int(hit.time) for hit in best_match.hits] == list(range(6, 12))
    for hit in best_match.hits:
        assert overlap(hit.box, (20 * hit.time - 100, 100, 200, 150)) > 0.7
    assert [segment.match for segment in best_match.segments] == [pytest.approx((6, 12), abs=0.8)]


def test_video_query_uses_frame_at_start_time(writable_library, reference_path, tmp_path):
    def render_frame(time):
        return render_query() if time > 2 else generate_image(1)

    writable_library.index(reference_path)
    query_video = save_video(tmp_path / "q.mp4", render_frame, 4)

    best_match = writable_library.search(query_video, box=QUERY_BOX, start=3)[0]

    assert best_match.path == reference_path


def test_adapt_converges_without_reading_media(empty_library, archive, reference_path, tmp_path):
    photo_directory = shutil.copytree(archive / "photos", tmp_path / "photos")
    empty_library.index([photo_directory, reference_path])
    shutil.rmtree(photo_directory)

    first_report = empty_library.adapt()
    second_report = empty_library.adapt()

    assert (first_report.version, first_report.pictures, second_report.version) == (1, 13, 2)
    assert first_report.moved > 0.05
    assert second_report.moved == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("start", ["refit", "random"])
@pytest.mark.slow
def test_files_indexed_after_adapt_use_adapted_vocabulary(
    writable_library, reference_path, query_path, start
):
    initial_matches = writable_library.search(query_path)

    writable_library.adapt(start=start)
    # A search without a box uses the base vectors, which `adapt` does not change.
    assert writable_library.search(query_path) == initial_matches

    writable_library.index(reference_path)
    assert_object_is_located(writable_library, query_path)


def test_interrupted_adapt_leaves_results_unchanged(writable_library, query_path, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    initial_matches = writable_library.search(query_path, box=QUERY_BOX)
    monkeypatch.setattr(VectorIndex, "update_segments", raise_interrupt)

    with pytest.raises(KeyboardInterrupt):
        writable_library.adapt(start="refit")

    with Library(writable_library.path) as reopened_library:
        assert reopened_library.search(query_path, box=QUERY_BOX) == initial_matches


def test_adapt_replaces_tile_index_on_disk(empty_library, reference_path, query_path, tmp_path):
    distractor_directory = tmp_path / "distractors"
    for offset in range(210):
        patch = generate_image(1)[offset : offset + 9, offset : offset + 9]
        save_image(distractor_directory / f"{offset}.jpg", resize_pixels(patch, (99, 99)))
    empty_library.index([distractor_directory, reference_path])
    [initial_index_path] = empty_library.path.glob("index/cells-*")
    assert_object_is_located(empty_library, query_path)

    empty_library.adapt()

    [adapted_index_path] = empty_library.path.glob("index/cells-*")
    assert adapted_index_path != initial_index_path
    assert_object_is_located(empty_library, query_path)


def test_cli_adapts_and_searches_with_box(run_cli, writable_library, reference_path, query_path):
    library_option = "--library", writable_library.path
    run_cli("index", reference_path, *library_option)

    result = run_cli("adapt", *library_option)
    assert "32 centres moved" in result.stdout

    result = run_cli("search", query_path, "--box", "40,30,200,150", "--json", *library_option)
    best_match = result.json[0]["matches"][0]
    assert best_match["box"] == pytest.approx(list(REFERENCE_BOX), abs=8)
    assert best_match["hits"] == []

    result = run_cli("search", query_path, "--box", "900,0,50,50", *library_option, status=2)
    assert "480 x 360" in result.stderr


@pytest.mark.parametrize("text", ["1,2,30.5,4", "1 2 30.5 4", "[1, 2, 30.5, 4]", "1;2;30,5;4"])
def test_parse_box_accepts_common_separators(text):
    assert parse_box(text) == (1, 2, 30.5, 4)


@pytest.mark.parametrize("text", ["1,2,3", "1,2,30,5,4", "a,b,c,d", "1,2,nan,4"])
def test_parse_box_rejects_malformed_text(text):
    with pytest.raises(UsageError):
        parse_box(text)
