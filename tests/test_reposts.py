"""Tests for matching reposted videos: layouts, segment times and the verification source."""

import cv2
import numpy as np
import pytest
from synthetic import (
    generate_audio,
    generate_image,
    make_frame_renderer,
    remux_video,
    save_image,
    save_video,
)

from resight import Box, compare
from resight.media.scaling import resize_pixels
from resight.numerics.geometry import overlap
from resight.training.augmentations import paste_pixels

pytestmark = pytest.mark.usefixtures("single_core")

# The `library` fixture contains the first video as 2.mp4, and does not contain the second.
render_reference = make_frame_renderer(2)
render_unrelated = make_frame_renderer(9)


def add_caption(pixels):
    return cv2.putText(pixels.copy(), "WAIT FOR IT", (12, 60), 0, 0.8, (255, 255, 255), 2)


def render_excerpt(time):
    return render_reference(time + 6.4)


def render_portrait_crop(time):
    return add_caption(resize_pixels(render_excerpt(time)[:, 110:211], (180, 320)))


def render_split_screen(time):
    return np.hstack([render_unrelated(time)[:, :180], render_excerpt(time)[:, 70:250]])


def render_grid(time):
    top_row = np.hstack([render_unrelated(time), render_unrelated(time + 9)])
    bottom_row = np.hstack([render_unrelated(time + 20), render_excerpt(time)])
    return np.vstack([top_row, bottom_row])


def render_picture_in_picture(time):
    background = make_frame_renderer(9, size=(640, 360))(time)
    return paste_pixels(background, resize_pixels(render_excerpt(time), (224, 126)), 400, 16)


def render_zoom(time):
    transform = cv2.getRotationMatrix2D((150, 90), 0, 1 + 0.08 * time)
    return cv2.warpAffine(render_excerpt(time), transform, (320, 180))


def filter_copies(matches):
    return [match for match in matches if match.verdict == "copy"]


def get_segment_bounds(match):
    """Return one row per segment: query start, query end, reference start, reference end."""
    return np.array([[*segment.query, *segment.match] for segment in match.segments])


@pytest.mark.parametrize(
    "render_layout",
    [
        render_portrait_crop,
        render_split_screen,
        render_grid,
        render_picture_in_picture,
        render_zoom,
    ],
)
def test_repost_layout_is_copy_with_source_times(library, tmp_path, render_layout):
    query = save_video(tmp_path / "q.mp4", render_layout, 2.5)

    [match] = filter_copies(library.search(query))

    assert (match.path.name, match.verified) == ("2.mp4", "originals")
    assert get_segment_bounds(match) == pytest.approx(np.array([[0, 2.5, 6.4, 8.9]]), abs=0.25)
    assert "tilted" not in match.changes


@pytest.mark.parametrize(
    ("playback_rate", "expected_change"), [(0.25, "retimed"), (4, "retimed"), (-1, "reversed")]
)
def test_segment_reports_speed_direction_and_ascending_span(
    library, tmp_path, playback_rate, expected_change
):
    query = save_video(tmp_path / "q.mp4", lambda t: render_reference(5 + playback_rate * t), 3)

    [match] = filter_copies(library.search(query))

    [segment] = match.segments
    assert match.changes == (expected_change,)
    assert segment.speed == pytest.approx(abs(playback_rate), rel=0.1)
    assert segment.reversed == (playback_rate < 0)
    assert segment.match == pytest.approx(sorted((5, 5 + 3 * playback_rate)), abs=0.35)


def test_half_second_shots_of_montage_are_aligned(library, tmp_path):
    # Each shot is (video seed, start time in that video).
    shots = [(1, 4.2), (9, 0), (3, 13.3), (2, 7.5)]

    def render_montage(time):
        seed, start_time = shots[int(2 * time)]
        return make_frame_renderer(seed)(start_time + time % 0.5)

    query = save_video(tmp_path / "q.mp4", render_montage, 2)

    copies = filter_copies(library.search(query))

    assert {match.path.name: get_segment_bounds(match) for match in copies} == {
        "1.mp4": pytest.approx(np.array([[0, 0.5, 4.2, 4.7]]), abs=0.15),
        "3.mp4": pytest.approx(np.array([[1, 1.5, 13.3, 13.8]]), abs=0.15),
        "2.mp4": pytest.approx(np.array([[1.5, 2, 7.5, 8]]), abs=0.15),
    }


