"""Query and tune the operating system: CPU quota, allocator, network drives and cloud files."""

import math
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
# Joined, the files of each entry contain "QUOTA PERIOD" in microseconds.
_CPU_QUOTA_FILES = (
    ("cpu.max",),  # cgroup v2
    ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"),  # cgroup v1
)
_NETWORK_FILE_SYSTEMS = {
    "9p",
    "afpfs",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "davfs",
    "drvfs",
    "glusterfs",
    "gpfs",
    "gvfsd-fuse",
    "lustre",
    "nfs",
    "nfs4",
    "rclone",
    "smb3",
    "smbfs",
    "sshfs",
    "webdav",
}
_MMAP_THRESHOLD_BYTES = 31 << 20  # glibc ignores blocks above 32 MiB
# Windows file attributes that the `stat` module lacks.
_FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS = 0x400000
_FILE_ATTRIBUTE_RECALL_ON_OPEN = 0x40000
_PLACEHOLDER_ATTRIBUTES = (
    _FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS
    | _FILE_ATTRIBUTE_RECALL_ON_OPEN
    | stat.FILE_ATTRIBUTE_OFFLINE
)


@cache
def get_cpu_quota() -> int | None:
    """Return the container's CPU limit in cores, rounded up, or None if there is no limit."""
    for file_names in _CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # the file is absent, or the quota is "max"
            text = " ".join((CGROUP_DIRECTORY / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


@cache
def tune_allocator() -> None:
    """Make glibc's malloc reuse freed blocks of up to 31 MiB instead of unmapping them.

    Freeing a mapped block raises the mmap threshold to its size, for the whole process. Without
    this, page faults take a third of the time of keypoint detection. The block is never written,
    so the call is harmless with other allocators.
    """
    bytes(_MMAP_THRESHOLD_BYTES)


def is_on_network(path: Path) -> bool:
    """Return whether `path` is on a network file system.

    `path` must be resolved. On Windows, that replaces a mapped drive letter with its UNC path.
    """
    if path.drive:
        return path.drive.startswith("\\\\") and not path.drive.endswith(":")
    from psutil import disk_partitions

    file_systems = {
        Path(partition.mountpoint): partition.fstype for partition in disk_partitions(all=True)
    }
    for ancestor in (path, *path.parents):
        if ancestor in file_systems:
            return file_systems[ancestor].removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS
    return False


def is_cloud_placeholder(status: os.stat_result) -> bool:
    """Return whether opening the file with `status` would download it, as OneDrive or iCloud do."""
    windows_attributes = getattr(status, "st_file_attributes", 0)
    macos_flags = getattr(status, "st_flags", 0)
    return bool(windows_attributes & _PLACEHOLDER_ATTRIBUTES or macos_flags & stat.SF_DATALESS)
