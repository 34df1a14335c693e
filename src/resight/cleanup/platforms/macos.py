"""Copy files with their metadata on macOS, through copyfile(3)."""

import ctypes
import errno
import os
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path

assert sys.platform == "darwin"

from resight.cleanup.platforms.posix import copy_directory_permissions, copy_ownership  # noqa: E402

_COPYFILE_ACL, _COPYFILE_ALL, _COPYFILE_EXCL = 0x1, 0xF, 1 << 17
_ACL_TYPE_EXTENDED = 0x100
_ATTR_BIT_MAP_COUNT, _ATTR_CMN_CRTIME = 5, 0x200
_LOCK_FLAGS = stat.UF_IMMUTABLE | stat.UF_APPEND | stat.SF_IMMUTABLE | stat.SF_APPEND
# The other flags describe how one file system stores the data, such as compression.
_COMPARED_FLAGS = stat.UF_NODUMP | stat.UF_HIDDEN | _LOCK_FLAGS

_libc = ctypes.CDLL(None, use_errno=True)
_libc.copyfile.argtypes = ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_uint32
_libc.setattrlist.argtypes = (*[ctypes.c_char_p] * 3, ctypes.c_size_t, ctypes.c_uint)
_libc.acl_get_file.restype = _libc.acl_to_text.restype = ctypes.c_void_p
_libc.acl_to_text.argtypes = ctypes.c_void_p, ctypes.c_void_p
_libc.acl_free.argtypes = (ctypes.c_void_p,)


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to the new file `target`. The caller verifies which metadata was accepted."""
    status = source.stat()
    if status.st_flags & _LOCK_FLAGS:  # the copy would be locked too, and could not be removed
        raise PermissionError(errno.EPERM, "the file is locked")
    _call_copyfile(source, target, _COPYFILE_ALL | _COPYFILE_EXCL)
    copy_ownership(status, target)
    with suppress(OSError):
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    attribute_list = struct.pack("HH5I", _ATTR_BIT_MAP_COUNT, 0, _ATTR_CMN_CRTIME, 0, 0, 0, 0)
    seconds, fraction = divmod(status.st_birthtime, 1)
    timespec = struct.pack("ll", int(seconds), int(fraction * 1e9))
    _libc.setattrlist(os.fsencode(target), attribute_list, timespec, len(timespec), 0)
    with target.open("rb") as stream:
        os.fsync(stream.fileno())


def copy_permissions(source: Path, target: Path) -> None:
    copy_directory_permissions(source, target, _copy_acl)


def read_platform_metadata(path: Path) -> dict[str, object]:
    """Return the ACL and the flags of `path`."""
    return {"ACL": _read_acl(path), "flags": path.stat().st_flags & _COMPARED_FLAGS}


def _copy_acl(source: Path, target: Path) -> None:
    _call_copyfile(source, target, _COPYFILE_ACL)


def _call_copyfile(source: Path, target: Path, flags: int) -> None:
    if _libc.copyfile(os.fsencode(source), os.fsencode(target), None, flags) < 0:
        raise _create_os_error(target)


def _read_acl(path: Path) -> bytes | None:
    """Return the text form of the ACL of `path`, or None if it has none."""
    acl = _libc.acl_get_file(os.fsencode(path), _ACL_TYPE_EXTENDED)
    if not acl:
        if ctypes.get_errno() in (errno.ENOENT, errno.ENOTSUP, errno.EOPNOTSUPP):
            return None
        raise _create_os_error(path)
    text = _libc.acl_to_text(acl, None)
    try:
        if not text:
            raise _create_os_error(path)
        return ctypes.string_at(text)
    finally:
        _libc.acl_free(text)
        _libc.acl_free(acl)


def _create_os_error(path: Path) -> OSError:
    error_code = ctypes.get_errno()
    return OSError(error_code, os.strerror(error_code), os.fspath(path))
