"""Tests for `Library.search`: ranking, temporal alignment and argument validation."""

import numpy as np
import pytest
from numpy.random import default_rng
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import MediaError, UsageError
from resight.media.opening import open_media
from resight.media.scaling import resize_pixels
from resight.training.augmentations import make_edit, paste_pixels

pytestmark = pytest.mark.usefixtures("single_core")

# The `library` fixture contains this video as 2.mp4.
render_reference = make_frame_renderer(2)


def get_segment_bounds(match):
    """Return one row per segment: query start, query end, reference start, reference end."""
    return np.array([[*segment.query, *segment.match] for segment in match.segments])


def test_half_size_crop_retrieves_source_image(library, tmp_path):
    query = save_image(tmp_path / "q.jpg", generate_image(5)[100:280, 200:440])

    matches = library.search(query)

    assert (matches[0].path.name, matches[0].kind, matches[0].segments) == ("5.jpg", "image", ())
    assert len(matches) == 10


def test_frame_retrieves_source_video_and_timestamp(library, tmp_path):
    query = save_image(tmp_path / "q.jpg", render_reference(10.2))

    match = library.search(query)[0]

    assert match.path.name == "2.mp4"
    assert get_segment_bounds(match)[0] == pytest.approx([0, 0, 10.2, 10.2], abs=1)


def test_video_query_retrieves_image_that_it_shows(library, tmp_path):
    query = save_video(tmp_path / "q.mp4", lambda t: generate_image(4 if 2 <= t < 4 else 77), 5)

    match = library.search(query)[0]

    assert match.path.name == "4.jpg"
    query_span = match.segments[0].query
    assert 1.5 <= query_span.start < query_span.end <= 4.5


def test_edited_excerpt_is_aligned_with_source(library, tmp_path):
    apply_edit = make_edit(["crop", "caption", "reencode"], default_rng(0))
    query = save_video(tmp_path / "q.mkv", lambda t: apply_edit(render_reference(t + 7.3)), 5)

    match = library.search(query)[0]

    assert match.path.name == "2.mp4"
    assert get_segment_bounds(match) == pytest.approx(np.array([[0, 5, 7.3, 12.3]]), abs=0.8)


@pytest.mark.parametrize("speed", [0.5, 2])
def test_retimed_excerpt_is_aligned_with_source(library, tmp_path, speed):
    duration = 6 / speed
    query = save_video(tmp_path / "q.mp4", lambda t: render_reference(4 + speed * t), duration)

    match = library.search(query)[0]

    assert get_segment_bounds(match) == pytest.approx(np.array([[0, duration, 4, 10]]), abs=0.8)


def test_start_and_end_trim_query_and_preserve_timestamps(library, archive):
    match = library.search(archive / "films/2.mp4", start=6, end=11)[0]

    assert get_segment_bounds(match) == pytest.approx(np.array([[6, 11, 6, 11]]), abs=0.5)


def test_single_file_library_distinguishes_copy_from_unrelated_image(empty_library, archive):
    empty_library.index(archive / "photos/1.jpg")

    [identical_match] = empty_library.search(archive / "photos/1.jpg")
    [unrelated_match] = empty_library.search(archive / "photos/2.jpg")

    assert (identical_match.verdict, identical_match.score) == ("copy", 1)
    assert unrelated_match.verdict == "similar"


@pytest.mark.slow
def test_long_static_video_does_not_displace_other_results(writable_library, tmp_path, archive):
    writable_library.index(
        save_video(tmp_path / "static.mp4", lambda _: generate_image(3), 150, fps=1)
    )

    matches = writable_library.search(archive / "photos/3.jpg")

    assert {match.path.name for match in matches[:2]} == {"3.jpg", "static.mp4"}
    assert len(matches) == 10


@pytest.mark.parametrize("options", [{"start": 5, "end": 5}, {"start": -1}, {"top": 0}])
def test_invalid_arguments_raise_usage_error(library, archive, options):
    with pytest.raises(UsageError):
        library.search(archive / "films/1.mp4", **options)


def test_start_beyond_end_of_video_reports_duration(library, archive):
    with pytest.raises(MediaError, match=r"18\.0 s long"):
        library.search(archive / "films/1.mp4", start=60)


def test_edited_excerpt_of_real_video_is_aligned_with_source(
    real_data_directory, empty_library, tmp_path
):
    empty_library.index([real_data_directory / "test/open", real_data_directory / "test/hd"])
    with open_media(real_data_directory / "test/open/car-detection.mp4") as source:
        source_frames = [frame.pixels for frame in source.iter_frames(rate=100)]
    source_fps = 12.5
    apply_edit = make_edit(["crop", "caption", "reencode"], default_rng(0))

    def render_excerpt(time):
        return apply_edit(source_frames[int((time + 14) * source_fps)])

    query = save_video(tmp_path / "q.mp4", render_excerpt, 5)

    match = empty_library.search(query)[0]

    assert match.path.name == "car-detection.mp4"
    assert get_segment_bounds(match) == pytest.approx(np.array([[0, 5, 14, 19]]), abs=1)


def test_every_real_format_sample_is_indexed(real_data_directory, empty_library):
    report = empty_library.index(real_data_directory / "test/formats")

    assert (report.added, report.skipped, report.partly_read) == (215, [], [])


def test_rotated_and_inset_copies_are_retrieved_with_unedited_copy(empty_library, tmp_path):
    directory = tmp_path / "media"
    variants = {
        "unedited": generate_image(1),
        "rotated": np.rot90(generate_image(1)),
        "inset": paste_pixels(
            generate_image(5), resize_pixels(generate_image(1), (240, 180)), 200, 30
        ),
    }
    for name, pixels in variants.items():
        save_image(directory / f"{name}.png", pixels)
    empty_library.index(directory)

    matches = empty_library.search(save_image(tmp_path / "q.jpg", generate_image(1)))

    assert {match.path.stem for match in matches if match.verdict == "copy"} == set(variants)


def test_every_source_of_grid_is_retrieved_with_repost_of_grid(writable_library, tmp_path):
    panels = [resize_pixels(generate_image(seed), (320, 240)) for seed in (2, 4, 7, 9)]
    grid = np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])])
    writable_library.index(save_image(tmp_path / "repost.jpg", grid))

    matches = writable_library.search(grid, verdict="copy")

    assert {match.path.stem for match in matches} == {"repost", "2", "4", "7", "9"}


def test_slide_boundaries_are_exact_when_frames_share_descriptor(empty_library, tmp_path):
    video = save_video(
        tmp_path / "slides.mp4", lambda time: generate_image(int(time // 4), 320, 180), 12
    )
    empty_library.index(video)
    assert empty_library.info().frames == 12

    [match] = empty_library.search(save_image(tmp_path / "slide.png", generate_image(1, 320, 180)))

    assert match.segments[0].match == pytest.approx((4, 8), abs=0.1)
