"""The effect of the user's decisions on files, which are identified by path and SHA-256."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from resight.files.file_state import matches_sha256
from resight.files.path_identity import InodeKey, SpellingResolver, fold_path, read_inode_key
from resight.records import Decision

KEPT_FILE_REASON = "you chose to keep it"
KEPT_DIRECTORY_REASON = "its directory is preferred"


class Protection(NamedTuple):
    """The reason why a file is never spare."""

    reason: str
    decision: Decision | None  # None for a directory that is preferred for one run
    is_chosen_keeper: bool = False  # a "keep" decision names this file itself


class DecisionPolicy:
    """Applies the result of `Library.decisions()`, and the directories preferred for one run.

    An instance caches what it reads from the file system, so create one for each run.
    """

    def __init__(
        self, decisions: Iterable[Decision], preferred_directories: Iterable[Path] = ()
    ) -> None:
        self._distinct_pairs: dict[frozenset[str | None], Decision] = {}
        self._files = _ProtectedPaths()
        self._directories = _ProtectedPaths()
        self._kept_contents: defaultdict[str, list[tuple[Path, Decision]]] = defaultdict(list)
        self._decided_hashes: set[str | None] = set()
        self._kept_names: set[str] = set()
        self._displaced_decisions: dict[str, Decision | None] = {}
        self._find_directory_protection = cache(self._search_ancestors)
        for directory in preferred_directories:
            self._directories.add_path(directory, Protection(KEPT_DIRECTORY_REASON, None))
        # For one path, the last decision added takes precedence: "keep" over "keep both".
        for decision in sorted(decisions, key=lambda decision: decision.kind == "keep"):
            self._add_decision(decision)

    def find_distinct_decision(self, first_sha256: str, second_sha256: str) -> Decision | None:
        """Return the "not a duplicate" decision on two contents, if there is one."""
        return self._distinct_pairs.get(frozenset((first_sha256, second_sha256)))

    def are_distinct(self, first_sha256: str, second_sha256: str) -> bool:
        """Return whether two contents must never be listed together."""
        return self.find_distinct_decision(first_sha256, second_sha256) is not None

    def may_apply(self, path: str, sha256: str) -> bool:
        """Return whether a decision could apply to a file. It reads nothing from disk."""
        name = os.path.basename(path)  # noqa: PTH119 (a `Path` is too slow to create)
        return bool(
            self._directories
            or sha256 in self._decided_hashes
            or fold_path(name) in self._kept_names
        )

    def find_protection(
        self, path: Path, sha256: str, identical_paths: Iterable[Path] = ()
    ) -> Protection | None:
        """Return why the file at `path`, with content `sha256`, must stay, or None if it may go.

        `identical_paths` are indexed files with that content, which need not be hashed again.
        If a kept file is no longer at its path, every file with its content is protected,
        because any of them may be that file.
        """
        protection = self._files.find_protection(path) or self._find_directory_protection(
            path.parent
        )
        if protection is None and sha256 in self._kept_contents:
            if sha256 not in self._displaced_decisions:
                self._displaced_decisions[sha256] = self._find_displaced(sha256, identical_paths)
            if decision := self._displaced_decisions[sha256]:
                return Protection(KEPT_FILE_REASON, decision)
        return protection

    def _add_decision(self, decision: Decision) -> None:
        self._decided_hashes.update(file.sha256 for file in decision.files)
        if decision.kind == "not a duplicate":
            self._distinct_pairs[frozenset(file.sha256 for file in decision.files)] = decision
            return
        for file in decision.files:
            if file.path and file.sha256:
                protection = Protection(KEPT_FILE_REASON, decision, decision.kind == "keep")
                self._files.add_path(file.path, protection)
                self._kept_names.add(fold_path(file.path.name))
                self._kept_contents[file.sha256].append((file.path, decision))
            elif file.path:
                self._directories.add_path(file.path, Protection(KEPT_DIRECTORY_REASON, decision))

    def _find_displaced(self, sha256: str, identical_paths: Iterable[Path]) -> Decision | None:
        """Return a decision on the content `sha256` whose path no longer holds that content."""
        indexed_paths = set(identical_paths)
        for path, decision in self._kept_contents[sha256]:
            is_indexed = path in indexed_paths
            has_content = os.path.lexists(path) if is_indexed else matches_sha256(path, sha256)
            if not has_content:
                return decision
        return None

    def _search_ancestors(self, directory: Path) -> Protection | None:
        if not self._directories:
            return None
        resolved = Path(os.path.realpath(directory))
        ancestors = dict.fromkeys((directory, *directory.parents, resolved, *resolved.parents))
        return next(filter(None, map(self._directories.find_protection, ancestors)), None)


class _ProtectedPaths:
    """A mapping from paths to protections that also matches other names of the same entry."""

    def __init__(self) -> None:
        self._by_folded_path: dict[str, dict[Path, Protection]] = {}
        self._by_inode: dict[InodeKey | None, Protection] = {}
        self._spellings = SpellingResolver()

    def __bool__(self) -> bool:
        return bool(self._by_folded_path)

    def add_path(self, path: Path, protection: Protection) -> None:
        self._by_folded_path.setdefault(fold_path(path), {})[path] = protection
        if inode_key := read_inode_key(path):
            self._by_inode[inode_key] = protection

    def find_protection(self, path: Path) -> Protection | None:
        candidates = self._by_folded_path.get(fold_path(path), {})
        if path in candidates:
            return candidates[path]
        # Inodes are not enough: some network and FUSE drivers give each spelling its own.
        for candidate, protection in candidates.items():
            if self._spellings.resolve(candidate) == self._spellings.resolve(path):
                return protection
        return self._by_inode.get(read_inode_key(path)) if self._by_inode else None
