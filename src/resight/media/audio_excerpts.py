"""Read several time ranges of a file's first audio track in a decoder worker."""

import math
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from resight.errors import MediaError
from resight.fingerprints.spectrogram import SAMPLE_RATE_HZ
from resight.media.decoder_calls import translate_worker_errors
from resight.media.decoder_process import convert_decoder_errors, decoder_pool
from resight.numerics.arrays import Floats
from resight.records import Span

_MAX_SKIP_SECONDS = 120.0  # decoded and discarded; a container without an index cannot seek
_MAX_AMPLITUDE = 100.0  # float samples can have any value, whose square could overflow


def iter_excerpts(path: Path, spans: Sequence[Span]) -> Generator[Floats]:
    """Yield the mono samples of each of `spans` of the file at `path`, at `SAMPLE_RATE_HZ`.

    An excerpt is shorter than its span if the track ends earlier, and empty if there is no track.
    Spans must not start before 0. Raises `MediaError` if the track cannot be read.
    """
    with translate_worker_errors(path):
        yield from decoder_pool.stream(_decode_excerpts, Path(os.path.realpath(path)), spans)


def has_audio(path: Path) -> bool:
    """Return whether the file at `path` has an audio track that can be decoded."""
    try:
        [samples] = iter_excerpts(path, [Span(0.0, 0.1)])
    except MediaError:
        return False
    return len(samples) > 0


def _decode_excerpts(path: Path, spans: Sequence[Span]) -> Iterator[Floats]:
    """Run `iter_excerpts` in this process. Consecutive spans share one pass over the file."""
    from resight.media.mono_audio import iter_mono_samples  # imports the decoders

    blocks: Iterator[Floats] = iter(())
    buffer: Floats = np.zeros(0, np.float32)
    buffer_start = math.inf  # seconds
    with convert_decoder_errors(path):
        for span in spans:
            skip_count = (span.start - buffer_start) * SAMPLE_RATE_HZ
            if not 0 <= skip_count <= len(buffer) + _MAX_SKIP_SECONDS * SAMPLE_RATE_HZ:
                blocks = iter_mono_samples(path, Span(span.start, math.inf))
                buffer, skip_count = buffer[:0], 0
            start, sample_count = round(skip_count), round(span.length * SAMPLE_RATE_HZ)
            parts = [buffer]
            available_count = len(buffer) - start
            while available_count < sample_count and (block := next(blocks, None)) is not None:
                parts.append(block)
                available_count += len(block)
            buffer, buffer_start = np.concatenate(parts)[start:], span.start
            yield np.nan_to_num(buffer[:sample_count]).clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
