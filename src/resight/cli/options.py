"""Declarations of the options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from resight.errors import UsageError
from resight.features.registry import DEFAULT_RECIPE, RECIPES
from resight.files.paths import DEFAULT_LIBRARY, LIBRARY_VARIABLE
from resight.records import Similarity


def is_from_command_line(context: typer.Context, parameter: str) -> bool:
    """Return whether `parameter` came from an argument, not from the environment or a default."""
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


def check_output_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UsageError("--json and --csv are mutually exclusive. Use only one.")


def _set_weights_directory(directory: Path | None) -> None:
    """Pass `--weights` through the environment, which worker processes inherit."""
    if directory:
        os.environ["RESIGHT_WEIGHTS"] = str(directory)


def _build_library_option(description: str) -> Any:
    return typer.Option(
        "--library",
        metavar="DIR",
        envvar=LIBRARY_VARIABLE,
        description=f"{description} [default: {DEFAULT_LIBRARY}]",
    )


# A list, so that a repeated --library is an error instead of overriding the earlier one.
LibraryOption = Annotated[
    list[Path] | None, _build_library_option("Use the library (the index) in this directory.")
]
ShardsOption = Annotated[
    list[Path] | None,
    _build_library_option("Use the library in this directory. Repeat to use several as one."),
]
InOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--in",
        metavar="DIR",
        description="Use the media in this directory, indexed automatically into a cached library. "
        "Repeatable.",
    ),
]
PreferOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--prefer",
        metavar="DIR",
        description="Never treat files in this directory as spare. Repeatable.",
    ),
]
RayOption = Annotated[
    str | None,
    typer.Option(
        "--ray", metavar="ADDRESS", description="Run on this Ray cluster: HOST:PORT or auto."
    ),
]
DeviceOption = Annotated[
    str,
    typer.Option(
        "--device",
        metavar="NAME",
        envvar="RESIGHT_DEVICE",
        description="Run the neural network on this device, such as cpu, cuda or cuda:1.",
    ),
]
RecipeOption = Annotated[
    str | None,
    typer.Option(
        "--recipe",
        metavar="NAME",
        description=f"Feature extractor for a new library: {', '.join(RECIPES)}. "
        f"[default: {DEFAULT_RECIPE}]",
    ),
]
WeightsOption = Annotated[
    Path | None,
    typer.Option(
        "--weights",
        metavar="DIR",
        callback=_set_weights_directory,
        description="Load the network's weights from this directory instead of downloading them.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", description="Print the result as JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", description="Print the result as CSV.")]
SimilarityOption = Annotated[
    Similarity | None,
    typer.Option(
        "--similarity", description="Rank and score videos by this similarity measure alone."
    ),
]
HtmlOption = Annotated[
    Path | None,
    typer.Option(
        "--html", metavar="FILE", description="Also write a self-contained HTML report to FILE."
    ),
]
