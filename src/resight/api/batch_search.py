"""Concurrent search for many queries. An unreadable query fails alone, with an error answer."""

import os
import threading
from collections.abc import Iterable, Iterator, Sized
from typing import NamedTuple

from resight.api.combined_query import CombinedQuery, parse_query
from resight.api.queries import iter_queries
from resight.api.search import get_query_area, search_query
from resight.api.search_options import SearchOptions
from resight.errors import MediaError, ResightError, UsageError
from resight.files.file_types import is_query_file
from resight.files.paths import AnyPath, Query
from resight.media.query_input import QueryInput
from resight.records import Answer, Matches, Progress, ProgressCallback, Unread, Verdict
from resight.retrieval.pipeline import SearchPipeline
from resight.runtime.threads import map_concurrently


class QueryOutcome(NamedTuple):
    answer: Answer
    excluded_verdicts: tuple[Verdict, ...] = ()  # of the results that the `verdict` option removed


class _SearchJob(NamedTuple):
    name: str | int  # the query's path or, if it has none, its index in the batch
    query: QueryInput | CombinedQuery | MediaError


def search_queries(
    pipeline: SearchPipeline,
    queries: AnyPath | Iterable[Query],
    options: SearchOptions,
    unread: Unread,
    progress: ProgressCallback,
) -> Iterator[QueryOutcome]:
    """Yield the outcome of each query, in order. Closing the iterator cancels running searches.

    `unread` is copied into each answer. `progress` counts the queries or, if there is only one,
    the steps of its search. It is not called if `queries` has no length.
    """
    has_length = isinstance(queries, Sized | os.PathLike)
    query_iterator = iter_queries(queries, is_selected=is_query_file)
    query_list = list(query_iterator) if has_length else []
    query_count = len(query_list)
    cancelled = threading.Event()

    def report_step(step: Progress) -> None:
        if cancelled.is_set():
            raise ResightError("The search was cancelled.")
        if query_count == 1:
            progress(step)

    def run_job(job: _SearchJob) -> QueryOutcome:
        if isinstance(job.query, MediaError):
            return _build_error_outcome(job.name, job.query, unread)
        try:
            matches, excluded_verdicts = search_query(pipeline, job.query, options, report_step)
        except MediaError as error:
            return _build_error_outcome(job.name, error, unread)
        return QueryOutcome(Answer.from_matches(job.name, matches, unread), excluded_verdicts)

    area = get_query_area(pipeline, options)
    expanded_queries = query_list if has_length else query_iterator
    jobs = (_load_job(index, query, area) for index, query in enumerate(expanded_queries))
    try:
        for done_count, outcome in enumerate(map_concurrently(run_job, jobs), 1):
            if query_count > 1:
                progress(Progress(done_count, query_count, unit="queries"))
            yield outcome
    finally:
        cancelled.set()


def _load_job(index: int, query: object, area: int) -> _SearchJob:
    path = query.path if isinstance(query, MediaError) else query
    name = os.fsdecode(path) if isinstance(path, str | os.PathLike) else index
    try:
        return _SearchJob(name, parse_query(query, area, "queries"))
    except MediaError as error:
        return _SearchJob(name, error)


def _build_error_outcome(name: str | int, error: MediaError, unread: Unread) -> QueryOutcome:
    is_refused = isinstance(error, UsageError)
    return QueryOutcome(Answer(name, Matches(), unread, error=error.cause, is_refused=is_refused))
