"""Classify a file's location: whether it may be a keeper, and whether it may be moved."""

import os
import re
import stat
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from resight.files.directory_listing import DirectoryListing, list_directory, normalize_path
from resight.files.exclusions import VERSION_CONTROL, classify_directory
from resight.redundancy.frame_sequences import IndexedContent, SequenceDetector

_SNAPSHOT_NAME = re.compile(
    r"[.@#~].*snap(shot)?s?|@GMT-.*|\.zfs|timeshift(-btrfs)?|(hourly|daily|weekly|monthly)\.\d+",
    re.IGNORECASE,
)
_CACHE_NAME = re.compile(r"(?i:(.*[ _.-])?caches?)|.*[a-zA-Z]Caches?")
_TRANSIENT_NAME = re.compile(
    r"te?mp|trash|recycle bin|(recently )?deleted( items)?|lost\+found", re.IGNORECASE
)
# An extension starts in lower case, or is all in upper case. "St.Petersburg" has none.
_BUNDLE_NAME = re.compile(
    r".*\S\.(?P<extension>[a-z][a-zA-Z0-9]+|[A-Z]{3,}|\w*(Library|Bundle|Catalog|Project))"
)
_BACKUP_EXTENSIONS = frozenset({"backup", "bak", "copy", "new", "old", "orig"})


class _Location(NamedTuple):
    """The classification of a directory, which its descendants inherit."""

    is_live: bool = True
    retention_reason: str | None = None
    listings: tuple[DirectoryListing, ...] = ()  # of it and its ancestors, if they have references


class LocationClassifier:
    """Classifies paths by the directories above them. It caches listings, so use one per run."""

    def __init__(self, indexed_files: Mapping[Path, IndexedContent]) -> None:
        """Classify locations in the collection that consists of `indexed_files`.

        A hidden, cache or temporary directory that contains the whole collection is no safer
        for one file than for another, so it counts as ordinary.
        """
        self._contents_by_directory = defaultdict[Path, dict[Path, IndexedContent]](dict)
        for path, content in indexed_files.items():
            self._contents_by_directory[path.parent][path] = content
        self._common_ancestors = _find_common_ancestors(list(self._contents_by_directory))
        self._general_directories = _list_general_directories()
        self._locations: dict[Path, _Location] = {}
        self._resolved_directories: dict[Path, Path] = {}
        self._sequence_detectors: dict[Path, SequenceDetector] = {}

    def is_live_location(self, path: Path) -> bool:
        """Return whether `path` is in an ordinary directory, where a keeper is safe."""
        return all(
            self._classify_directory(alias.parent).is_live and not alias.name.startswith(".")
            for alias in self._list_aliases(path)
        )

    def find_retention_reason(self, path: Path) -> str | None:
        """Return why `path` must not be moved out of its directory, or None if it may be."""
        for alias in self._list_aliases(path):
            location = self._classify_directory(alias.parent)
            if location.retention_reason:
                return location.retention_reason
            for listing in location.listings:
                if document_name := listing.document_by_file.get(normalize_path(alias)):
                    return f"{document_name} refers to it"
        if path.parent not in self._sequence_detectors:
            contents = self._contents_by_directory.get(path.parent, {})
            self._sequence_detectors[path.parent] = SequenceDetector(contents)
        if self._sequence_detectors[path.parent].is_frame(path):
            return "it is a frame of a numbered sequence"
        return None

    def _list_aliases(self, path: Path) -> list[Path]:
        """Return `path` and its form with symbolic links resolved."""
        if os.path.islink(path):  # noqa: PTH114
            return [path, Path(os.path.realpath(path))]
        if path.parent not in self._resolved_directories:
            self._resolved_directories[path.parent] = Path(os.path.realpath(path.parent))
        return [path, self._resolved_directories[path.parent] / path.name]

    def _classify_directory(self, directory: Path) -> _Location:
        """Classify `directory` and its ancestors, each once and without recursion."""
        pending = []
        while directory not in self._locations:
            pending.append(directory)
            if directory == directory.parent:
                break
            directory = directory.parent
        location = self._locations.get(directory, _Location())
        for child in reversed(pending):
            location = self._locations[child] = self._classify_child(child, location)
        return location

    def _classify_child(self, directory: Path, parent: _Location) -> _Location:
        if parent.retention_reason:
            return parent
        listing = list_directory(directory)
        kind = classify_directory(directory)
        if kind == VERSION_CONTROL:
            return _Location(False, f"it is in the version control directory {directory.name}")
        if _SNAPSHOT_NAME.fullmatch(directory.name):
            return _Location(False, f"it is in the snapshot directory {directory.name}")
        if kind is None and (reason := self._find_owner(directory, listing, parent)):
            return _Location(False, reason)
        is_transient = bool(_TRANSIENT_NAME.fullmatch(directory.name))
        is_live = kind is None and not (is_transient and self._is_below_root(directory))
        listings = (*parent.listings, listing) if listing.has_references() else parent.listings
        return _Location(parent.is_live and is_live, None, listings)

    def _find_owner(
        self, directory: Path, listing: DirectoryListing, parent: _Location
    ) -> str | None:
        """Return the evidence that `directory` belongs to another program, or None."""
        for ancestor_listing in parent.listings:
            if page_name := ancestor_listing.page_by_directory.get(normalize_path(directory)):
                return f"it is a part of the web page {page_name}"
        if directory in self._general_directories:
            return None
        if _is_bundle_name(directory.name):
            return f"it is in the bundle {directory.name}"
        if listing.catalog_name:
            return f"it may belong to the library or project of {directory / listing.catalog_name}"
        if self._is_below_root(directory):
            if _CACHE_NAME.fullmatch(directory.name) or os.path.lexists(directory / "CACHEDIR.TAG"):
                return f"it is in the cache directory {directory.name}"
            if _is_hidden(directory):
                return f"it is in the hidden directory {directory.name}"
        return None

    def _is_below_root(self, directory: Path) -> bool:
        """Return whether a part of the collection is outside `directory`."""
        return directory not in self._common_ancestors


def _find_common_ancestors(directories: list[Path]) -> set[Path]:
    """Return the directories that contain all `directories`, with and without links resolved."""
    try:
        root = Path(os.path.commonpath(directories))
    except ValueError:  # there are none, or they are on several drives
        return set()
    resolved_root = Path(os.path.realpath(root))
    return {root, *root.parents, resolved_root, *resolved_root.parents}


def _list_general_directories() -> set[Path]:
    """Return the directories that hold unrelated files, so that none is one program's library."""
    names = (
        Path.home(),
        tempfile.gettempdir(),
        platformdirs.user_desktop_dir(),
        platformdirs.user_documents_dir(),
        platformdirs.user_downloads_dir(),
    )
    directories = {Path(alias) for name in names for alias in (name, os.path.realpath(name))}
    return directories.union(*(directory.parents for directory in directories))


def _is_bundle_name(name: str) -> bool:
    match = _BUNDLE_NAME.fullmatch(name)
    if not match or name.startswith((".", "tmp.")):  # hidden, or mktemp's with a random suffix
        return False
    return match["extension"].lower() not in _BACKUP_EXTENSIONS


def _is_hidden(directory: Path) -> bool:
    """Return whether `directory` is hidden by its name, or by a flag of macOS or Windows."""
    if directory.name.startswith("."):
        return True
    if len(directory.parts) > 2:  # the system hides drive roots and /Volumes, which are ordinary
        with suppress(OSError):
            status = directory.stat()
            return bool(
                getattr(status, "st_flags", 0) & stat.UF_HIDDEN
                or getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
            )
    return False
