"""The scope that a search's filters define, and which of them exclude part of a library."""

from typing import TYPE_CHECKING, Literal

from resight.api.search_options import SearchOptions
from resight.files.paths import resolve_path
from resight.store.file_queries import SearchScope

if TYPE_CHECKING:
    from resight.store.sharded_store import ShardedStore

ScopeFilter = Literal["folder", "kind", "since", "until"]


def build_scope(options: SearchOptions) -> SearchScope:
    """Return the files that pass all the filters in `options`."""
    directory = resolve_path(options.folder) if options.folder else None
    return SearchScope(directory, options.kind, options.since, options.until)


def split_scope(options: SearchOptions) -> dict[ScopeFilter, SearchScope]:
    """Return the scope of each filter that is set in `options`, on its own."""
    scope = build_scope(options)
    scopes: dict[ScopeFilter, SearchScope] = {
        "folder": SearchScope(directory=scope.directory),
        "kind": SearchScope(kind=scope.kind),
        "since": SearchScope(since=scope.since),
        "until": SearchScope(until=scope.until),
    }
    return {name: part for name, part in scopes.items() if part != SearchScope()}


def find_excluding_filters(store: ShardedStore, options: SearchOptions) -> list[ScopeFilter]:
    """Return the filters in `options` that, each on its own, exclude some indexed frames.

    A file is not counted as excluded if an identical file passes the filter.
    """
    scopes = split_scope(options)
    if not scopes:
        return []
    with store.open_snapshot():
        total_count = store.count_frames(SearchScope())
        return [name for name, scope in scopes.items() if store.count_frames(scope) < total_count]
