"""The search pipeline that `search`, `compare`, `duplicates` and `evaluate` share.

Clip -> retrieve -> Candidate -> register -> align -> measure -> Evidence -> classify -> Match
"""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from resight.errors import UsageError
from resight.features.base import Recipe
from resight.numerics.arrays import Pixels
from resight.records import (
    Match,
    Matches,
    Origin,
    Progress,
    ProgressCallback,
    Similarity,
    Span,
    Verdict,
    ignore_progress,
)
from resight.retrieval.audio_timeline import build_audio_timeline
from resight.retrieval.candidates import Candidate, estimate_segments, propose_frame_pairs
from resight.retrieval.clip_loading import ImageQuery, load_stored_clip
from resight.retrieval.event_similarity import EventSimilarity
from resight.retrieval.matching import (
    MatchResult,
    add_audio_comparison,
    assign_query_page,
    build_unverified_result,
    is_query_covered,
    keep_time_ranges,
    verify_candidate,
)
from resight.retrieval.object_search import Detection, ObjectSearch
from resight.retrieval.object_tracking import summarise_detections
from resight.retrieval.provenance import MAX_RANKED_COPIES, rank_by_provenance
from resight.retrieval.query_augmentation import augment_query, select_distinct_samples
from resight.retrieval.saliency import find_salient_regions
from resight.retrieval.scene_matching import add_scene_relations
from resight.retrieval.semantic_results import rank_semantically
from resight.retrieval.shared_regions import add_shared_regions
from resight.retrieval.shortlist import (
    RegionMatch,
    TileMatch,
    find_nearest_contents,
    find_nearest_regions,
    find_nearest_tiles,
)
from resight.retrieval.thumbnail_correlation import promote_correlated_candidates
from resight.retrieval.timeline import build_timeline, find_gaps
from resight.runtime.threads import map_in_threads, single_blas_thread
from resight.store.catalogue import IndexedFile
from resight.store.file_queries import SearchScope
from resight.store.sharded_store import ShardedStore
from resight.verification.classifier import SimilarityThresholds
from resight.verification.clip import Clip

# Ranking reorders the shortlist, so it holds this many contents more than were requested.
_EXTRA_CANDIDATES = 10
_EXTRA_CANDIDATES_FOR_RERANKING = 100  # when another measure than the index's ranks them
_MIN_PROVENANCE_TOP = 10  # a smaller `top` could leave the source of a repost off the shortlist
_MAX_FAILED_VERIFICATIONS = 2  # after these, only candidates above the threshold are verified


@dataclass(frozen=True, slots=True)
class SearchRequest:
    top: int = 10
    scope: SearchScope = SearchScope()  # noqa: RUF009
    similarity: Similarity | None = None  # rank videos by this measure, whatever their verdict
    verify: bool = True
    progress: ProgressCallback = ignore_progress
    ranks_sources: bool = True  # order the copies by provenance, which decodes a frame of each
    ranks_semantically: bool = False  # rank the other matches by the library's semantic vectors


