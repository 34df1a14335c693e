"""Decode a file's first audio track for the web page's player, in a decoder worker."""

import io
import wave
from pathlib import Path

import numpy as np

from resight.media.decoder_calls import call_decoder
from resight.records import Span

_PLAYBACK_SAMPLE_RATE_HZ = 32_000
_COUNTING_SAMPLE_RATE_HZ = 1000
_MAX_INT16 = 32_767


def read_wav(path: Path, span: Span) -> bytes:
    """Return `span` of the track as a 16-bit mono WAV file, which is empty without a track."""
    return call_decoder(encode_wav, path, span)


def read_audio_duration(path: Path) -> float:
    """Return the track's duration in seconds. Many audio formats state none, or an estimate."""
    return call_decoder(measure_duration, path)


def encode_wav(path: Path, span: Span) -> bytes:
    """Run `read_wav` in this process."""
    from resight.media.mono_audio import iter_mono_samples  # imports the decoders

    stream = io.BytesIO()
    with wave.open(stream, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(_PLAYBACK_SAMPLE_RATE_HZ)
        for block in iter_mono_samples(path, span, _PLAYBACK_SAMPLE_RATE_HZ):
            writer.writeframes((np.clip(block, -1, 1) * _MAX_INT16).astype(np.int16).tobytes())
    return stream.getvalue()


def measure_duration(path: Path) -> float:
    """Run `read_audio_duration` in this process."""
    from resight.media.mono_audio import iter_mono_samples

    blocks = iter_mono_samples(path, sample_rate=_COUNTING_SAMPLE_RATE_HZ)
    return sum(map(len, blocks)) / _COUNTING_SAMPLE_RATE_HZ
