"""Measure the recall and precision of `copy` verdicts under default settings.

    python benchmarks/accuracy.py DATA [--peers PYTHON] [--only images videos larger scenes]

Each peer (another copy detector) is scored at its best threshold for the same files.
"""

import json
import pickle
import shutil
import statistics
from argparse import Namespace
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import copy_sets
import corpora
import cv2
import numpy as np
from common import Rows, parse_arguments, print_report, run_peer
from copy_sets import Case

from resight import Library, Match
from resight.evaluation.copy_detection import Prediction, compute_segment_curve
from resight.evaluation.image_benchmarks import read_holidays

PEERS = {"images": ("pdq", "phash", "imagededup"), "videos": ("vpdq",)}
MIN_PEER_PRECISION = 0.99
Pairs = set[tuple[str, str]]  # (query name, library file name)


def prepare_cases(options: Namespace, media: str) -> tuple[Path, dict[str, Case]]:
    """Generate or load the set for `media`. Return its directory and its cases by query name."""
    directory = options.work / f"{options.split}-{media}"
    if not (directory / "cases").exists():
        for name in ("library", "queries"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        make_cases = copy_sets.make_images if media == "images" else copy_sets.make_videos
        cases = dict(make_cases(options.data, options.split, directory))
        (directory / "cases").write_bytes(pickle.dumps(cases))
    return directory, pickle.loads((directory / "cases").read_bytes())


def create_library(library_path: Path, *media_paths: Path) -> Library:
    """Index `media_paths` in a new library, replacing any library at `library_path`."""
    shutil.rmtree(library_path, ignore_errors=True)
    library = Library(library_path)
    library.index(media_paths)
    return library


def search_in_parallel(
    library: Library, queries: Iterable[Path], top: int = 10
) -> dict[Path, list[Match]]:
    """Search for all `queries` with one process per core, and return the matches by query."""
    queries = list(queries)
    search = partial(_search_in_worker, library.path, top)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return dict(zip(queries, pool.map(search, queries), strict=True))


_open_cached_library = cache(Library)


def _search_in_worker(library: Path, top: int, query: Path) -> list[Match]:
    cv2.setNumThreads(1)
    return list(_open_cached_library(library).search(query, top=top))


def find_copies(library: Library, directory: Path, names: list[str]) -> dict[str, list[Match]]:
    matches_by_query = search_in_parallel(library, (directory / "queries" / name for name in names))
    return {
        query.name: [match for match in matches if match.verdict == "copy"]
        for query, matches in matches_by_query.items()
    }


def find_peer_pairs(
    options: Namespace, peer: str, directory: Path, true_pairs: Pairs, query_names: set[str]
) -> Pairs:
    """Return the pairs that `peer` reports with the metric and threshold that maximise recall."""
    run_peer(options.peers, peer, "index", directory / "library", directory / peer)
    best_pairs: Pairs = set()
    output = run_peer(options.peers, peer, "score", directory / "queries", directory / peer)
    for scores in json.loads(output):
        ranking = sorted(
            (
                (score, (query, name))
                for query in query_names
                for name, score in scores[query].items()
            ),
            reverse=True,
        )
        hit_counts = np.cumsum([pair in true_pairs for _, pair in ranking])
        is_precise = hit_counts >= MIN_PEER_PRECISION * np.arange(1, len(ranking) + 1)
        # A threshold cannot separate pairs with equal scores.
        is_last_of_tie = np.diff([score for score, _ in ranking], append=-1e9) < 0
        accepted_count = np.flatnonzero(is_precise & is_last_of_tie).max(initial=-1) + 1
        accepted = {pair for _, pair in ranking[:accepted_count]}
        best_pairs = max(best_pairs, accepted, key=lambda pairs: len(pairs & true_pairs))
    return best_pairs


def measure_copy_detection(media: str, options: Namespace) -> Rows:
    """Measure recall by edit type. The peers are not given the hard negatives, in their favour."""
    directory, cases = prepare_cases(options, media)
    with create_library(directory / "index", directory / "library") as library:
        matches_by_query = find_copies(library, directory, list(cases))
    true_pairs = {(query, name) for query, case in cases.items() for name in case.copies}
    peer_queries = {
        query for query, case in cases.items() if case.copies or case.kind == "unrelated"
    }
    resight_pairs = {
        (query, match.path.name) for query in cases for match in matches_by_query[query]
    }
    peer_results = [
        find_peer_pairs(options, peer, directory, true_pairs, peer_queries)
        for peer in PEERS[media]
        if options.peers
    ]
    all_results = [resight_pairs, *peer_results]
    for kind in dict.fromkeys(case.kind for case in cases.values() if case.copies):
        expected = {pair for pair in true_pairs if cases[pair[0]].kind == kind}
        recalls = [len(pairs & expected) / len(expected) for pairs in all_results]
        yield kind, *(f"{recall:.2f}" for recall in recalls)
    yield (
        f"**Recall** ({len(true_pairs)} copies)",
        *(len(pairs & true_pairs) / len(true_pairs) for pairs in all_results),
    )
    yield (
        "Precision, including hard negatives",
        len(resight_pairs & true_pairs) / len(resight_pairs),
    )
    if media == "videos":
        predictions = [
            Prediction(1, (query, match.path.name), segment)
            for query, matches in matches_by_query.items()
            for match in matches
            for segment in match.segments
        ]
        truth = {(query, name): cases[query].copies[name] for query, name in true_pairs}
        yield "Segment F1", statistics.harmonic_mean(compute_segment_curve(predictions, truth)[-1])
    yield "False `copy`", _format_false_positives(cases, matches_by_query)
    missed_pairs = sorted(true_pairs - resight_pairs)
    false_pairs = sorted(resight_pairs - true_pairs)
    (directory / "wrong.json").write_text(json.dumps([missed_pairs, false_pairs]))


def _format_false_positives(
    cases: dict[str, Case], matches_by_query: dict[str, list[Match]]
) -> str:
    negative_queries = [query for query in matches_by_query if not cases[query].copies]
    kinds = [cases[query].kind for query in negative_queries if matches_by_query[query]]
    detail = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
    summary = f"{len(kinds)} of {len(negative_queries)} queries"
    return f"{summary} ({detail})" if kinds else summary


def measure_larger_library(options: Namespace) -> Rows:
    """Repeat every second image query in a library with 8,500 more distractors."""
    directory, cases = prepare_cases(options, "images")
    distractor_directory = corpora.get_distractors(options.data, options.work)
    with create_library(
        directory / "larger", directory / "library", distractor_directory
    ) as library:
        cases = dict(list(cases.items())[::2])
        matches_by_query = find_copies(library, directory, list(cases))
        recalled = [
            any(match.path.name in case.copies for match in matches_by_query[query])
            for query, case in cases.items()
            if case.copies
        ]
        yield (
            library.info().images,
            statistics.fmean(recalled),
            _format_false_positives(cases, matches_by_query),
        )


def measure_real_media(options: Namespace) -> Rows:
    """Measure real photos of the same scene (Holidays), and real copies (test/copies)."""
    yield from _measure_holidays(options)
    yield from _measure_real_copies(options)


def _measure_holidays(options: Namespace) -> Rows:
    directory = options.data / "test/holidays"
    questions = read_holidays(path.stem for path in directory.iterdir())
    precisions, verdicts = [], []
    with create_library(options.work / "holidays", directory) as library:
        queries = [directory / f"{question.name}.jpg" for question in questions]
        results = search_in_parallel(library, queries, top=1000)
        for question, matches in zip(questions, results.values(), strict=True):
            ranking = (match.path.stem for match in matches)
            precisions.append(question.compute_precision(ranking, "trapezoid"))
            verdicts += [match.verdict for match in matches if match.path.stem in question.relevant]
    yield "Holidays mAP", statistics.mean(precisions)
    yield (
        "Other photos of the scene with verdict `copy`",
        f"{verdicts.count('copy')} of {len(verdicts)}",
    )


def _measure_real_copies(options: Namespace) -> Rows:
    directories = (
        options.data / "test/copies",
        options.data / "test/hd",
        options.data / "test/clips",
    )

    def get_source_name(path: Path) -> str:
        return path.stem if path.parent.name in ("filmed", "hd", "clips") else path.parent.name

    files = [path for directory in directories for path in directory.rglob("*.*")]
    true_pairs = {
        (first, second)
        for first in files
        for second in files
        if first != second and get_source_name(first) == get_source_name(second)
    }
    with create_library(options.work / "families", *directories) as library:
        results = search_in_parallel(library, {query for query, _ in true_pairs})
    detected_pairs = {
        (query, match.path)
        for query, matches in results.items()
        for match in matches
        if match.verdict == "copy" and match.path != query
    }
    hit_count = len(detected_pairs & true_pairs)
    false_count = len(detected_pairs - true_pairs)
    yield "Pairs in test/copies found", f"{hit_count} of {len(true_pairs)}, {false_count} false"
    for query, reference in sorted(true_pairs - detected_pairs):
        yield "Missed", f"{query.parent.name}/{query.name} to {reference.name}"


PARTS = {
    **{
        media: (partial(measure_copy_detection, media), (media.title(), "resight", *peers))
        for media, peers in PEERS.items()
    },
    "larger": (measure_larger_library, ("Images in the library", "Recall", "False `copy`")),
    "scenes": (measure_real_media, ("", "Result")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
