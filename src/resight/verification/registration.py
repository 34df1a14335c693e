"""Estimate rough transforms between two pictures, and crop a registration to a panel.

A transform is a (3, 3) homography between frame coordinates (see the package docstring). A
`Registration` is two pictures and their transform, and its `outline` is their overlap, or None if
that is implausible. A *panel* is one rectangle of a split screen or grid. A *grid* in a variable
name, as in `grid_to_query`, is the pixel grid of a resized picture.

There are three estimators:

- Orientation search compares the whole pictures in all eight combinations of mirroring and
  rotation by 90 degrees. It is the cheapest, and needs no texture.
- Keypoint matching finds crops, insets and any rotation.
- Template matching finds crops that have too little detail for keypoints.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area, to_grayscale
from resight.numerics.arrays import Floats, Mask, Pixels, l2_normalise
from resight.numerics.geometry import get_corners, project_points
from resight.records import Box
from resight.verification.canvas import (
    Canvas,
    Registration,
    build_pixel_to_frame_matrix,
    compute_local_mean,
    normalise_contrast,
)
from resight.verification.clip import Clip
from resight.verification.keypoints import REFINED_HYPOTHESIS_COUNT, fit_geometry

COARSE_AREA_PIXELS = 60 * 40  # small enough to compare hundreds of frames

_LOCAL_WINDOW_PIXELS = 9  # side of the window for local contrast and correlation
_ORIENTATION_SIDE_PIXELS = 32
_ORIENTATION_SIZE = _ORIENTATION_SIDE_PIXELS, _ORIENTATION_SIDE_PIXELS
_UPRIGHT_BONUS = 0.01  # of correlation, so that a symmetric picture is not reported as mirrored
_CONCLUSIVE_CORRELATION = 0.8  # if an orientation reaches this, no other estimator runs
_MIN_PLAUSIBLE_CORRELATION = 0.45
_MIN_INLIER_COUNT = 6
_CONCLUSIVE_INLIER_COUNT = 25
_CONCLUSIVE_INLIER_FRACTION = 0.2  # of the query's keypoints
_TEMPLATE_SCALES = 0.88 ** np.arange(5)  # relative to the largest template that fits
_MIN_TEMPLATE_AREA_PIXELS = COARSE_AREA_PIXELS / 5
_TRANSPOSE_MATRIX = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]], np.float64)

_MAX_COVERAGE_FOR_PANEL = 0.9  # if both pictures overlap more, a difference is an alteration
_MAX_AGREEMENT_FOR_PANEL = 0.8  # fraction of the textured pixels; with more, no crop is needed
_MIN_TEXTURED_ENERGY = 0.3  # sum of both contrast-normalised images' local mean squares
_MIN_AGREEMENT_IN_PANEL = 0.85  # fraction of all agreeing pixels that a panel must contain
_MIN_PANEL_CONCENTRATION = 0.1  # by which that fraction must exceed its fraction of the area
_MIN_PANEL_SIDE_PIXELS = 16


class ScoredTransform(NamedTuple):
    correlation: float
    matrix: Floats


def estimate_transforms(
    clips: tuple[Clip, Clip],
    query: Picture,
    target: Picture,
    use_orb: bool = False,
    conclusive_correlation: float = _CONCLUSIVE_CORRELATION,
) -> tuple[list[Floats], int]:
    """Return candidate transforms from `query` to `target`, and the number of keypoint inliers.

    `clips` are the clips of `query` and `target`, which cache keypoints. The inlier count is 0 if
    keypoints were not needed. `use_orb` selects ORB keypoints instead of SIFT. If an orientation
    reaches `conclusive_correlation`, no other estimator runs.
    """
    orientation = search_orientations(query, target)
    if orientation.correlation >= conclusive_correlation:
        return [orientation.matrix], 0

    transforms = []
    min_orientation_correlation = _MIN_PLAUSIBLE_CORRELATION
    keypoint_transform, inlier_count = match_keypoints(clips, query, target, use_orb)
    if inlier_count >= _MIN_INLIER_COUNT:
        transforms.append(keypoint_transform)
        min_orientation_correlation /= 2  # the keypoints show that the pictures are related
    if orientation.correlation >= min_orientation_correlation:
        transforms.append(orientation.matrix)
    if inlier_count < _CONCLUSIVE_INLIER_COUNT:
        crop = search_crops(query, target)
        if crop.correlation >= _MIN_PLAUSIBLE_CORRELATION:
            transforms.append(crop.matrix)
    overlapping_transforms = [
        matrix for matrix in transforms if Registration(matrix, query, target).outline is not None
    ]
    return overlapping_transforms, inlier_count


def build_full_frame_transform(query: Picture, target: Picture) -> Floats:
    """Return the transform that stretches the region of `query` onto the region of `target`."""
    grid_to_query = build_pixel_to_frame_matrix(_ORIENTATION_SIZE, query.region)
    grid_to_target = build_pixel_to_frame_matrix(_ORIENTATION_SIZE, target.region)
    return np.asarray(grid_to_target @ np.linalg.inv(grid_to_query))


def _build_mirror_matrix(width: int) -> Floats:
    """Return the transform that mirrors the pixel coordinates of an image of `width` pixels."""
    return np.array([[-1, 0, width - 1], [0, 1, 0], [0, 0, 1]], np.float64)


def _resize_and_normalise(pixels: Pixels, size: tuple[int, int]) -> Floats:
    grayscale = resize_pixels(to_grayscale(pixels), size).astype(np.float32)
    return normalise_contrast(grayscale, _LOCAL_WINDOW_PIXELS)


def search_orientations(query: Picture, target: Picture) -> ScoredTransform:
    """Return the best of the eight transforms that map the whole of `query` onto `target`."""
    query_image = _resize_and_normalise(query.pixels, _ORIENTATION_SIZE)
    target_vector = l2_normalise(_resize_and_normalise(target.pixels, _ORIENTATION_SIZE).ravel())
    mirror_matrix = _build_mirror_matrix(_ORIENTATION_SIDE_PIXELS)
    orientation_matrix: Floats = np.eye(3)
    candidates = []
    # Mirroring and transposing in turn visits all eight orientations.
    for step in range(8):
        correlation = float(l2_normalise(query_image.ravel()) @ target_vector)
        if step == 0:
            correlation += _UPRIGHT_BONUS
        candidates.append(ScoredTransform(correlation, orientation_matrix))
        if step % 2 == 0:
            query_image = np.fliplr(query_image)
            orientation_matrix = mirror_matrix @ orientation_matrix
        else:
            query_image = query_image.T
            orientation_matrix = _TRANSPOSE_MATRIX @ orientation_matrix
    best = max(candidates, key=lambda candidate: candidate.correlation)
    grid_to_query = build_pixel_to_frame_matrix(_ORIENTATION_SIZE, query.region)
    grid_to_target = build_pixel_to_frame_matrix(_ORIENTATION_SIZE, target.region)
    return best._replace(matrix=grid_to_target @ best.matrix @ np.linalg.inv(grid_to_query))


def search_crops(query: Picture, target: Picture) -> ScoredTransform:
    """Return the best transform under which either picture is a crop of the other."""
    candidates = list(_iter_template_matches(query, target))
    for correlation, target_to_query in _iter_template_matches(target, query):
        candidates.append(ScoredTransform(correlation, np.linalg.inv(target_to_query)))
    if not candidates:
        return ScoredTransform(0, np.eye(3))
    return max(candidates, key=lambda candidate: candidate.correlation)


def _iter_template_matches(inner: Picture, outer: Picture) -> Iterator[ScoredTransform]:
    """Yield the best transform from `inner` into `outer` at each scale, plain and mirrored."""
    outer_size = scale_size_to_area((outer.region.width, outer.region.height), COARSE_AREA_PIXELS)
    outer_image = _resize_and_normalise(outer.pixels, outer_size)
    grid_to_outer = build_pixel_to_frame_matrix(outer_size, outer.region)
    # Downscale once, so that each template is resized from a small image.
    inner_pixels = resize_pixels(to_grayscale(inner.pixels), (96, 96))
    max_scale = min(outer_size[0] / inner.region.width, outer_size[1] / inner.region.height)
    for scale in max_scale * _TEMPLATE_SCALES:
        width = round(scale * inner.region.width)
        height = round(scale * inner.region.height)
        if width * height < _MIN_TEMPLATE_AREA_PIXELS:
            return
        template = _resize_and_normalise(inner_pixels, (width, height))
        template_to_inner = build_pixel_to_frame_matrix((width, height), inner.region)
        inner_to_template = np.linalg.inv(template_to_inner)
        # The smaller a template is, the better it matches somewhere by chance: the penalty is three
        # standard deviations of the correlation of independent pixels.
        chance_correlation = 3 / (width * height) ** 0.5
        variants = (template, np.eye(3)), (np.fliplr(template), _build_mirror_matrix(width))
        for variant, template_to_variant in variants:
            correlations = cv2.matchTemplate(outer_image, variant, cv2.TM_CCOEFF_NORMED)
            _, correlation, _, (x, y) = cv2.minMaxLoc(correlations)
            template_to_grid = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]) @ template_to_variant
            matrix = grid_to_outer @ template_to_grid @ inner_to_template
            yield ScoredTransform(correlation - chance_correlation, matrix)


def match_keypoints(
    clips: tuple[Clip, Clip], query: Picture, target: Picture, use_orb: bool
) -> tuple[Floats, int]:
    """Return the transform that the keypoints support, and its inlier count, or 0 if none does."""
    query_clip, target_clip = clips
    query_keypoints = query_clip.get_keypoints(query, use_orb=use_orb)
    target_keypoints = target_clip.get_keypoints(target, use_orb=use_orb)
    refined_count = 1 if use_orb else REFINED_HYPOTHESIS_COUNT
    fit = fit_geometry(query_keypoints, target_keypoints, refined_count)
    inlier_count = fit.inlier_count if fit else 0
    mirror_matrix: Floats = np.eye(3)
    conclusive_count = max(
        _CONCLUSIVE_INLIER_COUNT, _CONCLUSIVE_INLIER_FRACTION * len(query_keypoints.positions)
    )
    if inlier_count < conclusive_count:
        mirrored_keypoints = query_clip.get_keypoints(query, mirrored=True, use_orb=use_orb)
        mirrored_fit = fit_geometry(mirrored_keypoints, target_keypoints, refined_count)
        if mirrored_fit and mirrored_fit.inlier_count > inlier_count:
            fit = mirrored_fit
            mirror_matrix = _build_mirror_matrix(query_keypoints.size[0])
    if fit is None:
        return np.eye(3), 0
    pixel_to_query = build_pixel_to_frame_matrix(query_keypoints.size, query.region)
    pixel_to_target = build_pixel_to_frame_matrix(target_keypoints.size, target.region)
    matrix = pixel_to_target @ fit.matrix @ mirror_matrix @ np.linalg.inv(pixel_to_query)
    return matrix, fit.inlier_count


def compute_correlation(pair: Registration, area: int = COARSE_AREA_PIXELS) -> float:
    """Return the correlation of `pair` on a canvas of `area` pixels, or -1 if it has no overlap."""
    if pair.outline is None:
        return -1.0
    return Canvas(pair, area).correlate_pair(pair)


def crop_to_panel(pair: Registration, clips: tuple[Clip, Clip]) -> Registration:
    """Crop each picture of `pair` to the panel that contains the agreeing pixels, if one does.

    The neighbouring panels of a split screen or grid then do not count as differences. `clips` are
    the clips of the query and the target. The transform is unchanged.
    """
    query_clip, target_clip = clips
    pair = _crop_target_to_panel(pair, target_clip)
    return _crop_target_to_panel(pair.swap_sides(), query_clip).swap_sides()


def _crop_target_to_panel(pair: Registration, target_clip: Clip) -> Registration:
    if pair.outline is None:
        return pair
    canvas = Canvas(pair, 4 * COARSE_AREA_PIXELS)
    if min(canvas.query_coverage, canvas.target_coverage) > _MAX_COVERAGE_FOR_PANEL:
        return pair
    query_image, target_image = (
        normalise_contrast(image, _LOCAL_WINDOW_PIXELS) for image in canvas.warp_pair(pair)
    )
    cross_energy = compute_local_mean(query_image * target_image, _LOCAL_WINDOW_PIXELS)
    total_energy = compute_local_mean(query_image**2 + target_image**2, _LOCAL_WINDOW_PIXELS)
    # At equal contrast, this means a local correlation above 0.5. The 0.05 excludes flat areas.
    is_agreeing = (4 * cross_energy > total_energy + 0.05) & canvas.mask
    is_textured = (total_energy > _MIN_TEXTURED_ENERGY) & canvas.mask
    if is_agreeing.sum() > _MAX_AGREEMENT_FOR_PANEL * is_textured.sum():
        return pair

    panel = _select_panel(target_clip.get_panels(pair.target.time), canvas, is_agreeing)
    if panel is None:
        return pair
    cropped_pair = pair._replace(target=pair.target.crop_to(panel))
    is_too_small = min(get_size(cropped_pair.target.pixels)) < _MIN_PANEL_SIDE_PIXELS
    return pair if cropped_pair.outline is None or is_too_small else cropped_pair


def _select_panel(panels: list[Box], canvas: Canvas, is_agreeing: Mask) -> Box | None:
    """Return the target's panel that holds the most agreeing pixels in the least area, if any."""
    scores: dict[Box, float] = {}
    for panel in panels:
        corners = project_points(canvas.target_to_canvas, get_corners(panel)).clip(0)
        (left, top), _, (right, bottom), _ = corners
        window = slice(round(top), round(bottom)), slice(round(left), round(right))
        agreement_fraction = is_agreeing[window].sum() / (is_agreeing.sum() + 1)
        area_fraction = canvas.mask[window].sum() / canvas.mask.sum()
        is_concentrated = area_fraction < agreement_fraction - _MIN_PANEL_CONCENTRATION
        if agreement_fraction > _MIN_AGREEMENT_IN_PANEL and is_concentrated:
            scores[panel] = 2 * agreement_fraction - area_fraction
    return max(scores, key=lambda panel: scores[panel], default=None)
