"""The search for a query that is an audio file."""

from pathlib import Path

from resight.api.search_options import SearchOptions
from resight.errors import RefusedQueryError
from resight.records import Span, Verdict
from resight.retrieval.audio_search import load_audio_query, search_recording
from resight.retrieval.matching import MatchResult
from resight.retrieval.pipeline import SearchRequest
from resight.store.sharded_store import ShardedStore


def search_audio_file(
    store: ShardedStore, path: Path, options: SearchOptions, request: SearchRequest
) -> tuple[list[MatchResult], Span]:
    """Return the videos that contain audio of the file at `path`, and the searched time range."""
    for parameter, value in (("box", options.box), ("similarity", options.similarity)):
        if value is not None:
            cause = f"`{parameter}` (--{parameter}) requires an image or a video, got an audio file"
            raise RefusedQueryError(path, cause)
    with store.open_snapshot():
        if not store.has_audio_fingerprints() and store.count_videos_without_fingerprints():
            cause = (
                "the library has no audio fingerprints. "
                "To add them, run `resight index` on its directories, without --no-audio"
            )
            raise RefusedQueryError(path, cause)
    peaks = load_audio_query(path, options.span)
    verdict: Verdict = "copy" if options.verify else "similar"
    return search_recording(peaks, store, request.top, request.scope, verdict), peaks.span
