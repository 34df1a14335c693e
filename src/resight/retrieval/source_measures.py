"""Measure which of two aligned copies of one frame is closer to their source.

Every function takes a `Registration` whose query is the first copy and whose target is the second.
A positive result favours the first copy, and a negative one the second. `benchmarks/provenance.py`
measures the resulting order.
"""

import math

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import to_grayscale
from resight.numerics.arrays import Floats
from resight.numerics.geometry import compute_bounding_box, get_corners, project_points
from resight.records import Box
from resight.verification.canvas import Canvas, Registration, blur_gaussian, warp_picture

_CANVAS_AREA_PIXELS = 320 * 240
_MARGIN_PIXELS = 10  # around the canvas, so that an edge on its border is measurable
_SEAM_TOLERANCE_PIXELS = 3
_MIN_SEAM_GREY_LEVELS = 4  # by which the gradient on a seam exceeds twice the gradient beside it
_MIN_TEXTURE_RATIO = 3  # between the two sides of a seam

_MIN_OVERLAY_GREY_LEVELS = 24
_MIN_OVERLAY_FRACTION = 0.001  # of the canvas
_MIN_OUTLINE_GRADIENT_RATIO = 1.5
_MIN_OVERLAY_AREA_RATIO = 3

_MAX_SPECTRUM_SIDE_PIXELS = 640
_ENERGY_GRID_SIDE = 16
_MIN_BAND_ENERGY = 0.02  # in squared grey levels; about the rounding noise in one band
_BAND_LOG_WIDTH = 0.15
# Centres of frequency bands, as multiples of the Nyquist frequency of the coarser copy.
_CONTRAST_BAND = 0.12
_DETAIL_BAND = 0.8
_EXTRA_DETAIL_BAND = 1.3
_MIN_SCALE_RATIO = 1.4  # from which the finer copy can hold the extra band
_MIN_EXTRA_LOG_ENERGY = 0.5  # less may be compression noise
_MAX_NATURAL_LOG_DECAY = 0.6  # of the energy from the detail band to the extra band


def measure_picture_advantage(pair: Registration) -> float:
    """Return the log ratio of the areas of the scene that the two copies show.

    Padding, banners and neighbouring panels do not count. They are recognised by a *seam*: a
    straight edge across the common area that only one copy has.
    """
    canvas = Canvas(pair, _CANVAS_AREA_PIXELS)
    size = canvas.size[0] + 2 * _MARGIN_PIXELS, canvas.size[1] + 2 * _MARGIN_PIXELS
    shift = np.array([[1, 0, _MARGIN_PIXELS], [0, 1, _MARGIN_PIXELS], [0, 0, 1]], np.float64)
    second_to_grid = shift @ canvas.target_to_canvas
    sides = (pair.query, second_to_grid @ pair.matrix), (pair.target, second_to_grid)
    outlines = [project_points(to_grid, get_corners(picture.region)) for picture, to_grid in sides]
    images = [warp_picture(picture, to_grid, size) for picture, to_grid in sides]
    column_supports, row_supports = [], []
    for image, outline in zip(images, outlines, strict=True):
        column_supports.append(_measure_seam_support(image, outline[:, 0]))
        row_supports.append(_measure_seam_support(image.T, outline[:, 1]))
    areas = []
    for side, outline in enumerate(outlines):
        left, right = _clip_to_seams(
            outline[:, 0], column_supports[side], column_supports[1 - side]
        )
        top, bottom = _clip_to_seams(outline[:, 1], row_supports[side], row_supports[1 - side])
        content_corners = get_corners(Box(left, top, right - left, bottom - top))
        areas.append(max(1.0, cv2.intersectConvexConvex(outline, content_corners)[0]))
    return math.log(areas[0] / areas[1])


def _clip_to_seams(
    corner_xs: Floats, support: Floats, other_support: Floats
) -> tuple[float, float]:
    """Narrow the range of `corner_xs` to the seams nearest to the middle of the grid."""
    kernel = np.ones((1, 2 * _SEAM_TOLERANCE_PIXELS + 1), np.uint8)
    other_support = np.asarray(cv2.dilate(other_support[None], kernel)[0], np.float32)
    is_peak = support == cv2.dilate(support[None], kernel)[0]
    # In a textured picture every column has some support. A seam is halfway from that to 1.
    min_support = (1 + np.median(support)) / 2
    is_seam = is_peak & (support > min_support) & (support > 2 * other_support)
    seams = np.flatnonzero(is_seam).tolist()
    middle = len(support) / 2
    return (
        max([float(corner_xs.min()), *(column for column in seams if column < middle)]),
        min([float(corner_xs.max()), *(column for column in seams if column >= middle)]),
    )


def _measure_seam_support(image: Floats, corner_xs: Floats) -> Floats:
    """Return the (width,) fraction of each column of `image` that has an edge or ends a texture.

    It is 0 near the borders of the picture, whose corners are in the columns `corner_xs`.
    """
    rows = image[_MARGIN_PIXELS:-_MARGIN_PIXELS]
    gradients = np.abs(np.diff(rows, axis=1, append=rows[:, -1:]))
    left, right = np.roll(gradients, 2, axis=1), np.roll(gradients, -2, axis=1)
    is_edge = gradients > 2 * np.minimum(left, right) + _MIN_SEAM_GREY_LEVELS
    # Blurred padding can continue the brightness of the picture, but not its texture.
    texture = cv2.blur(np.abs(rows - cv2.blur(rows, (1, 5))), (3, 9))
    left, right = np.roll(texture, 3, axis=1), np.roll(texture, -3, axis=1)
    ends_texture = np.maximum(left, right) > _MIN_TEXTURE_RATIO * np.minimum(left, right) + 0.5
    support: Floats = (is_edge | ends_texture).mean(axis=0).astype(np.float32)
    columns = np.arange(len(support))
    first_column = max(float(corner_xs.min()), 0) + _SEAM_TOLERANCE_PIXELS + 1
    last_column = min(float(corner_xs.max()), len(support) - 1) - _SEAM_TOLERANCE_PIXELS - 1
    support[(columns <= first_column) | (columns >= last_column)] = 0
    return support


