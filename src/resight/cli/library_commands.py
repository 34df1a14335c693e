"""The commands that inspect and maintain a library: info, remove, check, merge and export."""

from pathlib import Path
from typing import Annotated

import typer

from resight.cli.index_output import format_file_problems
from resight.cli.library_selection import open_library
from resight.cli.options import JsonOption, LibraryOption, WeightsOption
from resight.cli.output import format_path, print_json, print_line, print_status, print_table
from resight.cli.progress import show_progress
from resight.errors import UsageError
from resight.records import CheckReport, LibraryInfo
from resight.text import format_count, format_time


def print_library_info(library_paths: LibraryOption = None, as_json: JsonOption = False) -> None:
    """Show a library's totals and its unreadable files."""
    with open_library(library_paths) as library:
        info = library.info()
    if as_json:
        print_json(info)
        return
    rows = [
        ("Library", f"{info.path} (format {info.format})"),
        ("Recipe", f"{info.recipe}, adapted" if info.adapted else info.recipe),
        ("Encoder", info.encoder),
        ("Images", f"{info.images:,}"),
        ("Videos", f"{info.videos:,} ({format_time(info.video_seconds)})"),
        ("Frames", f"{info.frames:,}"),
        ("Audio", _format_audio_state(info)),
        ("Semantic", _format_semantic_state(info)),
        ("Size", f"{info.bytes / 1e6:,.1f} MB"),
    ]
    for directory, patterns in info.excluded.items():
        rows.append(("Excluded", f"{'  '.join(patterns)}  in {directory}"))
    print_table(rows)
    for line in format_file_problems(info.vanished, info.skipped, info.partly_read):
        print_line(line)


def _format_audio_state(info: LibraryInfo) -> str:
    state = f"{format_time(info.audio_seconds)} fingerprinted"
    if info.audio_pending:
        state += f"; {format_count(info.audio_pending, 'video')} left for index"
    return state


def _format_semantic_state(info: LibraryInfo) -> str:
    if not info.semantic:
        return "off"
    state = format_count(info.semantic_frames, "vector")
    if info.semantic_pending:
        state += f"; {format_count(info.semantic_pending, 'file')} left for index --semantic"
    return state


def remove_files(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH", description="Files and directories to remove from the index."
        ),
    ] = None,
    vanished: Annotated[
        bool,
        typer.Option(
            "--vanished", description="Remove the files that were missing when last indexed."
        ),
    ] = False,
    library_paths: LibraryOption = None,
) -> None:
    """Remove files from a library, but not from disk."""
    if not paths and not vanished:
        raise UsageError("Nothing to remove. Give at least one PATH, or use --vanished.")
    with open_library(library_paths) as library:
        removed_count = library.remove(paths or (), vanished=vanished)
    print_line(f"{format_count(removed_count, 'file')} removed from the library")


def check_library(
    forget: Annotated[
        bool,
        typer.Option("--forget", description="Also remove missing and moved files from the index."),
    ] = False,
    library_paths: LibraryOption = None,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a library's stored data, and repair any damage."""
    with open_library(library_paths) as library, show_progress("Checking") as progress:
        report = library.check(forget=forget, progress=progress)
    if as_json:
        print_json(report)
    else:
        _print_check_report(report, forget)
    if report.damaged:
        raise typer.Exit(1)


def _print_check_report(report: CheckReport, forget: bool) -> None:
    for path in report.changed:
        print_line(f"{format_path(path)}: changed since it was indexed")
    for path in report.gone:
        print_line(f"{format_path(path)}: missing")
    for problem in report.moved:
        print_line(f"{format_path(problem.path)}: moved; {problem.cause}")
    for problem in report.mended:
        print_line(f"{format_path(problem.path)}: repaired; {problem.cause}")
    for problem in report.damaged:
        print_line(f"{format_path(problem.path)}: {problem.cause}")
    absent_count = len(report.gone) + len(report.moved)
    if absent_count:
        files = format_count(absent_count, "missing or moved file")
        if forget:
            print_line(f"Removed {files} from the library.")
        else:
            print_line(f"To remove {files} from the library, add --forget.")
    print_line("The library is still damaged." if report.damaged else "The library is intact.")


def merge_libraries(
    source_paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="LIBRARY", description="Libraries to copy from. They are not modified."
        ),
    ],
    library_paths: LibraryOption = None,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge other libraries into a new or existing library."""
    with open_library(library_paths) as library, show_progress("Merging") as progress:
        report = library.merge(source_paths, progress=progress)
    for line in format_file_problems(skipped=report.skipped):
        print_status(line)
    if as_json:
        print_json(report)
    else:
        print_line(
            f"{format_count(report.added, 'file')} added, {report.unchanged:,} already present"
        )


def export_vectors(
    output_path: Annotated[
        Path, typer.Argument(metavar="FILE", description="The Parquet file to create.")
    ],
    library_paths: LibraryOption = None,
) -> None:
    """Export each frame's path, time and vector as Parquet."""
    with open_library(library_paths) as library, show_progress("Exporting") as progress:
        row_count = library.export(output_path, progress=progress)
    print_line(f"{format_count(row_count, 'row')} written to {output_path}")
