"""Shared code of the benchmarks: command-line options, timing, subprocesses and output.

A benchmark script has named *parts*, which `--only` selects. Each part prints one table.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resight.duplicates import result_cache
from resight.files.paths import get_cache_directory

RESIGHT = Path(sys.executable).with_name("resight")
Rows = Iterator[tuple[object, ...]]


def parse_arguments(
    description: str | None, part_names: Iterable[str], *parent_parsers: argparse.ArgumentParser
) -> argparse.Namespace:
    """Parse the command line, create the `--work` directory and put resight's cache in it.

    `parent_parsers` define the options that only the calling script has.
    """
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=parent_parsers,
    )
    parser.add_argument("data", type=Path, help="directory that contains fit/ and test/")
    parser.add_argument("--peers", type=Path, help="Python executable of the peers' environment")
    parser.add_argument(
        "--only", nargs="+", choices=list(part_names), default=list(part_names), help="parts to run"
    )
    parser.add_argument(
        "--recipes", nargs="+", default=["fast", "accurate"], help="recipes to measure"
    )
    parser.add_argument(
        "--split", choices=["test", "fit"], default="test", help="data split; use fit for tuning"
    )
    parser.add_argument("--repeats", type=int, default=3, help="repetitions of each timing")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(tempfile.gettempdir()) / "resight-benchmarks",
        help="directory in which generated media is cached between runs",
    )
    options = parser.parse_args()
    options.data = options.data.resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["RESIGHT_CACHE"] = str(options.work / "cache")
    return options


def clear_comparison_cache() -> None:
    """Delete the cached comparisons, so that the next `duplicates` run is a cold one."""
    for path in get_cache_directory().glob(f"{result_cache.CACHE_FILE_NAME}*"):
        path.unlink()


def time_call(action: Callable[[], Any]) -> tuple[Any, float]:
    """Call `action` and return its result and the elapsed wall time in seconds."""
    start_time = time.perf_counter()
    result = action()
    return result, time.perf_counter() - start_time


def measure_seconds(action: Callable[[], object]) -> float:
    return time_call(action)[1]


def measure_median_seconds(action: Callable[[], object], repeat_count: int) -> float:
    return statistics.median(measure_seconds(action) for _ in range(repeat_count))


def run_command(*command: object) -> str:
    """Run `command` and return its standard output. Exit the benchmark if it fails."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{command} failed with status {process.returncode}:\n{process.stderr[-2000:]}")
    return process.stdout


def run_peer(python: Path, *peer_arguments: object) -> str:
    """Run peers/run.py with the interpreter `python` and return its standard output."""
    return run_command(python, Path(__file__).with_name("peers") / "run.py", *peer_arguments)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as soon as it is computed."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)


@contextmanager
def create_figure(file_name: str, columns: int = 1) -> Iterator[tuple[Path, Any]]:
    """Yield an output path in docs/images and one Axes per column. Save the figure on exit."""
    from matplotlib.figure import Figure

    path = Path(__file__).parents[1] / "docs" / "images" / file_name
    figure = Figure((2 + 3 * columns, 3.4), layout="constrained")
    yield path, figure.subplots(1, columns, sharey=True, squeeze=False)[0]
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def print_report(
    options: argparse.Namespace, parts: Mapping[str, tuple[Callable, Sequence[str]]]
) -> None:
    """Print the selected parts. `parts` maps a name to a row generator and a table header."""
    for name in options.only:
        generate_rows, header = parts[name]
        print_table(header, generate_rows(options))
