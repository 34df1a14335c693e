"""Load the image benchmarks: Oxford, Paris, their revisited versions, Holidays and UKBench."""

import re
import statistics
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from resight.errors import UsageError
from resight.evaluation.benchmark import (
    Benchmark,
    BenchmarkQuery,
    BenchmarkScores,
    SearchFunction,
    build_ranked_benchmark,
)
from resight.evaluation.plain_pickle import load_plain_pickle
from resight.evaluation.text_tables import read_rows
from resight.records import Box, QueryResult

_OXFORD_QUERY_PREFIX = "oxc1_"  # in the query files, but not in the names of the images
_HOLIDAYS_NUMBERS_PER_SCENE = 100
_UKBENCH_GROUP_SIZE = 4
_UKBENCH_TASK = "Top-4 count"


def load_oxford(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load Oxford or Paris from the directory `truth_path`."""
    return build_ranked_benchmark({"mAP": read_oxford(truth_path)}, "trapezoid")


def read_oxford(directory: Path) -> list[BenchmarkQuery]:
    """Read each `NAME_query.txt` below `directory`, with its `_good`, `_ok` and `_junk` lists."""
    queries = []
    for query_path in sorted(directory.rglob("[!.]*_query.txt")):
        relevant = _read_oxford_list(query_path, "good") | _read_oxford_list(query_path, "ok")
        ignored = _read_oxford_list(query_path, "junk")
        try:
            [row] = read_rows(query_path, "\t ;,")
            name, *corners = row.cells
            box = _convert_corners_to_box(*(float(text.replace(",", ".")) for text in corners))
        except ValueError, TypeError:
            raise UsageError(
                f"{query_path}: expected one line with an image name and x1 y1 x2 y2."
            ) from None
        queries.append(
            BenchmarkQuery(name.removeprefix(_OXFORD_QUERY_PREFIX), relevant, ignored, box)
        )
    return queries


def _read_oxford_list(query_path: Path, label: str) -> frozenset[str]:
    list_path = query_path.with_name(query_path.name.replace("_query.txt", f"_{label}.txt"))
    return frozenset(row.cells[0] for row in read_rows(list_path, "\t"))


def load_revisited(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load `gnd_roxford5k.pkl` or `gnd_rparis6k.pkl`. `truth_path` is the file or its directory."""
    path = next(truth_path.glob("gnd_*.pkl"), truth_path) if truth_path.is_dir() else truth_path
    try:
        with path.open("rb") as stream:
            truth = load_plain_pickle(stream)
        tasks = _build_revisited_tasks(truth)
        return build_ranked_benchmark(tasks, "trapezoid", truth["imlist"], queries_apart=True)
    except Exception as error:  # the docs of `pickle` say that a corrupt file can raise any type
        raise UsageError(f"{path}: not a revisited ground truth file ({error}).") from error


def _build_revisited_tasks(truth: dict[str, Any]) -> dict[str, list[BenchmarkQuery]]:
    tasks: dict[str, list[BenchmarkQuery]] = {"Easy": [], "Medium": [], "Hard": []}
    for query, annotation in zip(truth["qimlist"], truth["gnd"], strict=True):
        easy, hard, junk = (
            frozenset(truth["imlist"][index] for index in annotation[label])
            for label in ("easy", "hard", "junk")
        )
        box = _convert_corners_to_box(*map(float, annotation["bbx"]))
        tasks["Easy"].append(BenchmarkQuery(query, easy, junk | hard, box))
        tasks["Medium"].append(BenchmarkQuery(query, easy | hard, junk, box))
        tasks["Hard"].append(BenchmarkQuery(query, hard, junk | easy, box))
    return tasks


def load_holidays(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load Holidays, whose ground truth is encoded in the names of `media_paths`."""
    queries = read_holidays(path.stem for path in media_paths)
    return build_ranked_benchmark({"mAP": queries}, "trapezoid")


def read_holidays(names: Iterable[str]) -> list[BenchmarkQuery]:
    """Build the queries from numeric file stems.

    A multiple of 100 is a query, and the next 99 numbers show the same scene.
    """
    names_by_scene: dict[int, set[str]] = {}
    for name in filter(str.isdecimal, names):
        names_by_scene.setdefault(int(name) // _HOLIDAYS_NUMBERS_PER_SCENE, set()).add(name)
    return [
        BenchmarkQuery(name, relevant=frozenset(scene_names - {name}), ignored=frozenset({name}))
        for _, scene_names in sorted(names_by_scene.items())
        for name in scene_names
        if int(name) % _HOLIDAYS_NUMBERS_PER_SCENE == 0 and len(scene_names) > 1
    ]


def load_ukbench(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load UKBench, in which each group of four consecutive images shows one object.

    Every image is a query. Its score is the number of its top four results that are in its group.
    """
    group_by_name = {
        path.stem: int(path.stem.removeprefix("ukbench")) // _UKBENCH_GROUP_SIZE
        for path in media_paths
        if re.fullmatch(r"ukbench\d{5}", path.stem)
    }

    def score_queries(search: SearchFunction, available_names: frozenset[str]) -> BenchmarkScores:
        results = []
        for query, group in group_by_name.items():
            if query in available_names:
                top_files = islice(search(query, None), _UKBENCH_GROUP_SIZE)
                hit_count = sum(group_by_name.get(file.name) == group for file in top_files)
                results.append(QueryResult(_UKBENCH_TASK, query, None, hit_count))
        return {_UKBENCH_TASK: statistics.fmean(result.score for result in results)}, results

    query_keys = frozenset((query, None) for query in group_by_name)
    expected_names = frozenset(
        f"ukbench{_UKBENCH_GROUP_SIZE * group + offset:05}"
        for group in group_by_name.values()
        for offset in range(_UKBENCH_GROUP_SIZE)
    )
    return Benchmark(query_keys, expected_names, score_queries)


def _convert_corners_to_box(left: float, top: float, right: float, bottom: float) -> Box:
    return Box(left, top, right - left, bottom - top)
