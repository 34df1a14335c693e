"""The HTTP route that counts the files that a search's filters hide."""

from dataclasses import dataclass

from fastapi import APIRouter

from resight.api.search_filters import ScopeFilter, build_scope, split_scope
from resight.records import Kind
from resight.store.file_queries import SearchScope
from resight.web.routes.search import SearchParameters
from resight.web.state import AppState, RecordResponse


@dataclass(frozen=True, slots=True)
class ScopeCounts:
    """The number of files in the library, within all filters, and outside each filter."""

    total: int
    included: int
    hidden: dict[ScopeFilter, int]


def create_router(state: AppState) -> APIRouter:
    """Return the router of /api/search/scope."""
    router = APIRouter()

    @router.get("/api/search/scope", response_model=ScopeCounts)
    def count_filtered_files(
        folder: str | None = None,
        kind: Kind | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> RecordResponse:
        """Count the files that these filters of `/api/search` include and hide."""
        parameters = {"folder": folder, "kind": kind, "since": since, "until": until}
        options = SearchParameters.model_validate(parameters).to_options()
        count_files = state.file_browser.count_files
        total = count_files(SearchScope())
        hidden = {name: total - count_files(scope) for name, scope in split_scope(options).items()}
        return RecordResponse(ScopeCounts(total, count_files(build_scope(options)), hidden))

    return router
