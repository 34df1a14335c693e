"""Load the benchmarks that rank whole videos: FIVR, CC_WEB_VIDEO, EVVE and class directories."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from resight.errors import UsageError
from resight.evaluation.benchmark import Benchmark, BenchmarkQuery, build_ranked_benchmark
from resight.evaluation.text_tables import TableRow, read_rows, read_text

# ND: near-duplicate, DS: duplicate scene, CS: complementary scene, IS: incident scene.
_FIVR_LABELS_BY_TASK = {
    "DSVR": ("ND", "DS"),
    "CSVR": ("ND", "DS", "CS"),
    "ISVR": ("ND", "DS", "CS", "IS"),
}

_CC_WEB_RELEVANT_LABELS = "E", "S", "V", "M", "L"
_CC_WEB_MISSING_LABEL = "-1"
_CC_WEB_LABELS = *_CC_WEB_RELEVANT_LABELS, "X", _CC_WEB_MISSING_LABEL
_CC_WEB_FILE_NAME_COLUMN = 3  # in Video_List.txt
# An integer as CC_WEB_VIDEO publishes it (*1*), or as a spreadsheet rewrites it (1.0, 1.00E+00).
_NUMBER_PATTERN = re.compile(r"\*?(\+?\d+(?:[.,]\d*)?(?:[eE][-+]?\d\d?)?)\*?")


def load_fivr(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load `annotation.json`, which maps each query to the videos with each label.

    `truth_path` is the file or its directory. Missing videos do not count as relevant.
    """
    path = truth_path / "annotation.json" if truth_path.is_dir() else truth_path
    tasks: dict[str, list[BenchmarkQuery]] = {task: [] for task in _FIVR_LABELS_BY_TASK}
    try:
        for query, videos_by_label in json.loads(read_text(path).text).items():
            ignored = frozenset({query})
            for task, labels in _FIVR_LABELS_BY_TASK.items():
                videos = (video for label in labels for video in videos_by_label.get(label, ()))
                tasks[task].append(BenchmarkQuery(query, frozenset(videos) - ignored, ignored))
    except (ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"{path}: not a FIVR annotation file ({error}).") from error
    return build_ranked_benchmark(tasks, "plain", ignore_missing=True)


