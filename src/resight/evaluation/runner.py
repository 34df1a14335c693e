"""Load a benchmark by name, resolve its names to media files, and score a search function."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from resight.errors import UsageError
from resight.evaluation.benchmark import (
    Benchmark,
    BenchmarkQuery,
    RetrievedFile,
    build_ranked_benchmark,
)
from resight.evaluation.image_benchmarks import (
    load_holidays,
    load_oxford,
    load_revisited,
    load_ukbench,
)
from resight.evaluation.name_resolution import NameResolver
from resight.evaluation.pair_tables import read_pairs
from resight.evaluation.video_benchmarks import (
    load_cc_web_video,
    load_classes,
    load_evve,
    load_fivr,
)
from resight.evaluation.vsc_benchmark import load_vsc
from resight.records import Box, Evaluation, Progress, ProgressCallback

# Takes the path of the ground truth and the paths of all media files.
BenchmarkLoader = Callable[[Path, list[Path]], Benchmark]
PathSearchFunction = Callable[[Path, Box | None], Iterable[RetrievedFile]]


def load_pair_table(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load a user's table in which each row names a query and one relevant file."""
    relevant_by_query: dict[str, set[str]] = {}
    for pair in read_pairs(truth_path, NameResolver(media_paths)):
        # An unresolved name is kept, so that it is reported as missing.
        query = str(pair.query.path or pair.query.name)
        relevant_name = str(pair.match.path or pair.match.name)
        relevant_by_query.setdefault(query, set()).add(relevant_name)
    queries = [
        BenchmarkQuery(query, relevant=frozenset(names - {query}), ignored=frozenset({query}))
        for query, names in relevant_by_query.items()
    ]
    return build_ranked_benchmark({"mAP": queries}, "plain")


BENCHMARK_LOADERS: dict[str, BenchmarkLoader] = {
    "oxford": load_oxford,
    "paris": load_oxford,
    "revisited": load_revisited,
    "holidays": load_holidays,
    "ukbench": load_ukbench,
    "fivr": load_fivr,
    "cc-web-video": load_cc_web_video,
    "evve": load_evve,
    "vsc": load_vsc,
    "classes": load_classes,
    "csv": load_pair_table,
}


@dataclass(frozen=True)
class PreparedBenchmark:
    """A benchmark with the path of each name whose file is available."""

    benchmark: Benchmark
    paths_by_name: dict[str, Path]

    def exclude_files(self, excluded_paths: set[Path]) -> PreparedBenchmark:
        """Return a copy in which `excluded_paths` count as missing."""
        remaining_paths = {
            name: path for name, path in self.paths_by_name.items() if path not in excluded_paths
        }
        return replace(self, paths_by_name=remaining_paths)

    def get_queries(self) -> set[tuple[Path, Box | None]]:
        """Return the path and box of each query whose file is available."""
        return {
            (self.paths_by_name[name], box)
            for name, box in self.benchmark.query_keys
            if name in self.paths_by_name
        }

    def get_name(self, path: Path) -> str:
        """Return the benchmark's name for `path`, or the path as text if it has none."""
        return self._names_by_path.get(path, str(path))

    @cached_property
    def _names_by_path(self) -> dict[Path, str]:
        return {path: name for name, path in self.paths_by_name.items()}


def prepare_benchmark(
    benchmark_name: str, truth_path: Path, media_paths: list[Path], queries_apart: bool = False
) -> PreparedBenchmark:
    """Load the ground truth at `truth_path`, and resolve its names to `media_paths`.

    This reads no media, so errors are reported before indexing starts. `queries_apart` excludes
    the queries from all rankings, even if the benchmark's protocol includes them.
    """
    if benchmark_name not in BENCHMARK_LOADERS:
        raise UsageError(
            f"There is no benchmark {benchmark_name!r}. "
            f"Choose from: {', '.join(BENCHMARK_LOADERS)}."
        )
    benchmark = BENCHMARK_LOADERS[benchmark_name](truth_path, media_paths)
    if queries_apart:
        benchmark = replace(benchmark, queries_apart=True)
    paths_by_name = _resolve_names(benchmark.names, media_paths)
    if benchmark.query_names.isdisjoint(paths_by_name):
        raise UsageError(
            f"Found no query of the benchmark {benchmark_name!r} among the media files. "
            f"Check the media directory and the ground truth at {truth_path}."
        )
    return PreparedBenchmark(benchmark, paths_by_name)


def _resolve_names(names: Iterable[str], media_paths: list[Path]) -> dict[str, Path]:
    resolver = NameResolver(media_paths)
    exact_paths = {str(path): path for path in media_paths}
    paths_by_name = {}
    for name in names:
        if path := exact_paths.get(name) or resolver.resolve_name(name):
            paths_by_name[name] = path
    return paths_by_name


def run_benchmark(
    prepared: PreparedBenchmark, search: PathSearchFunction, progress: ProgressCallback
) -> Evaluation:
    """Score `search`, which takes a query's path and box and returns files, best first."""
    benchmark = prepared.benchmark
    available_names = frozenset(prepared.paths_by_name)
    missing_names = sorted(benchmark.names - available_names)
    queries = benchmark.query_names & available_names
    if not queries:
        return Evaluation({}, 0, missing_names, [])
    excluded_names = queries if benchmark.queries_apart else frozenset()
    searched_queries: set[str] = set()

    def search_by_name(query: str, box: Box | None) -> Iterator[RetrievedFile]:
        ranking = search(prepared.paths_by_name[query], box)
        searched_queries.add(query)
        progress(Progress(len(searched_queries), len(queries), unit="queries"))
        return (file for file in ranking if file.name not in excluded_names)

    scores, results = benchmark.score_search(search_by_name, available_names)
    return Evaluation(scores, len(searched_queries), missing_names, results)
