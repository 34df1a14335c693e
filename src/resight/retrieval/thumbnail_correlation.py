"""Find the candidates that keep the frame of an image query, although their vectors differ.

A photo whose subject was replaced has a vector like that of the new subject, so its original falls
below the similarity threshold. The unchanged surroundings still correlate at a low resolution.
"""

import math
from dataclasses import replace

from resight.media.letterbox import Picture
from resight.retrieval.candidates import Candidate
from resight.retrieval.clip_loading import load_stored_clip
from resight.store.sharded_store import ShardedStore
from resight.verification.clip import Clip
from resight.verification.registration import search_orientations

_MAX_RANK = 12  # of a candidate whose thumbnail is compared
_ASPECT_RATIO_TOLERANCE = 0.02
_MIN_CORRELATION = 0.35  # below the verifier's own limit, so that it loses no plausible pair


def promote_correlated_candidates(
    query: Clip, candidates: list[Candidate], store: ShardedStore
) -> list[Candidate]:
    """Raise each image whose thumbnail correlates with `query` to the threshold of verification.

    `candidates` and the result are in descending order of margin. Only the first few images with
    the aspect ratio of `query` are compared, and none if `query` is a video.
    """
    if query.kind != "image":
        return candidates
    picture = query.load_sample(0)
    updated_candidates = list(candidates)
    for index, candidate in enumerate(candidates[:_MAX_RANK]):
        if candidate.margin < 0 and _is_correlated(picture, candidate, store):
            proposal = candidate.proposals[0]._replace(margin=0.0, query_region=None)
            proposals = [proposal, *candidate.proposals]
            updated_candidates[index] = replace(candidate, proposals=proposals)
    return sorted(updated_candidates, key=lambda candidate: -candidate.margin)


def _is_correlated(query: Picture, candidate: Candidate, store: ShardedStore) -> bool:
    metadata = candidate.files[0].metadata
    has_same_aspect_ratio = math.isclose(
        query.region.width * metadata.height,
        query.region.height * metadata.width,
        rel_tol=_ASPECT_RATIO_TOLERANCE,
    )
    if metadata.kind != "image" or not has_same_aspect_ratio:
        return False
    target = load_stored_clip(candidate.files, store).get_sample(candidate.proposals[0].target_time)
    return search_orientations(query, target).correlation >= _MIN_CORRELATION
