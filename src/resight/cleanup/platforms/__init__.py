"""The system calls that copy a file and read what the platform stores with it.

Each module provides the same functions:

- `copy_file(source, target)` creates `target` with the contents and metadata of `source`, and
  flushes it to the device.
- `copy_permissions(source, target)` gives the directory `target` the access rules of `source`.
- `read_platform_metadata(path)` returns, by name, the metadata that `os.stat` and the extended
  attributes do not show on every platform.
"""

import sys

if sys.platform == "win32":
    from resight.cleanup.platforms.windows import (
        copy_file,
        copy_permissions,
        read_platform_metadata,
    )
elif sys.platform == "darwin":
    from resight.cleanup.platforms.macos import copy_file, copy_permissions, read_platform_metadata
else:
    from resight.cleanup.platforms.linux import copy_file, copy_permissions, read_platform_metadata

__all__ = ["copy_file", "copy_permissions", "read_platform_metadata"]
