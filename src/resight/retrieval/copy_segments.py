"""Turn the evidence of a copy into segments, each with its own transform, changes and overlay."""

from dataclasses import replace

import numpy as np

from resight.numerics.arrays import Floats
from resight.numerics.geometry import compute_bounding_box, get_corners, overlap, project_points
from resight.records import Change, Segment, Transform
from resight.temporal.alignment import is_continuation, merge_segments
from resight.verification.classifier import Evidence
from resight.verification.edit_detection import build_overlay, detect_timing_changes

_MAX_CORNER_OFFSET = 0.05  # between two equal transforms, in fractions of the match's longer side
_TRANSFORM_SIGNIFICANT_DIGITS = 6
_MIN_SAME_REGION_OVERLAP = 0.5  # of two segments' bounding boxes in the query's frame


def build_copy_segments(copy_evidence: list[Evidence], are_videos: bool) -> list[Segment]:
    """Return the segments of `copy_evidence`, which is ordered best first.

    If both files `are_videos`, the segments are in the query's order, and evidence that continues
    in time with the same edits is merged. Otherwise they keep the order of `copy_evidence`.
    """
    if not are_videos:
        return [_build_segment([evidence]) for evidence in copy_evidence]
    chains: list[list[Evidence]] = []
    for evidence in sorted(copy_evidence, key=lambda evidence: evidence.segment.query):
        if chains and _continues_with_same_edits(chains[-1][-1], evidence):
            chains[-1].append(evidence)
        else:
            chains.append([evidence])
    return [_build_segment(chain) for chain in chains]


def are_in_separate_regions(first: Segment, second: Segment) -> bool:
    """Return whether two segments occupy mostly different regions of the query's frame."""
    if not (first.overlay and second.overlay):
        return False
    first_box = compute_bounding_box(np.array(first.overlay.in_query))
    second_box = compute_bounding_box(np.array(second.overlay.in_query))
    return bool(overlap(first_box, second_box) < _MIN_SAME_REGION_OVERLAP)


def _continues_with_same_edits(previous: Evidence, current: Evidence) -> bool:
    if not is_continuation(previous.segment, current.segment):
        return False
    if set(previous.changes) == set(current.changes):
        return True
    # A crop or tilt near its threshold is detected in only some parts of one segment.
    corners = get_corners(current.pair.query.region)
    previous_corners = project_points(previous.pair.matrix, corners)
    current_corners = project_points(current.pair.matrix, corners)
    region = current.pair.target.region
    max_offset = _MAX_CORNER_OFFSET * max(region.width, region.height)
    return bool(np.abs(previous_corners - current_corners).max() < max_offset)


def _build_segment(chain: list[Evidence]) -> Segment:
    """Merge `chain` into one segment, which has the transform of its longest evidence."""
    segment = chain[0].segment
    if len(chain) > 1:
        [segment] = merge_segments(evidence.segment for evidence in chain)
    changes: list[Change] = [change for evidence in chain for change in evidence.changes]
    if any(evidence.alterations for evidence in chain):
        changes.append("altered")
    changes += detect_timing_changes([segment])
    pair = max(chain, key=lambda evidence: evidence.segment.query.length).pair
    return replace(
        segment,
        speed=round(segment.time_scale, 2),
        changes=tuple(dict.fromkeys(changes)),
        overlay=build_overlay(pair),
        transform=_to_transform(pair.matrix),
    )


def _to_transform(matrix: Floats) -> Transform:
    rows = (matrix / matrix[2, 2]).tolist()
    return tuple(
        tuple(float(f"{value:.{_TRANSFORM_SIGNIFICANT_DIGITS}g}") for value in row) for row in rows
    )
