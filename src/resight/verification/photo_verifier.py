"""Verify the proposals for two images: register, measure and classify each in turn."""

from collections.abc import Iterable

from resight.verification.canvas import Registration
from resight.verification.classifier import Evidence, predict_copy_probability
from resight.verification.clip import Clip
from resight.verification.edit_detection import detect_geometric_changes
from resight.verification.frame_matching import Proposal
from resight.verification.photo_alterations import (
    locate_alterations,
    predict_alteration_probabilities,
)
from resight.verification.photo_differences import PhotoDifferences
from resight.verification.photo_features import measure_photo_features
from resight.verification.photo_registration import iter_registrations
from resight.verification.photo_screening import is_possible_copy
from resight.verification.registration import compute_correlation, crop_to_panel

_MAX_FAILED_PROPOSALS = 3


def verify_image_proposals(
    query: Clip, target: Clip, proposals: Iterable[Proposal]
) -> tuple[list[Evidence], int]:
    """Return the evidence, best first, and the highest keypoint inlier count of any proposal.

    `query` and `target` are images, and `proposals` must be best first. Verification stops at the
    first copy, after `_MAX_FAILED_PROPOSALS` failures, or when an unlikely proposal fails.
    """
    all_evidence: list[Evidence] = []
    failed_proposals: set[tuple[float, object]] = set()  # (page index, query region)
    max_inlier_count = 0
    for proposal in proposals:
        # The rotated variants of a query propose the same pictures as the query itself.
        key = proposal.target_time, proposal.query_region
        registered_pages = {evidence.pair.target.time for evidence in all_evidence}
        if key in failed_proposals or proposal.target_time in registered_pages:
            continue
        for pair, inlier_count, is_refined in iter_registrations(query, target, proposal):
            max_inlier_count = max(max_inlier_count, inlier_count)
            if pair is None:
                continue
            evidence = Evidence(pair, {}, 0)
            if is_refined and is_possible_copy(pair):
                evidence = classify_photo_pair(crop_to_panel(pair, (query, target)))
            if evidence.is_copy:
                return [evidence, *all_evidence], max_inlier_count
            all_evidence.append(evidence)
        failed_proposals.add(key)
        if len(failed_proposals) == _MAX_FAILED_PROPOSALS or not proposal.is_likely:
            break
    if len(all_evidence) > 1:
        all_evidence.sort(key=lambda evidence: compute_correlation(evidence.pair), reverse=True)
    return all_evidence, max_inlier_count


def classify_photo_pair(pair: Registration) -> Evidence:
    """Return the evidence for two registered images, with their changes and alterations."""
    differences = PhotoDifferences(pair)
    alteration_probabilities = predict_alteration_probabilities(differences)
    features = measure_photo_features(pair, differences, alteration_probabilities)
    return Evidence(
        pair,
        features,
        predict_copy_probability(features),
        changes=tuple(detect_geometric_changes([pair])),
        alterations=locate_alterations(alteration_probabilities, differences),
    )
