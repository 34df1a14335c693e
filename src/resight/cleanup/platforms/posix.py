"""Ownership and modes, which Linux and macOS handle alike."""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

assert sys.platform != "win32"


def copy_ownership(source_status: os.stat_result, target: Path) -> None:
    """Give `target` the group and the owner in `source_status`, each if that is permitted."""
    with suppress(OSError):
        os.chown(target, -1, source_status.st_gid)
    with suppress(OSError):
        os.chown(target, source_status.st_uid, -1)


def copy_directory_permissions(
    source: Path, target: Path, copy_acl: Callable[[Path, Path], None]
) -> None:
    """Give the private directory `target` the ownership, ACL and mode of `source`.

    `target` stays private if its group cannot be set, because the mode would then admit other
    users. Its owner always keeps full access, in order to move files in and out.
    """
    status = source.stat()
    copy_ownership(status, target)
    if target.stat().st_gid == status.st_gid:
        copy_acl(source, target)
        target.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
