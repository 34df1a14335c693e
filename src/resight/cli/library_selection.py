"""Opening the library that `--library` or `--in` selects."""

from pathlib import Path

import typer

from resight.api.library import Library
from resight.api.searchable import Searchable
from resight.api.shards import Shards
from resight.cli.index_output import format_index_summary, print_index_problems
from resight.cli.options import is_from_command_line
from resight.cli.output import print_status
from resight.cli.progress import show_progress
from resight.errors import UsageError
from resight.files.paths import DEFAULT_LIBRARY, resolve_paths
from resight.networks.backends import CPU


def open_library(
    library_paths: list[Path] | None, recipe: str | None = None, device: str = CPU
) -> Library:
    """Open the library of `--library`, for a command that accepts only one."""
    if library_paths and len(library_paths) > 1:
        raise UsageError(
            f"Got {len(library_paths)} libraries in --library. Only search, duplicates, cluster "
            "and decisions accept several. To combine them, run: resight merge"
        )
    path = library_paths[0] if library_paths else DEFAULT_LIBRARY
    return Library(path, recipe=recipe, device=device)


def open_searchable(
    context: typer.Context,
    library_paths: list[Path] | None,
    directories: list[Path] | None,
    ray_address: str | None = None,
    recipe: str | None = None,
    device: str = CPU,
    *,
    audio: bool = False,
    semantic: bool = False,
) -> Searchable:
    """Open the cached library of `directories` (`--in`), or else all `library_paths` as one."""
    if directories:
        return open_cached_library(
            context,
            directories,
            ray_address=ray_address,
            recipe=recipe,
            device=device,
            audio=audio,
            semantic=semantic,
        )
    return Shards(library_paths or DEFAULT_LIBRARY, ray=ray_address, recipe=recipe, device=device)


def open_cached_library(
    context: typer.Context,
    directories: list[Path],
    *,
    update_index: bool = True,
    audio: bool = False,
    ray_address: str | None = None,
    recipe: str | None = None,
    device: str = CPU,
    semantic: bool = False,
) -> Library:
    """Open the cached library of the `--in` directories and, with `update_index`, index them.

    Only a search needs `audio` fingerprints, and it adds those that the library lacks. `semantic`
    adds semantic vectors, also in later runs.
    """
    check_library_conflict(context, directories)
    roots = _resolve_roots(directories)
    library = Library.for_folder(*roots, recipe=recipe, device=device)
    if update_index:
        with show_progress("Indexing") as progress:
            report = library.index(
                roots, semantic=semantic, ray=ray_address, audio=audio, progress=progress
            )
        print_index_problems(report)
        if report.added or report.semantic_frames:
            print_status(format_index_summary(report))
    return library


def require_cached_semantic_vectors(directories: list[Path], recipe: str | None) -> None:
    """Raise `UsageError` unless the cached library of `directories` has semantic vectors."""
    with Library.for_folder(*_resolve_roots(directories), recipe=recipe) as library:
        if not (library.exists() and library.info().semantic):
            arguments = " ".join(f'--in "{directory}"' for directory in directories)
            raise UsageError(
                "--text requires semantic vectors, and a download of 1.5 GB. To add them, run: "
                f"resight search --semantic {arguments} --text TEXT"
            )


def _resolve_roots(directories: list[Path]) -> list[Path]:
    return sorted(set(resolve_paths(directories)))  # any order selects the same library


def check_library_conflict(context: typer.Context, directories: list[Path] | None) -> None:
    """Reject `--in` with `--library`. RESIGHT_LIBRARY is no conflict: `--in` overrides it.

    The command's parameter for `--library` must be named `library_paths`.
    """
    if directories and is_from_command_line(context, "library_paths"):
        raise UsageError("--in and --library are mutually exclusive. Use only one.")
