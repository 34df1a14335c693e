"""The `serve` command."""

from pathlib import Path
from typing import Annotated

import typer

from resight.cli.library_selection import open_library
from resight.cli.options import (
    DeviceOption,
    LibraryOption,
    RecipeOption,
    WeightsOption,
    is_from_command_line,
)
from resight.cli.output import print_line, print_status
from resight.errors import LibraryError, UsageError
from resight.files.paths import resolve_path, resolve_paths
from resight.networks.backends import CPU
from resight.web import MAX_UPLOAD_MB


def serve_library(
    context: typer.Context,
    directories: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DIR", description="Directories to index, and to watch for changes."
        ),
    ] = None,
    library_paths: LibraryOption = None,
    clean_destination: Annotated[
        Path | None,
        typer.Option(
            "--clean-to",
            metavar="DIR",
            description="Allow the web page to move spare files to this directory.",
        ),
    ] = None,
    recipe: RecipeOption = None,
    port: Annotated[
        int,
        typer.Option(
            "--port",
            metavar="N",
            ge=0,
            le=65535,
            description="Listen on this port. 0 selects a free one.",
        ),
    ] = 8765,
    host: Annotated[
        str, typer.Option("--host", description="Listen on this address.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            envvar="RESIGHT_TOKEN",
            description="Require this token in every request. Prefer the environment variable: "
            "other accounts can read process arguments. [default: random]",
        ),
    ] = None,
    max_upload_mb: Annotated[
        float,
        typer.Option(
            "--upload-mb", ge=1, description="Reject uploaded queries larger than this, in MB."
        ),
    ] = MAX_UPLOAD_MB,
    device: DeviceOption = CPU,
    weights_directory: WeightsOption = None,
) -> None:
    """Serve a library as a web page and an HTTP API."""
    from resight.web.server import run_server
    from resight.web.state import AppState

    if is_from_command_line(context, "token"):
        print_status(
            "Other accounts can read --token in the process list. Set RESIGHT_TOKEN instead."
        )
    watched_directories = resolve_paths(directories or ())
    for directory in watched_directories:
        if not directory.is_dir():
            raise UsageError(f"{directory}: no such directory")
    with open_library(library_paths, recipe, device) as library:
        if not library.exists():
            if not watched_directories:
                raise LibraryError(
                    f"No library at {library.path}. To create one, run: resight serve DIR"
                )
            library.index([])  # creates an empty library, which the watcher then fills
        destination = resolve_path(clean_destination) if clean_destination else None
        site = AppState(library, destination, watched_directories)
        run_server(
            site, host, port, token, max_upload_mb, lambda url: print_line(f"Serving at {url}")
        )
