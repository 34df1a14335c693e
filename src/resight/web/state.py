"""The state that the routes of one server share, and the type of their JSON responses."""

import json
import threading
from pathlib import Path

from fastapi import HTTPException, Response

from resight.api.library import Library
from resight.errors import UnknownIdError
from resight.records import File, ProgressCallback, to_json_value
from resight.runtime.threads import count_usable_cores
from resight.store.database import Database
from resight.store.file_browser import FileBrowser
from resight.web.background import Job, JobKind, JobResult, JobRunner, JobTask, RequestPool
from resight.web.cluster_listings import ClusterListings
from resight.web.review import Review
from resight.web.uploads import UploadStore
from resight.web.writer_queue import WriterQueue

_MAX_ID_DIGITS = 18  # so that the ID is a 64-bit integer


class RecordResponse(Response):
    """A response in the format of `--json`. Its ASCII escapes can encode non-UTF-8 file names."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(to_json_value(content)).encode()


class AppState:
    """The library, settings and thread pools of one server.

    Args:
        library: The library to serve.
        clean_destination: The directory to move spare files to, or None to disable cleaning.
        watched_directories: The directories to keep indexed while the server runs.
    """

    def __init__(
        self, library: Library, clean_destination: Path | None, watched_directories: list[Path]
    ) -> None:
        self.library = library
        self.clean_destination = clean_destination
        self.watched_directories = watched_directories
        self.watch_error: str | None = None
        self.shutdown_event = threading.Event()
        self.uploads = UploadStore()
        self.file_browser = FileBrowser(Database(library.path))
        self.review = Review(library, self.file_browser)
        self.cluster_listings = ClusterListings(library, self.file_browser)
        self.writer_queue = WriterQueue(library, watched_directories, self.shutdown_event)
        self.job_runner = JobRunner(self.shutdown_event)
        # The pools are separate, so that a preview never waits for a search.
        self.search_pool = RequestPool(count_usable_cores(), self.shutdown_event)
        self.preview_pool = RequestPool(count_usable_cores(), self.shutdown_event)
        self.duplicates_pool = RequestPool(1, self.shutdown_event)

    def start_job(self, kind: JobKind, task: JobTask) -> Job:
        """Start `task` in the background. It runs once indexing has finished."""

        def run_in_turn(progress: ProgressCallback) -> JobResult:
            with self.writer_queue.take_turn(progress):
                return task(progress)

        return self.job_runner.start_job(kind, run_in_turn)

    def get_library_file(self, media_id: str) -> File:
        """Return the library file whose ID is the decimal number `media_id`."""
        if len(media_id) > _MAX_ID_DIGITS:
            raise UnknownIdError(f"The library has no file with id {media_id} (`media`).")
        return self.library.file(int(media_id))

    def resolve_media_path(self, media_id: str) -> Path:
        """Return the path of a library file if `media_id` is numeric, or else of an upload."""
        if not media_id.isdecimal():
            return self.uploads.get_upload(media_id).path
        file = self.get_library_file(media_id)
        if not file.available:
            raise HTTPException(410, f"File {file.id} is not available: {file.problem}.")
        return file.path
