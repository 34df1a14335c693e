"""The record of a run of `clean`. Each step is written before its files are moved."""

import json
import os
import stat
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from resight.cleanup.directories import create_directory, flush_directory
from resight.errors import ResightError, WriteError
from resight.files.exclusions import JOURNAL_DIRECTORY_NAME

_END_LINE = b'{"finished": true}'


class Step(NamedTuple):
    """The original paths of a spare file and then of its sidecars."""

    files: list[Path]
    keep: Path
    sha256: str
    with_previous: bool = False  # it and the previous step are the halves of a Live Photo


class Journal:
    """JSON lines in the destination directory, so that an undo needs no library."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.destination = path.parents[1]

    @classmethod
    def create_in(cls, destination: Path) -> Journal:
        """Return a journal in `destination`. Its file is created with its first step."""
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.jsonl"
        return cls(destination / JOURNAL_DIRECTORY_NAME / name)

    @classmethod
    def list_journals(cls, directory: Path) -> list[Journal]:
        """Return the journals in `directory` that have not been undone, oldest first."""
        paths = (directory / JOURNAL_DIRECTORY_NAME).glob("*.jsonl")
        return [cls(path) for path in sorted(paths)]

    def get_target(self, path: Path) -> Path:
        """Return the target of `path`: its full path below the destination, drive included."""
        drive = path.drive.replace(":", "").replace("\\", "/").split("/")
        return self.destination.joinpath(*drive, *path.parts[1:])

    def find_target_conflict(self, files: list[Path]) -> str | None:
        """Return a message if the target of one of `files` exists, or None."""
        for target in map(self.get_target, files):
            if os.path.lexists(target):
                return f"another file exists at {target}"
        return None

    def read_steps(self) -> list[Step]:
        """Return the recorded steps, oldest first."""
        try:
            return [_parse_step(line) for line in self._read_lines() if line != _END_LINE]
        except (ValueError, KeyError, TypeError) as error:
            raise ResightError(
                f"{self.path} is damaged. The files are in {self.destination}, "
                "under their old paths."
            ) from error

    def is_finished(self) -> bool:
        return self._read_lines()[-1:] == [_END_LINE]

    def append_steps(self, steps: list[Step]) -> int:
        """Record `steps`, and return the size in bytes to which `truncate` removes them again."""
        return self._append_line(b"\n".join(map(_format_step, steps)))

    def keep_first_steps(self, step_count: int) -> None:
        """Remove everything after the first `step_count` steps, a partial line included."""
        self.truncate(sum(len(line) + 1 for line in self._read_lines()[:step_count]))

    def truncate(self, size: int) -> None:
        """Cut the journal to `size` bytes, which works on a full disk. An empty one is deleted."""
        # Undo skips a step whose files are at their original paths, so a failure is harmless.
        with suppress(OSError):
            if size:
                os.truncate(self.path, size)
            else:
                self.path.unlink()

    def mark_finished(self) -> None:
        self._append_line(_END_LINE)

    def mark_undone(self) -> None:
        """Mark the journal as undone, so that `list_journals` omits it."""
        self.path.rename(self.path.with_suffix(".undone"))

    def _read_lines(self) -> list[bytes]:
        """Return the complete lines. The step of a partial line was never started."""
        try:
            return self.path.read_bytes().split(b"\n")[:-1]
        except OSError as error:
            raise ResightError(f"Cannot read {self.path}: {error.strerror}.") from error

    def _append_line(self, line: bytes) -> int:
        """Append `line` completely or not at all, and return the previous size in bytes."""
        previous_size = None
        try:
            create_directory(self.destination)
            self.path.parent.mkdir(mode=stat.S_IRWXU, exist_ok=True)
            with open(self.path, "ab", opener=_open_private) as stream:
                previous_size = stream.tell()
                stream.write(line + b"\n")
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            if previous_size is not None:
                self.truncate(previous_size)
            raise WriteError(f"Cannot write {self.path}: {error.strerror}.") from error
        if not previous_size:
            flush_directory(self.path.parent)
        return previous_size


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, stat.S_IRUSR | stat.S_IWUSR)


def _format_step(step: Step) -> bytes:
    entry: dict[str, object] = {
        "files": list(map(str, step.files)),
        "keep": str(step.keep),
        "sha256": step.sha256,
    }
    if step.with_previous:
        entry["with_previous"] = True
    return json.dumps(entry).encode()


def _parse_step(line: bytes) -> Step:
    entry = json.loads(line)
    files = list(map(Path, entry["files"]))
    return Step(files, Path(entry["keep"]), entry["sha256"], entry.get("with_previous", False))
