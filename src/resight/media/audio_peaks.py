"""Compute the spectrogram peaks of a file's first audio track in a decoder worker."""

import math
from pathlib import Path

from resight.errors import MediaError
from resight.fingerprints.peaks import Peaks, extract_peaks
from resight.fingerprints.spectrogram import SAMPLE_RATE_HZ
from resight.media.decoder_calls import call_decoder
from resight.media.source import FULL_SPAN
from resight.records import Span


class TrackTooLongError(MediaError):
    """The requested part of an audio track exceeds the caller's limit."""


def read_peaks(path: Path, span: Span = FULL_SPAN, max_seconds: float = math.inf) -> Peaks:
    """Return the peaks of `span` of the file at `path`, or none if it has no audio track.

    Raises `MediaError` if the track cannot be read, and `TrackTooLongError` if more than
    `max_seconds` of it are in `span`.
    """
    peaks = call_decoder(_decode_peaks, path, span, max_seconds)
    if peaks is None or peaks.span.length > max_seconds:
        raise TrackTooLongError(path, f"its audio is longer than {max_seconds:g} s")
    return peaks


def _decode_peaks(path: Path, span: Span, max_seconds: float) -> Peaks | None:
    """Decode in this process. Return None if the header states more than `max_seconds`."""
    import av  # slow to import, and only workers need it

    from resight.media.mono_audio import iter_container_samples, open_audio_container

    with open_audio_container(path) as container:
        if min(span.end, (container.duration or 0) / av.time_base) - span.start > max_seconds:
            return None
        bounded_span = Span(span.start, min(span.end, span.start + max_seconds + 1))
        blocks = iter_container_samples(container, path, bounded_span, SAMPLE_RATE_HZ)
        return extract_peaks(blocks, span.start)
