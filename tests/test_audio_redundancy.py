"""An audio track is redundant only if the keeper's is at least as good, at the same offset."""

from fractions import Fraction

import av
import numpy as np
import pytest
from synthetic import generate_audio, save_video

from resight.media.audio import SAMPLE_RATE_HZ, iter_samples
from resight.redundancy.audio_check import apply_audio_comparison
from resight.redundancy.result import RedundancyResult
from resight.redundancy.source_file import read_source_file

SIGNAL = generate_audio(1, 2) + np.random.default_rng(0).normal(
    0, 0.03, (1, 2 * SAMPLE_RATE_HZ)
).astype(np.float32)


@pytest.fixture
def write_video(tmp_path):
    video = save_video(tmp_path / "video.mkv", lambda _: np.zeros((32, 32, 3), np.uint8), 3)

    def write(name, codec, bit_rate=0, signal=SIGNAL, shift_at=lambda time: 0):
        path = tmp_path / f"{name}.mkv"
        with av.open(video) as container, av.open(path, "w") as output:
            video_stream = output.add_stream_from_template(container.streams.video[0])
            audio = output.add_stream(codec, SAMPLE_RATE_HZ, layout="mono")
            audio.codec_context.bit_rate = bit_rate
            for packet in container.demux():
                if packet.size:
                    packet.stream = video_stream
                    output.mux(packet)
            for index, block in enumerate(np.array_split(signal, signal.shape[1] // 1000, axis=1)):
                frame = av.AudioFrame.from_ndarray(block.copy(), "fltp", "mono")
                frame.sample_rate, frame.time_base = SAMPLE_RATE_HZ, Fraction(1, SAMPLE_RATE_HZ)
                frame.pts = 1000 * index
                for packet in audio.encode(frame):
                    shift = round(shift_at(packet.pts * packet.time_base) / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    output.mux(packet)
            output.mux(audio.encode())
        return path

    return write


def compare_audio(keeper, candidate):
    """Return the result for a `candidate` whose pictures are the worse ones."""
    finding = RedundancyResult([], [[], []], (False, True))
    return apply_audio_comparison(finding, read_source_file(keeper), read_source_file(candidate))


def decode_audio(path):
    return np.hstack(list(iter_samples(path, 0)))


@pytest.mark.parametrize(
    ("source_format", "copy_format"),
    [
        (("libmp3lame", 128_000), ("libmp3lame", 64_000)),
        (("aac", 64_000), ("libmp3lame", 64_000)),
        (("pcm_s24le", 0), ("aac", 160_000)),
        (("pcm_s24le", 0), ("pcm_s16le", 0)),
        (("aac", 48_000), ("libmp3lame", 192_000)),
        (("aac", 48_000), ("pcm_s16le", 0)),
    ],
    ids=str,
)
def test_source_audio_is_retained_and_its_transcode_is_spare(
    write_video, source_format, copy_format
):
    source = write_video("source", *source_format)
    copy = write_video("copy", *copy_format, signal=decode_audio(source))
    assert compare_audio(copy, source).extras == [[], ["higher sound quality"]]
    assert compare_audio(source, copy).is_spare(1)


def test_at_equal_bit_rates_only_the_transcode_is_spare(write_video):
    source = write_video("source", "aac", 96_000)
    copy = write_video("copy", "aac", 96_000, signal=decode_audio(source))
    assert compare_audio(source, copy).is_spare(1)
    assert not compare_audio(copy, source).is_spare(1)


def test_track_is_retained_if_the_trial_encode_fails(write_video, monkeypatch):
    source = write_video("source", "libmp3lame", 48_000)
    copy = write_video("copy", "aac", 128_000, signal=decode_audio(source))
    monkeypatch.setattr("resight.redundancy.audio_quality._TRIAL_ENCODERS", {"mp3": "missing"})
    assert not compare_audio(copy, source).is_spare(1)


@pytest.mark.parametrize(
    ("shift_at", "is_spare"),
    [
        (lambda time: 0.02, True),
        (lambda time: 0.06, False),
        (lambda time: 0.15, False),
        (lambda time: 0.5, False),
        (lambda time: 0.12 * (time > 1), False),
    ],
    ids=["20 ms", "60 ms", "150 ms", "500 ms", "gap"],
)
def test_audio_offset_retains_the_file(write_video, shift_at, is_spare):
    shifted = write_video("shifted", "pcm_s16le", shift_at=shift_at)
    assert compare_audio(write_video("source", "pcm_s16le"), shifted).is_spare(1) == is_spare
