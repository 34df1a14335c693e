"""Verify that a salient region of an image query comes from a stored frame, and locate it in both.

The verifier compares whole pictures, so it rejects a figure that was cut out of one scene and
pasted into another. Here keypoints register the region alone, and its pixels must then agree.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from resight.media.letterbox import Picture
from resight.media.scaling import get_size, resize_pixels, scale_size_to_area, to_grayscale
from resight.numerics.arrays import Floats
from resight.numerics.geometry import project_points
from resight.records import IMAGE_SPAN, Box, Segment, SharedRegion, Span
from resight.retrieval.candidates import Candidate
from resight.retrieval.matching import MatchResult, create_match, is_query_covered
from resight.retrieval.shortlist import RegionMatch
from resight.store.sharded_store import ShardedStore
from resight.verification.canvas import Registration, build_pixel_to_frame_matrix
from resight.verification.classifier import SimilarityThresholds
from resight.verification.clip import Clip
from resight.verification.keypoints import Keypoints, find_keypoints, fit_geometry, mirror_keypoints
from resight.verification.photo_alterations import locate_shared_region

# `benchmarks/cutouts.py --split fit --only choices` prints the measurements behind these values.
MAX_FAILED_VERIFICATIONS = 2
FRAME_SIMILARITY_WEIGHT = 0.3
# These are fractions of the recipe's threshold for the similarity of a cropped query.
MIN_SIMILARITY_RATIO = 0.55  # to verify a region
UNVERIFIED_PENALTY_RATIO = 0.2  # subtracted from the similarity of a region that is not verified

_MAX_FAILED_LIKELY_VERIFICATIONS = 6  # a library may have many lookalikes of the figure
_MAX_FRAME_ADVANTAGE = 0.1  # if the whole frames are more similar by this much, no region is shared
_HALF_BOOST_INLIERS = 30  # this many inliers halve the distance from a similarity to 1
_MIN_ENCLOSED_INLIER_FRACTION = 0.5
_MIN_AREA_FRACTION = 0.02  # of the query
_MAX_AREA_FRACTION = 0.7


class _Resolution(NamedTuple):
    region_area: int  # in pixels
    target_area: int
    keypoint_count: int


_COARSE = _Resolution(130 * 130, 170 * 170, 300)
_FINE = _Resolution(170 * 170, 260 * 260, 700)  # for a figure that is small in its original


class _VerifiedRegion(NamedTuple):
    region: SharedRegion
    inlier_count: int


class _DescribedPicture(NamedTuple):
    keypoints: Keypoints
    pixel_to_frame: Floats  # (3, 3) from the coordinates of `keypoints`


def add_shared_regions(
    query: Clip,
    candidates: list[Candidate],
    results: list[MatchResult],
    store: ShardedStore,
    thresholds: SimilarityThresholds,
    top: int,
) -> list[MatchResult]:
    """Return `results`, with a `region` for each that shares only a part of the image `query`.

    `candidates` is parallel to `results`. A result with a region is at least `related`. Regions are
    verified best first, until `top` are confirmed or a few have failed. One below the threshold is
    verified only while the origin of some part of the query is unknown.
    """
    pending = [
        (index, match)
        for index, candidate in enumerate(candidates)
        if (match := candidate.region_match) and _may_share_only_region(results[index], match)
    ]
    if not pending:
        return results
    verifier = _RegionVerifier(query.load_sample(0))
    min_similarity = thresholds.min_variant_similarity
    pending.sort(key=lambda item: (-_compute_priority(item[1]), results[item[0]].match.sha256))
    unaltered_copies = [
        result
        for result in results
        if result.match.verdict == "copy" and not result.match.alterations
    ]
    is_explained = is_query_covered(unaltered_copies, query)
    updated_results = list(results)
    failure_count = confirmed_count = 0
    for index, match in pending:
        threshold = min_similarity * (1 if is_explained else MIN_SIMILARITY_RATIO)
        is_likely = match.similarity >= max(min_similarity, match.frame_similarity)
        max_failures = _MAX_FAILED_LIKELY_VERIFICATIONS if is_likely else MAX_FAILED_VERIFICATIONS
        if match.similarity < threshold or failure_count >= max_failures or confirmed_count > top:
            continue
        target = store.load_picture(match.frame_id)
        verified = verifier.verify_region(match.query_region, target, _COARSE)
        if not verified and is_likely and not failure_count:
            verified = verifier.verify_region(match.query_region, target, _FINE)
        if verified:
            updated_results[index] = _add_region(results[index], match, verified)
            confirmed_count += 1
            is_explained = True
        else:
            similarity = match.similarity - UNVERIFIED_PENALTY_RATIO * min_similarity
            updated_results[index] = _raise_similarity(results[index], similarity, target.time)
            failure_count += 1
    return updated_results


def _may_share_only_region(result: MatchResult, match: RegionMatch) -> bool:
    if result.match.verdict == "copy":  # the verifier may take the new scene for an alteration
        return bool(result.match.alterations) and match.similarity > match.frame_similarity
    return match.similarity > match.frame_similarity - _MAX_FRAME_ADVANTAGE


def _compute_priority(match: RegionMatch) -> float:
    """Discount the similarity of a region by the part that the whole scene explains."""
    return match.similarity - FRAME_SIMILARITY_WEIGHT * match.frame_similarity


def _add_region(
    result: MatchResult, region_match: RegionMatch, verified: _VerifiedRegion
) -> MatchResult:
    if result.match.verdict == "copy":
        return result._replace(match=replace(result.match, region=verified.region))
    file, time = result.files[0], region_match.target_time
    similarity = max(region_match.similarity, region_match.frame_similarity)
    boost = verified.inlier_count / (verified.inlier_count + _HALF_BOOST_INLIERS)
    similarity += (1 - similarity) * boost
    match = create_match(file, "related", similarity, time)
    if file.metadata.kind == "video":
        span = Span(time, max(time, min(time + 1, file.metadata.duration)))
        match = replace(match, segments=(Segment(IMAGE_SPAN, span, speed=None),))
    match = replace(
        match,
        score=max(match.score, result.match.score),
        region=verified.region,
        verified="thumbnails",
    )
    return MatchResult(match, result.files, max(similarity, result.rank_score))


def _raise_similarity(result: MatchResult, similarity: float, time: float) -> MatchResult:
    """Rank a `similar` result by `similarity` if that is higher: a figure may lack keypoints."""
    if result.match.verdict != "similar" or similarity <= result.rank_score:
        return result
    match = create_match(result.files[0], "similar", similarity, time)
    return result._replace(
        match=replace(match, verified=result.match.verified), rank_score=similarity
    )


class _RegionVerifier:
    """Compares regions of the picture `query` with stored frames, and caches their keypoints."""

    def __init__(self, query: Picture) -> None:
        self._query = query
        self._regions: dict[tuple[Box, _Resolution], _DescribedPicture] = {}

    def verify_region(
        self, box: Box, target: Picture, resolution: _Resolution
    ) -> _VerifiedRegion | None:
        """Register the query's `box` with `target`, plain or mirrored, and compare the pixels."""
        region_area, target_area, keypoint_count = resolution
        if (box, resolution) not in self._regions:
            crop = self._query.crop_to(box)
            self._regions[box, resolution] = _describe_picture(crop, region_area, keypoint_count)
        region = self._regions[box, resolution]
        target_keypoints, pixel_to_target = _describe_picture(target, target_area, keypoint_count)
        fits = [
            (fit, pixel_to_query)
            for keypoints, pixel_to_query in (region, _mirror_picture(region))
            if (fit := fit_geometry(keypoints, target_keypoints))
        ]
        for fit, pixel_to_query in sorted(fits, key=lambda item: -item[0].inlier_count):
            matrix = pixel_to_target @ fit.matrix @ np.linalg.inv(pixel_to_query)
            inliers = project_points(pixel_to_query, fit.query_points)
            if shared_region := _confirm_region(Registration(matrix, self._query, target), inliers):
                return _VerifiedRegion(shared_region, fit.inlier_count)
        return None


