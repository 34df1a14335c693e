"""Compare a query with a content by their vectors alone.

The result is a similarity for ranking, and *proposals*: pairs of samples from which verification
starts. A proposal's *margin* is its similarity minus the recipe's threshold for its type.
"""

import math
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from resight.numerics.arrays import Floats, Ints
from resight.records import IMAGE_SPAN, Segment, Span
from resight.retrieval.query_augmentation import QueryVariants
from resight.retrieval.shortlist import RegionMatch, TileMatch
from resight.store.catalogue import IndexedFile
from resight.store.frames import FrameSet
from resight.temporal.alignment import FrameTimes, find_best_segment, merge_segments
from resight.temporal.chamfer import find_best_matches
from resight.verification.classifier import SimilarityThresholds
from resight.verification.clip import Clip
from resight.verification.frame_matching import Proposal

_BEST_WINDOW_SECONDS = 3.0  # shared footage of this duration counts in full
_CHAMFER_WEIGHT = 0.25  # in a video's similarity; it ranks whole copies above partial ones
_SAME_TIME_BONUS = 0.02  # added to the similarity of frames at equal times, as footage can repeat
_MIN_APPEARANCE_RATIO = 0.9  # of the best similarity, for an image to appear in another sample
_MAX_APPEARANCES = 5

_ALIGNMENT_WINDOW_SAMPLES = 96
_MAX_SEGMENTS_PER_WINDOW = 6
_MIN_ALIGNMENT_SIMILARITY = 0.25
_MIN_ALIGNMENT_RATIO = 0.55  # of the best similarity in the window
_ALIGNMENT_MARGIN = 0.15


@dataclass(frozen=True, slots=True)
class Candidate:
    """A content that may match. No field depends on the library's other contents."""

    files: list[IndexedFile]  # all have the same bytes
    similarity: float  # of whole frames
    proposals: list[Proposal]  # in the order of verification
    rank_score: float  # `similarity`, unless adapted VLAD or the temporal encoder ranks
    region_match: RegionMatch | None = None  # if a salient region of the query resembles it

    @property
    def margin(self) -> float:
        return self.proposals[0].margin


class _Samples(NamedTuple):
    """The frames of a `FrameSet`, with their vectors unpacked once."""

    times: Floats
    vectors: Floats


def propose_frame_pairs(
    query: Clip,
    target: FrameSet,
    thresholds: SimilarityThresholds,
    variants: QueryVariants | None,
    tile_match: TileMatch | None,
) -> tuple[float, list[Proposal]]:
    """Return the whole-frame similarity of `query` and `target`, and the proposals to verify.

    `variants` and `tile_match` add proposals for rotated copies and for insets.
    """
    samples = _Samples(target.times, target.vectors)
    best_indices, best_similarities = find_best_matches(query.vectors, samples.vectors)
    if query.kind == "image":
        frame_pairs = _pair_image_with_frames(query, samples, best_similarities)
    else:
        frame_pairs = _pair_video_frames(query, samples, best_indices, best_similarities)
    frame_proposals = [
        Proposal(query_time, target_time, similarity - thresholds.min_frame_similarity)
        for query_time, target_time, similarity in frame_pairs
    ]
    variant_proposals = (
        _propose_variants(variants, samples, thresholds.min_variant_similarity) if variants else []
    )
    tile_proposals = []
    if tile_match:
        margin = tile_match.similarity - thresholds.min_tile_similarity
        tile_proposals.append(Proposal(tile_match.query_time, tile_match.target_time, margin))
    proposals = [
        proposal._replace(is_likely=proposal.margin >= thresholds.likely_margin)
        for proposal in _sort_proposals([frame_proposals, variant_proposals, tile_proposals])
    ]
    if query.kind == "video" and len(target.times) > 1:
        target_seconds = float(np.ptp(target.times))
        return _compute_video_similarity(query, best_similarities, target_seconds), proposals
    return float(best_similarities.max()), proposals


def _pair_image_with_frames(
    query: Clip, target: _Samples, best_similarities: Floats
) -> list[tuple[float, float, float]]:
    """Return (query time, target time, similarity) for each sample that may show the image."""
    similarities = target.vectors @ query.vectors[0]
    threshold = min(best_similarities[0], _MIN_APPEARANCE_RATIO * best_similarities[0])
    indices = np.flatnonzero(similarities >= threshold)
    return [(0.0, float(target.times[index]), float(similarities[index])) for index in indices]


def _pair_video_frames(
    query: Clip, target: _Samples, best_indices: Ints, best_similarities: Floats
) -> list[tuple[float, float, float]]:
    """Return (query time, target time, similarity) for each sample of the query.

    `best_indices` and `best_similarities` give each query sample's most similar target sample.
    """
    same_time_indices = FrameTimes(target.times, 0).find_nearest(query.times)
    same_time_vectors = target.vectors[same_time_indices]
    same_time_scores = np.einsum("ij,ij->i", query.vectors, same_time_vectors) + _SAME_TIME_BONUS
    indices = np.where(same_time_scores > best_similarities, same_time_indices, best_indices)
    scores = np.maximum(same_time_scores, best_similarities)
    return list(
        zip(query.times.tolist(), target.times[indices].tolist(), scores.tolist(), strict=True)
    )


