"""Resolution of the path arguments of public functions. Each error names the parameter."""

import os
from pathlib import Path

from resight.arguments import validate_argument
from resight.errors import UsageError
from resight.files.paths import AnyPath, Paths, resolve_path


def resolve_path_argument(parameter: str, path: AnyPath) -> Path:
    """Return `path` as an absolute path, or raise UsageError if it is empty or invalid."""
    validate_argument(parameter, AnyPath, path)
    if not os.fspath(path):
        raise UsageError(f"`{parameter}` is an empty path. For the working directory, pass '.'.")
    return resolve_path(path)


def resolve_paths_argument(parameter: str, paths: Paths) -> list[Path]:
    """Return one path or an iterable of paths as absolute paths, or raise UsageError."""
    path_list = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [resolve_path_argument(parameter, path) for path in path_list]
