"""The HTTP routes that find duplicates, record decisions about them, and move spare files."""

import os
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request

from resight import records
from resight.cleanup.journal import Journal
from resight.errors import UsageError
from resight.records import ProgressCallback
from resight.web.background import Job
from resight.web.review import Listing
from resight.web.state import AppState, RecordResponse


def create_router(state: AppState) -> APIRouter:
    """Return the router of /api/duplicates, /api/review, /api/job, /api/clean and decisions."""
    router = APIRouter()
    library = state.library

    def require_clean_destination() -> Path:
        if state.clean_destination is None:
            raise HTTPException(403, "To move files, start the server with --clean-to DIR.")
        return state.clean_destination

    @router.get("/api/duplicates", response_model=records.Duplicates)
    async def find_duplicates(
        request: Request, prefer: Annotated[list[str] | None, Query()] = None
    ) -> RecordResponse:
        """Find duplicates, as `duplicates --json` does. `prefer` lists directories to keep from."""
        duplicates = await state.duplicates_pool.run(
            request, lambda progress: library.duplicates(prefer=prefer or (), progress=progress)
        )
        return RecordResponse(duplicates)

    @router.post("/api/review", response_model=Job)
    def start_review() -> RecordResponse:
        """Start a background job that finds duplicates. `/api/status` reports its progress."""
        return RecordResponse(state.start_job("find", state.review.find_duplicates))

    @router.get("/api/review")
    def get_review_page(
        listing: Annotated[Listing, Query(alias="list")] = "groups",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 20,
    ) -> RecordResponse:
        """Return the latest review's totals and a page of `families`, with each `decision`."""
        destination = state.clean_destination
        can_undo = bool(destination and Journal.list_journals(destination))
        page = state.review.get_page(listing, offset, limit)
        return RecordResponse(page | {"can_undo": can_undo})

    @router.get("/api/review/directories", response_model=list[records.DirectoryOverlap])
    def list_directory_overlaps() -> RecordResponse:
        """Return the latest review's summary by directory."""
        return RecordResponse(state.review.get_directory_overlaps())

    @router.get("/api/review/export")
    def export_review() -> RecordResponse:
        """Download the files to keep in each group. Groups without a decision are `unreviewed`."""
        headers = {"Content-Disposition": 'attachment; filename="duplicates.json"'}
        return RecordResponse(state.review.export_groups(), headers=headers)

    @router.delete("/api/job", status_code=204)
    def cancel_job() -> None:
        """Stop the running job. Its completed work is not undone."""
        state.job_runner.cancel_job()

    @router.post("/api/clean", response_model=Job)
    def start_clean(
        count: Annotated[
            int, Query(description="The review's number of `spare` files, as confirmation.")
        ],
    ) -> RecordResponse:
        """Start a job that verifies and moves the review's spare files. Requires `--clean-to`."""
        destination = require_clean_destination()
        spare_paths = state.review.get_spare_paths()
        if count != len(spare_paths):
            raise HTTPException(
                409,
                f"The list of spare files has changed: `count` is {count}, but the review has "
                f"{len(spare_paths)}. Reload the review.",
            )

        def move_spare_files(progress: ProgressCallback) -> records.CleanReport:
            return library.clean(destination, move=True, only=spare_paths, progress=progress)

        return RecordResponse(state.start_job("clean", move_spare_files))

    @router.post("/api/clean/undo", response_model=Job)
    def start_undo_clean() -> RecordResponse:
        """Start a job that restores the files last moved to `--clean-to` and updates the review."""
        destination = require_clean_destination()

        def restore_files(progress: ProgressCallback) -> records.UndoReport:
            report = library.undo_clean(destination)
            state.review.find_duplicates(progress)
            return report

        return RecordResponse(state.start_job("undo", restore_files))

    @router.post("/api/duplicates/keep", response_model=records.Decision)
    def keep_files(first: int, second: int | None = None) -> RecordResponse:
        """Record a decision to keep the file with ID `first` or, with `second`, both files."""
        return RecordResponse(
            library.keep(first) if second is None else library.keep_both(first, second)
        )

    @router.post("/api/duplicates/keep-directory", response_model=records.Decision)
    def keep_directory(directory: str) -> RecordResponse:
        """Record a decision to keep every file below `directory`, and to prefer them as keepers."""
        if not os.path.isdir(directory):  # noqa: PTH112 (pathlib's raises for a long name)
            raise UsageError(f"`directory` must be a directory, got {directory!r}.")
        return RecordResponse(library.keep(directory))

    @router.post("/api/duplicates/distinct", status_code=204)
    def mark_distinct(first: int, second: int) -> None:
        """Record a decision that the files with IDs `first` and `second` are not duplicates."""
        library.mark_distinct(first, second)

    @router.get("/api/decisions", response_model=list[records.Decision])
    def list_decisions() -> RecordResponse:
        """List the recorded decisions, as `decisions --json` does."""
        return RecordResponse(library.decisions())

    @router.delete("/api/decisions/{id}", status_code=204)
    def undo_decision(id: int) -> None:
        """Delete the decision with this `id`."""
        library.undo_decision(id)

    return router
