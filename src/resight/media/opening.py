"""Open a media file in this process, with the decoder that its content requires.

The RAW and video decoders are slow to import, so they are imported on first use.
"""

import stat
from importlib.util import find_spec
from pathlib import Path

from resight.errors import MediaError
from resight.files.file_types import MJPEG_SUFFIXES, UNSUPPORTED_SUFFIXES, is_raw_candidate
from resight.media.images import open_image
from resight.media.source import MediaSource

_HEADER_BYTES = 4096
_MAX_RAW_BYTES = 1e9  # a RAW file is read into memory; a larger file is another kind of TIFF


def open_media(path: Path) -> MediaSource:
    """Open the image or video at `path`. Raises `MediaError` if it is neither."""
    header, byte_count = _read_header(path)
    is_possibly_raw = is_raw_candidate(path.name, header) and byte_count < _MAX_RAW_BYTES
    if is_possibly_raw and (raw_source := _open_raw_candidate(path)):
        return raw_source
    extension = path.suffix.removeprefix(".").lower()
    if extension not in MJPEG_SUFFIXES and (image_source := open_image(path, header)):
        return image_source
    if extension in UNSUPPORTED_SUFFIXES:
        raise MediaError(path, f"resight does not read the {extension.upper()} format")
    from resight.media.video import VideoSource

    return VideoSource(path)


def describe_failure(error: Exception) -> str:
    """Return the `MediaError.cause` to report for an `error` that a decoder raised."""
    if isinstance(error, MediaError):
        return error.cause
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it"
    return f"{type(error).__name__}: {error}"


def _read_header(path: Path) -> tuple[bytes, int]:
    """Return the first bytes and the size in bytes of a regular file that is not empty."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            cause = "a directory, not a file" if path.is_dir() else "not a plain file"
            raise MediaError(path, cause)
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError as error:
        raise MediaError(path, error.strerror or str(error)) from error
    if status.st_size == 0:
        raise MediaError(path, "empty file")
    return header, status.st_size


def _open_raw_candidate(path: Path) -> MediaSource | None:
    """Open `path` as a camera RAW file, or return None if other decoders should be tried."""
    if find_spec("rawpy"):
        from resight.media.raw import open_raw

        return open_raw(path)
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise MediaError(path, "camera RAW needs rawpy, which has no build for this machine")
    return None
