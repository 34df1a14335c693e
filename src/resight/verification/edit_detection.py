"""Describe the edits that turn a match into the query, once the two are known to be copies.

A *change* names an edit of the geometry or timing, such as "cropped". An *alteration* is a box and
a span in which the query shows something that the match does not, such as a caption.
"""

from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

from resight.numerics.arrays import Floats, Mask
from resight.numerics.geometry import compute_bounding_box, get_corners, overlap, project_points
from resight.records import IMAGE_SPAN, Alteration, Box, Change, Overlay, Segment, Span
from resight.verification.agreement_maps import PATCH_SIZE, AgreementMaps
from resight.verification.canvas import Canvas, Registration
from resight.verification.clip import Clip
from resight.verification.colour_alterations import compute_recoloured_mask
from resight.verification.frame_matching import are_transforms_alike
from resight.verification.refinement import refine_registration
from resight.verification.spatial_features import compute_median_features, measure_geometry
from resight.verification.transform_tracking import subsample_pairs

_MIN_UNCROPPED_COVERAGE = 0.93
_MIN_INNER_COVERAGE = 0.7  # a picture that is tilted within its own frame keeps more
_TILT_THRESHOLD_DEGREES = 1.5
_PERSPECTIVE_THRESHOLD = 0.04  # of the "perspective" feature
_STRETCH_THRESHOLD = 0.08  # of the "stretch" feature
_GAP_THRESHOLD_SECONDS = 0.7  # a longer gap between segments is a change
_ALTERATION_INTERVAL_SECONDS = 0.25  # between the frame pairs that are inspected
_IMAGE_AREA_PIXELS = 256 * 192
_VIDEO_AREA_PIXELS = 192 * 128
_MIN_ALTERED_FRACTION = 0.003  # of the canvas
_MIN_ALTERED_RESIDUAL = 5.0  # in units of noise
_MAX_ALTERED_CORRELATION = 0.75
_MIN_FAITHFUL_CORRELATION = 0.88  # of three quarters of the textured patches
_MIN_FAINT_DETAIL_GREY_LEVELS = 3.0
_MAX_FAINT_CORRELATION = 0.55
_NEGLIGIBLE_REFINEMENT = 0.002  # of the overlap's diagonal: under half a pixel of the canvas
_CANVAS_BORDER_PIXELS = 2  # the width that `Canvas.mask` excludes


def detect_geometric_changes(pairs: list[Registration]) -> list[Change]:
    """Return the changes that the median geometry of `pairs`, one per second, shows."""
    geometries = [measure_geometry(pair) for pair in subsample_pairs(pairs, 1)]
    median = compute_median_features(geometries)
    is_rotated = median["tilt"] > _TILT_THRESHOLD_DEGREES
    detections: dict[Change, bool] = {
        "mirrored": median["mirrored"] > 0.5,
        "turned": median["turned"] > 0.5,
        "tilted": is_rotated or median["perspective"] > _PERSPECTIVE_THRESHOLD,
        "stretched": median["stretch"] > _STRETCH_THRESHOLD,
        "cropped": median["target shown"] < _MIN_UNCROPPED_COVERAGE,
        "extended": median["query shown"] < _MIN_UNCROPPED_COVERAGE,
    }
    return [change for change, is_detected in detections.items() if is_detected]


def build_overlay(pair: Registration) -> Overlay:
    """Return the corners of the inner picture of `pair`, in the frame coordinates of both.

    If neither picture lies inside the other, return those of the box around their overlap.
    """
    canvas = Canvas(pair, area=1)  # only its coverage is used
    coverage = max(canvas.query_coverage, canvas.target_coverage)
    if coverage < _MIN_INNER_COVERAGE and pair.outline is not None:
        query_outline = project_points(np.linalg.inv(pair.matrix), pair.outline)
        query_corners = get_corners(compute_bounding_box(query_outline))
        target_corners = project_points(pair.matrix, query_corners)
    elif canvas.query_coverage >= canvas.target_coverage:
        query_corners = get_corners(pair.query.region)
        target_corners = project_points(pair.matrix, query_corners)
    else:
        target_corners = get_corners(pair.target.region)
        query_corners = project_points(np.linalg.inv(pair.matrix), target_corners)
    return Overlay(
        query=float(pair.query.time),
        match=float(pair.target.time),
        in_query=_round_points(query_corners),
        in_match=_round_points(target_corners),
    )


