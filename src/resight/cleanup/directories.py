"""Create and flush the directories that files are moved into."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from resight.cleanup import platforms

_GROUP_AND_OTHER = stat.S_IRWXG | stat.S_IRWXO


def create_directory(directory: Path) -> None:
    """Create `directory` and its missing ancestors. `Path.mkdir` recurses once for each."""
    missing_directories = []
    while not directory.is_dir() and directory != directory.parent:
        missing_directories.append(directory)
        directory = directory.parent
    for missing_directory in reversed(missing_directories):
        missing_directory.mkdir(exist_ok=True)


def mirror_directories(source: Path, target: Path, is_undo: bool) -> None:
    """Create the directories above the file `target` with the permissions of those of `source`.

    One of the two paths is the other below the destination of `clean`. A directory that already
    exists in the destination loses any access that its counterpart does not grant.
    """
    depth = min(len(source.parts), len(target.parts)) - 2
    create_directory(target.parents[depth])
    for level in reversed(range(depth)):
        source_directory, target_directory = source.parents[level], target.parents[level]
        if not target_directory.is_dir():
            target_directory.mkdir(mode=stat.S_IRWXU)
            with suppress(OSError):  # it then stays private
                platforms.copy_permissions(source_directory, target_directory)
        if not is_undo:
            _restrict_mode(source_directory, target_directory)


def flush_directory(directory: Path) -> None:
    """Make new entries of `directory` durable. Windows neither needs nor allows this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _restrict_mode(source: Path, target: Path) -> None:
    """Remove the group's and others' access to `target` that `source` does not grant."""
    target_mode = stat.S_IMODE(target.stat().st_mode)
    if excess_mode := target_mode & ~source.stat().st_mode & _GROUP_AND_OTHER:
        with suppress(OSError):
            target.chmod(target_mode & ~excess_mode)
        if target.stat().st_mode & excess_mode:
            raise PermissionError(errno.EPERM, f"{target} cannot be made as private as {source}")
