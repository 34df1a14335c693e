"""Read the metadata that is stored outside a file's contents: attributes, sidecars and pairing."""

import hashlib
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from resight.files.apple_double import FINDER_INFO, parse_apple_double
from resight.files.extended_attributes import read_extended_attributes
from resight.files.sidecars import APPLE_DOUBLE_PREFIX, DirectoryIndex, is_live_pair
from resight.runtime.system import is_cloud_placeholder

# The system or a sync client sets these on each copy. None describes the picture.
HARMLESS_ATTRIBUTES = frozenset({
    # access control
    "security.selinux", "security.NTACL", "system.nfs4_acl", "system.posix_acl_access",
    "com.apple.macl", "com.apple.provenance", "com.apple.quarantine",
    # file system and sync state
    "btrfs.compression", "user.DOSATTRIB", "com.apple.lastuseddate#PS",
    "com.dropbox.attrs", "user.com.dropbox.attrs",
})  # fmt: skip


@dataclass(frozen=True, slots=True)
class MetadataItem:
    """One piece of information. Two files that both have it have equal items."""

    key: tuple[str, ...]
    digest: bytes
    description: str = field(compare=False)


@dataclass(frozen=True, slots=True)
class ExternalMetadata:
    items: frozenset[MetadataItem] = frozenset()
    movable_sidecars: tuple[Path, ...] = ()  # no other file can own them
    live_photo_partners: tuple[Path, ...] = ()
    owner: str | None = None  # the name of the media file of which this file is a sidecar

    def describe_exclusive_items(self, other: ExternalMetadata) -> list[str]:
        """Return a description of each item that this file has and `other` lacks."""
        return sorted({item.description for item in self.items - other.items})


class ExternalMetadataReader:
    """Reads attributes and sidecar contents on every call, but caches directory listings."""

    def __init__(self) -> None:
        self._indexes: dict[Path, DirectoryIndex] = {}

    def get_index(self, directory: Path) -> DirectoryIndex:
        """Return the cached index of `directory`. Raises OSError if it cannot be listed."""
        if directory not in self._indexes:
            self._indexes[directory] = DirectoryIndex(directory)
        return self._indexes[directory]

    def invalidate_index(self, directory: Path) -> None:
        self._indexes.pop(directory, None)

    def read_metadata(self, path: Path) -> ExternalMetadata:
        """Return the external metadata of `path`.

        Whatever cannot be read becomes an item that no other file has, so it retains the file.
        """
        try:
            index = self.get_index(path.parent)
        except OSError as error:
            description = f"a directory that cannot be listed ({error.strerror})"
            return ExternalMetadata(frozenset({_create_unique_item(path, description)}))
        items = set(_read_attribute_items(path, index, role=""))
        movable_paths = _find_apple_double(path, index)
        for sidecar in index.find_sidecars(path.name):
            items.add(_read_sidecar_item(sidecar.path, sidecar.role))
            items.update(_read_attribute_items(sidecar.path, index, sidecar.role))
            if sidecar.is_exclusive:
                movable_paths += [sidecar.path, *_find_apple_double(sidecar.path, index)]
        partners = tuple(map(path.with_name, index.find_live_photo_partners(path.name)))
        if partners:
            description = f"the Live Photo partner {partners[0].name}"
            items.add(MetadataItem(("live photo",), b"", description))
        owner = index.find_owner(path.name)
        return ExternalMetadata(frozenset(items), tuple(movable_paths), partners, owner)


def find_pair_blocker(
    spare_path: Path, metadata: ExternalMetadata, keeper_by_spare: Mapping[Path, Path]
) -> str | None:
    """Return why moving `spare_path` would split or remove a Live Photo, or None.

    `metadata` is that of `spare_path`, and `keeper_by_spare` has every file that is to move.
    Both halves must move, and their keepers must form a pair themselves.
    """
    keeper_path = keeper_by_spare[spare_path]
    for partner in metadata.live_photo_partners:
        partner_keeper = keeper_by_spare.get(partner)
        if not (
            partner_keeper
            and partner_keeper.parent == keeper_path.parent
            and is_live_pair(partner_keeper.name, keeper_path.name)
        ):
            return f"it may be a Live Photo with {partner.name}"
    return None


def _read_sidecar_item(path: Path, role: str) -> MetadataItem:
    description = f"the sidecar {path.name}"
    try:
        _require_local_file(path)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        return _create_unique_item(path, f"{description} ({error.strerror or error})")
    return MetadataItem(("sidecar", role), digest, description)


def _read_attribute_items(path: Path, index: DirectoryIndex, role: str) -> Iterator[MetadataItem]:
    """Yield the attributes of `path`, which is a sidecar with `role` unless that is empty."""
    location = f" on {path.name}" if role else ""
    attributes: list[tuple[str, bytes]] = []
    try:
        attributes += read_extended_attributes(path).items()
        for apple_double_path in _find_apple_double(path, index):
            _require_local_file(apple_double_path)
            try:
                attributes += parse_apple_double(apple_double_path.read_bytes()).items()
            except ValueError:
                yield _read_sidecar_item(apple_double_path, APPLE_DOUBLE_PREFIX + role)
    except OSError as error:
        cause = error.strerror or error
        yield _create_unique_item(path, f"unreadable extended attributes{location} ({cause})")
    for name, value in attributes:
        if not _is_harmless_attribute(name, value):
            description = f"the extended attribute {name}{location}"
            digest = hashlib.sha256(value).digest()
            yield MetadataItem(("attribute", role, name), digest, description)


def _is_harmless_attribute(name: str, value: bytes) -> bool:
    if name == FINDER_INFO:
        return not any(value)
    if name == "Zone.Identifier":  # the download marker of Windows, unless it names the source
        return all(line.startswith((b"[ZoneTransfer]", b"ZoneId=")) for line in value.split())
    return name in HARMLESS_ATTRIBUTES


def _find_apple_double(path: Path, index: DirectoryIndex) -> list[Path]:
    name = APPLE_DOUBLE_PREFIX + path.name
    return [path.with_name(name)] if name in index.names else []


def _require_local_file(path: Path) -> None:
    """Raise OSError for a link, whose target may move, and for a file that blocks when read."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    if is_cloud_placeholder(status):
        raise OSError("stored only in the cloud")


def _create_unique_item(path: Path, description: str) -> MetadataItem:
    return MetadataItem(("unreadable", str(path)), b"", description)
