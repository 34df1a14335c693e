"""Inspect the files of each content: whether they exist, and which must be retained."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from resight.duplicates.links import ContentRef
from resight.files.external_metadata import ExternalMetadata, ExternalMetadataReader, MetadataItem
from resight.files.file_state import FileState, matches_sha256
from resight.records import Member, Problem, Role
from resight.redundancy.locations import LocationClassifier
from resight.store.catalogue import IndexedFile
from resight.store.decision_policy import DecisionPolicy


@dataclass(slots=True, eq=False)
class FileStatus:
    """An indexed file, and its current state on disk."""

    indexed_file: IndexedFile
    is_external: bool
    mtime_ns: int
    can_be_keeper: bool = False
    retention_reason: str = ""  # empty unless the file must stay whatever its copies hold
    external_metadata: ExternalMetadata = field(default_factory=ExternalMetadata)
    unreachable_reason: str = ""  # empty if the file can be read

    @property
    def path(self) -> Path:
        return self.indexed_file.path

    def to_member(self, role: Role, differences: Iterable[str] = ()) -> Member:
        metadata = self.indexed_file.metadata
        return Member(
            id=None if self.is_external else self.indexed_file.id,
            path=self.path,
            kind=metadata.kind,
            width=metadata.width,
            height=metadata.height,
            duration=metadata.duration,
            captured=metadata.captured,
            modified=datetime.fromtimestamp(self.mtime_ns // 10**9).isoformat(),
            bytes=self.indexed_file.size,
            sha256=self.indexed_file.sha256,
            role=role,
            differences=tuple(differences),
        )


class ContentStatus:
    """The files of one content on disk, partitioned into retained files and their spare copies."""

    def __init__(self, content_ref: ContentRef, files: list[FileStatus]) -> None:
        self.content_ref = content_ref
        self.files = files
        self.damage = content_ref.metadata.damage  # the redundancy check may also set it
        self.partition_files()

    @property
    def primary_file(self) -> FileStatus:
        """The best file to keep."""
        return self.files[0]

    @property
    def can_be_keeper(self) -> bool:
        return self.primary_file.can_be_keeper and not self.damage

    @property
    def retained_files(self) -> list[FileStatus]:
        """The files that are not spare for another file of this content."""
        return list(self.spares_by_retained_file) if self.can_be_keeper else self.files

    def partition_files(self) -> None:
        """Assign each file to a keeper, or retain it. Call again if a retention reason changes."""
        self.files.sort(key=_rank_as_keeper)
        self.spares_by_retained_file: dict[FileStatus, list[FileStatus]] = {}
        self._keepers: list[FileStatus] = []
        self._keepers_by_item = defaultdict[MetadataItem, list[FileStatus]](list)
        for file in self.files:
            if not file.retention_reason and (keeper := self.find_keeper(file)):
                self.spares_by_retained_file[keeper].append(file)
                continue
            self.spares_by_retained_file[file] = []
            if file.can_be_keeper:
                self._keepers.append(file)
                for item in file.external_metadata.items:
                    self._keepers_by_item[item].append(file)

    def find_keeper(self, file: FileStatus) -> FileStatus | None:
        """Return the best retained file that has all the external metadata of `file`."""
        items = file.external_metadata.items
        keepers_per_item = (self._keepers_by_item.get(item, []) for item in items)
        for keeper in min(keepers_per_item, key=len, default=self._keepers):
            if items <= keeper.external_metadata.items:
                return keeper
        return None

    def can_replace(self, other: ContentStatus) -> bool:
        """Return whether every file of `other` may move and has a keeper in this content."""
        return not other.damage and all(
            not file.retention_reason and self.find_keeper(file) for file in other.files
        )


@dataclass(slots=True)
class FileInspector:
    """Inspects files on disk, and collects in `skipped` those that differ from the index."""

    policy: DecisionPolicy
    locations: LocationClassifier
    skipped: list[Problem] = field(default_factory=list)
    _metadata_reader: ExternalMetadataReader = field(default_factory=ExternalMetadataReader)
    _files_by_identity: dict[object, FileStatus] = field(default_factory=dict)

    def inspect_content(self, content_ref: ContentRef) -> ContentStatus:
        """Return the current files of `content_ref`. Links to one file count once."""
        indexed_states = content_ref.get_file_states()
        files = []
        for indexed_file in sorted(content_ref.files, key=lambda file: _rank_path(file.path)):
            indexed_state = indexed_states[indexed_file.path]
            file = FileStatus(indexed_file, content_ref.is_external, indexed_state.mtime_ns)
            try:
                stat_result = self._stat_if_unchanged(indexed_file, indexed_state)
            except OSError as error:
                file.unreachable_reason = f"cannot be reached ({error.strerror})"
                files.append(file)
                continue
            if stat_result is None:
                continue
            file.mtime_ns = stat_result.st_mtime_ns
            self._classify_file(file, content_ref)
            identity = _get_file_identity(file.path, stat_result)
            first_alias = self._files_by_identity.setdefault(identity, file)
            if first_alias is not file:
                reason = first_alias.retention_reason or "another path leads to the same file"
                first_alias.retention_reason = file.retention_reason = reason
            if first_alias is file or first_alias.is_external != file.is_external:
                files.append(file)
        return ContentStatus(content_ref, files)

    def _stat_if_unchanged(
        self, indexed_file: IndexedFile, indexed_state: FileState
    ) -> os.stat_result | None:
        """Return the file's status, or add it to `skipped` if it was deleted or modified.

        Raise `OSError` if it is unreachable. A file whose directory is empty or missing counts as
        unreachable, because that is what an unplugged drive looks like.
        """
        path = indexed_file.path
        try:
            stat_result = path.stat()
            if stat.S_ISREG(stat_result.st_mode):
                path.open("rb").close()
        except FileNotFoundError:
            if path.is_symlink() or not any(path.parent.iterdir()):
                raise
            self.skipped.append(Problem(path, "has gone since it was indexed"))
            return None
        # Copying a directory or changing an owner alters the signature, but not the bytes.
        signature = FileState.from_stat(indexed_state.path, stat_result).stat_signature
        if signature == indexed_state.stat_signature or matches_sha256(path, indexed_file.sha256):
            return stat_result
        self.skipped.append(Problem(path, "has changed since it was indexed"))
        return None

    def _classify_file(self, file: FileStatus, content_ref: ContentRef) -> None:
        """Set the external metadata of `file`, whether it can be a keeper, and why it must stay."""
        path = file.path
        file.external_metadata = self._metadata_reader.read_metadata(path)
        sidecar_owner = file.external_metadata.owner
        # A sidecar that is itself media, such as a thumbnail, may move with its owner.
        file.can_be_keeper = self.locations.is_live_location(path) and not sidecar_owner
        identical_paths = (indexed_file.path for indexed_file in content_ref.files)
        if protection := self.policy.find_protection(path, content_ref.sha256, identical_paths):
            file.retention_reason = protection.reason
        elif path.is_symlink():
            file.retention_reason = "it is a link"
        elif reason := self.locations.find_retention_reason(path):
            file.retention_reason = reason
        elif sidecar_owner:
            file.retention_reason = f"it is a sidecar of {sidecar_owner}"


def _get_file_identity(path: Path, stat_result: os.stat_result) -> object:
    """Return a key that is equal for all paths of one file.

    It omits the device number, because a network share that is mounted twice has two.
    """
    if not stat_result.st_ino:
        return path.resolve()
    return stat_result.st_ino, stat_result.st_size, stat_result.st_ctime_ns


def _rank_as_keeper(file: FileStatus) -> tuple[object, ...]:
    """Return a sort key that puts the best keeper first. Modification times play no part."""
    return (
        not file.can_be_keeper,
        not file.retention_reason,
        -len(file.external_metadata.items),
        -len(file.external_metadata.movable_sidecars),
        _rank_path(file.path),
    )


def _rank_path(path: Path) -> tuple[bool, int, Path]:
    return os.path.islink(path), len(str(path)), path  # noqa: PTH114
