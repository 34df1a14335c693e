"""Turn a proposal into rough transforms, and find the frame of a video that an image shows.

Retrieval proposes two samples, which can be up to a sampling interval apart. In every `clips`
tuple, the query comes before the target.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from resight.media.letterbox import Picture
from resight.numerics.arrays import Floats
from resight.numerics.geometry import project_points
from resight.records import Box, Span
from resight.verification.canvas import Registration
from resight.verification.clip import Clip
from resight.verification.frame_search import (
    CERTAIN_MATCH_SCORE,
    find_best_frame,
    find_exact_frame,
    find_nearest_frame,
    score_frame_match,
    score_registration,
)
from resight.verification.refinement import refine_registration
from resight.verification.registration import (
    build_full_frame_transform,
    compute_correlation,
    crop_to_panel,
    estimate_transforms,
    match_keypoints,
    search_orientations,
)
from resight.verification.screen_detection import estimate_screen_transforms

_MIN_CORRELATION = 0.25  # of the best frame pair; below it, the proposal is rejected
_WIDE_SEARCH_RADIUS_SECONDS = 6.0  # every frame within it is tried if the nearby ones match badly
_CONCLUSIVE_INLIER_COUNT = 30
# Smooth pictures correlate well even with a crop of themselves, so this is strict.
_CONCLUSIVE_CORRELATION = 0.95
_SAME_TRANSFORM_TOLERANCE = 0.02  # of the overlap's diagonal
_MIN_SCREEN_CORRELATION = 0.3


class Proposal(NamedTuple):
    """A sample of the query and a sample of the target whose vectors are similar."""

    query_time: float  # seconds; for an image, the page index
    target_time: float
    margin: float  # their similarity minus its threshold
    query_region: Box | None = None  # in frame coordinates, if only that part is similar
    is_likely: bool = True  # if not, it may be chance, and is dropped unless its samples match
    target_region: Box | None = None

    def swap_sides(self) -> Proposal:
        return self._replace(
            query_time=self.target_time,
            target_time=self.query_time,
            query_region=self.target_region,
            target_region=self.query_region,
        )


def estimate_rough_pairs(
    query: Clip, target: Clip, proposal: Proposal
) -> tuple[list[Registration], int]:
    """Return the proposed frames under each plausible transform, and the keypoint inlier count.

    The last transform of a likely proposal stretches one whole picture onto the other.
    """
    clips = query, target
    frames = query.get_sample(proposal.query_time), target.get_sample(proposal.target_time)
    if proposal.is_likely:
        # A sample may be a thumbnail, which is too coarse for keypoints.
        frames = _read_original_frame(query, frames[0]), _read_original_frame(target, frames[1])
    query_crop, target_crop = (
        frame.crop_to(region) if region else frame
        for frame, region in zip(
            frames, (proposal.query_region, proposal.target_region), strict=True
        )
    )
    transforms, inlier_count = _estimate_transforms(
        clips, query_crop, target_crop, proposal.is_likely
    )
    if inlier_count < _CONCLUSIVE_INLIER_COUNT:
        transforms += _find_screen_transforms(*frames)
    has_original = query.has_original_video or target.has_original_video
    if has_original and (transforms or proposal.is_likely):
        # This transform may fit a frame between the samples.
        transforms.append(build_full_frame_transform(query_crop, target_crop))

    pairs: list[Registration] = []
    for matrix in transforms:
        pair = Registration(matrix, *frames)
        is_repeated = any(are_transforms_alike(other, matrix) for other in pairs)
        if pair.outline is not None and not is_repeated:
            pairs.append(pair)
    if not proposal.is_likely and all(
        compute_correlation(_refine_and_crop(pair, clips)) < _MIN_CORRELATION for pair in pairs
    ):
        return [], inlier_count
    return pairs, inlier_count


def _estimate_transforms(
    clips: tuple[Clip, Clip], query: Picture, target: Picture, is_likely: bool
) -> tuple[list[Floats], int]:
    """Run `estimate_transforms` with SIFT, unless the faster ORB settles a likely proposal."""
    if is_likely:
        orientation = search_orientations(query, target)
        if orientation.correlation >= _CONCLUSIVE_CORRELATION:
            return [orientation.matrix], 0
        matrix, inlier_count = match_keypoints(clips, query, target, use_orb=True)
        if inlier_count >= _CONCLUSIVE_INLIER_COUNT:
            return [matrix], inlier_count
    return estimate_transforms(clips, query, target, conclusive_correlation=_CONCLUSIVE_CORRELATION)


def are_transforms_alike(
    pair: Registration, matrix: Floats, tolerance: float = _SAME_TRANSFORM_TOLERANCE
) -> bool:
    """Return whether `matrix` maps the overlap of `pair` about as the pair's own transform does.

    `tolerance` is a fraction of the overlap's diagonal.
    """
    outline = pair.outline
    assert outline is not None
    moved_outline = project_points(matrix @ np.linalg.inv(pair.matrix), outline)
    diagonal = np.hypot(*np.ptp(outline, axis=0))
    return bool(np.abs(moved_outline - outline).max() < tolerance * diagonal)


def _read_original_frame(clip: Clip, sample: Picture) -> Picture:
    return clip.read_frame(sample.time).crop_to(sample.region)


def _find_screen_transforms(query: Picture, target: Picture) -> list[Floats]:
    """Return the best transform under which either picture is a filmed screen, if one fits."""
    transforms = estimate_screen_transforms(query, target)
    transforms += [np.linalg.inv(matrix) for matrix in estimate_screen_transforms(target, query)]
    correlations = [
        compute_correlation(Registration(matrix, query, target)) for matrix in transforms
    ]
    if max(correlations, default=0) < _MIN_SCREEN_CORRELATION:
        return []
    return [transforms[int(np.argmax(correlations))]]


def register_image_in_video(
    rough_pairs: list[Registration], clips: tuple[Clip, Clip]
) -> Registration | None:
    """Return the registration of the query image with its best frame of the target, if any.

    `rough_pairs` are the same two samples under different transforms.
    """
    video = clips[1]
    refined_pairs = [_refine_and_crop(pair, clips) for pair in rough_pairs]

    # Refining against the wrong frame adds the camera's motion to the transform, so the last
    # transform is also tried as it is.
    unrefined_pair = rough_pairs[-1]
    start_pairs = [*refined_pairs, unrefined_pair]
    best_pair = _select_best_distinct(
        (find_nearest_frame(pair, video) for pair in start_pairs), clips
    )
    if compute_correlation(best_pair) < _MIN_CORRELATION:
        return None

    if video.has_original_video and score_registration(best_pair) < CERTAIN_MATCH_SCORE:
        sample_time = rough_pairs[0].target.time
        search_span = Span(sample_time, sample_time).expand_by(_WIDE_SEARCH_RADIUS_SECONDS)
        frames = video.read_frames(search_span)
        distant_pairs = [find_best_frame(pair, frames) for pair in (best_pair, unrefined_pair)]
        best_pair = _select_best_distinct([best_pair, *distant_pairs], clips)
    pair = _reselect_panel(find_exact_frame(best_pair, video), rough_pairs[0], clips)
    return pair if compute_correlation(pair) >= _MIN_CORRELATION else None


def _refine_and_crop(pair: Registration, clips: tuple[Clip, Clip]) -> Registration:
    return crop_to_panel(refine_registration([pair], rounds=1), clips)


def _select_best_distinct(pairs: Iterable[Registration], clips: tuple[Clip, Clip]) -> Registration:
    """Refine and crop each distinct one of `pairs`, and return the one with the best score."""
    distinct_pairs = {(pair.target.time, pair.matrix.tobytes()): pair for pair in pairs}
    refined_pairs = (_refine_and_crop(pair, clips) for pair in distinct_pairs.values())
    return max(refined_pairs, key=score_frame_match)


def _reselect_panel(
    pair: Registration, uncropped_pair: Registration, clips: tuple[Clip, Clip]
) -> Registration:
    """Restore the regions of `uncropped_pair` in `pair`, and crop to a panel again.

    The earlier crop was chosen by comparing the wrong frames, so it may not be a panel.
    """
    target_frame = clips[1].read_frame(pair.target.time).crop_to(uncropped_pair.target.region)
    restored_pair = Registration(pair.matrix, uncropped_pair.query, target_frame)
    return pair if restored_pair.outline is None else crop_to_panel(restored_pair, clips)
