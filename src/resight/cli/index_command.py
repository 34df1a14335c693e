"""The `index` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from resight.cli.index_output import (
    format_index_problems,
    format_index_summary,
    print_index_problems,
)
from resight.cli.library_selection import open_library
from resight.cli.options import (
    DeviceOption,
    JsonOption,
    LibraryOption,
    RayOption,
    RecipeOption,
    WeightsOption,
)
from resight.cli.output import print_json, print_line, print_status
from resight.cli.progress import show_progress
from resight.networks.backends import CPU
from resight.records import IndexReport


def index_files(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH", description="Files to index, and directories to scan recursively."
        ),
    ] = None,
    library_paths: LibraryOption = None,
    recipe: RecipeOption = None,
    semantic: Annotated[
        bool,
        typer.Option(
            "--semantic",
            description="Add vectors for search by meaning, in later runs too. "
            "Needs no PATH, and downloads a model of 1.5 GB once.",
        ),
    ] = False,
    audio: Annotated[
        bool,
        typer.Option(
            "--audio/--no-audio",
            description="Fingerprint the audio of videos, so that a search can match their sound.",
        ),
    ] = True,
    exclude_patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--exclude",
            metavar="PATTERN",
            description="Exclude files that match this .gitignore pattern, "
            "in later runs too. Repeatable.",
        ),
    ] = None,
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers",
            metavar="N",
            description="Number of worker processes. [default: one per core]",
        ),
    ] = None,
    rebuild: Annotated[
        bool,
        typer.Option(
            "--rebuild", description="Also rebuild the vector indexes from the stored vectors."
        ),
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", description="Keep running, and index files when they change.")
    ] = False,
    ray_address: RayOption = None,
    device: DeviceOption = CPU,
    weights_directory: WeightsOption = None,  # applied by the option's callback
    as_json: JsonOption = False,
) -> None:
    """Add images and videos to a library, or update it.

    A library is the directory that holds the search index. The media files are only read.
    """
    paths = paths or []
    if not paths and (watch or exclude_patterns or not semantic):
        raise typer.BadParameter("Give a file or directory to index.", param_hint="PATH")
    with open_library(library_paths, recipe, device) as library:
        with show_progress("Indexing") as progress:
            report = library.index(
                paths,
                exclude=exclude_patterns or (),
                workers=worker_count,
                ray=ray_address,
                rebuild=rebuild,
                semantic=semantic,
                audio=audio,
                progress=progress,
            )
        print_index_problems(report)
        _print_summary(report, as_json)
        if watch:
            print_status("Watching for changes. Stop with Ctrl-C.")
            later_reports = library.watch(paths, workers=worker_count, ray=ray_address, audio=audio)
            _print_changes(report, later_reports, as_json)
    has_readable_files = report.added or report.unchanged or report.moved or report.semantic_frames
    if report.skipped and not has_readable_files:  # `skipped` lists the unreadable files
        raise typer.Exit(1)


def _print_changes(
    initial_report: IndexReport, reports: Iterable[IndexReport], as_json: bool
) -> None:
    """Print each report that has changes, without the problems that the previous one had."""
    previous_problems = set(format_index_problems(initial_report))
    for report in reports:
        problems = format_index_problems(report)
        new_problems = [line for line in problems if line not in previous_problems]
        previous_problems = set(problems)
        for line in new_problems:
            print_status(line)
        if new_problems or report.added or report.moved:
            _print_summary(report, as_json)


def _print_summary(report: IndexReport, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print_line(format_index_summary(report))
