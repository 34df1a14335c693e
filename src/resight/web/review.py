"""Cache the latest `duplicates` result across restarts, and apply the current decisions to it.

A *family* is a list of related files, its *members*. A *listing* is one of the result's lists of
families. The families of the listing "groups" have a file to keep and spare files.
"""

import threading
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from resight.api.library import Library
from resight.records import Decision, ProgressCallback, to_json_value
from resight.store.decision_policy import DecisionPolicy
from resight.store.file_browser import FileBrowser
from resight.store.file_queries import FileLocation
from resight.web.decided_families import apply_to_family, apply_to_group
from resight.web.stored_results import JsonObject, load_result, save_result

Listing = Literal["groups", "versions", "partial", "unchecked"]
_LISTINGS: tuple[Listing, ...] = get_args(Listing)
_RESULT_NAME = "duplicates"
_FamiliesByListing = dict[Listing, list[JsonObject]]


class _Family(NamedTuple):
    """A stored family with the present paths, and what it becomes if no decision applies to it."""

    listing: Listing
    fields: JsonObject
    undecided: list[JsonObject]


class _CurrentReview(NamedTuple):
    """The stored `result`, as it applies to the present files and decisions."""

    result: JsonObject
    files_digest: str
    families: list[_Family]
    revision: str
    decisions: list[Decision]
    listings: _FamiliesByListing


class Review:
    """The duplicates of one library that the page presents for review."""

    def __init__(self, library: Library, file_browser: FileBrowser) -> None:
        self._library = library
        self._file_browser = file_browser
        empty_result: JsonObject = {"found": None, "skipped": [], "directories": []}
        # The JSON of `duplicates`, with the time, the files and the decisions of that search.
        self._result: JsonObject = load_result(library.path, _RESULT_NAME) or (
            empty_result | {listing: [] for listing in _LISTINGS}
        )
        self._cache: _CurrentReview | None = None
        self._cache_lock = threading.Lock()

    def prepare_listings(self) -> None:
        """Build the listings now, so that the first request for them does not wait."""
        self._get_current_review()

    def find_duplicates(self, progress: ProgressCallback) -> None:
        """Replace the result with a new one, ordering its groups by freed bytes, most first."""
        files_digest = self._file_browser.compute_digest()
        decisions = self._library.decisions()
        result = to_json_value(self._library.duplicates(progress=progress))
        result["found"] = datetime.now().isoformat(timespec="seconds")
        result["files_digest"] = files_digest
        result["decision_ids"] = [decision.id for decision in decisions]
        result["groups"].sort(key=lambda group: -group["freed"])
        self._result = result
        save_result(self._library.path, _RESULT_NAME, result)

    def get_page(self, listing: Listing, offset: int, limit: int) -> JsonObject:
        """Return up to `limit` families of `listing` from `offset`, and the review's totals."""
        review = self._get_current_review()
        result, listings = review.result, review.listings
        groups = listings["groups"]
        counts = {name: len(families) for name, families in listings.items()}
        return {
            "found": result["found"],
            "outdated_by": _find_change(review),
            "counts": counts | {"directories": len(result["directories"])},
            "reviewed": sum(group["reviewed"] for group in groups),
            "spare": sum(len(group["spare"]) for group in groups),
            "freed": sum(group["freed"] for group in groups),
            "families": listings[listing][offset : offset + limit],
            "skipped": result["skipped"],
        }

    def get_directory_overlaps(self) -> list[JsonObject]:
        """Return the result's summary by directory."""
        overlaps: list[JsonObject] = self._result["directories"]
        return overlaps

    def get_spare_paths(self) -> list[Path]:
        """Return the paths of the spare files that no decision protects."""
        return [
            Path(path)
            for group in self._get_current_review().listings["groups"]
            for path in group["spare"]
        ]

    def export_groups(self) -> JsonObject:
        """Return the paths to keep and to remove in each group, and the partial copies."""
        listings = self._get_current_review().listings
        groups = listings["groups"]
        return {
            "groups": [_summarise_group(group) for group in groups if group["reviewed"]],
            "unreviewed": [_summarise_group(group) for group in groups if not group["reviewed"]],
            "partial": listings["partial"],
        }

    def _get_current_review(self) -> _CurrentReview:
        """Return the families with the decisions applied, without removed or modified files."""
        with self._cache_lock:
            result, cache = self._result, self._cache  # a job can replace `_result` at any time
            revision = self._library.revision()
            decisions = self._library.decisions()
            files_digest = self._file_browser.compute_digest()
            if cache is None or cache.result is not result or cache.files_digest != files_digest:
                families = self._locate_families(result)
            elif (cache.revision, cache.decisions) != (revision, decisions):
                families = cache.families
            else:
                return cache
            listings = _build_listings(families, DecisionPolicy(decisions))
            cache = _CurrentReview(result, files_digest, families, revision, decisions, listings)
            self._cache = cache
            return cache

    def _locate_families(self, result: JsonObject) -> list[_Family]:
        all_families = (family for listing in _LISTINGS for family in result[listing])
        file_ids = (file_id for family in all_families for file_id in family["ids"])
        locations = self._file_browser.locate_files(file_ids)
        empty_policy = DecisionPolicy([])
        return [
            _Family(listing, fields, _apply_policy(empty_policy, listing, fields))
            for listing in _LISTINGS
            for fields in _update_members(result[listing], locations)
        ]