@dataclass(frozen=True, slots=True)
class SearchPipeline:
    store: ShardedStore
    recipe: Recipe
    thresholds: SimilarityThresholds

    def search_clip(self, query: Clip, request: SearchRequest) -> list[MatchResult]:
        """Return the best `request.top + 1` results, best first.

        The extra result tells whether there are more copies than `request.top`. For a video, any
        further copies that its timeline needs follow.
        """
        results = self._search_single_clip(query, request)
        if not query.later_pages:
            return results
        for page_index, page in enumerate(query.later_pages, 1):
            page_results = self._search_single_clip(page, request)
            results += [assign_query_page(result, page_index) for result in page_results]
        best_by_hash: dict[str, MatchResult] = {}
        for result in _sort_results(results, request):
            best_by_hash.setdefault(result.match.sha256, result)
        merged_results = list(best_by_hash.values())
        if not request.similarity:
            merged_results.sort(key=_get_source_rank)
        return merged_results[: request.top + 1]

    def search_object(self, pixels: Pixels, request: SearchRequest) -> list[MatchResult]:
        """Return the best `request.top + 1` contents that show the object in `pixels`."""
        if not self.recipe.supports_object_search:
            raise UsageError(
                "Cannot search with `box`: this library's recipe has no local descriptors. "
                "Omit `box`, or index with the default recipe."
            )
        detections_by_content: dict[int, list[Detection]] = {}
        content_ids = []
        with single_blas_thread, self.store.open_snapshot():
            for shards in self.store.group_by_tile_encoder():
                search = ObjectSearch(pixels, self.recipe, shards, request.scope, request.verify)
                detections = search.find_detections(request.top)
                for detection in detections:
                    detections_by_content.setdefault(detection.content_id, []).append(detection)
                ranked_ids = dict.fromkeys(detection.content_id for detection in detections)
                content_ids += list(ranked_ids)[: request.top]
            results = [
                summarise_detections(detections_by_content[content_id], files, self.store)
                for content_id, files in self._get_files_in_scope(content_ids, request).items()
            ]
            return _sort_results(results, request)[: request.top + 1]

    def retrieve_candidates(self, query: Clip, request: SearchRequest) -> list[Candidate]:
        """Return the contents that may match `query`, in the order of verification."""
        store, scope, top = self.store, request.scope, request.top
        event_similarity = self._create_event_similarity(query, request)
        uses_adapted_vlad = query.kind == "image" and self.recipe.ranks_by_adapted_vlad
        is_reranked = uses_adapted_vlad or request.similarity
        count = top + (_EXTRA_CANDIDATES_FOR_RERANKING if is_reranked else _EXTRA_CANDIDATES)

        count_by_frames = count + top if query.kind == "video" else count
        content_ids = find_nearest_contents(store, query.vectors, count_by_frames, scope)
        if event_similarity:
            content_ids += store.search_videos(event_similarity.video_vector, count)
        variants = None
        if request.verify:
            variants = augment_query(query, self.recipe)
            content_ids += find_nearest_contents(store, variants.vectors, top, scope)
        tile_matches: dict[int, TileMatch] = {}
        if request.verify and self.recipe.is_context_dependent:
            samples = select_distinct_samples(query)
            min_similarity = self.thresholds.min_tile_similarity
            tile_matches = find_nearest_tiles(store, samples, self.recipe, min_similarity, scope)
            content_ids += list(tile_matches)[:top]
        region_matches: dict[int, RegionMatch] = {}
        if request.verify and isinstance(query, ImageQuery):
            regions = find_salient_regions(query.load_sample(0), query.features)
            region_matches = find_nearest_regions(
                store, regions, query.vectors[0], self.recipe, math.ceil(top / 2), scope
            )
            content_ids += list(region_matches)[:top]

        files_by_content = self._get_files_in_scope(content_ids, request)
        vlad_scores = self._score_adapted_vlad(query, files_by_content) if uses_adapted_vlad else {}
        candidates = []
        for content_id, files in files_by_content.items():
            frames = store.get_frames(content_id)
            similarity, proposals = propose_frame_pairs(
                query, frames, self.thresholds, variants, tile_matches.get(content_id)
            )
            if event_similarity and files[0].metadata.kind == "video":
                rank_score = event_similarity.score_video(content_id, frames.vectors)
            else:
                rank_score = vlad_scores.get(content_id, similarity)
            region_match = region_matches.get(content_id)
            candidates.append(Candidate(files, similarity, proposals, rank_score, region_match))
        candidates.sort(
            key=lambda candidate: (candidate.margin, candidate.files[0].sha256), reverse=True
        )
        if request.verify:
            return promote_correlated_candidates(query, candidates, store)
        return candidates

    def _search_single_clip(self, query: Clip, request: SearchRequest) -> list[MatchResult]:
        """Search for a video, or for one page of an image."""
        with single_blas_thread, self.store.open_snapshot():
            candidates, verified, widened_request = self._retrieve_and_verify(query, request)
            results = verified + list(map(build_unverified_result, candidates[len(verified) :]))
            if request.verify:
                results = add_scene_relations(
                    query, candidates, results, self.store, self.thresholds
                )
            results = add_shared_regions(
                query, candidates, results, self.store, self.thresholds, request.top
            )
            if request.similarity or not request.verify:
                results = [
                    _use_similarity_as_score(result, candidate, request)
                    for result, candidate in zip(results, candidates, strict=True)
                ]
            sources = self._find_further_sources(query, verified, widened_request)
            results_by_hash = {result.match.sha256: result for result in results + sources}
            results = list(results_by_hash.values())
            if request.ranks_semantically and self.store.has_semantic_vectors():
                results = rank_semantically(
                    query,
                    results,
                    self.store,
                    count=request.top + 1,
                    scope=request.scope,
                    measure=request.similarity,
                    is_verified=request.verify,
                )
            results = _sort_results(results, request)
            if request.ranks_sources:
                results = rank_by_provenance(results, query, self.store)
            if request.similarity:
                results = _sort_results(results, request)
            best_results = results[: request.top + 1]
            other_sources = (
                _filter_copies(results[request.top + 1 :]) if query.kind == "video" else []
            )
            best_results = [self._add_segments(query, result, request) for result in best_results]
            return best_results + other_sources

    def _retrieve_and_verify(
        self, query: Clip, request: SearchRequest
    ) -> tuple[list[Candidate], list[MatchResult], SearchRequest]:
        """Return the candidates, the results of the verified prefix, and the request that was used.

        Any copy may be the closest to the source, so `request.top` is raised to find them all.
        """
        if not request.verify:
            return self.retrieve_candidates(query, request), [], request
        if request.ranks_sources:
            request = replace(request, top=max(request.top, _MIN_PROVENANCE_TOP))
        candidates = self.retrieve_candidates(query, request)
        verified = self._verify_candidates(query, candidates, request)
        is_truncated = len(_filter_copies(verified)) > request.top
        if request.ranks_sources and is_truncated and request.top < MAX_RANKED_COPIES:
            request = replace(request, top=MAX_RANKED_COPIES)
            candidates = self.retrieve_candidates(query, request)
            verified = self._verify_candidates(query, candidates, request, verified)
        return candidates, verified, request

    def _create_event_similarity(
        self, query: Clip, request: SearchRequest
    ) -> EventSimilarity | None:
        """Return None unless the temporal encoder ranks the results."""
        if query.kind != "video":
            return None
        if not request.similarity and self.store.get_temporal_encoder().kind == "mean":
            return None
        return EventSimilarity(query.vectors, request.similarity or "chamfer", self.store)

    def _verify_candidates(
        self,
        query: Clip,
        candidates: list[Candidate],
        request: SearchRequest,
        known_results: Iterable[MatchResult] = (),
    ) -> list[MatchResult]:
        """Verify a prefix of `candidates`, and return one result for each candidate in it.

        Candidates above the threshold are verified until there are more than `request.top` copies.
        A few below the threshold follow, unless the copies already cover the query. A content
        in `known_results` is not verified again.
        """
        known_by_hash = {result.match.sha256: result for result in known_results}
        results: list[MatchResult] = []
        copies: list[MatchResult] = []
        above_threshold_count = sum(candidate.margin >= 0 for candidate in candidates)
        scheduled_count = 0

        def report_progress() -> None:
            request.progress(Progress(len(results), scheduled_count, unit="candidates"))

        def verify_target(task: tuple[Clip, Candidate]) -> MatchResult:
            stored_clip, candidate = task
            report_progress()
            if known_result := known_by_hash.get(candidate.files[0].sha256):
                return known_result
            target = replace(stored_clip, on_read=report_progress)
            result = verify_candidate(query, target, candidate)
            return add_audio_comparison(result, query, target)

        while len(copies) <= request.top:
            if len(results) < above_threshold_count or is_query_covered(copies, query):
                end = above_threshold_count
            else:
                end = len(copies) + _MAX_FAILED_VERIFICATIONS
            max_batch_size = request.top + 1 - len(copies) + _MAX_FAILED_VERIFICATIONS
            batch = candidates[len(results) : end][:max_batch_size]
            if not batch:
                break
            scheduled_count = len(results) + len(batch)
            tasks = ((load_stored_clip(item.files, self.store), item) for item in batch)
            results.extend(map_in_threads(verify_target, tasks))
            copies = _filter_copies(results)
        return results

    def _find_further_sources(
        self, query: Clip, verified: list[MatchResult], request: SearchRequest
    ) -> list[MatchResult]:
        """Return the copies that a video's timeline needs besides those in `verified`.

        If `request.top` cut verification short, search again for the seconds that the copies in
        `verified` do not cover.
        """
        if query.kind != "video":
            return []
        all_results = list(verified)
        latest_results = verified
        while len(_filter_copies(latest_results)) > request.top:
            covered_spans = (
                segment.query
                for copy in _filter_copies(all_results)
                if copy.evidence
                for segment in copy.match.segments
            )
            uncovered_clip = query.select_spans(list(find_gaps(query.span, covered_spans)))
            if not uncovered_clip:
                break
            verified_hashes = {result.match.sha256 for result in all_results}
            new_candidates = [
                candidate
                for candidate in self.retrieve_candidates(uncovered_clip, request)
                if candidate.files[0].sha256 not in verified_hashes
            ]
            latest_results = self._verify_candidates(query, new_candidates, request)
            all_results += latest_results
        return _filter_copies(all_results[len(verified) :])

    def _add_segments(
        self, query: Clip, result: MatchResult, request: SearchRequest
    ) -> MatchResult:
        """Give a match that is not a copy the segments in which it most resembles `query`."""
        match, file = result.match, result.files[0]
        shares_nothing = request.verify and match.verdict == "similar" and query.kind == match.kind
        if match.segments or match.verdict == "copy" or shares_nothing:
            return result
        segments = estimate_segments(query, self.store.get_frames(file.content_id), file)
        return result._replace(match=replace(match, segments=keep_time_ranges(segments)))

    def _get_files_in_scope(
        self, content_ids: Iterable[int], request: SearchRequest
    ) -> dict[int, list[IndexedFile]]:
        """Return the files in `request.scope` by content id, with one content per SHA-256."""
        files_by_content = self.store.get_files_by_content(
            dict.fromkeys(content_ids), request.scope
        )
        # Iterating in reverse lets the first content with each hash overwrite the later ones.
        content_by_hash = {
            files[0].sha256: content_id for content_id, files in reversed(files_by_content.items())
        }
        return {content_id: files_by_content[content_id] for content_id in content_by_hash.values()}

    def _score_adapted_vlad(
        self, query: Clip, files_by_content: dict[int, list[IndexedFile]]
    ) -> dict[int, float]:
        """Return the similarity of each image's best page to `query`, by content id.

        It compares whole-frame VLAD vectors in the adapted vocabulary of the image's library.
        """
        features = self.recipe.extract_features(query.load_sample(0).pixels)
        content_by_frame = {
            frame_id: content_id
            for content_id, files in files_by_content.items()
            if files[0].metadata.kind == "image"
            for frame_id, _ in self.store.get_frame_times(content_id)
        }
        scores: dict[int, float] = {}
        for shards in self.store.group_by_tile_encoder():
            encoder = shards.get_tile_encoder()
            query_cells = self.recipe.compute_cells(features, encoder.vocabulary)
            query_vector = encoder.encode_tiles(query_cells)[-1]  # the last tile is the whole frame
            for frame_id, cells in shards.iter_cells(content_by_frame):
                similarity = float(encoder.encode_tiles(cells)[-1] @ query_vector)
                content_id = content_by_frame[frame_id]
                scores[content_id] = max(similarity, scores.get(content_id, -1))
        return scores


