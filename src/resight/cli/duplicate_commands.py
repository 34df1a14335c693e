"""The `duplicates` command, and the `decisions` command for the user's decisions about them."""

from pathlib import Path
from typing import Annotated

import typer

from resight.api.searchable import Searchable
from resight.cli.library_selection import open_searchable
from resight.cli.options import (
    CsvOption,
    DeviceOption,
    HtmlOption,
    InOption,
    JsonOption,
    PreferOption,
    RayOption,
    ShardsOption,
    WeightsOption,
    check_output_format,
)
from resight.cli.output import (
    CsvPrinter,
    format_path,
    open_output_file,
    print_json,
    print_line,
    print_status,
    print_table,
)
from resight.cli.progress import show_progress
from resight.files.file_state import compute_sha256
from resight.networks.backends import CPU
from resight.records import (
    Decision,
    DirectoryOverlap,
    Duplicates,
    Family,
    Member,
    Pair,
    PartialCopy,
)
from resight.reports.rows import CROSS_SEARCH_COLUMNS, DUPLICATE_COLUMNS, rows
from resight.reports.summaries import (
    format_member_details,
    format_overlap,
    format_remark,
    format_segments,
    format_totals,
    iter_families,
    join_non_empty,
)
from resight.runtime.process_pool import reuse_workers
from resight.text import format_count

_MAX_PRINTED_UNIQUE_FILES = 10

_PathPair = tuple[Path, Path]


def list_duplicates(
    context: typer.Context,
    library_paths: ShardsOption = None,
    directories: InOption = None,
    against_directory: Annotated[
        Path | None,
        typer.Option(
            "--against",
            metavar="DIR",
            description="List only copies between this directory and the library.",
        ),
    ] = None,
    preferred_directories: PreferOption = None,
    keep_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--keep",
            metavar="PATH",
            description="Record that this file, or any file in this directory, is never spare. "
            "Replaces a previous command's --keep on a byte-identical file. Repeatable.",
        ),
    ] = None,
    keep_both_paths: Annotated[
        _PathPair | None,
        typer.Option(
            "--keep-both",
            metavar="A B",
            description="Record that both of these copies are to be kept.",
        ),
    ] = None,
    distinct_paths: Annotated[
        _PathPair | None,
        typer.Option(
            "--not-duplicate",
            metavar="A B",
            description="Record that these files are not duplicates.",
        ),
    ] = None,
    ray_address: RayOption = None,
    device: DeviceOption = CPU,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    html_path: HtmlOption = None,
) -> None:
    """List a library's spare files and other copies.

    A file is spare if another file has everything that it has, so that removing it loses nothing.
    To check a directory, pass --in DIR. This command moves no file: see `resight clean`.

    With --keep, --keep-both or --not-duplicate, it only records the decision and lists nothing.
    """
    check_output_format(as_json, as_csv)
    has_decisions = bool(keep_paths or keep_both_paths or distinct_paths)
    with (
        reuse_workers(),
        open_output_file(None if has_decisions else html_path) as html_file,
        open_searchable(context, library_paths, directories, ray_address, device=device) as library,
    ):
        if has_decisions:
            _record_decisions(library, keep_paths or [], keep_both_paths, distinct_paths)
            return
        with show_progress("Checking") as progress:
            duplicates = library.duplicates(
                against=against_directory, prefer=preferred_directories or (), progress=progress
            )
        if html_file:
            from resight.reports.html import render_duplicates_report

            roots = list(directories or ())
            if against_directory:
                roots.append(against_directory)
            html_file.write(render_duplicates_report(library, duplicates, roots))
    for problem in duplicates.skipped:
        print_status(f"{format_path(problem.path)}: {problem.cause}; skipped")
    if as_json:
        print_json(duplicates)
    elif as_csv:
        extra_columns = CROSS_SEARCH_COLUMNS if against_directory else ()
        CsvPrinter(DUPLICATE_COLUMNS + extra_columns).print_rows(rows(duplicates))
        print_status(format_totals(duplicates))
    else:
        _print_duplicates(duplicates)


