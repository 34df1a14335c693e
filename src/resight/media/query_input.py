"""Normalise a query (a path, bytes, a stream, a Pillow image or an array) to a file or a frame."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile

from resight.arguments import build_argument_error, validate_argument
from resight.errors import MediaError, UsageError, WriteError
from resight.files.paths import AnyPath
from resight.media.isolated_source import IsolatedSource
from resight.media.pillow_conversion import PILLOW_ERRORS, convert_to_uint8, make_upright_frame
from resight.media.scaling import get_size, resize_to_working_size
from resight.media.source import FULL_SPAN, UNLIMITED_AREA, WORKING_AREA, Frame, MediaSource
from resight.numerics.arrays import Pixels
from resight.records import Span

_IN_MEMORY_NAME = "The query"  # replaces the path in error messages
_MAX_CHANNEL_COUNT = 4
_MIN_FLOAT_LEVEL = -0.1  # resampling can undershoot 0; lower values indicate normalised data
_MAX_SUFFIX_LENGTH = 8


class QueryInput:
    """A query, unaffected by later changes to the caller's array, image or stream.

    `media` is a file or decoded pixels. A temporary file is deleted together with this object.
    """

    def __init__(self, media: Path | Frame, is_temporary_file: bool = False) -> None:
        self.media = media
        self._is_temporary_file = is_temporary_file
        if is_temporary_file and isinstance(media, Path):
            weakref.finalize(self, media.unlink, missing_ok=True)

    @property
    def original_path(self) -> Path | None:
        """The path of the caller's file, or None if the query came from memory."""
        if isinstance(self.media, Path) and not self._is_temporary_file:
            return self.media
        return None

    def to_file(self) -> QueryInput:
        """Return this query as a file. Pixels are written losslessly to a temporary file."""
        if isinstance(self.media, Path):
            return self
        stream = io.BytesIO()
        Image.fromarray(self.media.pixels).save(stream, "PPM")
        return _copy_to_temporary_file(stream)

    @contextmanager
    def hide_temporary_path(self) -> Iterator[None]:
        """Remove the path of this query's temporary file from a `MediaError` in the block."""
        try:
            yield
        except MediaError as error:
            if self._is_temporary_file and error.path == self.media:
                raise type(error)(_IN_MEMORY_NAME, error.cause) from None
            raise


class _InMemorySource(MediaSource):
    kind = "image"

    def __init__(self, frame: Frame) -> None:
        super().__init__(Path(_IN_MEMORY_NAME))
        self._frame = frame

    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        yield Frame(0, resize_to_working_size(self._frame.pixels, area), self._frame.size)

    def close(self) -> None:
        pass


def open_query(media: Path | Frame) -> MediaSource:
    """Open a `QueryInput.media` as a source. A file is decoded in a worker process."""
    return IsolatedSource(media) if isinstance(media, Path) else _InMemorySource(media)


def load_query(query: Any, area: int = UNLIMITED_AREA, parameter: str = "query") -> QueryInput:
    """Convert `query` to a `QueryInput`. Pixels in memory are downscaled to about `area`.

    Raises a `UsageError` that names `parameter` if `query` has an unsupported type or value.
    """
    if isinstance(query, QueryInput):
        return query
    if isinstance(query, MediaError):  # a directory scan yields it for an unreadable directory
        raise query
    if isinstance(query, str | os.PathLike):
        return QueryInput(Path(os.fsdecode(validate_argument(parameter, AnyPath, query))))
    if isinstance(query, bytes | bytearray | memoryview):
        return _copy_to_temporary_file(io.BytesIO(query))
    if isinstance(query, np.ndarray):
        return QueryInput(_convert_array(query, area, parameter))
    if isinstance(query, ImageFile.ImageFile) and _is_unloaded(query):
        return load_query(query.fp)  # faster, because a JPEG can be downscaled as it is decoded
    if isinstance(query, Image.Image):
        return QueryInput(_convert_image(query, area, parameter))
    if hasattr(query, "read"):
        return _load_stream(query, parameter)
    requirement = "a path, a Pillow image, a NumPy array, bytes or an open file"
    raise build_argument_error(parameter, requirement, query)