def _round_points(points: Floats) -> tuple[tuple[float, float], ...]:
    return tuple((round(x, 1), round(y, 1)) for x, y in points.tolist())


def detect_timing_changes(segments: list[Segment]) -> list[Change]:
    """Return the changes that `segments`, in the query's order, and the gaps between them show."""
    query_gaps = []
    match_gaps = []
    for previous, current in pairwise(segments):
        query_gaps.append(current.query.start - previous.query.end)
        if previous.reversed and current.reversed:
            match_gaps.append(previous.match.start - current.match.end)
        else:
            match_gaps.append(current.match.start - previous.match.end)
    detections: dict[Change, bool] = {
        "retimed": any(segment.is_retimed for segment in segments),
        "reversed": any(segment.reversed for segment in segments),
        "inserted": any(gap > _GAP_THRESHOLD_SECONDS for gap in query_gaps),
        "removed": any(gap > _GAP_THRESHOLD_SECONDS for gap in match_gaps),
        "reordered": any(gap < -2 * _GAP_THRESHOLD_SECONDS for gap in match_gaps),
    }
    return [change for change, is_detected in detections.items() if is_detected]


def compute_alteration_mask(canvas: Canvas, pair: Registration, is_video: bool = False) -> Mask:
    """Return the (height, width) pixels of `canvas` where the pictures of `pair` clearly differ.

    With `is_video`, faint detail that differs in an otherwise faithful copy counts too. The caller
    must confirm it in a second pair.
    """
    maps = AgreementMaps(*canvas.warp_pair(pair), canvas.mask)
    is_textured = maps.is_textured.any(axis=0) & canvas.mask
    # A recoloured area has a high residual too, but its detail still correlates.
    is_faintly_altered = is_textured & (maps.correlation < _MAX_ALTERED_CORRELATION)
    if is_faintly_altered.mean() > _MIN_ALTERED_FRACTION / 2:
        is_faintly_altered &= maps.compute_residual() > _MIN_ALTERED_RESIDUAL
    else:  # too few pixels for an alteration, so the costly residual is not needed
        is_faintly_altered[:] = False
    if (
        is_video
        and is_textured.any()
        and np.quantile(maps.correlation[is_textured], 0.25) > _MIN_FAITHFUL_CORRELATION
    ):
        has_detail = maps.detail_strength.max(axis=0) > _MIN_FAINT_DETAIL_GREY_LEVELS
        is_faintly_altered |= has_detail & (maps.correlation < _MAX_FAINT_CORRELATION)
    return np.asarray((maps.is_different | is_faintly_altered) & canvas.mask)


def detect_alterations(
    pairs: list[Registration], span: Span = IMAGE_SPAN, clips: tuple[Clip, Clip] | None = None
) -> list[Alteration]:
    """Return the alterations in `pairs`, which represent `span` of the query.

    In video, an alteration must be present in two consecutive inspected pairs, because one pair
    can differ merely by being slightly misaligned in time. With `clips`, those of the query and
    the target, a region that differs only in colour counts too.
    """
    inspected_pairs = subsample_pairs(pairs, _ALTERATION_INTERVAL_SECONDS)
    if len(inspected_pairs) == 1:
        [pair] = inspected_pairs
        canvas = Canvas(pair, _IMAGE_AREA_PIXELS)
        is_altered = _add_recoloured_pixels(
            compute_alteration_mask(canvas, pair), canvas, pair, clips
        )
        return [Alteration(span, box) for box in _find_altered_boxes(is_altered, canvas)]

    # Pair i represents the time from boundaries[i] to boundaries[i + 1].
    midpoints = [
        (pair.query.time + next_pair.query.time) / 2
        for pair, next_pair in pairwise(inspected_pairs)
    ]
    boundaries = [span.start, *midpoints, span.end]
    alterations = []
    for index, (first, second) in enumerate(pairwise(_iter_masks(inspected_pairs, clips))):
        canvas, is_altered = first
        next_canvas, is_next_altered = second
        if not (is_altered.any() and is_next_altered.any()):
            continue
        next_to_canvas = canvas.target_to_canvas @ np.linalg.inv(next_canvas.target_to_canvas)
        warped = cv2.warpPerspective(is_next_altered.view(np.uint8), next_to_canvas, canvas.size)
        altered_span = Span(boundaries[index], boundaries[index + 2])
        for box in _find_altered_boxes(is_altered & (warped > 0), canvas):
            alterations.append(Alteration(altered_span, box))
    return merge_alterations(alterations)


