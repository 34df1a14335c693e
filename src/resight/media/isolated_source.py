"""Read a file in a worker process, so that a decoder cannot crash or hang the caller."""

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from resight.errors import MediaError
from resight.media import decoder_process
from resight.media.decoder_process import convert_decoder_errors, decoder_pool
from resight.media.source import FULL_SPAN, WORKING_AREA, Frame, MediaSource, get_sample_index
from resight.records import Span
from resight.runtime.threads import count_usable_cores
from resight.runtime.worker_process import ParentConnection, WorkerLostError, WorkerProcess

_MAX_PART_COUNT = 8
_MIN_PART_SECONDS = 5.0
_PREFETCH_FRAME_COUNT = 8  # requested in advance, from the second frame on
# Grayscale frames are small and are read densely, so a request costs as much as decoding one.
_GRAYSCALE_BATCH_SIZE = 32


class IsolatedSource(MediaSource):
    """A proxy for a `MediaSource` in a worker of `decoder_pool`. Failures raise `MediaError`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._worker: WorkerProcess | None = decoder_pool.acquire()
        try:
            with self._use_worker() as worker:
                real_path = Path(os.path.realpath(path))
                vars(self).update(worker.call(decoder_process.open_source, real_path))
        except BaseException:
            self.close()
            raise

    def iter_frames(
        self, span: Span = FULL_SPAN, rate: float = 1.0, area: int = WORKING_AREA
    ) -> Iterator[Frame]:
        """Start decoding immediately, and return the frames as `MediaSource.iter_frames` does."""
        return self._request_frames(span, rate, area, is_grayscale=False)

    def iter_grayscale_frames(self, span: Span, rate: float, area: int) -> Iterator[Frame]:
        return self._request_frames(span, rate, area, is_grayscale=True)

    def close(self) -> None:
        """Close the file, and release the worker."""
        if worker := self._worker:
            self._worker = None
            with suppress(Exception):  # no result depends on closing a file that was only read
                worker.call(decoder_process.close_source)
            decoder_pool.release(worker)

    def _request_frames(
        self, span: Span, rate: float, area: int, is_grayscale: bool
    ) -> Iterator[Frame]:
        with self._use_worker() as worker:
            worker.submit(decoder_process.read_first_frame, span, rate, area, is_grayscale)
        return self._receive_frames(_GRAYSCALE_BATCH_SIZE if is_grayscale else 1)

    def _receive_frames(self, batch_size: int) -> Iterator[Frame]:
        with self._use_worker() as worker:
            worker.discard_results(keep_count=1)  # prefetched for an earlier iterator
        while frames := self._receive_batch():
            yield from frames
            with self._use_worker() as worker:
                while worker.pending_count * batch_size < _PREFETCH_FRAME_COUNT:
                    worker.submit(decoder_process.read_next_frames, batch_size)

    def _receive_batch(self) -> list[Frame]:
        with self._use_worker() as worker:
            reply: decoder_process.FrameReply = worker.receive_result()
        frames, attributes = reply
        vars(self).update(attributes)
        return frames

    @contextmanager
    def _use_worker(self) -> Iterator[WorkerProcess]:
        """Yield the worker, and raise its failures as a `MediaError` with the caller's path."""
        assert self._worker
        try:
            yield self._worker
        except WorkerLostError as error:
            raise self.make_error(f"the decoder {error}") from None
        except MediaError as error:
            raise self.make_error(error.cause) from None
        except MemoryError:  # while a frame was pickled or unpickled
            raise self.make_error("there is not enough memory to decode it") from None


@contextmanager
def open_isolated(path: Path) -> Iterator[MediaSource]:
    """Open `path` in a decoder worker, or directly if this is a worker. Raises `MediaError`."""
    if not ParentConnection.current:
        with IsolatedSource(path) as isolated_source:
            yield isolated_source
        return
    from resight.media.opening import open_media

    with convert_decoder_errors(path), open_media(path) as source:
        yield source


def iter_frames_concurrently(
    source: MediaSource, span: Span, rate: float, area: int
) -> Iterator[Frame]:
    """Yield the frames of `source.iter_frames` in any order, decoding on several cores.

    A long `span` of a seekable video is split into parts, and each part gets its own worker.
    """
    part_spans = _split_span(source, span)
    with ExitStack() as stack:
        part_sources = [source]
        for _ in part_spans[1:]:
            part_sources.append(stack.enter_context(IsolatedSource(source.path)))
        frame_iterators = [
            part_source.iter_frames(part_span, rate, area)
            for part_source, part_span in zip(part_sources, part_spans, strict=True)
        ]
        for frames in itertools.zip_longest(*frame_iterators):
            yield from filter(None, frames)
        source.decoded_end = max(part_source.decoded_end for part_source in part_sources)


def _split_span(source: MediaSource, span: Span) -> list[Span]:
    """Split `span` at whole seconds, so that the sampled frames do not depend on the part count."""
    duration = min(span.end, source.header_duration) - span.start if source.is_seekable else 0
    part_count = min(count_usable_cores(), _MAX_PART_COUNT, int(duration / _MIN_PART_SECONDS))
    split_times = [
        get_sample_index(span.start + duration * index / part_count, rate=1)
        for index in range(1, part_count)
    ]
    boundaries = [span.start, *split_times, span.end]
    return [Span(start, end) for start, end in itertools.pairwise(boundaries)]
