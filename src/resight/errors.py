"""The exceptions that resight raises deliberately. Each message states the cause and the fix."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

AUDIO_ONLY_CAUSE = "no video stream (audio only)"  # such a file can be a query, but is not indexed

_FEATURES_BY_EXTRA = {
    "export": "`resight export`",
    "gpu": "GPU inference",
    "ray": "Running on a Ray cluster",
    "timeline": "OpenTimelineIO output",
    "train": "`resight train`",
}


class ResightError(Exception):
    """The base class of all resight errors."""


class UsageError(ResightError, ValueError):
    """An argument is invalid, such as a time range that ends before it starts."""


class UnknownIdError(UsageError):
    """No file or decision in the library has the given id."""


class MediaError(ResightError):
    """A file cannot be read as an image or a video. `cause` is the message without `path`."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{os.fspath(self.path)}: {self.cause}"

    @property
    def is_audio_only(self) -> bool:
        return self.cause == AUDIO_ONLY_CAUSE


class RefusedQueryError(MediaError, UsageError):
    """The search options are invalid for one query, such as a box that is outside its frame."""


class LibraryError(ResightError):
    """A library is missing or damaged, or was created by a newer release."""


class DamageError(LibraryError):
    """Data that is stored in a library cannot be read."""

    def __str__(self) -> str:
        return f"The library is damaged: {self.args[0]}. To repair it, run: resight check"


class LibraryBusyError(LibraryError):
    """Another process is writing to the library."""


class WriteError(ResightError):
    """A file cannot be written, for example because the disk is full."""


class ModelError(ResightError):
    """A recipe's weights are unavailable, or differ from those that it was fitted for."""


def is_transient_error(error: BaseException | None) -> bool:
    """Return whether `error` or its cause is an I/O failure, rather than a fault of the content."""
    if isinstance(error, OSError):
        # EINVAL results from a seek to an invalid offset that a damaged file specifies.
        return error.errno not in (None, errno.EINVAL)
    return error is not None and is_transient_error(error.__cause__)


@contextmanager
def translate_unpack_errors(description: str) -> Iterator[None]:
    """Raise any exception from deserialising stored data as a `DamageError`.

    `description` names the data in the message, such as "the encoder".
    """
    try:
        yield
    except Exception as error:
        raise DamageError(f"{description} cannot be read") from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Raise a failed import in the block as a `ResightError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        feature = _FEATURES_BY_EXTRA.get(extra, "This feature")
        raise ResightError(
            f"{feature} requires the module {error.name}. In the resight repository, run: "
            f'pip install ".[{extra}]" (or: uv sync --extra {extra})'
        ) from error