def _propose_variants(
    variants: QueryVariants, target: _Samples, threshold: float
) -> list[Proposal]:
    """Return a proposal for the best variant of each augmented sample."""
    best_indices, similarities = find_best_matches(variants.vectors, target.vectors)
    query_times = variants.times.tolist()
    best_row_by_time = {query_times[row]: row for row in similarities.argsort().tolist()}
    return [
        Proposal(
            query_time,
            float(target.times[best_indices[row]]),
            float(similarities[row]) - threshold,
            variants.regions[row],
        )
        for query_time, row in best_row_by_time.items()
    ]


def _sort_proposals(proposals_by_type: list[list[Proposal]]) -> list[Proposal]:
    """Sort by descending margin, but start with the best of each type that reaches its threshold.

    Otherwise many similar frames of one type would push the other types out of verification.
    """
    best_per_type = [
        max(proposals, key=lambda proposal: proposal.margin)
        for proposals in proposals_by_type
        if proposals
    ]

    def rank_proposal(proposal: Proposal) -> tuple[bool, float]:
        return proposal.margin < 0 or proposal not in best_per_type, -proposal.margin

    return sorted(chain.from_iterable(proposals_by_type), key=rank_proposal)


def _compute_video_similarity(
    query: Clip, best_similarities: Floats, target_seconds: float
) -> float:
    """Blend the mean of `best_similarities` over the best window with their overall mean.

    The overall mean (Chamfer similarity) alone would rank a short cut in a long compilation low.
    """
    sample_count = len(best_similarities)
    window_seconds = min(_BEST_WINDOW_SECONDS, target_seconds)
    window_size = round(window_seconds * sample_count / max(query.span.length, 1e-3))
    window_size = min(sample_count, max(1, window_size))
    window_mean = np.convolve(best_similarities, np.ones(window_size) / window_size, "valid").max()
    return float(window_mean + _CHAMFER_WEIGHT * (best_similarities.mean() - window_mean))


def estimate_segments(query: Clip, target: FrameSet, target_file: IndexedFile) -> list[Segment]:
    """Return the segments in which the vectors are similar, for a match that is not a copy."""
    target_kind = target_file.metadata.kind
    query_times = FrameTimes(query.times, query.end)
    target_times = FrameTimes(target.times, target_file.metadata.duration)
    if query.kind == target_kind == "image":
        return []
    if query.kind == "image":
        spans = find_appearances(target_times, target.vectors @ query.vectors[0])
        return [Segment(IMAGE_SPAN, span) for span in spans]
    if target_kind == "image":
        _, similarities = find_best_matches(query.vectors, target.vectors)
        return [Segment(span, IMAGE_SPAN) for span in find_appearances(query_times, similarities)]
    return _align_videos(query.vectors, query_times, target.vectors, target_times)


def _align_videos(
    query_vectors: Floats, query_times: FrameTimes, target_vectors: Floats, target_times: FrameTimes
) -> list[Segment]:
    """Extract segments greedily from each window of the query, and merge them."""
    segments: list[Segment] = []
    sample_count = len(query_times.times)
    window_count = math.ceil(sample_count / _ALIGNMENT_WINDOW_SAMPLES)
    for rows in np.array_split(np.arange(sample_count), window_count):
        similarities = query_vectors[rows] @ target_vectors.T
        window = FrameTimes(query_times.times[rows], float(query_times.ends[rows[-1]]))
        threshold = max(_MIN_ALIGNMENT_SIMILARITY, _MIN_ALIGNMENT_RATIO * float(similarities.max()))
        for _ in range(_MAX_SEGMENTS_PER_WINDOW):
            previous_segment = segments[-1] if segments else None
            segment = find_best_segment(
                similarities, window, target_times, threshold, _ALIGNMENT_MARGIN, previous_segment
            )
            if not segment:
                break
            segments.append(segment)
            is_aligned = (window.times >= segment.query.start) & (window.times < segment.query.end)
            similarities[is_aligned] = -1
    return merge_segments(segments)


def find_appearances(video: FrameTimes, similarities: Floats) -> list[Span]:
    """Return the spans of `video` that show an image, best first.

    `similarities` holds the image's similarity to each sample of `video`.
    """
    best_similarity = float(similarities.max())
    threshold = min(best_similarity, _MIN_APPEARANCE_RATIO * best_similarity)
    indices = np.flatnonzero(similarities >= threshold)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    runs.sort(key=lambda run: -similarities[run].max())
    # A sample's span starts up to half a second before it, and ends where the next one's starts.
    starts = video.times - np.minimum(np.diff(video.times, prepend=video.times[0]) / 2, 0.5)
    ends = FrameTimes(starts, video.end).ends
    return [Span(float(starts[run[0]]), float(ends[run[-1]])) for run in runs[:_MAX_APPEARANCES]]
