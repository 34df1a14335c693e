"""Compare search time for in-memory queries and files, and for `search_many` and a loop.

Usage: python benchmarks/queries.py DATA [--only forms cpu]

`cpu` measures the CPU time of an image search, in a running process and as a command.
"""

import io
import statistics
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import corpora
import numpy as np
import psutil
from accuracy import create_library
from common import (
    RESIGHT,
    Rows,
    measure_median_seconds,
    parse_arguments,
    print_report,
    run_command,
    time_call,
)
from PIL import Image

from resight import Library
from resight.training.augmentations import make_random_edit

_CPU_QUERY_COUNT = 20
_COMMAND_QUERY_COUNT = 4


def load_image(path: Path) -> Image.Image:
    image = Image.open(path)
    image.load()
    return image


QUERY_FORMS = {
    "Path": lambda path: path,
    "Bytes": lambda path: path.read_bytes(),
    "Stream": lambda path: io.BytesIO(path.read_bytes()),
    "Pillow image, opened": Image.open,
    "Pillow image, loaded": load_image,
    "Array": corpora.read_rgb,
}


def _search_all(search: Callable, queries: list[Path]) -> list:
    return list(search(queries))


def measure_query_forms(options: Namespace) -> Rows:
    """Time each form of query. Half of the queries are edited copies of library photos."""
    for get_corpus in (corpora.get_planted_web_photos, corpora.get_planted_camera_photos):
        directory = get_corpus(options.data, options.work)
        queries = sorted(directory.glob("*-1.*"))[:10] + sorted(directory.glob("?5.*"))
        library_files = sorted(set(directory.glob("??.*")) - set(queries))
        library_files += [path.with_stem(path.stem[:-2]) for path in queries[:10]]
        with create_library(options.work / "library", *library_files) as library:
            library.search(queries[0])
            runs = [
                [
                    time_call(partial(library.search, convert(path), top=1))
                    for convert in QUERY_FORMS.values()
                ]
                for path in queries
            ]
            copies_by_query = [
                [
                    [(match.verdict, match.path) for match in matches if match.verdict == "copy"]
                    for matches, _ in results
                ]
                for results in runs
            ]
            for form_index, name in enumerate(QUERY_FORMS):
                elapsed = statistics.median(results[form_index][1] for results in runs)
                agreement_count = sum(copies[form_index] == copies[0] for copies in copies_by_query)
                yield (
                    directory.name,
                    name,
                    f"{elapsed * 1e3:.0f}",
                    f"{agreement_count} of {len(runs)}",
                )
            for name, search in (
                ("A loop", partial(map, library.search)),
                ("`search_many`", library.search_many),
            ):
                elapsed = measure_median_seconds(
                    partial(_search_all, search, queries), options.repeats
                )
                yield directory.name, name, f"{elapsed / len(queries) * 1e3:.0f}", ""


@corpora.cache_corpus("image_queries")
def get_image_queries(data: Path, directory: Path) -> None:
    """Write edits of library photos as `copy-N`, and photos of other scenes as `absent-N`."""
    rng = np.random.default_rng(0)
    for index, path in enumerate(sorted(data.glob("test/photos/*"))[:_CPU_QUERY_COUNT]):
        edited = make_random_edit(rng)(corpora.read_rgb(path))
        Image.fromarray(edited).save(directory / f"copy-{index}.jpg", quality=80)
    for index, path in enumerate(sorted(data.glob("test/holidays/*"))[::10][:_CPU_QUERY_COUNT]):
        path.copy(directory / f"absent-{index}.jpg")


def _read_cpu_seconds() -> float:
    """Return the CPU time of this process and of its descendants, running or ended."""
    process = psutil.Process()
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(True)))


def _measure_cpu_milliseconds(search: Callable[[Path], object], queries: list[Path]) -> str:
    initial_seconds = _read_cpu_seconds()
    for query in queries:
        search(query)
    return f"{(_read_cpu_seconds() - initial_seconds) / len(queries) * 1e3:.0f}"


def measure_search_cpu(options: Namespace) -> Rows:
    directory = get_image_queries(options.data, options.work)
    with Library(options.work / "photo-library") as library:
        library.index([options.data / "test/photos", options.data / "test/logos"])
        search_by_command = partial(run_command, RESIGHT, "search", "--library", library.path)
        for title, pattern in (("With a copy", "copy-*"), ("Without a copy", "absent-*")):
            queries = sorted(directory.glob(pattern))
            library.search(queries[0])
            yield (
                title,
                _measure_cpu_milliseconds(library.search, queries),
                _measure_cpu_milliseconds(search_by_command, queries[:_COMMAND_QUERY_COUNT]),
            )


PARTS = {
    "forms": (
        measure_query_forms,
        ("Photos", "Query", "Milliseconds", "Same copies as with a path"),
    ),
    "cpu": (measure_search_cpu, ("Mean CPU milliseconds", "Warm search", "`resight search`")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
