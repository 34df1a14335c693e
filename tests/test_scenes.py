"""The verdict `related` for other views of one scene, and the scene model behind it."""

from itertools import combinations

import cv2
import numpy as np
import pytest
from numpy.random import default_rng
from synthetic import generate_image, generate_view, render_form, save_image, save_video

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight import compare
from resight.features.registry import RECIPES
from resight.verification.classifier import load_thresholds
from resight.verification.scene_model import Appearance, load_scene_model

pytestmark = pytest.mark.usefixtures("single_core")


def test_views_without_common_pixels_are_related_in_search_and_compare(empty_library, tmp_path):
    left, middle, right = (
        save_image(tmp_path / f"{index}.jpg", generate_view(20, index)) for index in range(3)
    )
    # The same shapes in other colours are another scene.
    recoloured = save_image(tmp_path / "other.jpg", generate_view(20, 1)[..., [1, 2, 0]])
    empty_library.index([middle, right, recoloured])

    matches = empty_library.search(left)

    verdicts = {match.path: match.verdict for match in matches}
    assert verdicts == {middle: "related", right: "related", recoloured: "similar"}
    for match in matches[:2]:
        comparison = compare(left, match.path)
        assert (comparison.verdict, comparison.score) == ("related", pytest.approx(match.score))
    assert compare(right, left).verdict == "related"
    assert {match.verdict for match in empty_library.search(left, verify=False)} == {"similar"}


def test_common_blank_frames_neither_relate_videos_nor_hide_their_scene(empty_library, tmp_path):
    def save_recording(name, pixels):
        frames = [np.full_like(pixels, 16)] * 2 + [pixels] * 2
        return save_video(tmp_path / name, lambda time: frames[int(time)], 4, fps=2)

    same_scene = save_recording("same.mp4", generate_view(20, 1))
    other_scene = save_recording("other.mp4", generate_view(21, 1))
    empty_library.index([same_scene, other_scene])

    matches = empty_library.search(save_recording("query.mp4", generate_view(20, 0)))

    verdicts = {match.path: match.verdict for match in matches}
    assert verdicts == {same_scene: "related", other_scene: "similar"}


@pytest.mark.parametrize("generator_name", ["slides", "pages", "icons"])
def test_graphics_that_only_look_alike_are_not_related(empty_library, tmp_path, generator_name):
    create_renderer = HARD_NEGATIVE_GENERATORS[generator_name]
    query, *others = (
        save_image(
            tmp_path / f"{seed}.png", create_renderer(default_rng(seed), generate_image(seed))(None)
        )
        for seed in range(200, 204)
    )
    empty_library.index(others)

    assert [match.verdict for match in empty_library.search(query)] == ["similar"] * 3


def test_documents_and_blank_frames_are_graphics_and_photos_are_not():
    blank_frames = [np.full((90, 160, 3), colour, np.uint8) for colour in (0, 255, (0, 0, 200))]

    assert all(Appearance(pixels).is_graphic for pixels in (render_form("x", 600), *blank_frames))
    assert not any(Appearance(generate_image(seed)).is_graphic for seed in range(5))


def test_margin_bounds_hold_for_any_colours():
    model = load_scene_model(load_thresholds("fast"))
    images = [generate_image(seed) for seed in range(4)]
    grey_image = cv2.cvtColor(cv2.cvtColor(images[0], cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    frames = [Appearance(pixels) for pixels in (*images, grey_image)]

    for first, second in combinations(frames * 2, 2):
        margin = model.compute_margin(0.3, first, second)
        assert margin == pytest.approx(model.compute_margin(0.3, second, first))
        assert margin <= model.compute_max_margin(0.3, first)
        assert model.compute_min_similarity(margin) <= 0.3


def test_required_margins_grow_with_the_number_of_comparisons():
    model = load_scene_model(load_thresholds("fast"))

    assert 0 == model.compute_required_margin(1) < model.compute_required_margin(10_000)
    assert 0 < model.compute_cluster_margin(3) < model.compute_cluster_margin(100_000)


@pytest.mark.parametrize("recipe", RECIPES)
def test_equally_rare_similarities_have_equal_margins_in_every_recipe(recipe):
    frame = Appearance(generate_image(0))

    def compute_threshold_margins(thresholds):
        similarities = thresholds.min_frame_similarity, thresholds.min_related_similarity
        model = load_scene_model(thresholds)
        return [model.compute_margin(similarity, frame, frame) for similarity in similarities]

    expected = compute_threshold_margins(load_thresholds("fast"))
    assert compute_threshold_margins(load_thresholds(recipe)) == pytest.approx(expected)