def _describe_picture(picture: Picture, area: int, keypoint_count: int) -> _DescribedPicture:
    size = scale_size_to_area(get_size(picture.pixels), area)
    keypoints = find_keypoints(resize_pixels(to_grayscale(picture.pixels), size), keypoint_count)
    return _DescribedPicture(keypoints, build_pixel_to_frame_matrix(size, picture.region))


def _mirror_picture(picture: _DescribedPicture) -> _DescribedPicture:
    mirror_matrix = np.array([[-1, 0, picture.keypoints.size[0] - 1], [0, 1, 0], [0, 0, 1]])
    pixel_to_frame = picture.pixel_to_frame @ mirror_matrix
    return _DescribedPicture(mirror_keypoints(picture.keypoints), pixel_to_frame)


def _confirm_region(pair: Registration, inliers: Floats) -> SharedRegion | None:
    """Return the region in which the pixels of `pair` agree, if it is a part of the query.

    It must hold most of the (count, 2) keypoint `inliers`, in the query's frame coordinates.
    """
    region = None if pair.outline is None else locate_shared_region(pair)
    if region is None:
        return None
    box = region.in_query
    offsets = inliers - (box.x, box.y)
    is_inside = ((offsets >= 0) & (offsets <= (box.width, box.height))).all(axis=1)
    is_part = _MIN_AREA_FRACTION <= box.area / pair.query.region.area <= _MAX_AREA_FRACTION
    return region if is_part and is_inside.mean() > _MIN_ENCLOSED_INLIER_FRACTION else None
