"""Load the VSC2022 video copy detection benchmark, whose ground truth lists copied segments."""

import re
from pathlib import Path

from resight.errors import UsageError
from resight.evaluation.benchmark import (
    Benchmark,
    BenchmarkScores,
    RetrievedFile,
    SearchFunction,
    compute_average_precision,
)
from resight.evaluation.copy_detection import (
    Pair,
    Prediction,
    compute_pair_micro_ap,
    compute_segment_micro_ap,
)
from resight.evaluation.text_tables import TableRow, read_rows
from resight.records import QueryResult, Segment, Span
from resight.text import parse_time

_COLUMN_NAMES = "query_id", "ref_id", "query_start", "query_end", "ref_start", "ref_end"

_SegmentsByPair = dict[Pair, list[Segment]]
_Rankings = dict[str, list[RetrievedFile]]  # by query name


def load_vsc(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load a table of copied segments. A file named like Q123 is a query even if it has no row."""
    truth = _read_segments(truth_path)
    file_queries = {path.stem for path in media_paths if re.fullmatch(r"Q\d+", path.stem)}
    queries = frozenset(file_queries | {query for query, _ in truth})
    references = {reference for _, reference in truth}

    def score_queries(search: SearchFunction, available_names: frozenset[str]) -> BenchmarkScores:
        rankings = {query: list(search(query, None)) for query in sorted(queries & available_names)}
        return _compute_pooled_scores(rankings, truth), _compute_query_results(rankings, truth)

    query_keys = frozenset((query, None) for query in queries)
    return Benchmark(query_keys, queries | references, score_queries, queries_apart=True)


def _compute_pooled_scores(rankings: _Rankings, truth: _SegmentsByPair) -> dict[str, float]:
    files_by_pair = {
        (query, file.name): file for query, ranking in rankings.items() for file in ranking
    }
    pair_scores = {pair: file.score for pair, file in files_by_pair.items()}
    predictions = (
        Prediction(file.score, pair, segment)
        for pair, file in files_by_pair.items()
        for segment in file.segments
    )
    return {
        "Pair micro-AP": compute_pair_micro_ap(pair_scores, truth),
        "Segment micro-AP": compute_segment_micro_ap(predictions, truth),
    }


def _compute_query_results(rankings: _Rankings, truth: _SegmentsByPair) -> list[QueryResult]:
    """Return the average precision of each query that contains a copied segment."""
    references_by_query: dict[str, set[str]] = {}
    for query, reference in truth:
        references_by_query.setdefault(query, set()).add(reference)
    results = []
    for query, ranking in rankings.items():
        if references := references_by_query.get(query):
            precision = compute_average_precision((file.name for file in ranking), references)
            results.append(QueryResult("Pair AP", query, None, precision))
    return results


def _read_segments(path: Path) -> _SegmentsByPair:
    """Read the rows below the header, whose columns can be in any order."""
    truth: _SegmentsByPair = {}
    column_indices: list[int] = []
    for row in read_rows(path):
        titles = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in row.cells]
        if set(_COLUMN_NAMES) <= set(titles):
            column_indices = [titles.index(name) for name in _COLUMN_NAMES]
        elif column_indices:
            pair, segment = _parse_segment_row(row, column_indices)
            truth.setdefault(pair, []).append(segment)
    if not truth:
        raise UsageError(f"{path}: expected rows under the header {','.join(_COLUMN_NAMES)}.")
    return truth


def _parse_segment_row(row: TableRow, column_indices: list[int]) -> tuple[Pair, Segment]:
    """Parse `row`. `column_indices` is parallel to `_COLUMN_NAMES`."""
    row.require_columns(max(column_indices) + 1)
    query, reference, *time_cells = (row.cells[index] for index in column_indices)
    if not (query and reference):
        raise row.make_error("query_id and ref_id must not be empty")
    try:
        query_start, query_end, reference_start, reference_end = map(parse_time, time_cells)
    except UsageError as error:
        raise row.make_error(str(error)) from error
    if query_start > query_end or reference_start > reference_end:
        raise row.make_error(
            f"the segment ends before it starts: query {query_start:g} s to {query_end:g} s, "
            f"reference {reference_start:g} s to {reference_end:g} s"
        )
    segment = Segment(Span(query_start, query_end), Span(reference_start, reference_end))
    return (query, reference), segment