def to_matches(results: list[MatchResult], top: int) -> Matches:
    """Return one match per file of `results`, limited to the first `top`."""
    file_matches = _expand_to_files(results)
    matches = Matches(file_matches[:top])
    matches.more_copies = any(match.verdict == "copy" for match in file_matches[top:])
    return matches


def to_timeline(
    results: list[MatchResult], query_span: Span, query_path: Path | None
) -> tuple[Origin, ...]:
    """Return the sources of `query_span`. The file at `query_path` is not its own source."""
    copies = _filter_copies(results)
    closer_hashes = {copy.match.sha256: copy.closer_hashes for copy in copies}
    matches = [match for match in _expand_to_files(copies) if match.path != query_path]
    return build_timeline(query_span, matches, closer_hashes)


def to_audio_timeline(
    results: list[MatchResult],
    query_span: Span,
    query_path: Path | None,
    picture_timeline: tuple[Origin, ...] = (),
) -> tuple[Origin, ...]:
    """Return the sources of the audio of `query_span`, other than the file at `query_path`."""
    sources = [result for result in results if result.match.audio_segments]
    matches = [match for match in _expand_to_files(sources) if match.path != query_path]
    return build_audio_timeline(query_span, matches, picture_timeline)


def _get_source_rank(result: MatchResult) -> tuple[bool, int]:
    """Return a key that puts copies first, in order of provenance unless they are identical."""
    provenance = result.match.provenance
    return result.match.verdict != "copy", provenance.rank if provenance and result.evidence else 1


