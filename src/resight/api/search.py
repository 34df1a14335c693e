"""The search for one query: load it, run the pipeline, then filter and order the matches."""

from pathlib import Path
from typing import NamedTuple

from resight.api.audio_search import search_audio_file
from resight.api.combined_query import CombinedQuery, parse_query
from resight.api.combined_search import search_combined_query
from resight.api.search_filters import build_scope
from resight.api.search_options import VERDICTS, SearchOptions
from resight.errors import MediaError
from resight.files.paths import resolve_path
from resight.media.audio_excerpts import has_audio
from resight.media.frame_access import read_crop
from resight.media.query_input import QueryInput
from resight.media.source import UNLIMITED_AREA
from resight.records import Box, Matches, Origin, ProgressCallback, Verdict
from resight.retrieval.audio_search import add_audio_results
from resight.retrieval.clip_loading import load_query_clip
from resight.retrieval.matching import MatchResult
from resight.retrieval.pipeline import (
    SearchPipeline,
    SearchRequest,
    to_audio_timeline,
    to_matches,
    to_timeline,
)
from resight.runtime.threads import single_blas_thread
from resight.store.sharded_store import ShardedStore

# The pipeline allocates memory in proportion to `top`, so a larger one is clamped to the number
# of files.
_MAX_UNCLAMPED_TOP = 100
_UNDATED_SORT_KEY = "~"  # sorts after every ISO 8601 date


class SearchOutcome(NamedTuple):
    matches: Matches
    excluded_verdicts: tuple[Verdict, ...]  # of the results that the `verdict` option removed


def search_query(
    pipeline: SearchPipeline,
    query: object,
    options: SearchOptions,
    progress: ProgressCallback,
) -> SearchOutcome:
    """Search the library of `pipeline` for `query`, or for the object in `options.box`."""
    top = _clamp_top(int(options.top), pipeline.store)  # FAISS rejects NumPy integers
    scope = build_scope(options)
    ranks_semantically = options.semantic is not False and options.verdict != "copy"
    request = SearchRequest(
        top,
        scope,
        options.similarity,
        options.verify,
        progress,
        ranks_semantically=ranks_semantically,
    )
    if options.semantic:
        with pipeline.store.open_snapshot():
            pipeline.store.require_semantic_vectors()
    query_input = parse_query(query, get_query_area(pipeline, options))
    if isinstance(query_input, CombinedQuery):
        with single_blas_thread:
            matches = search_combined_query(pipeline, query_input, options, request)
        return SearchOutcome(_apply_order(matches, options), ())
    with single_blas_thread, query_input.hide_temporary_path():
        try:
            results, timeline, audio_timeline = _search_pictures(
                pipeline, query_input, options, request
            )
        except MediaError as error:
            if not (error.is_audio_only and error.path == query_input.media):
                raise
            results, span = search_audio_file(pipeline.store, Path(error.path), options, request)
            timeline, audio_timeline = (), to_audio_timeline(results, span, None)

    accepted_verdicts = options.accepted_verdicts
    accepted_results = [result for result in results if result.match.verdict in accepted_verdicts]
    matches = to_matches(accepted_results, top)
    matches.timeline, matches.audio_timeline = timeline, audio_timeline
    excluded_verdicts = {result.match.verdict for result in results}.difference(accepted_verdicts)
    return SearchOutcome(
        _apply_order(matches, options), tuple(sorted(excluded_verdicts, key=VERDICTS.index))
    )


def _search_pictures(
    pipeline: SearchPipeline, query: QueryInput, options: SearchOptions, request: SearchRequest
) -> tuple[list[MatchResult], tuple[Origin, ...], tuple[Origin, ...]]:
    """Return the results for an image or a video, and a video's picture and audio timelines."""
    if options.box is not None:
        box = Box(*options.box)
        crop = read_crop(query.media, options.start, box, pipeline.recipe.working_area)
        return pipeline.search_object(crop, request), (), ()
    clip = load_query_clip(query.media, options.span, pipeline.recipe, request.progress)
    results = pipeline.search_clip(clip, request)
    if clip.kind != "video" or not options.verify:
        return results, (), ()
    query_path = query.original_path and resolve_path(query.original_path)
    timeline = to_timeline(results, clip.span, query_path)
    if not (clip.path and has_audio(clip.path)):
        return results, timeline, ()
    if not options.similarity:  # which ranks by the pictures alone
        results = add_audio_results(results, clip, pipeline.store, request.top, request.scope)
    return results, timeline, to_audio_timeline(results, clip.span, query_path, timeline)


def get_query_area(pipeline: SearchPipeline, options: SearchOptions) -> int:
    """Return the area in pixels to which an in-memory query may be downscaled.

    An object search needs the full resolution, because the box may be a small part of the query.
    """
    return pipeline.recipe.working_area if options.box is None else UNLIMITED_AREA


def _apply_order(matches: Matches, options: SearchOptions) -> Matches:
    if options.oldest_first:
        matches.sort(key=lambda match: match.captured or _UNDATED_SORT_KEY)
    return matches


def _clamp_top(top: int, store: ShardedStore) -> int:
    if top <= _MAX_UNCLAMPED_TOP:
        return top
    with store.open_snapshot():
        return min(top, max(_MAX_UNCLAMPED_TOP, store.count_files()))