def test_half_second_shot_is_aligned_with_a_source_shorter_than_the_montage(tmp_path):
    def render_source(time):
        return make_frame_renderer(1)(4 + time / 4)

    def render_montage(time):
        shot_index = int(2 * time)
        if shot_index == 3:
            return render_source(time - 0.5)
        return make_frame_renderer(20 + shot_index)(time)

    source = save_video(tmp_path / "source.mp4", render_source, 3)
    montage = save_video(tmp_path / "montage.mp4", render_montage, 4)

    comparison = compare(montage, source)

    assert comparison.verdict == "copy"
    assert get_segment_bounds(comparison) == pytest.approx(np.array([[1.5, 2, 1, 1.5]]), abs=0.2)


def test_app_screenshot_is_copy_of_exact_frame(library, tmp_path):
    background = np.full((640, 340, 3), 30, np.uint8)
    screenshot = add_caption(paste_pixels(background, render_reference(10.5), 10, 150))

    [match] = filter_copies(library.search(save_image(tmp_path / "q.jpg", screenshot)))

    assert match.path.name == "2.mp4"
    assert match.moment == pytest.approx(10.5, abs=0.1)


def test_image_segment_covers_full_display_duration(tmp_path):
    still_pixels = generate_image(4, 320, 180)

    def render_frame(time):
        return still_pixels if 1.5 <= time < 7.5 else render_reference(time)

    video = save_video(tmp_path / "a.mp4", render_frame, 9)

    [segment] = compare(save_image(tmp_path / "q.jpg", still_pixels), video).segments

    assert segment.match == pytest.approx((1.5, 7.5), abs=0.1)


@pytest.mark.slow
def test_late_alteration_in_long_copy_reports_span_and_box(run_cli, tmp_path):
    render_original = make_frame_renderer(5, shot_seconds=10)

    def render_altered(time):
        if 71 <= time < 73:
            return paste_pixels(render_original(time), generate_image(8, 64, 46), 200, 30)
        return render_original(time)

    save_video(tmp_path / "b.mp4", render_original, 90, fps=4)
    save_video(tmp_path / "a.mp4", render_altered, 90, fps=4)

    [result] = run_cli("compare", "a.mp4", "b.mp4", "--json").json

    [alteration] = result["alterations"]
    assert result["verdict"] == "copy"
    assert result["changes"] == ["altered"]
    assert result["covered"] == pytest.approx([1, 1], abs=0.25 / 90)  # one frame
    assert alteration["span"] == pytest.approx([71, 73], abs=0.4)
    assert overlap(Box(*alteration["box"]), Box(200, 30, 64, 46)) > 0.5


def test_dubbed_copy_reports_different_audio(run_cli, tmp_path):
    silent_video = save_video(tmp_path / "silent.mp4", render_reference, 3)
    remux_video(silent_video, tmp_path / "a.mp4", [generate_audio(1, 3)])
    remux_video(silent_video, tmp_path / "b.mp4", [generate_audio(2, 3)])

    result = run_cli("compare", "a.mp4", "b.mp4")

    assert "Audio of A: different" in result.stdout


@pytest.mark.parametrize("original_state", ["missing", "replaced"])
def test_copy_is_verified_with_thumbnails_if_original_is_unavailable(
    empty_library, tmp_path, original_state
):
    original = save_video(tmp_path / "drive/a.mp4", render_reference, 9)
    empty_library.index(original.parent)
    if original_state == "missing":
        original.unlink()
    else:
        save_video(original, render_unrelated, 9)
    query = save_video(tmp_path / "q.mp4", lambda t: render_reference(t + 2.4), 5)

    [match] = empty_library.search(query)

    assert (match.verdict, match.verified, match.changes) == ("copy", "thumbnails", ())
    assert get_segment_bounds(match) == pytest.approx(np.array([[0, 5, 2.4, 7.4]]), abs=0.5)


def test_all_copies_are_verified_and_truncated_results_set_more_copies(empty_library, tmp_path):
    directory = tmp_path / "media"
    for offset in range(30):
        save_image(directory / f"{offset}.jpg", generate_image(1)[offset:, 30 - offset :])
    empty_library.index(directory)
    query = save_image(tmp_path / "q.png", generate_image(1))

    truncated_matches = empty_library.search(query, top=5)
    all_matches = empty_library.search(query, top=30)

    assert (len(filter_copies(truncated_matches)), truncated_matches.more_copies) == (5, True)
    assert (len(filter_copies(all_matches)), all_matches.more_copies) == (30, False)


def test_unverified_match_is_similar_and_scored_by_similarity(library, archive):
    query = archive / "photos/5.jpg"

    for box in (None, (150, 100, 200, 160)):
        match = library.search(query, box=box, verify=False)[0]
        assert (match.path.name, match.verdict, match.verified) == ("5.jpg", "similar", None)
    assert library.search(query, verify=False)[0].score > 0.99
