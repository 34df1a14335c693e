"""Path normalisation, the default directories, private directories and atomic writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from resight.errors import UsageError, WriteError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

DEFAULT_LIBRARY = Path(".resight")
LIBRARY_VARIABLE = "RESIGHT_LIBRARY"
PRIVATE_DIRECTORY_MODE = 0o700
PRIVATE_FILE_MODE = 0o600

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]
type Query = AnyPath | bytes | bytearray | memoryview | IO[bytes] | Image | NDArray[Any]


def resolve_path(path: AnyPath) -> Path:
    """Return the absolute form of `path`, with `~` expanded and directory links resolved.

    A final component that is a link to a file is not resolved.
    """
    if not os.fspath(path):
        raise UsageError("A path is empty. For the working directory, pass '.'.")
    expanded_path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's fails on "~name.jpg")
    if os.path.isfile(expanded_path):  # noqa: PTH113 (pathlib's fails in an unreadable directory)
        return Path(os.path.realpath(expanded_path.parent), expanded_path.name)
    return Path(os.path.realpath(expanded_path))


def resolve_paths(paths: Paths) -> list[Path]:
    """Apply `resolve_path` to `paths`, which is one path or an iterable of paths."""
    if isinstance(paths, str | os.PathLike):
        return [resolve_path(paths)]
    return [resolve_path(path) for path in paths]


def get_default_libraries() -> list[Path]:
    """Return the absolute paths of the libraries that commands use without `--library`."""
    paths = [path for path in os.environ.get(LIBRARY_VARIABLE, "").split(os.pathsep) if path]
    return resolve_paths(paths or DEFAULT_LIBRARY)


def get_cache_directory() -> Path:
    """Return the directory for data that can be computed again, creating it if it is missing."""
    from platformdirs import user_cache_path

    directory = Path(os.environ.get("RESIGHT_CACHE") or user_cache_path("resight")).expanduser()
    with suppress(OSError):  # reported by the first write, if there is one
        create_private_directory(directory)
    return directory


def get_data_directory() -> Path:
    """Return the directory for data that must outlast the cache. It may not exist yet."""
    from platformdirs import user_data_path

    return Path(os.environ.get("RESIGHT_DATA") or user_data_path("resight")).expanduser()


def create_private_directory(directory: Path) -> None:
    """Create `directory` for its owner only. An existing one keeps its permissions."""
    directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)


@contextmanager
def open_atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success. Raise `WriteError` on an I/O error.

    Readers see either the old or the new contents, and a memory map of the old file stays valid.
    """
    temporary_path = path.with_name(f"{path.name[:100]}.{os.urandom(4).hex()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    with open_atomic_file(path) as file:
        file.writelines(parts)
