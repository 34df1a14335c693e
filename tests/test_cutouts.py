"""Tests for finding the original of a figure that was cut out and pasted into another picture."""

import cv2
import numpy as np
import pytest
from synthetic import generate_image, save_image, save_video

from resight.media.scaling import resize_pixels
from resight.training.augmentations import paste_pixels
from resight.vlad import overlap

pytestmark = pytest.mark.usefixtures("single_core")

ORIGINAL_PIXELS = generate_image(7)  # the `library` fixture contains this image as 7.jpg
ORIGINAL_BOX = 120, 60, 240, 240
QUERY_BOX = 290, 170, 160, 160
# A polygon that touches all sides of the unit square. At QUERY_BOX it covers 10% of the query.
OUTLINE = np.array([(4, 0), (9, 1), (10, 5), (8, 7), (8, 10), (3, 9), (0, 7), (2, 4), (1, 1)]) / 10


def render_host(seed):
    """Return a scene of a few large shapes, which resembles no image in the library."""
    return resize_pixels(generate_image(seed)[:90, :120], (480, 360))


def render_composite(host_seed=70, is_mirrored=False):
    """Return host `host_seed` with the polygon in ORIGINAL_BOX pasted at QUERY_BOX."""
    x, y, width, height = ORIGINAL_BOX
    figure = resize_pixels(ORIGINAL_PIXELS[y : y + height, x : x + width], QUERY_BOX[2:])
    host = render_host(host_seed)
    pasted = paste_pixels(host, np.fliplr(figure) if is_mirrored else figure, *QUERY_BOX[:2])
    polygon = np.int32(OUTLINE * QUERY_BOX[2:] + QUERY_BOX[:2])
    mask = cv2.fillPoly(np.zeros_like(host), [polygon], (1, 1, 1))
    return np.where(mask, pasted, host)


@pytest.mark.parametrize(("host_seed", "is_mirrored"), [(70, False), (71, True), (72, False)])
def test_original_of_pasted_figure_is_first_and_has_region(library, host_seed, is_mirrored):
    best_match, *other_matches = library.search(render_composite(host_seed, is_mirrored))

    assert best_match.path.name == "7.jpg"
    assert best_match.verdict != "similar"
    assert overlap(best_match.region.in_query, QUERY_BOX) > 0.6
    assert overlap(best_match.region.in_match, ORIGINAL_BOX) > 0.6
    assert not any(match.region for match in other_matches)


def test_original_is_found_when_library_has_host_and_composite(writable_library, tmp_path):
    composite = render_composite(host_seed=70)
    save_image(tmp_path / "media" / "host.jpg", render_host(70))
    save_image(tmp_path / "media" / "repost.jpg", resize_pixels(composite, (400, 300)))
    writable_library.index(tmp_path / "media")

    matches = {match.path.name: match for match in writable_library.search(composite, top=3)}

    assert set(matches) == {"repost.jpg", "host.jpg", "7.jpg"}
    assert matches["repost.jpg"].region is None
    assert overlap(matches["7.jpg"].region.in_query, QUERY_BOX) > 0.6


def test_region_is_in_original_pixels_of_large_letterboxed_query(library, tmp_path):
    enlarged = resize_pixels(render_composite(), (1920, 1440))
    query = save_image(tmp_path / "q.jpg", np.pad(enlarged, ((300, 300), (0, 0), (0, 0))))

    region = library.search(query)[0].region

    assert overlap(region.in_query, (1160, 980, 640, 640)) > 0.6


def test_figure_from_video_reports_time_of_frame(empty_library, tmp_path):
    def render_frame(time):
        return ORIGINAL_PIXELS if 6 <= time < 12 else generate_image(8)

    empty_library.index(save_video(tmp_path / "slides.mp4", render_frame, 14, fps=2))

    [match] = empty_library.search(render_composite())

    assert match.verdict != "similar"
    assert overlap(match.region.in_match, ORIGINAL_BOX) > 0.6
    assert 6 <= match.segments[0].match.start < match.segments[0].match.end <= 12


@pytest.mark.parametrize(
    "pixels",
    [
        generate_image(70),
        np.full((200, 300, 3), 90, np.uint8),
        generate_image(70, 1600, 70),
        generate_image(70, 40, 30),
    ],
    ids=["unrelated", "blank", "panorama", "icon"],
)
def test_query_without_pasted_figure_has_no_region(library, pixels):
    matches = library.search(pixels)

    assert matches
    assert not any(match.region for match in matches)