def _build_listings(families: list[_Family], policy: DecisionPolicy) -> _FamiliesByListing:
    """Apply `policy` to the families that it may affect, and sort all into their listings."""
    listings: _FamiliesByListing = {listing: [] for listing in _LISTINGS}
    for listing, fields, undecided in families:
        if any(policy.may_apply(member["path"], member["sha256"]) for member in fields["members"]):
            listings[listing] += _apply_policy(policy, listing, fields)
        else:
            listings[listing] += undecided
    return listings


def _apply_policy(policy: DecisionPolicy, listing: Listing, family: JsonObject) -> list[JsonObject]:
    if listing == "groups":
        return apply_to_group(policy, family)
    return [apply_to_family(policy, family)]


def _find_change(review: _CurrentReview) -> Literal["decisions", "files"] | None:
    """Return what has changed since the stored result that only a new search can account for."""
    result, decisions = review.result, review.decisions
    if result["found"] is None:
        return None
    applied_ids = set(result["decision_ids"])
    has_undone_decision = not applied_ids <= {decision.id for decision in decisions}
    has_new_directory = any(
        decision.id not in applied_ids and decision.files[0].sha256 is None
        for decision in decisions
    )
    if has_undone_decision or has_new_directory:
        return "decisions"
    return "files" if result["files_digest"] != review.files_digest else None


def _update_members(
    families: list[JsonObject], locations: dict[int, FileLocation]
) -> list[JsonObject]:
    """Return `families` with the present paths, and without removed or modified members.

    A family is omitted if it loses its first member, or if only one member remains.
    """
    current_families = []
    for family in families:
        members = [
            member | {"path": location.path}
            for member in family["members"]
            if (location := locations.get(member["id"])) and location.sha256 == member["sha256"]
        ]
        if len(members) > 1 and members[0]["id"] == family["ids"][0]:
            current_families.append(
                {
                    "members": members,
                    "reason": family.get("reason"),
                    "segments": family.get("segments"),
                }
            )
    return current_families


def _summarise_group(group: JsonObject) -> JsonObject:
    keeper, *other_members = group["members"]
    kept_paths = []
    distinct_paths = []
    for member in other_members:
        if not member["decision"]:
            continue
        if member["decision"]["kind"] == "not a duplicate":
            distinct_paths.append(member["path"])
        else:
            kept_paths.append(member["path"])
    return {
        "keep": keeper["path"],
        "copies": group["spare"],
        "also_kept": kept_paths,
        "not_duplicates": distinct_paths,
    }
