"""Rank the results of a search that are not copies by their semantic similarity.

This follows verification, so it changes no verdict.
"""

from dataclasses import replace

from resight.records import IMAGE_SPAN, Segment, Similarity, Span
from resight.retrieval.matching import MatchResult, create_match
from resight.retrieval.semantic_query import load_semantic_frames
from resight.retrieval.semantic_ranking import SemanticMatch, SemanticRanker
from resight.store.file_queries import SearchScope
from resight.store.sharded_store import ShardedStore
from resight.verification.clip import Clip


def rank_semantically(
    query: Clip,
    results: list[MatchResult],
    store: ShardedStore,
    *,
    count: int,
    scope: SearchScope,
    measure: Similarity | None,
    is_verified: bool,
) -> list[MatchResult]:
    """Return `results` with semantic scores, and those of the best `count` contents that it lacks.

    A content without semantic vectors keeps its score. So does a copy, unless `measure` is given.
    """
    if not measure and sum(result.match.verdict == "copy" for result in results) >= count:
        return results  # no other result would be returned
    ranker = SemanticRanker(store, measure)
    semantic_query = ranker.encode_query(load_semantic_frames(query, store))
    content_ids = ranker.find_contents(semantic_query, count, scope)
    content_ids += [result.files[0].content_id for result in results]
    semantic_matches = ranker.score_contents(semantic_query, content_ids, scope)
    results_by_hash = {result.match.sha256: result for result in results}
    for rank, semantic_match in enumerate(semantic_matches):
        sha256 = semantic_match.files[0].sha256
        result = results_by_hash.get(sha256)
        if result is None and rank >= count:
            continue
        result = _apply_similarity(query, result, semantic_match, measure)
        if measure or not is_verified:
            score = semantic_match.similarity if measure else min(1.0, max(0.0, result.rank_score))
            result = result._replace(match=replace(result.match, score=score))
        results_by_hash[sha256] = result
    return list(results_by_hash.values())


def _apply_similarity(
    query: Clip,
    result: MatchResult | None,
    semantic_match: SemanticMatch,
    measure: Similarity | None,
) -> MatchResult:
    """Return the result of a content, which is None if only its semantic vectors found it."""
    files, similarity, time = semantic_match
    if result is None or result.match.verdict == "similar":
        match = create_match(files[0], "similar", similarity, time)
        if query.kind == "image" and match.kind == "video":
            span = Span(time, max(time, min(time + 1, files[0].metadata.duration)))
            match = replace(match, segments=(Segment(IMAGE_SPAN, span, speed=None),))
        if result is None:
            return MatchResult(match, files, similarity)
        match = replace(result.match, score=match.score, page=match.page, segments=match.segments)
        return result._replace(match=match, rank_score=similarity)
    if not measure:
        if result.match.verdict == "copy":
            return result
        if result.match.region:  # the rest of the two pictures may have nothing in common
            similarity = max(similarity, result.rank_score)
    score = create_match(files[0], result.match.verdict, similarity).score
    return result._replace(match=replace(result.match, score=score), rank_score=similarity)
