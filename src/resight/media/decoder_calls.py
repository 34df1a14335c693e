"""Run a function on a file in a decoder worker, so that a decoder cannot crash the caller."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from resight.errors import MediaError
from resight.media.decoder_process import convert_decoder_errors, decoder_pool
from resight.runtime.worker_process import ParentConnection, WorkerLostError


def call_decoder[Result, *Arguments](
    function: Callable[[Path, *Arguments], Result], path: Path, *arguments: *Arguments
) -> Result:
    """Return `function(path, *arguments)` from a worker, or directly if this is a worker.

    `function` must be importable by its name. Any failure raises a `MediaError` for `path`.
    """
    if ParentConnection.current:
        return _run_function(function, path, *arguments)
    with translate_worker_errors(path):
        real_path = Path(os.path.realpath(path))
        result: Result = decoder_pool.call(_run_function, function, real_path, *arguments)
        return result


@contextmanager
def translate_worker_errors(path: Path) -> Iterator[None]:
    """Raise the failures of a decoder worker as a `MediaError` with the caller's `path`."""
    try:
        yield
    except WorkerLostError as error:
        raise MediaError(path, f"the decoder {error}") from None
    except MediaError as error:
        raise MediaError(path, error.cause) from None


def _run_function[Result, *Arguments](
    function: Callable[[Path, *Arguments], Result], path: Path, *arguments: *Arguments
) -> Result:
    with convert_decoder_errors(path):
        return function(path, *arguments)
