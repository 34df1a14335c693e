"""Move a file so that, at every moment, all of it is at the source path or at the target path."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from resight.cleanup import platforms
from resight.cleanup.copy_check import list_metadata_differences
from resight.cleanup.directories import flush_directory, mirror_directories
from resight.errors import MediaError
from resight.files.exclusions import PARTIAL_COPY_PREFIX
from resight.files.file_state import FileState, compute_sha256

type Transfer = tuple[Path, Path]  # source and target


def group_with_apple_double(paths: list[Path]) -> list[list[Path]]:
    """Return `paths` in order, as the lists that `move_file` takes: `a.jpg`, then `._a.jpg`."""
    units = [[path, path.with_name(f"._{path.name}")] for path in paths]
    apple_doubles = {apple_double for _, apple_double in units}
    return [
        [path for path in unit if path in paths] for unit in units if unit[0] not in apple_doubles
    ]


def move_file(transfers: list[Transfer], is_undo: bool = False) -> None:
    """Move one file, and its AppleDouble file if `transfers` has a second entry.

    Nothing is overwritten. On a volume without extended attributes, macOS renames, creates and
    deletes `._a.jpg` together with `a.jpg`, so both are at their targets before either source is
    removed. A kill can leave a file complete at both paths; `resume_move` continues from there.
    """
    for _, target in transfers:
        if os.path.lexists(target):
            raise _create_exists_error(target)
    mirror_directories(*transfers[0], is_undo)
    created: list[Transfer] = []
    try:
        for source, target in transfers:
            if created and os.path.lexists(target):  # macOS has moved or generated it
                if not os.path.lexists(source):
                    continue
                _remove_file(target)
            _create_target(source, target, is_undo)
            created.append((source, target))
        if len(created) > 1 and os.path.lexists(created[0][0]):
            _verify_metadata(*created[0], is_undo)  # the AppleDouble file may define its attributes
        for source, target in created:
            _remove_source(source, target)
    except OSError, MediaError:
        if all(os.path.lexists(source) for source, _ in transfers):
            for source, target in created:
                with suppress(OSError):
                    _remove_source(target, source)
        raise


def resume_move(transfers: list[Transfer]) -> None:
    """Move a file back, from any state that a kill of `move_file` in either direction leaves."""
    pending, duplicated = list[Transfer](), list[Transfer]()
    for source, target in transfers:
        for path in (source, target):
            _remove_file(_get_temporary_path(path))
        if not os.path.lexists(target):
            pending.append((source, target))
        elif os.path.lexists(source):
            if not _is_complete_copy(source, target):
                raise _create_exists_error(target)
            duplicated.append((source, target))
    if transfers[0] in pending and not os.path.lexists(transfers[0][0]):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    if pending := [transfer for transfer in pending if os.path.lexists(transfer[0])]:
        move_file(pending, is_undo=True)
    for source, target in duplicated:
        _remove_source(source, target)


def _is_complete_copy(source: Path, target: Path) -> bool:
    """Return whether `source` can be removed because `target` has its contents and metadata."""
    if target.is_symlink() or source.resolve() == target.resolve():
        return False
    has_same_contents = compute_sha256(source) == compute_sha256(target)
    return has_same_contents and not list_metadata_differences(source, target, is_undo=True)


def _create_target(source: Path, target: Path, is_undo: bool) -> None:
    try:
        _link_or_rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_file(source, target, is_undo)


def _link_or_rename(source: Path, target: Path) -> None:
    """Link `target` to `source`, which cannot overwrite. Rename if there are no hard links."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno == errno.EXDEV:
            raise
        if os.path.lexists(target):
            raise _create_exists_error(target) from error
        source.rename(target)
    flush_directory(target.parent)


def _copy_file(source: Path, target: Path, is_undo: bool) -> None:
    initial_state = FileState.from_stat(str(source), source.stat())
    temporary_path = _get_temporary_path(target)
    _remove_file(temporary_path)
    try:
        platforms.copy_file(source, temporary_path)
        _verify_metadata(source, temporary_path, is_undo)
        if compute_sha256(temporary_path) != compute_sha256(source) or initial_state.has_changed():
            raise MediaError(source, "changed while it was being copied")
        _link_or_rename(temporary_path, target)
    finally:
        _remove_source(temporary_path, target)


def _verify_metadata(source: Path, copy: Path, is_undo: bool) -> None:
    if differences := list_metadata_differences(source, copy, is_undo):
        raise MediaError(
            source,
            f"a copy on the other file system would lose its {', '.join(differences)}"
            + ("" if is_undo else " (choose a destination on the file's own file system)"),
        )


def _remove_source(source: Path, target: Path) -> None:
    """Remove `source` if it exists, keeping the mode of `target`, which may be a hard link."""
    with _preserve_mode(target):
        _remove_file(source)


def _remove_file(path: Path) -> None:
    """Remove `path` if it exists. Windows requires that its read-only attribute is cleared."""
    if not os.path.lexists(path):
        return
    try:
        path.unlink()
    except PermissionError:
        mode = path.stat().st_mode
        if mode & stat.S_IWUSR:
            raise
        with _preserve_mode(path):
            path.chmod(stat.S_IMODE(mode) | stat.S_IWUSR)
            path.unlink()


@contextmanager
def _preserve_mode(path: Path) -> Iterator[None]:
    """Restore the mode of `path` on exit, if it exists both before and after."""
    mode = path.stat().st_mode if path.exists() else None
    try:
        yield
    finally:
        if mode is not None and path.exists() and path.stat().st_mode != mode:
            path.chmod(stat.S_IMODE(mode))


def _get_temporary_path(path: Path) -> Path:
    name_digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()
    return path.with_name(PARTIAL_COPY_PREFIX + name_digest[:16])


def _create_exists_error(path: Path) -> OSError:
    return FileExistsError(errno.EEXIST, f"another file exists at {path}")
