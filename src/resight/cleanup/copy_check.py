"""Verify that a copy on another file system has everything that was stored with its source."""

import stat
from pathlib import Path

from resight.cleanup import platforms
from resight.files.extended_attributes import read_extended_attributes

# NTFS and SMB store times in units of 100 ns, and macOS reports a creation time as a float.
TIME_TOLERANCE_NS = 1000
# The operating system assigns or rewrites these on every copy, according to its own policy.
_SYSTEM_ATTRIBUTES = frozenset(
    {"security.selinux", "com.apple.provenance", "com.apple.quarantine", "com.apple.macl"}
)


def list_metadata_differences(source: Path, copy: Path, is_undo: bool) -> list[str]:
    """Return the names of the metadata of `source` that `copy` lacks or has with another value.

    With `is_undo`, `copy` is on the file system that the file came from. A kind of metadata that
    this file system does not have was added by the destination, and is not compared.
    """
    expected, actual = _read_metadata(source), _read_metadata(copy)
    differences = [
        name
        for name, value in expected.items()
        if actual.get(name, value if is_undo else None) != value
    ]
    expected_times, actual_times = _read_times(source), _read_times(copy)
    differences += [
        name
        for name, time in expected_times.items()
        if abs(actual_times[name] - time) > TIME_TOLERANCE_NS
    ]
    actual_attributes = read_extended_attributes(copy)
    return differences + [
        f"attribute {name}"
        for name, value in read_extended_attributes(source).items()
        if name not in _SYSTEM_ATTRIBUTES and actual_attributes.get(name) != value
    ]


def _read_metadata(path: Path) -> dict[str, object]:
    status = path.stat()
    return {
        "owner": status.st_uid,
        "group": status.st_gid,
        "mode": stat.S_IMODE(status.st_mode),
        **platforms.read_platform_metadata(path),
    }


def _read_times(path: Path) -> dict[str, int]:
    """Return times in nanoseconds. The access time is not among them, since reading changes it."""
    status = path.stat()
    creation_time = round(getattr(status, "st_birthtime", 0) * 1e9)
    return {"modification time": status.st_mtime_ns, "creation time": creation_time}
