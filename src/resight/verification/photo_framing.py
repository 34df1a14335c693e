"""Compute the features of how two registered images frame what they share.

The *inner* image is the one of which the overlap covers the larger fraction, and the other is the
*outer* image. A crop lies within its original, upright, and has no detail that the original lacks.
An inset ends at a seam. A second shot is shifted and slightly rotated, and a closer shot has as
many pixels as the wide one.
"""

import cv2
import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import get_size, shrink_to_area, to_grayscale
from resight.numerics.arrays import l2_normalise
from resight.numerics.geometry import get_corners, project_points
from resight.verification.canvas import Registration, build_pixel_to_frame_matrix
from resight.verification.spatial_features import PairFeatures, measure_geometry

_MAX_CLOSE_UP_COVERAGE = 0.75  # of the outer image; beyond it, file sizes are no evidence
_SHARPNESS_AREA_PIXELS = 256 * 192
_SEAM_POINTS_PER_SIDE = 24
_SEAM_PROFILE_OFFSETS_PIXELS = -9, -3, 3, 9  # outwards from the overlap's outline


def measure_framing(pair: Registration) -> PairFeatures:
    """Return the framing features of `pair`, whose `outline` must not be None."""
    geometry = measure_geometry(pair)
    coverages = geometry["query shown"], geometry["target shown"]
    inner_to_outer = pair.swap_sides() if coverages[0] < coverages[1] else pair
    query_corners = project_points(pair.matrix, get_corners(pair.query.region))
    corner_distances = np.linalg.norm(
        query_corners[:, None] - get_corners(pair.target.region), axis=2
    ).min(axis=1) / np.hypot(pair.target.region.width, pair.target.region.height)
    features = {
        # The fraction of the inner image, and of the outer image, that is in the overlap.
        "inner coverage": round(max(coverages), 3),
        "outer coverage": round(min(coverages), 3),
        # How far the corners of one image are from those of the other, relative to the diagonal.
        "frame offset": round(float(corner_distances.max()), 4),
        "flipped": max(geometry["mirrored"], geometry["turned"]),
        "tilt": round(geometry["tilt"], 3),
        "stretch": round(geometry["stretch"], 3),
        "perspective": round(geometry["perspective"], 4),
    }
    if min(coverages) < _MAX_CLOSE_UP_COVERAGE:
        _, inner, outer = inner_to_outer
        area_ratio = max(coverages) * inner.region.area / (min(coverages) * outer.region.area)
        # The log of the inner file's pixels per pixel of the outer file, along one axis.
        features["magnification"] = round(max(0, float(np.log(area_ratio)) / 2), 2)
        # An enlarged crop is magnified too, but is not sharp.
        features["inner sharpness"] = _measure_sharpness(inner)
    return features | _measure_seam(inner_to_outer)


def _measure_sharpness(picture: Picture) -> float:
    """Return the log ratio of the finest detail of `picture` to that an octave coarser."""
    fine = shrink_to_area(to_grayscale(picture.pixels), _SHARPNESS_AREA_PIXELS)
    fine_strength, coarse_strength = (
        cv2.meanStdDev(cv2.Laplacian(image, cv2.CV_16S))[1].item() + 0.5
        for image in (fine, cv2.pyrDown(fine))
    )
    return float(np.log(fine_strength / coarse_strength))


def _measure_seam(pair: Registration) -> PairFeatures:
    """Return the target's contrast across the overlap's outline, relative to that beside it.

    An inset or a photographed screen ends at an edge. Around a crop or a closer shot, the picture
    continues. The target of `pair` is the outer image. Its own border is ignored.
    """
    outline = pair.outline
    if outline is None:
        return {}
    grayscale = to_grayscale(pair.target.pixels)
    size = get_size(grayscale)
    frame_to_pixel = np.linalg.inv(build_pixel_to_frame_matrix(size, pair.target.region))
    vertices = project_points(frame_to_pixel, outline)
    sides = np.roll(vertices, 1, axis=0) - vertices
    fractions = np.linspace(0, 1, _SEAM_POINTS_PER_SIDE)[:, None, None]
    outline_points = (vertices + fractions * sides).reshape(-1, 2)
    outward_directions = l2_normalise(outline_points - vertices.mean(axis=0))

    offsets = np.array(_SEAM_PROFILE_OFFSETS_PIXELS)[:, None, None]
    profile_points = np.rint(outline_points + offsets * outward_directions).astype(int)
    is_interior = ((profile_points[-1] >= 0) & (profile_points[-1] < size)).all(axis=1)
    if np.count_nonzero(is_interior) < _SEAM_POINTS_PER_SIDE / 2:
        return {}
    # Each of x and y is (outline points, offsets).
    x, y = profile_points[:, is_interior].clip(0, np.subtract(size, 1)).T
    contrasts = np.abs(np.diff(grayscale[y, x].astype(np.float32)))
    inside_contrast, edge_contrast, outside_contrast = np.median(contrasts, axis=0)
    return {"seam": float(edge_contrast / ((inside_contrast + outside_contrast) / 2 + 1))}
