"""The `resight` command line. Commands parse arguments, call the API, and print the result."""

import os
import sys
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Annotated

import typer

from resight.cli.output import print_status
from resight.errors import ResightError, UsageError

# In the order in which --help lists them. A value is "module:function" in this package.
_COMMANDS = {
    "index": "index_command:index_files",
    "search": "search_command:search_library",
    "duplicates": "duplicate_commands:list_duplicates",
    "decisions": "duplicate_commands:list_decisions",
    "clean": "clean_command:move_spare_files",
    "cluster": "cluster_command:list_clusters",
    "compare": "compare_command:compare_files",
    "serve": "serve_command:serve_library",
    "adapt": "model_commands:adapt_vocabulary",
    "train": "model_commands:train_encoder",
    "attention": "model_commands:draw_attention",
    "evaluate": "evaluate_command:evaluate_recipe",
    "merge": "library_commands:merge_libraries",
    "export": "library_commands:export_vectors",
    "info": "library_commands:print_library_info",
    "check": "library_commands:check_library",
    "remove": "library_commands:remove_files",
}
_STDOUT_DESCRIPTOR = 1


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"resight {version('resight')}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, description="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Search directories of images and videos for the same footage, scene or object."""


def build_app(command_names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """Import the commands in `command_names`, and return an application that has only those."""
    app = typer.Typer(
        callback=_parse_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # importing Rich would double the time that --help takes
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in command_names:
        app.command(name)(resolve_name(f"{__name__}.{_COMMANDS[name]}"))
    return app


def run_cli() -> None:
    """Run the command in `sys.argv`. Exit with status 2 on a usage error, and 1 on other errors."""
    try:
        # An unset shell variable gives an empty argument, which `Path` reads as ".".
        if "" in sys.argv[1:]:
            position = sys.argv.index("", 1)
            raise UsageError(f'Argument {position} is empty. For the working directory, use ".".')
        # Typer builds a validator for every option of every command, so omit the other commands.
        app = build_app(_COMMANDS.keys() & sys.argv[1:2] or _COMMANDS)
        # Expansion would treat the brackets in "Trip [2020]" as a glob pattern.
        app(windows_expand_args=False)
    except ResightError as error:
        print_status(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        # If standard output caused the error, flushing it at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT_DESCRIPTOR)
        print_status(f"{error.filename or 'System error'}: {error.strerror or error}.")
        sys.exit(1)
