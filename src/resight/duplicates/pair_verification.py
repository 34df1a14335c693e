"""Verify pairs of stored contents. `verify_stored_pairs` runs in worker processes."""

from dataclasses import replace

import numpy as np

from resight.duplicates.links import PairResult
from resight.media.letterbox import Picture
from resight.numerics.geometry import compute_bounding_box, get_corners, project_points
from resight.records import Box
from resight.retrieval.candidates import Candidate, propose_frame_pairs
from resight.retrieval.clip_loading import StoredContent
from resight.retrieval.matching import MatchResult, verify_candidate
from resight.runtime.worker_process import send_heartbeat
from resight.store.catalogue import MediaMetadata
from resight.verification.canvas import Registration
from resight.verification.classifier import SimilarityThresholds
from resight.verification.clip import Clip
from resight.verification.frame_matching import Proposal
from resight.verification.frame_search import find_nearest_sample
from resight.verification.refinement import refine_registration
from resight.verification.registration import compute_correlation, estimate_transforms

# Corner offsets are in fractions of the second picture's longer side.
_MAX_ALIGNED_OFFSET = 0.01
_MIN_DISPLACED_OFFSET = 0.08
_MIN_THUMBNAIL_CORRELATION = 0.6  # below it, an original video is not worth decoding
_MIN_UNCROPPED_AREA_FRACTION = 0.97


def verify_stored_pairs(
    pairs: list[tuple[StoredContent, StoredContent]], thresholds: SimilarityThresholds
) -> tuple[list[PairResult], set[str]]:
    """Return the result of each pair, and the hashes of the videos whose originals were readable.

    The pairs share one clip per content, so its frames and keypoints are computed once.
    """
    clips = {content.indexed_file.sha256: content.to_clip() for pair in pairs for content in pair}
    results = []
    for first, second in pairs:
        first_file, second_file = first.indexed_file, second.indexed_file
        query, target = clips[first_file.sha256], clips[second_file.sha256]
        similarity, proposals = propose_frame_pairs(query, second.frames, thresholds, None, None)
        is_likely = proposals[0].is_likely
        has_video = "video" in (query.kind, target.kind)
        if has_video and not is_likely and _is_spurious_proposal(proposals[0], query, target):
            results.append(PairResult())
            continue
        if not has_video:
            # Skip SIFT: it shows that two shots are related, but rarely adds a whole copy.
            proposals = [proposal._replace(is_likely=False) for proposal in proposals]
        if is_likely and query.has_original_video:
            query = _use_original_frames(query)
        candidate = Candidate([second_file], similarity, proposals, rank_score=similarity)
        match_result = verify_candidate(query, target, candidate)
        results.append(build_pair_result(match_result, first_file.metadata, second_file.metadata))
        send_heartbeat()
    return results, {sha256 for sha256, clip in clips.items() if clip.has_original_video}


def build_pair_result(
    match_result: MatchResult, first: MediaMetadata, second: MediaMetadata
) -> PairResult:
    """Convert `match_result`, whose query is `first` and whose target is `second`."""
    match = match_result.match
    if first.kind == second.kind == "image":
        result = _build_image_pair_result(match_result, first, second)
    else:
        is_copy = match.verdict == "copy"
        result = PairResult(is_copy, segments=match.segments, changes=match.changes)
    offsets = [
        _measure_corner_offset(evidence.pair, first, second) for evidence in match_result.evidence
    ]
    is_displaced = min(offsets, default=0) > _MIN_DISPLACED_OFFSET
    return result._replace(score=match.score, is_displaced=is_displaced)


def _is_spurious_proposal(proposal: Proposal, query: Clip, target: Clip) -> bool:
    """Return whether the thumbnails of `proposal` cannot be registered.

    That holds for most pairs just above the threshold, and ORB keypoints show it at little cost.
    """
    query_sample = query.get_sample(proposal.query_time)
    target_sample = target.get_sample(proposal.target_time)
    matrices = estimate_transforms((query, target), query_sample, target_sample, use_orb=True)[0]
    registrations = [Registration(matrix, query_sample, target_sample) for matrix in matrices]
    if target.kind == "image":
        return not registrations
    refined_registrations = (
        find_nearest_sample(refine_registration([registration], 1), target)
        for registration in registrations
    )
    return all(
        compute_correlation(registration) < _MIN_THUMBNAIL_CORRELATION
        for registration in refined_registrations
    )


def _use_original_frames(video: Clip) -> Clip:
    """Return a clip whose samples are decoded from the original file, not from thumbnails."""

    def load_sample(index: int) -> Picture:
        thumbnail = video.load_sample(index)
        return video.read_frame(thumbnail.time).crop_to(thumbnail.region)

    return replace(video, load_sample=load_sample)


def _build_image_pair_result(
    match_result: MatchResult, first: MediaMetadata, second: MediaMetadata
) -> PairResult:
    is_copy = match_result.match.verdict == "copy"
    if not match_result.evidence:  # the images are identical, or could not be registered
        return PairResult(is_copy)
    registration = match_result.evidence[0].pair
    if not is_copy:
        offset = _measure_corner_offset(registration, first, second)
        return PairResult(is_aligned=offset < _MAX_ALIGNED_OFFSET)
    first_box = _compute_shared_box(registration.swap_sides())
    second_box = _compute_shared_box(registration)
    # Include crops that are too slight for a search to report.
    changes = list(match_result.match.changes)
    if second_box.area < _MIN_UNCROPPED_AREA_FRACTION:
        changes.append("cropped")
    if first_box.area < _MIN_UNCROPPED_AREA_FRACTION:
        changes.append("extended")
    return PairResult(
        is_copy=True, shared_boxes=(first_box, second_box), changes=tuple(dict.fromkeys(changes))
    )


def _compute_shared_box(registration: Registration) -> Box:
    """Return the region of the target that the query shows, in fractions of the target."""
    outline, region = registration.outline, registration.target.region
    if outline is None:
        return Box(0, 0, 0, 0)
    origin, size = (region.x, region.y), (region.width, region.height)
    return compute_bounding_box((outline - origin) / size)


def _measure_corner_offset(
    registration: Registration, first: MediaMetadata, second: MediaMetadata
) -> float:
    """Return how far the corners of `first` map from those of `second`, along either axis."""
    first_corners = get_corners(Box(0, 0, first.width, first.height))
    second_corners = get_corners(Box(0, 0, second.width, second.height))
    offsets = np.abs(project_points(registration.matrix, first_corners) - second_corners)
    return float(offsets.max() / second_corners.max())
