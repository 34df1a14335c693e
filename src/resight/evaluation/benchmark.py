"""Represent a benchmark independently of its file format, and compute average precision (AP).

A *name* is a file's identifier in the ground truth, such as its stem. A *query key* is the name
of a query with its optional box. A *task* is a list of queries that yields one score.
"""

import statistics
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from resight.records import Box, QueryResult, Segment

PrecisionRule = Literal["plain", "trapezoid"]


def compute_average_precision(
    ranking: Iterable[Hashable],
    relevant: Collection[Hashable],
    ignored: Collection[Hashable] = (),
    rule: PrecisionRule = "plain",
) -> float:
    """Return the AP of `ranking`, which is consumed only up to the last `relevant` item.

    `ignored` items are removed first, and a relevant item that is not ranked contributes zero.
    The `rule` "plain" uses the precision at each hit, and "trapezoid" uses the mean of the
    precisions before and at the hit.
    """
    precision_sum = 0.0
    hit_count = 0
    counted_items = (item for item in ranking if item not in ignored)
    for rank, item in enumerate(counted_items):
        if item not in relevant:
            continue
        previous_precision = hit_count / rank if rank else 1.0
        hit_count += 1
        precision = hit_count / (rank + 1)
        precision_sum += precision if rule == "plain" else (previous_precision + precision) / 2
        if hit_count == len(relevant):
            break
    return precision_sum / len(relevant)


@dataclass(frozen=True, slots=True)
class BenchmarkQuery:
    """One query and its ground truth. Files are identified by name."""

    name: str
    relevant: frozenset[str]
    ignored: frozenset[str] = frozenset()
    box: Box | None = None
    eligible: frozenset[str] | None = None  # restricts the ranking; None allows every file

    def compute_precision(self, ranking: Iterable[Hashable], rule: PrecisionRule) -> float:
        """Return the AP of the eligible names in `ranking`."""
        eligible_names = (
            name for name in ranking if self.eligible is None or name in self.eligible
        )
        return compute_average_precision(eligible_names, self.relevant, self.ignored, rule)


@dataclass(frozen=True, slots=True)
class RetrievedFile:
    """One entry of a query's ranking."""

    name: str
    score: float
    segments: tuple[Segment, ...] = ()


QueryKey = tuple[str, Box | None]
SearchFunction = Callable[[str, Box | None], Iterable[RetrievedFile]]  # best match first
BenchmarkScores = tuple[dict[str, float], list[QueryResult]]  # per task, and per query


@dataclass(frozen=True, slots=True)
class Benchmark:
    """The queries of a benchmark and its scoring function.

    Attributes:
        query_keys: The name and box of every query.
        names: Every name in the ground truth.
        score: Scores a search function, given the names whose files are available.
        queries_apart: Whether the queries are excluded from all rankings.
    """

    query_keys: frozenset[QueryKey]
    names: frozenset[str]
    score_search: Callable[[SearchFunction, frozenset[str]], BenchmarkScores]
    queries_apart: bool = False

    @property
    def query_names(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.query_keys)


def build_ranked_benchmark(
    tasks: Mapping[str, list[BenchmarkQuery]],
    rule: PrecisionRule,
    extra_names: Iterable[str] = (),
    *,
    queries_apart: bool = False,
    ignore_missing: bool = False,
    summarise_events: bool = False,
) -> Benchmark:
    """Build a benchmark that scores each task by its mean AP.

    A query is skipped if its file is missing or if it has no relevant file.

    Args:
        tasks: The queries of each task, by task name.
        rule: The AP formula.
        extra_names: Names in the collection besides the queries and their relevant and
            ignored files.
        queries_apart: Exclude all queries from the rankings.
        ignore_missing: Remove missing files from the relevant sets, instead of counting them as
            not retrieved.
        summarise_events: Treat each task as an event, and also report the mean over all queries
            and the mean over events.
    """

    def score_tasks(search: SearchFunction, available_names: frozenset[str]) -> BenchmarkScores:
        scores: dict[str, float] = {}
        results: list[QueryResult] = []
        for task, queries in tasks.items():
            if ignore_missing:
                queries = [
                    replace(query, relevant=query.relevant & available_names) for query in queries
                ]
            task_results = [
                _score_query(task, query, search, rule)
                for query in queries
                if query.relevant and query.name in available_names
            ]
            if task_results:
                scores[task] = statistics.mean(result.score for result in task_results)
                results += task_results
        if summarise_events and results:
            scores = _prepend_event_means(scores, results)
        return scores, results

    all_queries = [query for queries in tasks.values() for query in queries]
    query_keys = frozenset((query.name, query.box) for query in all_queries)
    # Many queries share their sets, so each distinct set is merged only once.
    name_sets = {names for query in all_queries for names in (query.relevant, query.ignored)}
    all_names = frozenset(extra_names).union((name for name, _ in query_keys), *name_sets)
    return Benchmark(query_keys, all_names, score_tasks, queries_apart)


def _score_query(
    task: str, query: BenchmarkQuery, search: SearchFunction, rule: PrecisionRule
) -> QueryResult:
    ranking = (file.name for file in search(query.name, query.box))
    return QueryResult(task, query.name, query.box, query.compute_precision(ranking, rule))


def _prepend_event_means(
    event_scores: dict[str, float], results: list[QueryResult]
) -> dict[str, float]:
    """Return both means, then `event_scores`. An event named like a mean gets the suffix "/"."""
    means = {
        "Overall": statistics.mean(result.score for result in results),
        "Mean over events": statistics.mean(event_scores.values()),
    }
    return means | {
        f"{event}/" if event in means else event: score for event, score in event_scores.items()
    }
