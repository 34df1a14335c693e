"""The workers that decode for `IsolatedSource`, and the functions that run in them.

A worker has one file open at a time, and is reused for the next file. The parent imports this
module before NumPy and the decoders, so those are imported inside the functions.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from resight.errors import MediaError
from resight.records import Span
from resight.runtime.process_pool import ProcessPool
from resight.runtime.threads import count_usable_cores, register_after_fork

if TYPE_CHECKING:
    from resight.media.source import Frame, MediaSource

_MAX_DECODER_THREADS = 8
_MAX_IDLE_WORKERS = 16

type AttributeValues = dict[str, object]  # from `SourceAttributes.get_attributes`
type FrameReply = tuple[list[Frame], AttributeValues]

decoder_pool = ProcessPool(
    preload_modules=[__name__, "resight.media.opening"],
    max_idle_count=min(2 * count_usable_cores(), _MAX_IDLE_WORKERS),
)
register_after_fork(decoder_pool.reset_after_fork)


class _DecoderState:
    """The file that this worker has open."""

    source: MediaSource

    def __init__(self) -> None:
        self.frames: Iterator[Frame] = iter(())
        self.exit_stack = ExitStack()


_state = _DecoderState()


@contextmanager
def convert_decoder_errors(path: Path) -> Iterator[None]:
    """Raise any exception as a `MediaError` for `path`, which needs no decoder to unpickle."""
    from resight.media.opening import describe_failure

    try:
        yield
    except Exception as error:
        raise MediaError(path, describe_failure(error)) from error


def open_source(path: Path) -> AttributeValues:
    """Open `path` as this worker's source, and return its attributes."""
    from resight.media.opening import open_media

    with convert_decoder_errors(path):
        source = _state.exit_stack.enter_context(open_media(path))
        _state.source = source
        if not source.is_seekable:  # a seekable file is split among several workers instead
            source.thread_count = min(count_usable_cores(), _MAX_DECODER_THREADS)
        return source.get_attributes()


def read_first_frame(span: Span, rate: float, area: int, is_grayscale: bool) -> FrameReply:
    """Start `iter_frames`, or `iter_grayscale_frames` if `is_grayscale`, and return one frame."""
    source = _state.source
    iter_frames = source.iter_grayscale_frames if is_grayscale else source.iter_frames
    with convert_decoder_errors(source.path):
        _state.frames = iter_frames(span, rate, area)
    return read_next_frames(1)


def read_next_frames(count: int) -> FrameReply:
    """Return up to `count` frames, or none after the last, with the source's current attributes."""
    with convert_decoder_errors(_state.source.path):
        return list(islice(_state.frames, count)), _state.source.get_attributes()


def close_source() -> None:
    """Close this worker's source, if one is open."""
    _state.frames = iter(())
    _state.exit_stack.close()
