"""Verify the proposals for two clips, with a verdict that does not depend on their order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from resight.records import Span
from resight.verification.classifier import Evidence
from resight.verification.clip import Clip
from resight.verification.edit_detection import detect_alterations, detect_geometric_changes
from resight.verification.frame_matching import Proposal, estimate_rough_pairs
from resight.verification.frame_search import score_registration
from resight.verification.photo_verifier import verify_image_proposals
from resight.verification.segment_verification import (
    SegmentEvidence,
    verify_image_in_video,
    verify_video_segment,
)
from resight.verification.shot_detection import is_in_short_shot
from resight.verification.synchronisation import Synchronisation, synchronise_videos

_MAX_CONSECUTIVE_FAILURES = 3
_MIN_SAME_SCENE_INLIERS = 30
_SAME_MOMENT_TOLERANCE_SECONDS = 1.2
_SAME_PROPOSAL_TOLERANCE_SECONDS = 0.375
_MAX_REPEATED_FRACTION = 0.5  # of a segment, which an earlier copy already accounts for


def verify_proposals(
    query: Clip, target: Clip, proposals: Iterable[Proposal]
) -> tuple[list[Evidence], int]:
    """Return the evidence, best first, and the highest keypoint inlier count of any proposal.

    `proposals` must be best first too. Verification stops after `_MAX_CONSECUTIVE_FAILURES`
    proposals in a row yield no copy, or as soon as an unlikely proposal yields none.
    """
    if query.kind == target.kind == "image":
        return verify_image_proposals(query, target, proposals)
    proposals = list(proposals)
    clips = query, target
    all_evidence: list[Evidence] = []
    if not proposals:
        return [], 0
    is_query_first = _rank_as_query(query) <= _rank_as_query(target)
    if query.has_original_video and target.has_original_video:
        if not proposals[0].is_likely:
            # Most such proposals fail on their samples, before anything is decoded.
            swapped_sides = target, query, proposals[0].swap_sides()
            sides = (query, target, proposals[0]) if is_query_first else swapped_sides
            rough_pairs, inlier_count = estimate_rough_pairs(*sides)
            if not rough_pairs:
                return [], inlier_count
        query.preload_frames()
        target.preload_frames()
        # Alignment explains as many seconds of its first side as it can. A very short shot must
        # therefore be that side, or it would be stretched over all similar footage of the other.
        is_query_short = is_in_short_shot(query, proposals[0].query_time)
        if is_query_short != is_in_short_shot(target, proposals[0].target_time):
            is_query_first = is_query_short
    if is_query_first:
        run = _ProposalRun(query, target)
        all_evidence += (_add_edits(item, clips) for item in run.iter_evidence(proposals))
    else:
        run = _ProposalRun(target, query)
        for item in run.iter_evidence(proposal.swap_sides() for proposal in proposals):
            if not _is_repeated(item.evidence.segment.match, all_evidence):
                all_evidence.append(_add_edits(item.swap_sides(), clips))
        if target.kind == "video" and any(evidence.is_copy for evidence in all_evidence):
            # The verdict is settled, but the query may show the same footage more than once.
            repeat_run = _ProposalRun(query, target, list(all_evidence))
            all_evidence += (
                _add_edits(item, clips) for item in repeat_run.iter_evidence(proposals)
            )
    all_evidence.sort(
        key=lambda evidence: (evidence.is_copy, score_registration(evidence.pair)), reverse=True
    )
    return all_evidence, run.max_inlier_count


def _rank_as_query(clip: Clip) -> tuple[bool, bool, float, int]:
    """Return a sort key that puts first an image, a video with an original, or the shorter one."""
    try:
        byte_count = clip.path.stat().st_size if clip.path else 0
    except OSError:
        byte_count = 0
    is_video = clip.kind == "video"
    return is_video, not clip.has_original_video, round(clip.span.length, 1), byte_count


def _is_repeated(query_span: Span, all_evidence: list[Evidence]) -> bool:
    max_seconds = _MAX_REPEATED_FRACTION * query_span.length
    return any(
        evidence.is_copy and evidence.segment.query.intersect_with(query_span).length > max_seconds
        for evidence in all_evidence
    )


def _add_edits(item: SegmentEvidence, clips: tuple[Clip, Clip]) -> Evidence:
    evidence, pairs = item
    if not evidence.is_copy:
        return evidence
    alterations = detect_alterations(pairs, evidence.segment.query, clips)
    changes = detect_geometric_changes(pairs)
    return replace(evidence, changes=tuple(changes), alterations=tuple(alterations))


class _Rejection(NamedTuple):
    """A proposal whose frames show one scene, and whose best line is not a copy."""

    proposal: Proposal
    synchronisation: Synchronisation

    def applies_to(self, other: Proposal) -> bool:
        """Return whether `other` would search the same windows, and so lead to the same line.

        Other regions give other transforms, which matter unless the line is well supported.
        """
        return (
            self.synchronisation.query_window.contains_time(other.query_time)
            and self.synchronisation.target_window.contains_time(other.target_time)
            and (self.synchronisation.is_supported or _have_same_regions(self.proposal, other))
        )


@dataclass
class _ProposalRun:
    """Verifies proposals in turn. `query` is an image or a video, and `target` is a video."""

    query: Clip
    target: Clip
    all_evidence: list[Evidence] = field(default_factory=list)
    max_inlier_count: int = 0
    _rejections: list[_Rejection] = field(default_factory=list)

    def iter_evidence(self, proposals: Iterable[Proposal]) -> Iterator[SegmentEvidence]:
        """Yield the evidence of each segment at once, so that its frames can be released."""
        recent_failures: list[Proposal] = []  # since the last copy
        for proposal in proposals:
            if self._is_settled(proposal, recent_failures):
                continue
            has_copy = False
            for item in self._verify_proposal(proposal):
                self.all_evidence.append(item.evidence)
                has_copy |= item.evidence.is_copy
                yield item
            if has_copy:
                recent_failures = []
                continue
            recent_failures.append(proposal)
            if len(recent_failures) == _MAX_CONSECUTIVE_FAILURES or not proposal.is_likely:
                return

    def _verify_proposal(self, proposal: Proposal) -> Iterator[SegmentEvidence]:
        clips = self.query, self.target
        rough_pairs, inlier_count = estimate_rough_pairs(*clips, proposal)
        self.max_inlier_count = max(self.max_inlier_count, inlier_count)
        if not rough_pairs:
            return
        if self.query.kind == "image":
            known_segments = [evidence.segment for evidence in self.all_evidence]
            yield from verify_image_in_video(rough_pairs, clips, known_segments)
            return
        unmatched_span = self._find_unmatched_span(proposal.query_time)
        synchronisation = synchronise_videos(rough_pairs, clips, unmatched_span)
        if synchronisation is None:
            return
        has_copy = False
        for item in verify_video_segment(synchronisation, clips, unmatched_span):
            has_copy |= item.evidence.is_copy
            yield item
        is_same_scene = synchronisation.is_same_scene or inlier_count >= _MIN_SAME_SCENE_INLIERS
        if has_copy or not is_same_scene:
            return
        # The cuts around a short shot can mislead the line search, so another proposal may succeed.
        if synchronisation.is_supported or not is_in_short_shot(self.query, proposal.query_time):
            self._rejections.append(_Rejection(proposal, synchronisation))

    def _is_settled(self, proposal: Proposal, recent_failures: list[Proposal]) -> bool:
        """Return whether verifying `proposal` would repeat earlier work."""
        return (
            any(self._is_covered_by(proposal, evidence) for evidence in self.all_evidence)
            or any(_is_near_duplicate(proposal, failure) for failure in recent_failures)
            or any(rejection.applies_to(proposal) for rejection in self._rejections)
        )

    def _is_covered_by(self, proposal: Proposal, evidence: Evidence) -> bool:
        segment = evidence.segment
        tolerance = _SAME_MOMENT_TOLERANCE_SECONDS
        if self.query.kind == "image":
            return segment.match.expand_by(tolerance).contains_time(proposal.target_time)
        time_error = abs(segment.to_match_time(proposal.query_time) - proposal.target_time)
        is_within_segment = segment.query.start <= proposal.query_time < segment.query.end
        return is_within_segment and (evidence.is_copy or time_error < tolerance)

    def _find_unmatched_span(self, time: float) -> Span:
        """Return the part of the query between the copies that start before and after `time`."""
        whole = self.query.span
        spans = [evidence.segment.query for evidence in self.all_evidence if evidence.is_copy]
        return Span(
            max((span.end for span in spans if span.start <= time), default=whole.start),
            min((span.start for span in spans if span.start > time), default=whole.end),
        )


def _is_near_duplicate(proposal: Proposal, other: Proposal) -> bool:
    return (
        abs(proposal.query_time - other.query_time) < _SAME_PROPOSAL_TOLERANCE_SECONDS
        and abs(proposal.target_time - other.target_time) < _SAME_PROPOSAL_TOLERANCE_SECONDS
        and _have_same_regions(proposal, other)
    )


def _have_same_regions(proposal: Proposal, other: Proposal) -> bool:
    return (
        proposal.query_region == other.query_region
        and proposal.target_region == other.target_region
    )
