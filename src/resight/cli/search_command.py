"""The `search` command."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resight.api.search_options import DEFAULT_TOP, SearchOptions, parse_search_options
from resight.api.searchable import Searchable
from resight.cli.library_selection import (
    check_library_conflict,
    open_searchable,
    require_cached_semantic_vectors,
)
from resight.cli.options import (
    CsvOption,
    DeviceOption,
    HtmlOption,
    InOption,
    JsonOption,
    RayOption,
    RecipeOption,
    ShardsOption,
    SimilarityOption,
    WeightsOption,
    check_output_format,
)
from resight.cli.output import CsvPrinter, format_path, open_output_file, print_json, print_status
from resight.cli.progress import show_progress
from resight.cli.search_output import print_answer_details, print_matches, print_no_match
from resight.errors import UsageError, require_extra
from resight.media.decoder_process import decoder_pool
from resight.networks.backends import CPU
from resight.records import Kind, ProgressCallback, Verdict
from resight.reports.exclusion_notes import ExclusionNotes
from resight.reports.listing import split_matches
from resight.reports.rows import SEARCH_COLUMNS, rows
from resight.text import format_unsearched

if TYPE_CHECKING:
    from resight.api.batch_search import QueryOutcome

_DEFAULT_MAX_SIMILAR_FILES = 3


def search_library(
    context: typer.Context,
    queries: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="QUERY",
            description="Images, videos or audio files to search for, or directories of them.",
        ),
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(
            "--text",
            metavar="TEXT",
            description="Rank by this description, together with any QUERY files as examples. "
            "It requires semantic vectors.",
        ),
    ] = None,
    library_paths: ShardsOption = None,
    directories: InOption = None,
    combine: Annotated[
        bool,
        typer.Option(
            "--combine",
            description="Treat the files as examples of one query, and rank by similarity to all.",
        ),
    ] = False,
    box: Annotated[
        str | None,
        typer.Option(
            "--box",
            metavar="X,Y,W,H",
            description="Search for the object in this rectangle of the query, "
            "in pixels from the top left.",
        ),
    ] = None,
    start: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="TIME",
            description="Start a video or audio query at TIME, such as 75 or 1:15.",
        ),
    ] = "0",
    end: Annotated[
        str | None,
        typer.Option("--to", metavar="TIME", description="End a video or audio query at TIME."),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(
            "--top",
            metavar="N",
            ge=1,
            description=f"List at most N files per query. [default: {DEFAULT_TOP}]",
        ),
    ] = None,
    verdict: Annotated[
        Verdict | None,
        typer.Option(
            "--verdict",
            description="List files with this verdict or a stronger one: "
            "copy (the same image or footage), "
            "related (the same scene or object) or similar (any of the nearest files).",
        ),
    ] = None,
    filter_directory: Annotated[
        Path | None,
        typer.Option(
            "--folder", metavar="DIR", description="Only match files below this directory."
        ),
    ] = None,
    kind: Annotated[
        Kind | None, typer.Option("--kind", description="Only match files of this kind.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            "--since",
            metavar="DATE",
            description="Only match files captured on or after DATE: 2021-04-30, 2021-04 or 2021.",
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(
            "--until", metavar="DATE", description="Only match files captured on or before DATE."
        ),
    ] = None,
    oldest_first: Annotated[
        bool, typer.Option("--oldest-first", description="Order the matches by capture date.")
    ] = False,
    similarity: SimilarityOption = None,
    verify: Annotated[
        bool,
        typer.Option(
            "--verify/--no-verify",
            description="Compare pixels to assign verdicts. Without this, the search "
            "compares only vectors, which is faster, and every verdict is similar.",
        ),
    ] = True,
    semantic: Annotated[
        bool | None,
        typer.Option(
            "--semantic/--no-semantic",
            description="Rank by meaning. With --in, this adds the semantic vectors, and downloads "
            "a model of 1.5 GB once. [default: if the library has them]",
        ),
    ] = None,
    recipe: RecipeOption = None,
    ray_address: RayOption = None,
    device: DeviceOption = CPU,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    html_path: HtmlOption = None,
    timeline_path: Annotated[
        Path | None,
        typer.Option(
            "--timeline",
            metavar="FILE",
            description="Write the sources of a video query to FILE as OpenTimelineIO (.otio).",
        ),
    ] = None,
) -> None:
    """Find files with the same footage, scene or object, or by a description.

    Searches the library that `resight index` created, or the directory given with --in.
    """
    options = parse_search_options(
        top=top or DEFAULT_TOP,
        start=start,
        end=end,
        box=box,
        folder=filter_directory,
        kind=kind,
        since=since,
        until=until,
        oldest_first=oldest_first,
        similarity=similarity,
        verify=verify,
        verdict=verdict,
        semantic=semantic,
    )
    queries = queries or []
    if not queries and text is None:
        raise typer.BadParameter("Give a file to search for, or --text.", param_hint="QUERY")
    combine = combine or text is not None
    if combine:
        options.check_combined_query(text)
        options = replace(options, verdict="similar")  # lists the ranking in full
    # These checks precede opening the library, because indexing for --in can take long.
    check_library_conflict(context, directories)
    check_output_format(as_json, as_csv)
    if timeline_path and (box or combine or not verify):
        raise UsageError(
            "--timeline requires the verified whole frames of one file. "
            "Omit --box, --text, --combine and --no-verify."
        )
    if queries and not any(map(os.path.exists, queries)):
        raise UsageError(f"{queries[0]}: no such file")
    if directories and text is not None and not semantic:
        require_cached_semantic_vectors(directories, recipe)
    if timeline_path:
        with require_extra("timeline"):
            from resight.reports.otio import serialise_timelines

    decoder_pool.warm_up()
    with (
        open_output_file(timeline_path) as timeline_file,
        open_output_file(html_path) as html_file,
        open_searchable(
            context,
            library_paths,
            directories,
            ray_address,
            recipe,
            device,
            audio=True,
            semantic=bool(semantic),
        ) as library,
    ):
        printer = _AnswerPrinter(
            options,
            ExclusionNotes(library, options, format_path),
            max_similar_files=top or _DEFAULT_MAX_SIMILAR_FILES,
            as_json=as_json,
            as_csv=as_csv,
        )
        outcomes = []
        with show_progress("Searching", is_resumable=False) as progress:
            for outcome in _iter_outcomes(library, queries, text, combine, options, progress):
                outcomes.append(outcome)
                printer.print_outcome(outcome)
        answers = [outcome.answer for outcome in outcomes]
        if all(answer.error for answer in answers):
            is_usage_error = all(answer.is_refused for answer in answers)
            raise typer.Exit(2 if is_usage_error else 1)
        if html_file:
            from resight.reports.html import render_search_report

            html_file.write(render_search_report(library, outcomes, options, directories or ()))
        if timeline_file:
            timed_answers = [item for item in answers if item.timeline or item.audio_timeline]
            if not timed_answers:
                raise UsageError("--timeline requires at least one video or audio query, got none.")
            timeline_file.write(serialise_timelines(timed_answers))


def _iter_outcomes(
    library: Searchable,
    queries: list[str],
    text: str | None,
    combine: bool,
    options: SearchOptions,
    progress: ProgressCallback,
) -> Iterator[QueryOutcome]:
    """Yield the outcome of each of `queries` or, with `combine`, of all with `text` as one."""
    from resight.api.batch_search import QueryOutcome

    if combine:
        yield QueryOutcome(library.answer_combined_query(queries, text, options, progress))
    else:
        yield from library.search_many_with_options(queries, options, progress)


class _AnswerPrinter:
    """Prints each answer as it arrives: as JSON, as CSV or, by default, as tables."""

    def __init__(
        self,
        options: SearchOptions,
        exclusion_notes: ExclusionNotes,
        *,
        max_similar_files: int,
        as_json: bool,
        as_csv: bool,
    ) -> None:
        self._options = options
        self._exclusion_notes = exclusion_notes
        self._max_similar_files = max_similar_files
        self._as_json = as_json
        self._csv_printer = CsvPrinter(SEARCH_COLUMNS) if as_csv else None

    def print_outcome(self, outcome: QueryOutcome) -> None:
        answer = outcome.answer
        if answer.error:
            print_status(f"{answer.query}: {answer.error}")
        if answer.unsearched:
            print_status(format_unsearched(answer.unsearched))
        listing = split_matches(answer.matches, self._options)
        if self._csv_printer:
            self._csv_printer.print_rows(rows(replace(answer, matches=listing.matches)))
        elif self._as_json:
            print_json(answer)
        elif not answer.error:
            if listing.matches:
                print_matches(answer, listing.matches)
            else:
                notes = self._exclusion_notes.list_notes(answer, outcome.excluded_verdicts)
                print_no_match(answer, notes)
            print_answer_details(answer, listing.similar[: self._max_similar_files])
