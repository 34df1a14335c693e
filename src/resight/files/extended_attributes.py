"""Read the named data that a file system stores with a file, outside its contents.

On Linux and macOS these are extended attributes; macOS exposes Finder tags, Finder flags and the
resource fork as attributes too. On Windows they are NTFS alternate data streams.
"""

import errno
import os
import sys
from pathlib import Path

# The file system stores no attributes (FAT, some network and FUSE mounts).
_UNSUPPORTED_ERRNOS = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}


def read_extended_attributes(path: Path) -> dict[str, bytes]:
    """Return the value of every extended attribute or alternate data stream of `path`, by name.

    Symbolic links are followed. The result is empty on a file system without attributes. Any
    other failure raises OSError, so that unreadable attributes are not taken for absent ones.
    """
    try:
        names = _list_names(path)
    except OSError as error:
        if error.errno in _UNSUPPORTED_ERRNOS:
            return {}
        raise
    return {name: _read_value(path, name) for name in names}


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _FIND_STREAM_INFO_STANDARD = 0
    _INVALID_HANDLE_VALUE = wintypes.HANDLE(-1).value
    _ERROR_HANDLE_EOF = 38
    # ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER
    _UNSUPPORTED_WINERRORS = {1, 50, 87}

    class _FindStreamData(ctypes.Structure):
        """WIN32_FIND_STREAM_DATA, whose name has MAX_PATH + 36 characters."""

        _fields_ = (("size", wintypes.LARGE_INTEGER), ("name", wintypes.WCHAR * 296))

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.FindFirstStreamW.restype = wintypes.HANDLE
    _kernel32.FindFirstStreamW.argtypes = (
        wintypes.LPCWSTR,
        ctypes.c_int,
        wintypes.LPVOID,
        wintypes.DWORD,
    )
    _kernel32.FindNextStreamW.argtypes = (wintypes.HANDLE, wintypes.LPVOID)
    _kernel32.FindClose.argtypes = (wintypes.HANDLE,)

    def _list_names(path: Path) -> list[str]:
        stream = _FindStreamData()
        handle = _kernel32.FindFirstStreamW(
            os.fspath(path), _FIND_STREAM_INFO_STANDARD, ctypes.byref(stream), 0
        )
        if handle == _INVALID_HANDLE_VALUE:
            error_code = ctypes.get_last_error()
            if error_code == _ERROR_HANDLE_EOF or error_code in _UNSUPPORTED_WINERRORS:
                return []
            raise ctypes.WinError(error_code)
        try:
            qualified_names = [stream.name]
            while _kernel32.FindNextStreamW(handle, ctypes.byref(stream)):
                qualified_names.append(stream.name)
            if (error_code := ctypes.get_last_error()) != _ERROR_HANDLE_EOF:
                raise ctypes.WinError(error_code)
        finally:
            _kernel32.FindClose(handle)
        # Each has the form ":NAME:$DATA". The stream with the empty name is the file's contents.
        names = (qualified_name.split(":")[1] for qualified_name in qualified_names)
        return [name for name in names if name]

    def _read_value(path: Path, name: str) -> bytes:
        return Path(f"{path.absolute()}:{name}").read_bytes()

elif sys.platform == "darwin":
    import xattr

    def _list_names(path: Path) -> list[str]:
        return list(xattr.listxattr(os.fspath(path)))

    def _read_value(path: Path, name: str) -> bytes:
        return bytes(xattr.getxattr(os.fspath(path), name))

else:
    _list_names = os.listxattr
    _read_value = os.getxattr
