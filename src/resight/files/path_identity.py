"""Tests for whether two paths name the same file or directory."""

import os
import unicodedata
from functools import cache
from pathlib import Path

type InodeKey = tuple[int, int]  # st_dev, st_ino


def read_inode_key(path: Path) -> InodeKey | None:
    """Return the device and inode of `path`, or None if it is unreachable or has no inode."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None


def fold_path(path: str | Path) -> str:
    """Return `path` without the differences in case and Unicode form that macOS ignores."""
    return unicodedata.normalize("NFD", str(path)).casefold()


class SpellingResolver:
    """Finds the spelling that directory listings give a path. Each listing is read once."""

    def __init__(self) -> None:
        self._list_names = cache(_list_names)

    def resolve(self, path: Path) -> Path:
        """Return the absolute `path` with each component in its listed case and Unicode form."""
        resolved = Path(path.anchor)
        for name in path.parts[1:]:
            spellings = self._list_names(resolved).get(fold_path(name), [name])
            resolved /= name if name in spellings else spellings[0]
        return resolved


def _list_names(directory: Path) -> dict[str, list[str]]:
    try:
        names = sorted(os.listdir(directory))  # noqa: PTH208
    except OSError:
        return {}
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(fold_path(name), []).append(name)
    return spellings
