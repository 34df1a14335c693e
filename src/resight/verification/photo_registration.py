"""Register two images: screen them with cheap estimators, and use SIFT only if those fail.

The *screen* compares the whole pictures in eight orientations, and then matches ORB keypoints. It
costs about a tenth as much as SIFT, and settles most pairs: either it registers them, or the
proposal was too unlikely for a second attempt.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.numerics.geometry import project_points
from resight.verification.canvas import Registration
from resight.verification.clip import Clip
from resight.verification.frame_matching import Proposal
from resight.verification.frame_search import score_registration
from resight.verification.photo_screening import (
    has_minimal_agreement,
    measure_agreeing_fractions,
)
from resight.verification.refinement import refine_registration
from resight.verification.registration import (
    ScoredTransform,
    compute_correlation,
    match_keypoints,
    search_crops,
    search_orientations,
)

_CONCLUSIVE_CORRELATION = 0.8  # if an orientation reaches this, no other estimator runs
_MIN_PLAUSIBLE_CORRELATION = 0.45  # of an estimate that no keypoints support
_MIN_SUPPORTED_CORRELATION = 0.2  # of an estimate that other evidence supports
_MIN_INLIER_COUNT = 6
_CONCLUSIVE_INLIER_COUNT = 25
_MIN_DETAILED_KEYPOINT_COUNT = 150  # with fewer ORB keypoints, a missing match proves nothing
_MIN_UNREFINED_AGREEING_FRACTION = 0.1
_MAX_CONVERGED_DISPLACEMENT = 0.004  # of the diagonal


class ImageRegistration(NamedTuple):
    pair: Registration | None  # None if no estimator found a plausible transform
    inlier_count: int  # 0 if keypoints were not needed
    is_refined: bool  # false if too little of `pair` agrees for it to be a copy


def iter_registrations(
    query: Clip, target: Clip, proposal: Proposal
) -> Iterator[ImageRegistration]:
    """Yield the screen's registration, then that of SIFT if the screen is inconclusive.

    SIFT runs only for a likely `proposal`, and only if the caller asks for the second item.
    """
    clips = query, target
    query_picture = query_crop = query.get_sample(proposal.query_time)
    target_picture = target.get_sample(proposal.target_time)
    if proposal.query_region:
        query_crop = query_picture.crop_to(proposal.query_region)

    def register(transforms: list[Floats], inlier_count: int) -> ImageRegistration:
        pairs = [Registration(matrix, query_picture, target_picture) for matrix in transforms]
        return _refine_best_pair(pairs, inlier_count)

    orientation = search_orientations(query_crop, target_picture)
    if orientation.correlation >= _CONCLUSIVE_CORRELATION:
        yield register([orientation.matrix], 0)
        return

    transforms, inlier_count = _estimate_by_keypoints(clips, query_crop, target_picture, True)
    is_conclusive = inlier_count >= _CONCLUSIVE_INLIER_COUNT
    if not is_conclusive and _is_plausible_orientation(orientation, query_crop, target_picture):
        transforms.append(orientation.matrix)
    lacks_detail = _lacks_detail(query, query_crop) or _lacks_detail(target, target_picture)
    if lacks_detail and not is_conclusive:
        transforms += _estimate_by_template(query_crop, target_picture)
    yield register(transforms, inlier_count)

    if proposal.is_likely and not is_conclusive:
        transforms, inlier_count = _estimate_by_keypoints(clips, query_crop, target_picture, False)
        if inlier_count < _CONCLUSIVE_INLIER_COUNT and not lacks_detail:
            transforms += _estimate_by_template(query_crop, target_picture)
        yield register(transforms, inlier_count)


def _is_plausible_orientation(
    orientation: ScoredTransform, query: Picture, target: Picture
) -> bool:
    """Accept a weak correlation if a part agrees closely, as around a replaced subject."""
    if orientation.correlation >= _MIN_PLAUSIBLE_CORRELATION:
        return True
    pair = Registration(orientation.matrix, query, target)
    return (
        orientation.correlation >= _MIN_SUPPORTED_CORRELATION
        and measure_agreeing_fractions(pair)[0] >= _MIN_UNREFINED_AGREEING_FRACTION
    )


def _lacks_detail(clip: Clip, picture: Picture) -> bool:
    keypoints = clip.get_keypoints(picture, use_orb=True)
    return len(keypoints.positions) < _MIN_DETAILED_KEYPOINT_COUNT


def _estimate_by_keypoints(
    clips: tuple[Clip, Clip], query: Picture, target: Picture, use_orb: bool
) -> tuple[list[Floats], int]:
    """Return at most one transform, and the inlier count. The pixels must confirm a weak fit."""
    matrix, inlier_count = match_keypoints(clips, query, target, use_orb)
    is_plausible = inlier_count >= _CONCLUSIVE_INLIER_COUNT or (
        inlier_count >= _MIN_INLIER_COUNT
        and compute_correlation(Registration(matrix, query, target)) >= _MIN_SUPPORTED_CORRELATION
    )
    return [matrix] if is_plausible else [], inlier_count


def _estimate_by_template(query: Picture, target: Picture) -> list[Floats]:
    crop = search_crops(query, target)
    return [crop.matrix] if crop.correlation >= _MIN_PLAUSIBLE_CORRELATION else []


def _refine_best_pair(rough_pairs: list[Registration], inlier_count: int) -> ImageRegistration:
    """Refine each of `rough_pairs` once, and finish the best one if enough of it agrees."""
    pairs = [refine_registration([pair], 1) for pair in rough_pairs if pair.outline is not None]
    if not pairs:
        return ImageRegistration(None, inlier_count, False)
    pair = pairs[0] if len(pairs) == 1 else max(pairs, key=score_registration)
    if not has_minimal_agreement(pair):
        return ImageRegistration(pair, inlier_count, False)
    if not any(_is_converged(rough_pair, pair) for rough_pair in rough_pairs):
        pair = refine_registration([pair], 2)
    return ImageRegistration(pair, inlier_count, True)


def _is_converged(rough_pair: Registration, pair: Registration) -> bool:
    """Return whether refinement has moved no corner of the overlap by a visible distance."""
    assert pair.outline is not None
    correction = rough_pair.matrix @ np.linalg.inv(pair.matrix)
    displacements = project_points(correction, pair.outline) - pair.outline
    diagonal = np.hypot(pair.target.region.width, pair.target.region.height)
    return bool(np.abs(displacements).max() < _MAX_CONVERGED_DISPLACEMENT * diagonal)