def _iter_masks(
    pairs: list[Registration], clips: tuple[Clip, Clip] | None
) -> Iterator[tuple[Canvas, Mask]]:
    """Yield a canvas for each of the video frame `pairs`, and its altered pixels."""
    for pair in pairs:
        canvas = Canvas(pair, _VIDEO_AREA_PIXELS)
        is_altered = compute_alteration_mask(canvas, pair, is_video=True)
        if is_altered.mean() > _MIN_ALTERED_FRACTION:
            # During a pan the segment's transform is slightly wrong for each pair, so refine it.
            refined_pair = refine_registration([pair], rounds=1, area=_VIDEO_AREA_PIXELS)
            if not are_transforms_alike(pair, refined_pair.matrix, _NEGLIGIBLE_REFINEMENT):
                is_altered &= compute_alteration_mask(canvas, refined_pair, is_video=True)
        yield canvas, _add_recoloured_pixels(is_altered, canvas, pair, clips)


def _add_recoloured_pixels(
    is_altered: Mask, canvas: Canvas, pair: Registration, clips: tuple[Clip, Clip] | None
) -> Mask:
    return is_altered | compute_recoloured_mask(canvas, pair, clips) if clips else is_altered


def _find_altered_boxes(is_altered: Mask, canvas: Canvas) -> list[Box]:
    """Return a box in the query's frame coordinates for each connected part of `is_altered`."""
    opened = cv2.morphologyEx(is_altered.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, np.ones((PATCH_SIZE, PATCH_SIZE), np.uint8))
    _, _, component_stats, _ = cv2.connectedComponentsWithStats(closed)
    canvas_to_query = np.linalg.inv(canvas.target_to_canvas @ canvas.matrix)
    boxes = []
    for x, y, width, height, area in component_stats[1:].tolist():  # component 0 is the background
        if area > _MIN_ALTERED_FRACTION * is_altered.size:
            canvas_box = _remove_patch_margin(Box(x, y, width, height), canvas)
            # The edge of a pixel is half a pixel before its coordinate.
            corners = project_points(canvas_to_query, get_corners(canvas_box) - 0.5).clip(0)
            boxes.append(_compute_integer_box(corners))
    return boxes


def _remove_patch_margin(box: Box, canvas: Canvas) -> Box:
    """Shrink `box` by up to half a patch on each side that is not at the border of `canvas`.

    A patch differs as soon as it touches an alteration, so the mask is wider than the alteration.
    """
    top_left, _, bottom_right, _ = get_corners(box)
    margin = np.minimum(PATCH_SIZE // 2, (bottom_right - top_left) / 4)
    is_start_interior = top_left > _CANVAS_BORDER_PIXELS
    is_end_interior = bottom_right < np.subtract(canvas.size, _CANVAS_BORDER_PIXELS)
    top_left = np.where(is_start_interior, top_left + margin, top_left)
    bottom_right = np.where(is_end_interior, bottom_right - margin, bottom_right)
    return compute_bounding_box(np.stack([top_left, bottom_right]))


def _compute_integer_box(points: Floats) -> Box:
    return Box(*map(round, compute_bounding_box(points)))


def merge_alterations(alterations: list[Alteration]) -> list[Alteration]:
    """Merge alterations that are adjacent in time and whose boxes intersect, and sort them."""
    finished: list[Alteration] = []
    active: list[Alteration] = []
    for current in sorted(alterations, key=lambda alteration: alteration.span):
        min_active_end = current.span.start - _ALTERATION_INTERVAL_SECONDS
        finished += [other for other in active if other.span.end < min_active_end]
        active = [other for other in active if other.span.end >= min_active_end]
        intersecting = [other for other in active if overlap(other.box, current.box) > 0]
        span, box = current.span, current.box
        for other in intersecting:
            active.remove(other)
            span = Span(min(span.start, other.span.start), max(span.end, other.span.end))
            box = _compute_integer_box(np.vstack([get_corners(box), get_corners(other.box)]))
        active.append(Alteration(span, box))
    return sorted(finished + active, key=lambda alteration: (alteration.span, alteration.box))
