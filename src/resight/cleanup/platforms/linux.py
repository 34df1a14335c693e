"""Copy files with their metadata on Linux, which has no single system call for that."""

import os
import shutil
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"

import fcntl  # noqa: E402

from resight.cleanup.platforms.posix import copy_directory_permissions, copy_ownership  # noqa: E402
from resight.files.extended_attributes import read_extended_attributes  # noqa: E402

_ACL_NAMES = "system.posix_acl_access", "system.posix_acl_default"
# _IOR('f', 1, long) and _IOW('f', 2, long) of <linux/fs.h> on x86-64 and AArch64.
_FS_IOC_GETFLAGS, _FS_IOC_SETFLAGS = 0x80086601, 0x40086602
# Flags of chattr(1). The others describe how one file system lays the data out.
_SYNC, _IMMUTABLE, _APPEND, _NO_DUMP, _NO_ATIME = 0x8, 0x10, 0x20, 0x40, 0x80
_COPIED_FLAGS = _SYNC | _NO_DUMP | _NO_ATIME
_LOCK_FLAGS = _IMMUTABLE | _APPEND  # not copied, since the copy could then never be removed


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to the new file `target`. The caller verifies which metadata was accepted."""
    status = source.stat()
    target.touch(mode=0o600, exist_ok=False)
    with target.open("rb+") as stream:
        shutil.copyfile(source, target)
        copy_ownership(status, target)
        with suppress(OSError):
            _remove_inherited_acl(target)
        # An ACL can take away the write access that the other attributes need, so it is last.
        attributes = read_extended_attributes(source)
        for name in sorted(attributes, key=lambda name: name in _ACL_NAMES):
            with suppress(OSError):
                os.setxattr(target, name, attributes[name])
        with suppress(OSError):
            target.chmod(stat.S_IMODE(status.st_mode))
        with suppress(OSError):
            flags = _read_flags(target) & ~_COPIED_FLAGS | _read_flags(source) & _COPIED_FLAGS
            fcntl.ioctl(stream, _FS_IOC_SETFLAGS, struct.pack("l", flags))
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(stream.fileno())


def copy_permissions(source: Path, target: Path) -> None:
    copy_directory_permissions(source, target, _copy_acl)


def read_platform_metadata(path: Path) -> dict[str, object]:
    """Return the ACL and the flags of `path`. Linux cannot set a creation time."""
    return {
        "ACL": read_extended_attributes(path).get(_ACL_NAMES[0]),
        "flags": _read_flags(path) & (_COPIED_FLAGS | _LOCK_FLAGS),
    }


def _read_flags(path: Path) -> int:
    """Return the inode flags of `path`, or 0 if its file system has none."""
    with path.open("rb") as stream, suppress(OSError):
        return int(struct.unpack_from("i", fcntl.ioctl(stream, _FS_IOC_GETFLAGS, bytes(8)))[0])
    return 0


def _remove_inherited_acl(path: Path) -> None:
    for name in read_extended_attributes(path).keys() & _ACL_NAMES:
        os.removexattr(path, name)


def _copy_acl(source: Path, target: Path) -> None:
    _remove_inherited_acl(target)
    for name, value in read_extended_attributes(source).items():
        if name in _ACL_NAMES:
            os.setxattr(target, name, value)
