"""Resolve the file names in a user's table to paths."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from resight.errors import UsageError
from resight.files.file_types import MEDIA_SUFFIXES


class NameResolver:
    """Resolve names to paths. A name is the tail of a path, with or without the file's suffix."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths_by_name: dict[str, set[Path]] = {}
        for path in paths:
            for name in (path.name, path.stem):
                normalised_name = "".join(_split_normalised_path(name))
                self._paths_by_name.setdefault(normalised_name, set()).add(path)

    def is_file_name(self, text: str) -> bool:
        """Return whether `text` has a media suffix, or ends with the name of a known file."""
        *_, file_name = _split_normalised_path(text) or ("",)
        has_media_suffix = "." in file_name and file_name.rpartition(".")[2] in MEDIA_SUFFIXES
        return has_media_suffix or file_name in self._paths_by_name

    def resolve_name(self, name: str, base_directory: Path | None = None) -> Path | None:
        """Return the path that `name` identifies, or None if there is none.

        Files with the same name are distinguished by the path relative to `base_directory`,
        then by the parent directories in `name`, and then by exact spelling.

        Raises:
            UsageError: If `name` is still ambiguous.
        """
        *directories, file_name = _split_normalised_path(name) or ("",)
        candidates = self._paths_by_name.get(file_name, set())
        if len(candidates) > 1 and base_directory:
            exact_path = (base_directory / name).resolve()
            if exact_path in candidates:
                return exact_path
        for depth in range(1, len(directories) + 1):
            candidates = {path for path in candidates if _has_parents(path, directories[-depth:])}
            if len(candidates) <= 1:
                break
        if len(candidates) > 1:
            exact_matches = {path for path in candidates if name.endswith((path.name, path.stem))}
            candidates = exact_matches or candidates
        if len(candidates) > 1:
            first, second = sorted(candidates)[:2]
            raise UsageError(
                f"The name {name!r} could be {first} or {second}. Add its parent directories."
            )
        return next(iter(candidates), None)


def _split_normalised_path(name: str) -> tuple[str, ...]:
    """Split `name` at slashes and backslashes, normalising its case and its Unicode form.

    The root and any ".." components are omitted.
    """
    parts = PureWindowsPath(unicodedata.normalize("NFKC", name).casefold()).parts
    return tuple(part for part in parts if part != ".." and not part.endswith("\\"))


def _has_parents(path: Path, directories: list[str]) -> bool:
    """Return whether the directory of `path` ends with the normalised names `directories`."""
    parent_names = _split_normalised_path(str(path.parent))
    return list(parent_names[-len(directories) :]) == directories
