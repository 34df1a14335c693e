"""Keep the result of a long job in the user's cache, so that it survives a restart."""

import gzip
import hashlib
import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from resight.errors import WriteError
from resight.files.paths import get_cache_directory, write_atomically

JsonObject = dict[str, Any]


def load_result(library_path: Path, name: str) -> JsonObject | None:
    """Return the result `name` of a library, or None if it is missing or fails gzip's checksum."""
    try:
        data = gzip.decompress(_get_result_path(library_path, name).read_bytes())
    except OSError, EOFError, zlib.error:
        return None
    result: JsonObject | None = json.loads(data or "null")
    return result


def save_result(library_path: Path, name: str, result: JsonObject) -> None:
    """Store `result`, unless the cache cannot be written."""
    data = gzip.compress(json.dumps(result).encode(), compresslevel=1)
    with suppress(WriteError):
        write_atomically(_get_result_path(library_path, name), data)


def _get_result_path(library_path: Path, name: str) -> Path:
    path_digest = hashlib.sha256(os.fsencode(library_path)).hexdigest()[:16]
    return get_cache_directory() / "reviews" / f"{path_digest}-{name}.json.gz"
