"""Expansion of a batch of queries, in which a directory stands for the media files below it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from resight.arguments import build_argument_error
from resight.errors import MediaError
from resight.files.exclusions import ExclusionRules
from resight.files.file_types import is_media_file
from resight.files.paths import AnyPath, resolve_path
from resight.files.scan import FileFilter, scan_paths

_MAX_CHANNELS = 4
_UNIT_NORM_TOLERANCE = 1e-3  # allows for float16


def iter_queries(
    queries: object, parameter: str = "queries", is_selected: FileFilter = is_media_file
) -> Iterator[object]:
    """Return an iterator over `queries`, with each directory replaced by its media files.

    An unreadable or empty directory yields a `MediaError`, so that the other queries still run.
    `parameter` is the argument's name in error messages, and `is_selected` filters a directory.
    """
    if isinstance(queries, str | os.PathLike):
        queries = [queries]
    if _is_single_query(queries) or not isinstance(queries, Iterable):
        requirement = "a path or an iterable of queries (put a single query in a list)"
        raise build_argument_error(parameter, requirement, queries)
    return (expanded for query in queries for expanded in _expand_query(query, is_selected))


def is_vector_matrix(value: object) -> bool:
    """Return whether `value` is a (count, dimensions) array of vectors, not a greyscale image.

    That is a float array with one row, or with mostly rows of unit length, as `embed` returns.
    """
    if not (isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind == "f"):
        return False
    if len(value) == 1:
        return True
    norms = np.linalg.norm(value.astype(np.float32), axis=1)
    return bool(len(value) and abs(np.median(np.nan_to_num(norms)) - 1) < _UNIT_NORM_TOLERANCE)


def _is_single_query(value: object) -> bool:
    """Return whether `value` is one image or file, although it may be iterable."""
    if isinstance(value, np.ndarray):
        return (value.ndim < 3 and not is_vector_matrix(value)) or (
            value.ndim == 3 and value.shape[2] <= _MAX_CHANNELS
        )
    return isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "read")


def _expand_query(query: object, is_selected: FileFilter) -> list[object]:
    if isinstance(query, str | os.PathLike) and os.path.isdir(query):  # noqa: PTH112
        return _list_directory_queries(query, is_selected)
    return [query]


def _list_directory_queries(directory: AnyPath, is_selected: FileFilter) -> list[object]:
    """Return the media paths, spelled with `directory` as given, and then the errors."""
    root = resolve_path(directory)
    scan = scan_paths([root], ExclusionRules({}), is_selected)
    paths = [str(Path(directory, Path(file.path).relative_to(root))) for file in scan.files]
    errors = [MediaError(problem.path, problem.cause) for problem in scan.unreadable]
    if not paths and not errors:
        return [MediaError(directory, "a directory with no images or videos")]
    return [*paths, *errors]
