"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

from resight.api.functions import evaluate
from resight.cli.options import (
    DeviceOption,
    JsonOption,
    RecipeOption,
    SimilarityOption,
    WeightsOption,
)
from resight.cli.output import print_json, print_status, print_table
from resight.cli.progress import show_progress
from resight.networks.backends import CPU
from resight.text import format_count

_MAX_MISSING_NAMES = 20


def evaluate_recipe(
    benchmark: Annotated[
        str,
        typer.Argument(
            metavar="BENCHMARK",
            description="The ground truth format and scoring protocol: oxford, paris, revisited, "
            "holidays, ukbench, fivr, cc-web-video, evve, vsc, classes or csv.",
        ),
    ],
    media_directory: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", description="The directory of the benchmark's images or videos."
        ),
    ],
    truth_path: Annotated[
        Path | None,
        typer.Option(
            "--truth",
            metavar="PATH",
            description="Read the ground truth from PATH. [default: the media directory]",
        ),
    ] = None,
    distractor_directory: Annotated[
        Path | None,
        typer.Option(
            "--distractors",
            metavar="DIR",
            description="Also index the files in this directory, as distractors.",
        ),
    ] = None,
    library_path: Annotated[
        Path | None,
        typer.Option(
            "--library",
            metavar="DIR",
            description="Index into this library instead of a cached one.",
        ),
    ] = None,
    depth: Annotated[
        int | None,
        typer.Option(
            "--depth",
            metavar="N",
            description="Number of files per ranking. [default: all]",
        ),
    ] = None,
    queries_apart: Annotated[
        bool, typer.Option("--queries-apart", description="Exclude all queries from the rankings.")
    ] = False,
    verify: Annotated[
        bool, typer.Option(" /--no-verify", description="Rank by vectors alone, as the papers do.")
    ] = True,
    adapt: Annotated[
        bool,
        typer.Option(
            "--adapt",
            description="With --no-verify: adapt the vocabulary to the benchmark's files.",
        ),
    ] = False,
    tiles: Annotated[
        bool,
        typer.Option(
            "--tiles", description="With --no-verify: score an image by the best of 14 tiles."
        ),
    ] = False,
    encoder: Annotated[
        bool,
        typer.Option(
            " /--no-encoder", description="With --no-verify: do not apply the temporal encoder."
        ),
    ] = True,
    semantic: Annotated[
        bool,
        typer.Option(
            "--semantic",
            description="Add semantic vectors to the benchmark's library, and rank by them.",
        ),
    ] = False,
    similarity: SimilarityOption = None,
    recipe: RecipeOption = None,
    device: DeviceOption = CPU,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a recipe on a benchmark, using its protocol."""
    with show_progress("Evaluating") as progress:
        evaluation = evaluate(
            benchmark,
            media_directory,
            truth=truth_path,
            distractors=distractor_directory,
            recipe=recipe,
            library=library_path,
            depth=depth,
            similarity=similarity,
            verify=verify,
            adapt=adapt,
            tiles=tiles,
            encoder=encoder,
            semantic=semantic,
            queries_apart=queries_apart,
            device=device,
            progress=progress,
        )
    if evaluation.missing:
        print_status(_format_missing_names(evaluation.missing))
    if as_json:
        print_json(evaluation)
    else:
        score_rows = [(name, f"{score:.3f}") for name, score in evaluation.scores.items()]
        print_table([("Queries", f"{evaluation.queries:,}"), *score_rows])


def _format_missing_names(names: list[str]) -> str:
    listed_names = ", ".join(names[:_MAX_MISSING_NAMES])
    hint = " (--json lists all)" if len(names) > _MAX_MISSING_NAMES else ""
    return f"{format_count(len(names), 'file')} missing or unreadable: {listed_names}{hint}"