def load_cc_web_video(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load `Video_List.txt`, `Seed.txt` and each query's `GT*.rst` from the directory `truth_path`.

    Each query is scored twice: among its labelled videos, and in the whole collection.
    """
    names_by_number = _read_video_list(truth_path / "Video_List.txt")
    label_paths_by_query = {
        re.sub(r"\D", "", path.stem).lstrip("0"): path for path in truth_path.rglob("GT*.rst")
    }
    queries = []
    labelled_names: set[str] = set()
    for seed_row in _read_numbered_rows(truth_path / "Seed.txt", min_columns=2):
        query_number = str(_parse_integer(seed_row, column=0))
        if query_number not in label_paths_by_query:
            raise seed_row.make_error(f"there is no GT_{query_number}.rst below {truth_path}")
        labels = _read_video_labels(label_paths_by_query[query_number], names_by_number)
        relevant = frozenset(name for name in labels if labels[name] in _CC_WEB_RELEVANT_LABELS)
        ignored = frozenset(name for name in labels if labels[name] == _CC_WEB_MISSING_LABEL)
        query_name = _get_video_name(seed_row, 1, names_by_number)
        eligible = frozenset(labels) - ignored
        queries.append(BenchmarkQuery(query_name, relevant, ignored, eligible=eligible))
        labelled_names.update(labels)
    tasks = {
        "Own set": queries,
        "Whole collection": [replace(query, eligible=None) for query in queries],
    }
    return build_ranked_benchmark(tasks, "plain", labelled_names)


def _read_video_list(path: Path) -> dict[int, str]:
    """Return the file stem of each video, by its number."""
    names_by_number = {}
    for row in _read_numbered_rows(path, min_columns=_CC_WEB_FILE_NAME_COLUMN + 1):
        number = _parse_integer(row, column=0)
        file_name = row.cells[_CC_WEB_FILE_NAME_COLUMN]
        if "://" in file_name:
            raise row.make_error(
                f"expected a file name in the fourth column, got the URL {file_name!r}"
            )
        names_by_number[number] = Path(file_name).stem
    return names_by_number


def _read_video_labels(path: Path, names_by_number: dict[int, str]) -> dict[str, str]:
    """Return the upper-case label of each video in one `GT*.rst` file, by name."""
    labels = {}
    for row in _read_numbered_rows(path, min_columns=2):
        label = row.cells[1].upper()
        if label not in _CC_WEB_LABELS:
            raise row.make_error(
                f"{row.cells[1]!r} is not one of the labels {' '.join(_CC_WEB_LABELS)}"
            )
        labels[_get_video_name(row, 0, names_by_number)] = label
    return labels


def _get_video_name(row: TableRow, column: int, names_by_number: dict[int, str]) -> str:
    number = _parse_integer(row, column)
    if number not in names_by_number:
        raise row.make_error(f"Video_List.txt has no video {row.cells[column]}")
    return names_by_number[number]


def _read_numbered_rows(path: Path, min_columns: int) -> list[TableRow]:
    """Read the rows below the header, which is every leading row without a number."""
    rows = list(dropwhile(_is_header_row, read_rows(path)))
    if not rows:
        raise UsageError(f"{path}: no row begins with a number.")
    for row in rows:
        row.require_columns(min_columns)
    return rows


def _is_header_row(row: TableRow) -> bool:
    return not any(_NUMBER_PATTERN.fullmatch(cell) for cell in row.cells[:2])


def _parse_integer(row: TableRow, column: int) -> int:
    if match := _NUMBER_PATTERN.fullmatch(row.cells[column]):
        number = float(match[1].replace(",", "."))
        if number.is_integer():
            return int(number)
    raise row.make_error(f"{row.cells[column]!r} is not a whole number")


def load_evve(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Load one `EVENT.dat` file per event from the directory `truth_path`.

    A database video is relevant if its label is positive, and ignored if its label is zero.
    """
    tasks: dict[str, list[BenchmarkQuery]] = {}
    database_names: set[str] = set()
    for path in sorted(truth_path.rglob("[!.]*.dat")):
        query_labels, database_labels = _read_event_labels(path)
        relevant = frozenset(name for name, label in database_labels.items() if label > 0)
        ignored = frozenset(name for name, label in database_labels.items() if label == 0)
        tasks[path.stem] = [BenchmarkQuery(query, relevant, ignored) for query in query_labels]
        database_names.update(database_labels)
    return build_ranked_benchmark(
        tasks, "trapezoid", database_names, queries_apart=True, summarise_events=True
    )


def _read_event_labels(path: Path) -> tuple[dict[str, int], dict[str, int]]:
    """Return the labels of an event's queries and of its database videos, by name."""
    labels_by_role: dict[str, dict[str, int]] = {"query": {}, "database": {}}
    for row in read_rows(path):
        try:
            video, label, role = row.cells
            labels_by_role[role.lower()][video] = int(label)
        except ValueError, KeyError:
            raise row.make_error(
                f"expected a video, an integer label, and 'query' or 'database', got {row.cells}"
            ) from None
    if not labels_by_role["query"]:
        raise UsageError(f"{path}: no row has 'query' in its third column.")
    return labels_by_role["query"], labels_by_role["database"]


def load_classes(truth_path: Path, media_paths: list[Path]) -> Benchmark:
    """Use each subdirectory of `truth_path` as one class or event, and every file as a query.

    The files of the class's other sources are relevant, and the query's source is ignored.
    `group_by_class` defines a source.
    """
    tasks: dict[str, list[BenchmarkQuery]] = {}
    for class_name, source_paths in group_by_class(truth_path, media_paths).items():
        sources = [frozenset(map(str, paths)) for paths in source_paths]
        class_members = frozenset[str]().union(*sources)
        tasks[class_name] = []
        for source in sources:
            relevant = class_members - source
            tasks[class_name].extend(
                BenchmarkQuery(query, relevant, ignored=source) for query in sorted(source)
            )
    return build_ranked_benchmark(tasks, "plain", summarise_events=True)


def group_by_class(root_directory: Path, paths: Iterable[Path]) -> dict[str, list[list[Path]]]:
    """Return the paths of each source of each class, by class name.

    A class is a subdirectory of `root_directory`. A source is one entry of that subdirectory:
    a single file, or a directory with all the files below it. Other `paths` are omitted.
    """
    sources_by_class: dict[str, dict[str, list[Path]]] = {}
    for path in paths:
        if path.parent != root_directory and path.is_relative_to(root_directory):
            class_name, source_name, *_ = path.relative_to(root_directory).parts
            sources_by_class.setdefault(class_name, {}).setdefault(source_name, []).append(path)
    return {name: list(sources.values()) for name, sources in sources_by_class.items()}
