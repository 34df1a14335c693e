"""Store uploaded queries in a temporary directory, so that the page can use them repeatedly."""

import os
import re
import secrets
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil
from fastapi import HTTPException

from resight.media.playback import PlaybackInfo

_MAX_UPLOAD_COUNT = 16
_DIRECTORY_PREFIX = "resight-uploads-"  # followed by the process ID of the server
_SUFFIX_PATTERN = re.compile(r"\.[A-Za-z0-9]{1,5}\Z")


class Upload(NamedTuple):
    path: Path  # of the temporary file
    original_name: str
    playback: PlaybackInfo


class UploadStore:
    """The most recent uploads, by ID. An upload's ID is the stem of its temporary file."""

    def __init__(self) -> None:
        _delete_orphaned_directories()
        self._directory = tempfile.TemporaryDirectory(
            prefix=f"{_DIRECTORY_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True
        )
        self._uploads_by_id: dict[str, Upload] = {}  # oldest first
        self._lock = threading.Lock()

    def write_temporary_file(self, stream: BinaryIO, original_name: str) -> Path:
        """Copy `stream` to a new file with a random stem and the suffix of `original_name`.

        The caller must pass the file to `add_upload` or delete it.
        """
        suffix_match = _SUFFIX_PATTERN.search(original_name)
        suffix = suffix_match[0] if suffix_match else ""
        upload_id = f"u{secrets.token_hex(12)}"  # never numeric, unlike a library file's ID
        path = Path(self._directory.name) / f"{upload_id}{suffix}"
        try:
            with path.open("wb") as file:
                shutil.copyfileobj(stream, file)
        except OSError as error:
            path.unlink(missing_ok=True)
            raise make_storage_error(error) from error
        return path

    def add_upload(self, upload: Upload) -> str:
        """Register `upload` and return its ID. Delete the oldest upload if the store is full."""
        upload_id = upload.path.stem
        with self._lock:
            self._uploads_by_id[upload_id] = upload
            if len(self._uploads_by_id) > _MAX_UPLOAD_COUNT:
                oldest_upload = self._uploads_by_id.pop(next(iter(self._uploads_by_id)))
                # Windows cannot delete a file that is being streamed. It remains until `close`.
                with suppress(PermissionError):
                    oldest_upload.path.unlink()
        return upload_id

    def get_upload(self, upload_id: str) -> Upload:
        """Return the upload with `upload_id`, or raise a 404 error."""
        if upload := self._uploads_by_id.get(upload_id):
            return upload
        raise HTTPException(
            404, f"The upload {upload_id!r} does not exist or has expired. Upload the file again."
        )

    def close(self) -> None:
        """Delete all uploads."""
        self._directory.cleanup()


def make_storage_error(error: OSError) -> HTTPException:
    """Return the response to an upload that could not be written because of `error`."""
    return HTTPException(
        507, f"The upload cannot be stored in the server's temporary directory: {error.strerror}."
    )


def _delete_orphaned_directories() -> None:
    """Delete the uploads of servers that were killed."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*"):
        process_id = directory.name.removeprefix(_DIRECTORY_PREFIX).partition("-")[0]
        if process_id.isdecimal() and not psutil.pid_exists(int(process_id)):
            shutil.rmtree(directory, ignore_errors=True)
