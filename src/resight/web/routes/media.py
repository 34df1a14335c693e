"""The HTTP routes that accept uploads, and return the metadata, bytes and frames of media."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, UploadFile
from fastapi.responses import FileResponse

from resight.errors import MediaError
from resight.media.audio_playback import read_wav
from resight.media.frame_access import render_preview
from resight.media.isolated_source import IsolatedSource
from resight.media.playback import (
    PlaybackKind,
    is_browser_playable,
    read_displayed_frames,
    read_playback_info,
)
from resight.records import File, ProgressCallback, Span
from resight.web.state import AppState, RecordResponse
from resight.web.uploads import Upload

Seconds = Annotated[float, Query(ge=0, le=1e7)]

_JPEG_MEDIA_TYPE = "image/jpeg"
_PREVIEW_AREA_PIXELS = 1280 * 720
_FULL_SIZE_AREA_PIXELS = 4096 * 3072
_FRAME_BATCH_SECONDS = 2
_AUDIO_CHUNK_SECONDS = 4


@dataclass(frozen=True, slots=True)
class Media:
    """The metadata that is needed to display a library file or an upload."""

    id: int | str
    path: Path  # for an upload, its original name
    kind: PlaybackKind
    width: int
    height: int
    duration: float
    is_plain: bool  # a browser that can decode the file uses the same timestamps as the library
    available: bool = True
    problem: str | None = None  # why the file is unavailable, or which part is damaged


@dataclass(frozen=True, slots=True)
class Frame:
    """A video frame, with its time in seconds and its JPEG data in base64."""

    time: float
    jpeg: str


def create_router(state: AppState) -> APIRouter:
    """Return the router of /api/uploads and /api/media."""
    router = APIRouter()
    library = state.library

    @router.post("/api/uploads", response_model=Media)
    def upload_query(file: UploadFile) -> RecordResponse:
        """Store `file` on the server, so that it can be displayed and searched for by its `id`."""
        original_name = file.filename or ""
        path = state.uploads.write_temporary_file(file.file, original_name)
        try:
            upload = Upload(path, original_name, read_playback_info(path))
        except MediaError:
            path.unlink()
            raise
        return RecordResponse(_describe_upload(state.uploads.add_upload(upload), upload))

    @router.get("/api/media/{media}", response_model=Media)
    def get_media_metadata(media: str) -> RecordResponse:
        """Return the size and duration. If `is_plain`, a browser can play the original file."""
        if media.isdecimal():
            return RecordResponse(_describe_library_file(state.get_library_file(media)))
        return RecordResponse(_describe_upload(media, state.uploads.get_upload(media)))

    @router.get("/api/media/{media}/file", response_class=FileResponse)
    def get_original_file(media: str) -> FileResponse:
        """Return the unmodified bytes of the file. Range requests are supported."""
        return FileResponse(state.resolve_media_path(media), media_type="application/octet-stream")

    @router.get("/api/media/{media}/frame", response_class=Response)
    async def get_frame(
        request: Request, media: str, time: Seconds = 0, full: bool = False
    ) -> Response:
        """Return a JPEG of a video at `time` seconds, or of an image's page `time`, from 0.

        `full` raises the limit on the resolution.
        """
        max_area = _FULL_SIZE_AREA_PIXELS if full else _PREVIEW_AREA_PIXELS
        jpeg = await state.preview_pool.run(
            request, lambda _: render_preview(state.resolve_media_path(media), time, max_area)
        )
        return Response(jpeg, media_type=_JPEG_MEDIA_TYPE)

    @router.get("/api/media/{media}/frames", response_model=list[Frame])
    async def get_frames(request: Request, media: str, start: Seconds = 0) -> RecordResponse:
        """Return two seconds of a video in any format, from `start`, as JPEGs in base64."""
        span = Span(start, start + _FRAME_BATCH_SECONDS)
        frames = await state.preview_pool.run(
            request, lambda _: read_displayed_frames(state.resolve_media_path(media), span)
        )
        return RecordResponse(
            [Frame(time, base64.b64encode(jpeg).decode()) for time, jpeg in frames]
        )

    @router.get("/api/media/{media}/audio", response_class=Response)
    async def get_audio(request: Request, media: str, start: Seconds = 0) -> Response:
        """Return four seconds of the first audio track, from `start`, as a mono WAV file."""
        span = Span(start, start + _AUDIO_CHUNK_SECONDS)
        wav = await state.preview_pool.run(
            request, lambda _: read_wav(state.resolve_media_path(media), span)
        )
        return Response(wav, media_type="audio/wav")

    @router.get("/api/media/{media}/similarity/{id}", response_class=Response)
    async def get_similarity_matrix(
        request: Request, media: str, id: int, start: Seconds = 0, end: float | None = None
    ) -> Response:
        """Return a JPEG of the frame similarities of `media` (rows) and file `id` (columns)."""

        def render_matrix(progress: ProgressCallback) -> bytes:
            query_path = state.resolve_media_path(media)
            return library.similarity_matrix(
                query_path, id, start=start, end=end, progress=progress
            )

        jpeg = await state.search_pool.run(request, render_matrix)
        return Response(jpeg, media_type=_JPEG_MEDIA_TYPE)

    return router


def _describe_upload(upload_id: str, upload: Upload) -> Media:
    return Media(upload_id, Path(upload.original_name), **upload.playback._asdict())


def _describe_library_file(file: File) -> Media:
    is_plain = False
    if file.available and file.kind == "video":
        with IsolatedSource(file.path) as source:
            is_plain = is_browser_playable(source)
    return Media(
        id=file.id,
        path=file.path,
        kind=file.kind,
        width=file.width,
        height=file.height,
        duration=file.duration,
        is_plain=is_plain,
        available=file.available,
        problem=file.problem,
    )
