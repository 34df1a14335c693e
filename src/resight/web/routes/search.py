"""The HTTP routes that run a search, and that parse a time for the search form."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, File, Form, Query, Request, UploadFile
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from resight.api.combined_query import combine_parts
from resight.api.search_options import (
    DEFAULT_TOP,
    SearchOptions,
    parse_search_options,
    parse_time_argument,
)
from resight.arguments import build_argument_error, validate_argument
from resight.errors import UsageError
from resight.records import Answer, Kind, ProgressCallback, Similarity, Verdict
from resight.web.state import AppState, RecordResponse

_TIME_FORMATS = "75.5, 1:15.5 or 1m15s"
_DATE_FORMATS = "2021-04-30, 2021-04 or 2021"
_VECTOR_ADAPTER: TypeAdapter[list[float]] = TypeAdapter(Annotated[list[float], Field(min_length=1)])


class SearchParameters(BaseModel):
    """The options of `resight search`, in the same text formats."""

    media: list[str] = Field(
        [], description="The ID of a library file or of an upload. Repeat it for several examples."
    )
    text: str | None = Field(
        None, description="A description to rank by. It requires `resight index --semantic`."
    )
    among: int | None = Field(None, description="Only match the library file with this ID.")
    top: int = Field(DEFAULT_TOP, ge=1, le=1000, description="The maximum number of matches.")
    box: str | None = Field(None, description="Search for the object in X,Y,W,H, in pixels.")
    start: str = Field(
        "0", alias="from", description=f"Start of a video query's time range: {_TIME_FORMATS}."
    )
    end: str | None = Field(
        None, alias="to", description=f"End of a video query's time range: {_TIME_FORMATS}."
    )
    folder: str | None = Field(
        None, description="Only match files below this directory on the server."
    )
    kind: Kind | None = Field(None, description="Only match files of this kind.")
    since: str | None = Field(
        None, description=f"Only match files captured on or after this date: {_DATE_FORMATS}."
    )
    until: str | None = Field(
        None, description=f"Only match files captured on or before this date: {_DATE_FORMATS}."
    )
    oldest_first: bool = Field(False, description="Order the matches by capture date.")
    similarity: Similarity | None = Field(
        None, description="Rank and score by this similarity measure alone."
    )
    verify: bool = Field(
        True, description="If false, compare only vectors. Every verdict is then `similar`."
    )
    verdict: Verdict = Field("similar", description="The weakest verdict to return.")
    semantic: bool | None = Field(
        None, description="Rank by the semantic vectors. By default, if the library has them."
    )

    def to_options(self) -> SearchOptions:
        return parse_search_options(**self.model_dump(exclude={"media", "text", "among"}))


def _parse_vector_field(text: str) -> list[float]:
    try:
        return _VECTOR_ADAPTER.validate_json(text, strict=True)
    except ValidationError:
        raise build_argument_error("vector", "a JSON array of numbers", text) from None


def create_router(site: AppState) -> APIRouter:
    """Return the router of /api/search and /api/time."""
    router = APIRouter()
    library = site.library

    @router.post("/api/search", response_model=Answer)
    async def search_library(
        request: Request,
        parameters: Annotated[SearchParameters, Query()],
        file: Annotated[
            list[UploadFile] | None, File(description="The query. Repeat it for several examples.")
        ] = None,
        vector: Annotated[
            list[str] | None,
            Form(description="A JSON array of numbers, as Python's `embed` returns for a file."),
        ] = None,
    ) -> RecordResponse:
        """Search for `text` and each `file`, `media` and `vector` together, as one query.

        The response is as in `search --json`. Unless the query is one file, nothing is verified,
        and every verdict is `similar`.
        """
        uploads, vectors = file or [], list(map(_parse_vector_field, vector or []))
        names = [upload.filename or "" for upload in uploads] + parameters.media
        text = validate_argument("text", str | None, parameters.text)
        if not (names or vectors) and text is None:
            raise UsageError("Send a form with a `file` or a `vector`, or set `media` or `text`.")
        parsed_options = parameters.to_options()

        def run_search(progress: ProgressCallback) -> RecordResponse:
            options = parsed_options
            if parameters.among is not None:
                options = replace(options, folder=library.file(parameters.among).path)
            with ExitStack() as stack:
                paths = []
                for upload in uploads:
                    path = site.uploads.write_temporary_file(upload.file, upload.filename or "")
                    stack.callback(path.unlink)
                    paths.append(path)
                paths += map(site.resolve_media_path, parameters.media)
                if len(paths) == 1 and not vectors and text is None:
                    matches = library.search_with_options(paths[0], options, progress)
                    return RecordResponse(Answer.from_matches(names[0], matches, library.unread()))
                query = combine_parts([*paths, *vectors], text)
                matches = library.search_with_options(query, options, progress)
            examples = (*names, *range(len(names), len(names) + len(vectors)))
            answer = Answer.from_combined_query(examples, text, matches, library.unread())
            return RecordResponse(answer)

        return await site.search_pool.run(request, run_search)

    @router.get("/api/time", response_model=float)
    def parse_time_text(
        text: Annotated[str, Query(description=f"A time: {_TIME_FORMATS}.")],
    ) -> RecordResponse:
        """Convert a time to seconds, as a search parses `from` and `to`."""
        return RecordResponse(parse_time_argument("text", text))

    return router