def _filter_copies(results: list[MatchResult]) -> list[MatchResult]:
    return [result for result in results if result.match.verdict == "copy"]


def _use_similarity_as_score(
    result: MatchResult, candidate: Candidate, request: SearchRequest
) -> MatchResult:
    score = candidate.rank_score if request.similarity else max(0.0, min(1.0, candidate.similarity))
    match = replace(result.match, score=score)
    return result._replace(match=match, rank_score=candidate.rank_score)


def _sort_results(results: list[MatchResult], request: SearchRequest) -> list[MatchResult]:
    """Sort best first. The hash breaks ties, so that the order of indexing has no effect."""

    def rank_result(result: MatchResult) -> tuple[int, float, str]:
        verdict_rank = 0 if request.similarity else -get_args(Verdict).index(result.match.verdict)
        return verdict_rank, result.rank_score, result.match.sha256

    return sorted(results, key=rank_result, reverse=True)


def _expand_to_files(results: list[MatchResult]) -> list[Match]:
    """Return a match for each file. Missing files are omitted if an identical one exists."""
    matches = []
    for result in results:
        existing_files = [file for file in result.files if os.path.exists(file.path)]  # noqa: PTH110
        for file in sorted(existing_files or result.files, key=lambda file: file.path):
            matches.append(replace(result.match, id=file.id, path=file.path))
    return matches