def measure_overlay_advantage(pair: Registration) -> float:
    """Return the fraction of the common area that only the second copy covers with overlays.

    Where the copies differ, the overlay is in the one that has an edge along the outline of the
    difference. Return 0 unless one copy has far more such regions, since motion causes both kinds.
    """
    canvas = Canvas(pair, _CANVAS_AREA_PIXELS)
    if not canvas.mask.any():
        return 0.0
    first, second = (blur_gaussian(image, 0.8) for image in canvas.warp_pair(pair))
    first_levels = np.percentile(first[canvas.mask], (15, 85))
    second_levels = np.percentile(second[canvas.mask], (15, 85))
    gain = float((np.ptp(second_levels) + 1) / (np.ptp(first_levels) + 1))
    first = gain * first
    first += np.median((second - first)[canvas.mask])

    is_different = ((np.abs(first - second) > _MIN_OVERLAY_GREY_LEVELS) & canvas.mask).view(
        np.uint8
    )
    kernel = np.ones((3, 3), np.uint8)
    is_outline = (cv2.morphologyEx(is_different, cv2.MORPH_GRADIENT, kernel) > 0) & canvas.mask
    label_count, labels = cv2.connectedComponents(cv2.dilate(is_different, kernel, iterations=2))
    labels = labels.astype(np.intp)
    first_gradients, second_gradients = (
        np.bincount(labels[is_outline], np.hypot(*np.gradient(image))[is_outline], label_count)
        for image in (first, second)
    )
    fractions = np.bincount(labels.ravel(), is_different.ravel(), label_count) / labels.size
    fractions[fractions < _MIN_OVERLAY_FRACTION] = 0
    first_fraction = fractions[
        first_gradients > _MIN_OUTLINE_GRADIENT_RATIO * second_gradients
    ].sum()
    second_fraction = fractions[
        second_gradients > _MIN_OUTLINE_GRADIENT_RATIO * first_gradients
    ].sum()
    smaller_fraction, larger_fraction = sorted((first_fraction, second_fraction))
    if larger_fraction < _MIN_OVERLAY_AREA_RATIO * smaller_fraction:
        return 0.0
    return float(second_fraction - first_fraction)


def measure_detail_advantage(pair: Registration) -> float:
    """Return the log ratio of the fine detail in the two copies, relative to their contrast.

    Resampling and compression both remove detail near the resolution limit of the coarser copy,
    so an enlargement ranks below its source. The result is infinite if the finer copy has real
    detail beyond that limit.
    """
    patches = _crop_common_patches(pair)
    scales = [math.sqrt(patch.size / min(other.size for other in patches)) for patch in patches]
    details = []
    for sign, patch, scale in zip((1, -1), patches, scales, strict=True):
        contrast, detail = (
            _measure_band_energy(patch, band / scale) for band in (_CONTRAST_BAND, _DETAIL_BAND)
        )
        if scale >= _MIN_SCALE_RATIO:
            extra_detail = _measure_band_energy(patch, _EXTRA_DETAIL_BAND / scale)
            if extra_detail > max(_MIN_EXTRA_LOG_ENERGY, detail - _MAX_NATURAL_LOG_DECAY):
                return sign * math.inf
        details.append(detail - contrast)
    return details[0] - details[1]


def _crop_common_patches(pair: Registration) -> list[Floats]:
    """Return the same central part of the common area from both copies, without resampling."""
    assert pair.outline is not None
    to_first = np.linalg.inv(pair.matrix)

    def crop_patches(outline: Floats) -> list[Picture]:
        first_box = compute_bounding_box(project_points(to_first, outline))
        return [pair.query.crop_to(first_box), pair.target.crop_to(compute_bounding_box(outline))]

    longest_side = max(max(patch.pixels.shape[:2]) for patch in crop_patches(pair.outline))
    centre = pair.outline.mean(axis=0)
    outline = centre + (pair.outline - centre) * min(1, _MAX_SPECTRUM_SIDE_PIXELS / longest_side)
    return [to_grayscale(patch.pixels).astype(np.float32) for patch in crop_patches(outline)]


def _measure_band_energy(patch: Floats, frequency: float) -> float:
    """Return the mean log of the local energy near `frequency`, a fraction of the Nyquist limit.

    The logarithm gives smooth areas, in which compression removes the most, as much weight as
    edges.
    """
    height, width = patch.shape
    radii = 2 * np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    weights = np.exp(-0.5 * (np.log(radii.clip(1e-6) / frequency) / _BAND_LOG_WIDTH) ** 2)
    band = np.fft.irfft2(np.fft.rfft2(patch) * weights.astype(np.float32), patch.shape)
    grid_size = _ENERGY_GRID_SIDE, _ENERGY_GRID_SIDE
    energies = cv2.resize(band * band, grid_size, interpolation=cv2.INTER_AREA)
    # The transform is periodic, so the cells on the border contain an artificial edge.
    return float(np.log(energies[1:-1, 1:-1] + _MIN_BAND_ENERGY).mean())
