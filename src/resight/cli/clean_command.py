"""The `clean` command."""

from pathlib import Path
from typing import Annotated

import typer

from resight.cli.library_selection import open_cached_library, open_library
from resight.cli.options import InOption, JsonOption, LibraryOption, PreferOption, WeightsOption
from resight.cli.output import format_path, print_json, print_line, print_status
from resight.cli.progress import show_progress
from resight.errors import UsageError
from resight.records import CleanReport, UndoReport
from resight.reports.summaries import format_member_details
from resight.text import format_bytes, format_count


def move_spare_files(
    context: typer.Context,
    destination: Annotated[
        Path | None,
        typer.Option("--to", metavar="DIR", description="Move the spare files to this directory."),
    ] = None,
    is_confirmed: Annotated[
        bool,
        typer.Option("--yes", description="Perform the moves. Without this, they are only listed."),
    ] = False,
    undo: Annotated[
        bool,
        typer.Option(
            "--undo", description="Restore the files of the last run, or of the last run into --to."
        ),
    ] = False,
    preferred_directories: PreferOption = None,
    library_paths: LibraryOption = None,
    directories: InOption = None,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move spare files to a directory, or restore them.

    The spare files are those that `resight duplicates` lists. No file is deleted.
    """
    if not (destination or undo):
        raise UsageError(
            "--to is required. Name the directory for spare files: resight clean --to DIR"
        )
    if directories:
        library = open_cached_library(context, directories, update_index=not undo)
    else:
        library = open_library(library_paths)
    report: CleanReport | UndoReport
    with library, show_progress("Restoring" if undo else "Checking") as progress:
        if destination and not undo:
            report = library.clean(
                destination,
                move=is_confirmed,
                prefer=preferred_directories or (),
                progress=progress,
            )
        else:
            report = library.undo_clean(destination, progress=progress)

    if as_json:
        print_json(report)
    elif isinstance(report, CleanReport):
        _print_moves(report)
    else:
        media_count = len(report.restored) - report.sidecar_count
        sidecar_text = _format_sidecar_count(report.sidecar_count)
        print_line(f"{format_count(media_count, 'file')} restored{sidecar_text}")
    action = "restored" if undo else "moved"
    for problem in report.left:
        print_status(f"{format_path(problem.path)}: {problem.cause}; not {action}")
    if report.left and (undo or is_confirmed):
        print_status(f"{format_count(len(report.left), 'file')} could not be {action}.")
        raise typer.Exit(1)


def _print_moves(report: CleanReport) -> None:
    for move in report.moves:
        file = move.file
        print_line(f"{format_path(file.path)}  ({file.role}; {format_member_details(file)})")
        print_line(f"  kept copy  {format_path(move.keep)}")
        for sidecar_path in move.sidecars:
            print_line(f"  sidecar    {format_path(sidecar_path)}")
        print_line(f"  move to    {format_path(move.to)}")
    total = f"{format_count(len(report.moves), 'file')}, {format_bytes(report.freed)}"
    total += _format_sidecar_count(sum(len(move.sidecars) for move in report.moves))
    if report.done:
        hint = " To restore them, run: resight clean --undo" if report.journal else ""
        print_line(f"Moved {total}.{hint}")
    else:
        hint = " To move them, add --yes." if report.moves else ""
        print_line(f"Would move {total}.{hint}")


def _format_sidecar_count(count: int) -> str:
    return f", with {format_count(count, 'sidecar')}" if count else ""
