"""The HTTP routes that list the library's files and report the status of the server."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi import Path as PathParameter

from resight import records
from resight.api.validation import resolve_path_argument
from resight.errors import UnknownIdError
from resight.networks.weights import SIGLIP_IMAGE
from resight.web.background import Job
from resight.web.routes.media import Seconds
from resight.web.state import AppState, RecordResponse

_SHA256_PATTERN = "^[0-9a-f]{64}$"
_OFFSET_LIMIT = 1 << 62  # so that `offset` plus `limit` fits in a 64-bit SQLite integer


@dataclass(frozen=True, slots=True)
class Status:
    """The library's revision, the progress of indexing, the latest job and the server's options."""

    revision: str
    progress: records.Progress | None
    job: Job | None
    clean_to: Path | None
    watched: list[Path]
    watch_error: str | None
    semantic_download_bytes: int = SIGLIP_IMAGE.download_bytes


@dataclass(frozen=True, slots=True)
class Subdirectory:
    """A directory, and the number of indexed files below it."""

    path: Path
    files: int


@dataclass(frozen=True, slots=True)
class DirectoryListing:
    """The subdirectories of `path` that hold indexed files. `parent` is None at the top."""

    path: Path | None
    parent: Path | None
    subdirectories: list[Subdirectory]


def create_router(state: AppState) -> APIRouter:
    """Return the router of /api/files, /api/directories, /api/info and the status routes."""
    router = APIRouter()
    library = state.library

    @lru_cache(maxsize=1)  # every page load asks for the totals, which scan all files
    def read_library_info(revision: str) -> records.LibraryInfo:
        return library.info()

    @router.get("/api/files", response_model=records.Page)
    def list_files(
        offset: Annotated[int, Query(ge=0, lt=_OFFSET_LIMIT)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 100,
        kind: records.Kind | None = None,
        name: Annotated[
            str,
            Query(max_length=1000, description="Words in the file's name. * is a wildcard."),
        ] = "",
        folder: Annotated[
            str, Query(max_length=1000, description="A substring of the directory's path.")
        ] = "",
        sort: records.SortOrder = "path",
    ) -> RecordResponse:
        """List up to `limit` of the library's files, starting at `offset`."""
        page = library.files(
            offset=offset, limit=limit, kind=kind, name=name, folder=folder, sort=sort
        )
        return RecordResponse(page)

    @router.get("/api/files/{id}", response_model=records.File)
    def get_file(id: int) -> RecordResponse:
        """Return the metadata and the availability of one library file."""
        return RecordResponse(library.file(id))

    @router.get("/api/files/{id}/thumbnail", response_class=Response)
    def get_thumbnail(id: int, time: Seconds | None = None) -> Response:
        """Return the stored JPEG nearest to `time`, in seconds. The file itself is not read."""
        return Response(library.thumbnail(id, time), media_type="image/jpeg")

    @router.get("/api/contents/{sha256}/thumbnail", response_class=Response)
    def get_content_thumbnail(
        sha256: Annotated[str, PathParameter(pattern=_SHA256_PATTERN)],
    ) -> Response:
        """Return the stored JPEG of a file with the hexadecimal digest `sha256`."""
        file_id = state.file_browser.find_file_id(sha256)
        if file_id is None:
            raise UnknownIdError(f"The library has no file whose `sha256` is {sha256}.")
        return get_thumbnail(file_id)

    @router.get("/api/directories", response_model=DirectoryListing)
    def list_directories(path: str = "") -> RecordResponse:
        """List the subdirectories of `path`. The default is the directory that holds every file."""
        root = state.file_browser.find_root_directory()
        directory = resolve_path_argument("path", path) if path else root
        counts = state.file_browser.count_subdirectory_files(directory)
        parent = directory.parent if directory and directory != root else None
        subdirectories = [Subdirectory(*item) for item in counts.items()]
        return RecordResponse(DirectoryListing(directory, parent, subdirectories))

    @router.get("/api/info", response_model=records.LibraryInfo)
    def get_library_info() -> RecordResponse:
        """Describe the library, as `info --json` does."""
        return RecordResponse(read_library_info(library.revision()))

    @router.post("/api/semantic", response_model=Job)
    def start_semantic_indexing() -> RecordResponse:
        """Start a job that adds semantic vectors, as `index --semantic` does."""

        def add_vectors(progress: records.ProgressCallback) -> None:
            library.index(semantic=True, progress=progress)

        return RecordResponse(state.start_job("semantic", add_vectors))

    @router.get("/api/progress", response_model=records.Progress | None)
    def get_indexing_progress() -> RecordResponse:
        """Return the progress of a running `resight index`, or null if none is running."""
        return RecordResponse(library.progress())

    @router.get("/api/status", response_model=Status)
    def get_status() -> RecordResponse:
        """Return the server's status, for polling. `revision` changes when the library changes."""
        status = Status(
            job=state.job_runner.latest_job,
            revision=library.revision(),
            progress=library.progress(),
            clean_to=state.clean_destination,
            watched=state.watched_directories,
            watch_error=state.watch_error,
        )
        return RecordResponse(status)

    return router