def _is_unloaded(image: ImageFile.ImageFile) -> bool:
    """Return whether `image` has only been opened, without a call of `load`, `draft` or `seek`."""
    return bool(image.fp and image.tile and not image.decoderconfig and image.tell() == 0)


def _convert_image(image: Image.Image, area: int, parameter: str) -> Frame:
    if not (image.width and image.height):
        raise UsageError(
            f"The image in `{parameter}` has no pixels: its size is {image.width} x {image.height}."
        )
    try:
        image.load()
        return make_upright_frame(0, image, image.size, area)
    except (*PILLOW_ERRORS, AssertionError) as error:  # Pillow asserts that its file is open
        raise MediaError(_IN_MEMORY_NAME, f"the image is closed or damaged ({error})") from error


def _convert_array(array: Pixels, area: int, parameter: str) -> Frame:
    channel_count = array.shape[2] if array.ndim == 3 else 1
    has_image_shape = array.ndim in (2, 3) and channel_count <= _MAX_CHANNEL_COUNT and array.size
    is_numeric = array.dtype.kind in "buif"  # boolean, unsigned, signed or floating point
    if not (has_image_shape and is_numeric):
        raise UsageError(
            f"An array in `{parameter}` must be numeric and not empty, with shape "
            f"(height, width) or (height, width, up to {_MAX_CHANNEL_COUNT} channels), "
            f"got shape {array.shape} of {array.dtype}."
        )
    if array.dtype.kind == "f" and array.min() < _MIN_FLOAT_LEVEL:
        raise UsageError(
            f"The array in `{parameter}` has negative values, down to {array.min():g}. "
            "Undo its normalisation, so that the values are from 0 to 1 or from 0 to 255."
        )
    pixels = array if array.dtype == np.uint8 else convert_to_uint8(array)
    if channel_count == 3:
        copied_pixels = np.array(resize_to_working_size(pixels, area), order="C")
        return Frame(0, copied_pixels, get_size(array))
    if channel_count == 1:
        pixels = np.atleast_3d(pixels)[..., 0]
    return _convert_image(Image.fromarray(pixels), area, parameter)


def _load_stream(stream: IO[bytes], parameter: str) -> QueryInput:
    """Load all of `stream`, regardless of its position, and preserve the position if possible."""
    try:
        if not isinstance(stream.read(0), bytes):
            raise UsageError(f'The file in `{parameter}` is in text mode. Open it with mode "rb".')
        if path := _find_backing_file(stream):
            return QueryInput(path)
        return _copy_to_temporary_file(stream)
    except UsageError:  # a subclass of ValueError
        raise
    except (ValueError, OSError) as error:
        raise UsageError(f"The file in `{parameter}` cannot be read ({error}).") from error


def _find_backing_file(stream: object) -> Path | None:
    """Return the path of the regular file that `stream` reads, if its name still refers to it."""
    raw_stream = stream.raw if isinstance(stream, io.BufferedReader) else stream
    if not (isinstance(raw_stream, io.FileIO) and isinstance(raw_stream.name, str)):
        return None
    path = Path(raw_stream.name)
    if path.is_file() and os.path.samestat(path.stat(), os.fstat(raw_stream.fileno())):
        return path
    return None


def _copy_to_temporary_file(stream: IO[bytes]) -> QueryInput:
    """Copy `stream` to a file, since decoders run in another process and read a video repeatedly.

    The file keeps the suffix of the stream's name, because some formats have no signature.
    """
    is_seekable = hasattr(stream, "seekable") and stream.seekable()
    initial_position = stream.tell() if is_seekable else None
    suffix = Path(str(getattr(stream, "name", ""))).suffix[:_MAX_SUFFIX_LENGTH]
    if initial_position:
        stream.seek(0)
    try:
        with tempfile.NamedTemporaryFile(prefix="resight-", suffix=suffix, delete=False) as file:
            query = QueryInput(Path(file.name), is_temporary_file=True)
            shutil.copyfileobj(stream, file)
    except OSError as error:
        raise WriteError(f"Cannot copy the query to a temporary file: {error}.") from error
    if initial_position is not None:
        stream.seek(initial_position)
    return query
