"""Measure the complete job of indexing a directory and listing its duplicates.

    python benchmarks/whole_job.py DATA --peers PYTHON [--only peers cost batches growth]

`peers` compares with other copy detectors. `cost` and `batches` compare the CPU time of
`duplicates` and of a batch search with that of indexing. `growth` uses 10 times as many files.
`--collections` selects the rows of `peers`.
"""

import json
import os
import resource
import shutil
import statistics
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import corpora
from accuracy import search_in_parallel
from common import (
    RESIGHT,
    Rows,
    clear_comparison_cache,
    parse_arguments,
    print_report,
    run_command,
    run_peer,
    time_call,
)

from resight import Library
from resight.files.paths import get_cache_directory

_PEER_COLLECTIONS = {
    "1080p": (corpora.get_planted_1080p, "vpdq"),
    "360p": (corpora.get_planted_360p, "vpdq"),
    "camera": (corpora.get_planted_camera_photos, "imagededup"),
    "web": (corpora.get_planted_web_photos, "imagededup"),
}
_COST_DATASETS = "clips", "actions", "photos", "holidays"
_GROWTH_CORPORA = {
    "clips": (corpora.get_thousand_clips, corpora.get_nine_thousand_clips),
    "images": (corpora.get_ten_thousand_images, corpora.get_ninety_thousand_images),
}
_MAX_SEARCH_QUERIES = 100
_WARM_UP_FILE_COUNT = 2
Pair = frozenset[str]  # two file stems


