"""Copy files with their metadata on Windows, through CopyFile2 and the security API."""

import ctypes
import os
import re
import shutil
import stat
import sys
from pathlib import Path

assert sys.platform == "win32"

import msvcrt  # noqa: E402
from ctypes import wintypes  # noqa: E402

_OWNER_AND_GROUP_INFORMATION, _DACL_INFORMATION = 0x3, 0x4
_SECURITY_INFORMATION = _OWNER_AND_GROUP_INFORMATION | _DACL_INFORMATION
_FILE_PERSISTENT_ACLS = 0x8
_SDDL_REVISION = 1
_FILETIME_OF_UNIX_EPOCH = 116_444_736_000_000_000  # in units of 100 ns
_COMPARED_ATTRIBUTES = (
    stat.FILE_ATTRIBUTE_READONLY
    | stat.FILE_ATTRIBUTE_HIDDEN
    | stat.FILE_ATTRIBUTE_SYSTEM
    | stat.FILE_ATTRIBUTE_ENCRYPTED
)

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to the new file `target`. The caller verifies which metadata was accepted."""
    status = source.stat()
    shutil.copy2(source, target)  # CopyFile2, which copies streams and attributes
    target.chmod(stat.S_IWRITE)  # flushing needs write access
    with target.open("rb+") as stream:
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
        creation_time = ctypes.c_uint64(status.st_birthtime_ns // 100 + _FILETIME_OF_UNIX_EPOCH)
        _kernel32.SetFileTime(handle, ctypes.byref(creation_time), None, None)
        os.fsync(stream.fileno())
    target.chmod(status.st_mode)
    if _has_acls(source) and _has_acls(target):
        copy_permissions(source, target)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the DACL of `source` and, if that is permitted, its owner and group."""
    if _has_acls(source):
        descriptor = _read_security_descriptor(source)
        _advapi32.SetFileSecurityW(str(target), _OWNER_AND_GROUP_INFORMATION, descriptor)
        _check_result(_advapi32.SetFileSecurityW(str(target), _DACL_INFORMATION, descriptor))


def read_platform_metadata(path: Path) -> dict[str, object]:
    """Return the attributes of `path`, and its security descriptor if its volume has them."""
    metadata: dict[str, object] = {"flags": path.stat().st_file_attributes & _COMPARED_ATTRIBUTES}
    if _has_acls(path):
        metadata["security descriptor"] = _format_security_descriptor(path)
    return metadata


def _has_acls(path: Path) -> bool:
    volume, flags = ctypes.create_unicode_buffer(len(str(path)) + 2), wintypes.DWORD()
    _check_result(_kernel32.GetVolumePathNameW(str(path), volume, len(volume)))
    _check_result(
        _kernel32.GetVolumeInformationW(volume, None, 0, None, None, ctypes.byref(flags), None, 0)
    )
    return bool(flags.value & _FILE_PERSISTENT_ACLS)


def _read_security_descriptor(path: Path) -> ctypes.Array[ctypes.c_char]:
    size = wintypes.DWORD()
    _advapi32.GetFileSecurityW(str(path), _SECURITY_INFORMATION, None, 0, ctypes.byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    _check_result(
        _advapi32.GetFileSecurityW(
            str(path), _SECURITY_INFORMATION, descriptor, size, ctypes.byref(size)
        )
    )
    return descriptor


def _format_security_descriptor(path: Path) -> str:
    """Return the owner, group and DACL of `path` in SDDL, without the marks of inheritance."""
    text, descriptor = wintypes.LPWSTR(), _read_security_descriptor(path)
    _check_result(
        _advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW(
            descriptor, _SDDL_REVISION, _SECURITY_INFORMATION, ctypes.byref(text), None
        )
    )
    sddl = text.value or ""
    _kernel32.LocalFree(text)
    return re.sub(r"(?<=D:)(P|AR|AI)+|ID(?=[A-Z]*;)", "", sddl)


def _check_result(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())
