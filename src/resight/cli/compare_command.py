"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from resight.api.functions import compare
from resight.cli.options import HtmlOption, JsonOption, RecipeOption, WeightsOption
from resight.cli.output import open_output_file, print_json, print_line
from resight.records import Comparison
from resight.reports.summaries import (
    format_alteration,
    format_audio_status,
    format_region,
    format_segment_changes,
    format_span,
    format_speed,
    get_shared_audio,
    have_different_changes,
    join_non_empty,
)


def compare_files(
    first_path: Annotated[
        Path,
        typer.Argument(
            metavar="A", description="The image, video or audio file that may be a copy."
        ),
    ],
    second_path: Annotated[
        Path, typer.Argument(metavar="B", description="The reference image, video or audio file.")
    ],
    picture_path: Annotated[
        Path | None,
        typer.Option(
            "--picture",
            metavar="FILE",
            description="Write a PNG of both files and their differences.",
        ),
    ] = None,
    recipe: RecipeOption = None,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
    html_path: HtmlOption = None,
) -> None:
    """Check whether two files are copies, and what differs.

    No library is needed. Changes are reported for A, relative to B.
    """
    with open_output_file(picture_path) as picture_file, open_output_file(html_path) as html_file:
        comparison = compare(first_path, second_path, recipe=recipe)
        if picture_file:
            picture_file.write(comparison.picture)
        if html_file:
            from resight.reports.html import render_comparison_report

            html_file.write(render_comparison_report(comparison, recipe))
    if as_json:
        print_json(comparison)
    else:
        _print_comparison(comparison)


def _print_comparison(comparison: Comparison) -> None:
    print_line(f"{comparison.verdict} ({comparison.score:.2f})")
    if comparison.changes:
        print_line(f"Changes in A: {', '.join(comparison.changes)}")
    is_copy = comparison.verdict == "copy"
    relation = "=" if is_copy else "resembles"
    lists_changes = have_different_changes(comparison.segments)
    for segment in comparison.segments:
        spans = f"A {format_span(segment.query)}  {relation}  B {format_span(segment.match)}"
        changes = f"[{format_segment_changes(segment)}]" if lists_changes else ""
        print_line(join_non_empty(" ", [spans, format_speed(segment), changes]))
    if comparison.region:
        print_line(f"B {format_region(comparison.region, 'A')}")
    for alteration in comparison.alterations:
        print_line(f"{'Altered' if is_copy else 'Differs'} in A: {format_alteration(alteration)}")
    if comparison.sound:
        print_line(f"Audio of A: {format_audio_status(comparison)}")
    for segment in get_shared_audio(comparison):
        spans = f"A {format_span(segment.query)}  =  B {format_span(segment.match)}"
        print_line(join_non_empty(" ", ["Shared audio:", spans, format_speed(segment)]))
    if is_copy:
        first_fraction, second_fraction = comparison.covered
        print_line(f"Shared: {first_fraction:.0%} of A, {second_fraction:.0%} of B")