class TimedRun(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    groups: list[list[str]]


def _read_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_cpu_seconds(action: Callable[[], object]) -> float:
    """Return the CPU time of the subprocesses that `action` runs, descendants included."""
    initial_seconds = _read_child_cpu_seconds()
    action()
    return _read_child_cpu_seconds() - initial_seconds


def build_library(library: Path, *directories: Path) -> None:
    shutil.rmtree(library, ignore_errors=True)
    run_command(RESIGHT, "index", *directories, "--library", library)


def find_duplicate_groups(path: Path, path_option: str = "--library") -> list[list[str]]:
    """Run `duplicates` and return the groups of paths, with each keeper's spare files added."""
    result = json.loads(run_command(RESIGHT, "duplicates", "--json", path_option, path))
    files_by_keeper = {group["keep"]: group["files"] for group in result["groups"]}
    related_files = (entry["files"] for entry in result["versions"] + result["partial"])
    expanded_groups = [
        [path for file in files for path in files_by_keeper.get(file, [file])]
        for files in related_files
    ]
    return expanded_groups + list(files_by_keeper.values())


def list_pairs(groups: Iterable[list[str]]) -> set[Pair]:
    stems = ({Path(file).stem for file in group} for group in groups)
    return {frozenset(pair) for group in stems for pair in combinations(group, 2)}


def score_pairs(pairs: set[Pair], files: Iterable[Path]) -> tuple[float, int]:
    """Return the recall and the number of false pairs. A file named `N-1` is a copy of `N`."""
    true_pairs = {
        frozenset((file.stem, file.stem.split("-")[0])) for file in files if "-" in file.stem
    }
    false_count = sum(len({stem.split("-")[0] for stem in pair}) > 1 for pair in pairs)
    return len(pairs & true_pairs) / len(true_pairs), false_count


def measure_run(find_groups: Callable[[], list[list[str]]]) -> TimedRun:
    initial_cpu_seconds = _read_child_cpu_seconds()
    groups, wall_seconds = time_call(find_groups)
    return TimedRun(wall_seconds, _read_child_cpu_seconds() - initial_cpu_seconds, groups)


def measure_resight(directory: Path) -> TimedRun:
    """Time `resight duplicates --in directory`, without a cached library or cached comparisons."""
    clear_comparison_cache()
    shutil.rmtree(get_cache_directory() / "libraries", ignore_errors=True)
    return measure_run(partial(find_duplicate_groups, directory, "--in"))


def measure_peer(python: Path, peer: str, directory: Path, loader_count: int) -> TimedRun:
    os.environ["LOADERS"] = str(loader_count)
    return measure_run(lambda: json.loads(run_peer(python, peer, "duplicates", directory, "")))


def warm_up_programs(options: Namespace, peer: str, files: list[Path]) -> None:
    """Download the weights, compile the bytecode and fill the page cache before any timing."""
    directory = options.work / "warm-up"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for file in files:
        file.read_bytes()
    for file in files[:_WARM_UP_FILE_COUNT]:
        shutil.copy(file, directory)
    measure_resight(directory)
    measure_peer(options.peers, peer, directory, loader_count=0)


def summarise_runs(runs: list[TimedRun], files: list[Path]) -> tuple[float, float, float, int]:
    """Return the median wall and CPU seconds, the recall and the number of false pairs."""
    return (
        statistics.median(run.wall_seconds for run in runs),
        statistics.median(run.cpu_seconds for run in runs),
        *score_pairs(list_pairs(runs[0].groups), files),
    )


def compare_with_peers(options: Namespace) -> Rows:
    """Alternate resight and its peer, so that changes in system load affect both.

    The first round tries imagededup with and without loader processes. Later rounds use the faster.
    """
    if options.peers is None:
        sys.exit("The part `peers` requires --peers PYTHON. See benchmarks/README.md.")
    for name in options.collections:
        get_corpus, peer = _PEER_COLLECTIONS[name]
        directory = get_corpus(options.data, options.work)
        files = sorted(directory.iterdir())
        warm_up_programs(options, peer, files)
        loader_counts = [0, os.cpu_count()] if peer == "imagededup" else [0]
        resight_runs, peer_runs = [], []
        for _ in range(options.repeats):
            resight_runs.append(measure_resight(directory))
            peer_run, loader_count = min(
                (measure_peer(options.peers, peer, directory, count), count)
                for count in loader_counts
            )
            peer_runs.append(peer_run)
            loader_counts = [loader_count]
        resight_summary = summarise_runs(resight_runs, files)
        peer_summary = summarise_runs(peer_runs, files)
        speed_up = peer_summary[0] / resight_summary[0]
        yield f"{name} ({len(files)})", *resight_summary, peer, *peer_summary, f"{speed_up:.2f}x"


def measure_cpu_cost(options: Namespace) -> Rows:
    library = options.work / "library"
    for name in _COST_DATASETS:
        steps = (
            partial(build_library, library, options.data / "test" / name),
            partial(find_duplicate_groups, library),
            partial(find_duplicate_groups, library),  # reads the comparison cache
        )
        rounds = []
        for _ in range(options.repeats):
            clear_comparison_cache()
            rounds.append(list(map(measure_cpu_seconds, steps)))
        index_seconds, cold_seconds, cached_seconds = map(
            statistics.median, zip(*rounds, strict=True)
        )
        values = index_seconds, cold_seconds, cold_seconds / index_seconds, cached_seconds
        yield name, *(f"{value:.2f}" for value in values)


def measure_growth(options: Namespace) -> Rows:
    """Measure `duplicates` at two sizes, and its recall of the copies that `search` finds."""
    for kind, corpus_getters in _GROWTH_CORPORA.items():
        library_path = options.work / f"growth-{kind}"
        files = []
        shutil.rmtree(library_path, ignore_errors=True)
        index_seconds = 0.0
        for get_corpus in corpus_getters:
            directory = get_corpus(options.data, options.work)
            files += sorted(directory.iterdir())
            index_seconds += measure_cpu_seconds(
                partial(run_command, RESIGHT, "index", directory, "--library", library_path)
            )
            clear_comparison_cache()
            cold_seconds = measure_cpu_seconds(partial(find_duplicate_groups, library_path))
            initial_seconds = _read_child_cpu_seconds()
            groups = find_duplicate_groups(library_path)
            cached_seconds = _read_child_cpu_seconds() - initial_seconds
            pairs = list_pairs(groups)
            copies = [file for file in files if "-" in file.stem]
            with Library(library_path) as library:
                results = search_in_parallel(
                    library, copies[:: 1 + len(copies) // _MAX_SEARCH_QUERIES]
                )
            search_pairs = {
                frozenset((query.stem, match.path.stem))
                for query, matches in results.items()
                for match in matches
                if match.verdict == "copy" and match.path.stem == query.stem.split("-")[0]
            }
            yield (
                f"{len(files):,} {kind}",
                *(f"{value:.1f}" for value in (index_seconds, cold_seconds, cached_seconds)),
                *score_pairs(pairs, files),
                len(pairs & search_pairs) / len(search_pairs),
            )


def measure_batch_search(options: Namespace) -> Rows:
    """Compare the CPU time of searching for a batch of clips with that of indexing them."""
    library = options.work / "library"
    directory = corpora.get_planted_360p(options.data, options.work)
    copies = sorted(directory.glob("*-*"))
    originals = [path for path in sorted(directory.iterdir()) if path not in copies]
    re_encodes = corpora.get_re_encoded_clips(options.data, options.work)
    build_library(library, *originals)
    for title, queries in (
        ("with a copy", re_encodes),
        ("without a copy", options.data / "fit/clips"),
    ):
        steps = (
            partial(build_library, options.work / "queries", queries),
            partial(
                run_command, RESIGHT, "search", *sorted(queries.iterdir()), "--library", library
            ),
        )
        rounds = [list(map(measure_cpu_seconds, steps)) for _ in range(options.repeats)]
        index_seconds, search_seconds = map(statistics.median, zip(*rounds, strict=True))
        values = index_seconds, search_seconds, search_seconds / index_seconds
        yield title, *(f"{value:.1f}" for value in values)


_SCORE_COLUMNS = "Recall", "False pairs"
_RUN_COLUMNS = "Seconds", "CPU seconds", *_SCORE_COLUMNS
PARTS = {
    "peers": (
        compare_with_peers,
        ("Collection", *_RUN_COLUMNS, "Peer", *_RUN_COLUMNS, "Speed-up"),
    ),
    "cost": (measure_cpu_cost, ("CPU seconds", "Index", "Duplicates", "Ratio", "Cached run")),
    "batches": (measure_batch_search, ("Clips; CPU seconds", "Index", "Search", "Ratio")),
    "growth": (
        measure_growth,
        (
            "CPU seconds",
            "Index",
            "Duplicates",
            "Cached run",
            *_SCORE_COLUMNS,
            "Recall relative to search",
        ),
    ),
}


def main() -> None:
    extra_options = ArgumentParser(add_help=False)
    extra_options.add_argument(
        "--collections",
        nargs="+",
        choices=list(_PEER_COLLECTIONS),
        default=list(_PEER_COLLECTIONS),
        help="collections on which to run the part `peers`",
    )
    print_report(parse_arguments(__doc__, PARTS, extra_options), PARTS)


if __name__ == "__main__":
    main()
