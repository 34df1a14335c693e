"""The `compare` workflow: index one input in a temporary library, and search it for the other."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Literal, cast

from resight.api.audio_comparison import compare_recordings
from resight.api.library import Library
from resight.errors import MediaError, RefusedQueryError
from resight.media.isolated_source import IsolatedSource
from resight.media.query_input import QueryInput
from resight.records import Comparison, Kind
from resight.visualization.comparison import compare_with_indexed_file


def compare_inputs(first: QueryInput, second: QueryInput, recipe: str | None) -> Comparison:
    """Compare two inputs. Temporary files appear neither in the result nor in errors."""
    first_file = first.to_file()
    second_file = second.to_file()
    names = _get_name(first), _get_name(second)
    with first_file.hide_temporary_path(), second_file.hide_temporary_path():
        comparison = _compare_files(
            cast(Path, first_file.media), cast(Path, second_file.media), recipe, names
        )
    # An input from memory has no path, and one that was given as pixels has no hash either.
    paths = (
        comparison.files[0] if first.original_path else None,
        comparison.files[1] if second.original_path else None,
    )
    hashes = (
        comparison.sha256[0] if first_file is first else None,
        comparison.sha256[1] if second_file is second else None,
    )
    return replace(comparison, files=paths, sha256=hashes)


def _get_name(query: QueryInput) -> str:
    return query.original_path.name if query.original_path else "in-memory input"


def _read_kind(path: Path) -> Kind | Literal["audio"]:
    """Return what the file at `path` contains. Raises `MediaError` if it is unreadable."""
    try:
        with IsolatedSource(path) as source:
            return source.kind
    except MediaError as error:
        if error.is_audio_only:
            return "audio"
        raise


def _compare_files(
    query_path: Path, reference_path: Path, recipe: str | None, names: tuple[str, str]
) -> Comparison:
    kinds = {path: _read_kind(path) for path in (query_path, reference_path)}
    if "audio" in kinds.values():
        for path, kind in kinds.items():
            if kind == "image":
                raise RefusedQueryError(path, "an image cannot be compared with an audio file")
        return compare_recordings(query_path, reference_path, kinds[query_path] == "audio")
    with tempfile.TemporaryDirectory() as directory, Library(directory, recipe=recipe) as library:
        skipped = library.index(reference_path).skipped
        if skipped:
            raise MediaError(reference_path, skipped[0].cause)
        return compare_with_indexed_file(query_path, library.pipeline, names)
