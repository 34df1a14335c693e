"""Content hashes, and the `stat` fields that show whether a file has changed."""

import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from resight.errors import MediaError

_BLOCK_BYTES = 1 << 20


def compute_sha256(path: Path, is_cancelled: Callable[[], bool] = lambda: False) -> bytes:
    """Return the SHA-256 digest of the regular file at `path`, or raise `MediaError`.

    `is_cancelled` is polled after each block, so that a large file does not delay Ctrl-C.
    """
    digest = hashlib.sha256()
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise MediaError(path, "not a plain file")
        with path.open("rb", buffering=0) as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
                if is_cancelled():
                    raise MediaError(path, "stopped")
    except OSError as error:
        raise MediaError(path, error.strerror or str(error)) from error
    return digest.digest()


def matches_sha256(path: Path, sha256: str) -> bool:
    """Return whether `path` is readable and has the hexadecimal digest `sha256`."""
    try:
        return compute_sha256(path).hex() == sha256
    except MediaError:
        return False


class FileState(NamedTuple):
    """A file's `stat` result. An unchanged `stat_signature` implies unchanged contents."""

    path: str
    size: int
    stat_signature: str  # the size, mtime and ctime
    inode: str

    @classmethod
    def from_stat(cls, path: str, status: os.stat_result) -> FileState:
        stat_signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return cls(path, status.st_size, stat_signature, str(status.st_ino))

    @property
    def mtime_ns(self) -> int:
        return int(self.stat_signature.split()[1])

    def has_changed(self) -> bool:
        """Return whether the file now has another `stat_signature`, or `stat` fails."""
        try:
            current_state = self.from_stat(self.path, Path(self.path).stat())
        except OSError:
            return True
        return current_state.stat_signature != self.stat_signature