def _record_decisions(
    library: Searchable,
    keep_paths: list[Path],
    keep_both_paths: _PathPair | None,
    distinct_paths: _PathPair | None,
) -> None:
    previous_decisions = library.decisions()
    decisions = _keep_paths(library, keep_paths)
    if keep_both_paths:
        decisions.append(library.keep_both(*keep_both_paths))
    if distinct_paths:
        decisions.append(library.mark_distinct(*distinct_paths))
    current_ids = {decision.id for decision in library.decisions()}
    for decision in previous_decisions:
        if decision.id not in current_ids:
            files = _format_decision_files(decision)
            print_status(f"Replaced decision {decision.id}: {decision.kind}, {files}")
    for decision in decisions:
        files = _format_decision_files(decision)
        print_status(f"Recorded decision {decision.id}: {decision.kind}, {files}")


def _keep_paths(library: Searchable, paths: list[Path]) -> list[Decision]:
    """Record decisions that protect all of `paths`, and return them.

    "keep" chooses one of several byte-identical files and replaces the previous choice, so each
    further identical file is recorded as "keep both" with the first.
    """
    decisions = []
    first_paths_by_hash: dict[bytes, Path] = {}
    for path in paths:
        first_path = path
        if len(paths) > 1 and path.is_file():
            first_path = first_paths_by_hash.setdefault(compute_sha256(path), path)
        if first_path == path:
            decisions.append(library.keep(path))
        else:
            decisions.append(library.keep_both(first_path, path))
    return decisions


def _print_duplicates(duplicates: Duplicates) -> None:
    if duplicates.pairs:
        header = "Score", "Directory file", "Library file", "Details"
        print_table([header, *map(_format_pair_row, duplicates.pairs)])
        print_line()
    for family in iter_families(duplicates):
        print_table([_format_member_row(family, member) for member in family.members])
        print_line()
    for overlap in duplicates.directories:
        _print_directory_overlap(overlap)
    print_line(format_totals(duplicates))


def _print_directory_overlap(overlap: DirectoryOverlap) -> None:
    print_line(format_overlap(overlap, format_path))
    for path in overlap.unique[:_MAX_PRINTED_UNIQUE_FILES]:
        print_line(f"  only here: {format_path(path)}")
    if omitted_paths := overlap.unique[_MAX_PRINTED_UNIQUE_FILES:]:
        print_line(f"  and {format_count(len(omitted_paths), 'more file')}, which --json lists")
    print_line()


def _format_member_row(family: Family, member: Member) -> tuple[str, ...]:
    label: str = member.role
    remark = format_remark(family, member)
    if member.role in ("identical", "re-encode"):
        label = "spare"
        remark = join_non_empty(", ", [member.role, remark])
    elif isinstance(family, PartialCopy) and member.role == "whole":
        remark = format_segments(family.segments, "part")
    return label, format_path(member.path), format_member_details(member), remark


def _format_pair_row(pair: Pair) -> tuple[str, ...]:
    segments = format_segments(pair.segments, "directory file")
    details = join_non_empty("; ", [segments, ", ".join(pair.changes)])
    return f"{pair.score:.2f}", format_path(pair.folder), format_path(pair.library), details


def list_decisions(
    context: typer.Context,
    undo_ids: Annotated[
        list[int] | None,
        typer.Option(
            "--undo", metavar="ID", description="Delete the decision with this ID. Repeatable."
        ),
    ] = None,
    library_paths: ShardsOption = None,
    directories: InOption = None,
    ray_address: RayOption = None,
    as_json: JsonOption = False,
) -> None:
    """List or undo the recorded decisions about duplicates."""
    with open_searchable(context, library_paths, directories, ray_address) as library:
        for decision_id in undo_ids or ():
            library.undo_decision(decision_id)
            print_status(f"Deleted decision {decision_id}.")
        decisions = library.decisions()
    if as_json:
        print_json(decisions)
    elif decisions:
        print_table(
            [
                (str(decision.id), decision.kind, _format_decision_files(decision))
                for decision in decisions
            ]
        )
    else:
        print_line("No decisions.")


def _format_decision_files(decision: Decision) -> str:
    return " and ".join(
        format_path(file.path) if file.path else f"SHA-256 {file.sha256}" for file in decision.files
    )
