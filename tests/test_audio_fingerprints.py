"""The mathematics of audio fingerprints, and the decoding of audio on the clock of the frames."""

import av
import numpy as np
import pytest
from audio_samples import (
    RATE_HZ,
    cut_samples,
    generate_recording,
    resample_by,
    save_audio,
    to_frame,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from synthetic import generate_audio

from resight.fingerprints.hashing import HASH_BITS
from resight.fingerprints.matching import align_peaks
from resight.fingerprints.peaks import extract_peaks
from resight.fingerprints.postings import POSITION_BITS, PostingTable
from resight.fingerprints.spectrogram import SAMPLE_RATE_HZ, compute_power_spectra, split_frames
from resight.media.mono_audio import iter_mono_samples
from resight.records import Span

RECORDING = generate_recording(1, 40, SAMPLE_RATE_HZ)
HASHES = st.sampled_from([0, 1, 2**20, 2**26, 2**27 - 1, 2**27, 2**HASH_BITS - 1])
TIMES = np.arange(10 * RATE_HZ) / RATE_HZ
TEST_SIGNALS = {
    "silence": 0 * TIMES,
    "tone": np.sin(2 * np.pi * 1000 * TIMES),
    "hum": sum(np.sin(2 * np.pi * 49.9 * order * TIMES) / order for order in range(1, 40)) / 2,
    "square wave": signal.square(2 * np.pi * 440 * TIMES),
    "beeps": np.sin(2 * np.pi * 1000 * TIMES) * (TIMES % 0.5 < 0.1),
    "tone with beeps": np.sin(2 * np.pi * np.where(TIMES % 1 < 0.04, 1760, 440) * TIMES),
    "linear sweep": signal.chirp(TIMES, 100, 10, 4000),
    "logarithmic sweep": signal.chirp(TIMES, 20, 10, 15_000, "logarithmic"),
    "repeated sweep": signal.chirp(TIMES % 1, 200, 1, 3000),
}


def cut_recording(start, end):
    return cut_samples(RECORDING, start, end, SAMPLE_RATE_HZ)


def align_samples(query, reference=RECORDING):
    return align_peaks(extract_peaks([query]), extract_peaks([reference]))


def decode_file(path, *arguments):
    return np.concatenate(list(iter_mono_samples(path, *arguments)))


def measure_delay(samples, reference):
    """Return the seconds by which `samples` lag `reference`, by cross-correlation."""
    lags = signal.correlation_lags(len(samples), len(reference))
    return lags[signal.correlate(samples, reference).argmax()] / SAMPLE_RATE_HZ


def test_spectrogram_equals_that_of_scipy():
    samples = cut_recording(0, 1)
    options = {"noverlap": 384, "detrend": False, "scaling": "spectrum"}
    _, _, expected = signal.spectrogram(samples, window=np.hanning(512), **options)
    power = compute_power_spectra(split_frames(samples))
    # SciPy reports the mean square, which is half the squared amplitude.
    assert power[:, 1:-1] == pytest.approx(2 * expected.T[:, 1:-1], rel=1e-2, abs=1e-9)


@settings(max_examples=5)
@given(st.lists(st.integers(0, len(RECORDING)), max_size=6))
def test_peaks_do_not_depend_on_the_block_boundaries(boundaries):
    expected = extract_peaks([RECORDING])
    peaks = extract_peaks(np.split(RECORDING, sorted(boundaries)))
    assert peaks.span == Span(0, 40)
    assert np.array_equal(peaks.times, expected.times)
    assert np.array_equal(peaks.ranks, expected.ranks)


def test_excerpt_has_the_peaks_of_its_track():
    inner_span = Span(10, 38)
    expected = extract_peaks([RECORDING]).select_span(inner_span)
    peaks = extract_peaks([cut_recording(8, 40)], start_time=8).select_span(inner_span)
    assert len(expected) > 500
    assert peaks.times == pytest.approx(expected.times, abs=1e-4)
    assert peaks.frequencies == pytest.approx(expected.frequencies, abs=1e-2)


@given(
    st.lists(st.tuples(HASHES, st.integers(0, 99)), max_size=30),
    st.lists(HASHES, max_size=10),
)
def test_lookup_equals_a_linear_scan(entries, hashes):
    postings = np.array([key << POSITION_BITS | value for key, value in entries], np.int64)
    table = PostingTable.from_batches([postings])
    hits = zip(*table.find_positions(np.array(hashes, np.int64)), strict=True)
    assert sorted(hits) == sorted(
        (index, position)
        for index, query_hash in enumerate(hashes)
        for stored_hash, position in entries
        if stored_hash == query_hash
    )


@pytest.mark.parametrize("speed", [0.94, 0.97, 0.997, 1, 1.011, 1.04, 1.06])
def test_noisy_excerpt_is_located_at_its_speed(speed):
    query = resample_by(cut_recording(7.013, 32.013), speed)
    query += 0.5 * generate_recording(2, 30, SAMPLE_RATE_HZ)[: len(query)]
    [alignment] = align_samples(query)
    assert alignment.query == pytest.approx((0, 25 / speed), abs=0.01)
    assert alignment.match == pytest.approx((7.013, 32.013), abs=0.03)
    assert alignment.speed == (1 if speed == 1 else pytest.approx(speed, abs=8e-4))


def test_time_stretching_is_told_from_resampling():
    times = np.arange(SAMPLE_RATE_HZ // 4) / SAMPLE_RATE_HZ
    rng = np.random.default_rng(0)
    tracks = np.zeros((2, 9 * SAMPLE_RATE_HZ))
    for onset in rng.uniform(0, 8, 200):
        note = np.sin(2 * np.pi * rng.uniform(200, 3500) * times) * np.exp(-20 * times) / 10
        for track, speed in zip(tracks, (1.05, 1), strict=True):
            track[round(onset / speed * SAMPLE_RATE_HZ) :][: len(note)] += note
    [alignment] = align_samples(*tracks)
    assert (alignment.speed, alignment.frequency_scale) == (pytest.approx(1.05, abs=0.003), 1)


def test_spliced_query_has_one_alignment_per_part():
    unrelated = generate_recording(2, 5, SAMPLE_RATE_HZ)
    parts = [cut_recording(30, 36), cut_recording(3, 7), unrelated, cut_recording(12, 15)]
    spans = [(*item.query, *item.match) for item in align_samples(np.concatenate(parts))]
    expected = [(0, 6, 30, 36), (6, 10, 3, 7), (15, 18, 12, 15)]
    assert np.array(spans) == pytest.approx(np.array(expected), abs=0.3)


def test_looped_music_has_one_alignment():
    loop = np.tile(cut_recording(0, 2), 15)
    [alignment] = align_samples(loop, loop)
    assert (*alignment.query, *alignment.match) == pytest.approx((0, 30, 0, 30), abs=0.02)


def test_sustained_chords_are_located():
    [samples] = generate_audio(1, 10, SAMPLE_RATE_HZ)
    [alignment] = align_samples(cut_samples(samples, 2.1, 7.1, SAMPLE_RATE_HZ), samples)
    assert alignment.match == pytest.approx((2.1, 7.1), abs=0.02)


@pytest.mark.parametrize(
    "query",
    [RECORDING[::-1], generate_recording(3, 20, SAMPLE_RATE_HZ), RECORDING[:100], RECORDING[:0]],
    ids=["reversed", "unrelated", "shorter than a frame", "empty"],
)
def test_other_audio_has_no_alignment(query):
    assert align_samples(query) == []


def test_non_finite_samples_spoil_only_their_frames():
    query = cut_recording(5, 12).copy()
    query[[9000, 20_000]] = np.nan, np.inf
    [alignment] = align_samples(query)
    assert alignment.match == pytest.approx((5, 12), abs=0.02)


@pytest.mark.parametrize("name", TEST_SIGNALS)
@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("m4a", "aac")])
def test_test_signal_does_not_match_itself(name, suffix, codec, tmp_path):
    samples = (0.4 * TEST_SIGNALS[name]).astype(np.float32)
    decoded = decode_file(save_audio(tmp_path / f"a.{suffix}", samples, codec, bit_rate=64_000))
    assert align_samples(decoded, decoded) == []


@pytest.mark.parametrize(
    ("suffix", "codec", "sample_rate"),
    [("m4a", "aac", 16_000), ("mp3", "libmp3lame", 44_100), ("opus", "libopus", 48_000)],
)
def test_encoder_priming_does_not_shift_the_samples(suffix, codec, sample_rate, tmp_path):
    path = save_audio(
        tmp_path / f"a.{suffix}", generate_recording(1, 4), codec, sample_rate, 48_000
    )
    expected = generate_recording(1, 4, SAMPLE_RATE_HZ)
    assert measure_delay(decode_file(path), expected) == pytest.approx(0, abs=0.008)
    excerpt = decode_file(path, Span(2.5, 3.5))
    assert len(excerpt) == SAMPLE_RATE_HZ
    assert measure_delay(excerpt, expected) == pytest.approx(-2.5, abs=0.008)


def test_late_start_and_gap_become_silence(tmp_path):
    samples = generate_recording(1, 8)
    start_time = 100
    with av.open(path := tmp_path / "a.mkv", "w") as container:
        video = container.add_stream("mpeg4", 1, width=32, height=32)
        audio = container.add_stream("pcm_s16le", RATE_HZ, layout="mono")
        frame = av.VideoFrame(32, 32, "yuv420p")
        frame.pts = start_time
        container.mux([*video.encode(frame), *video.encode()])
        for start, end in ((1.5, 3), (5, 8)):
            container.mux(
                audio.encode(to_frame(cut_samples(samples, start, end), start_time + start))
            )

    decoded = decode_file(path)

    expected = generate_recording(1, 8, SAMPLE_RATE_HZ)
    assert len(decoded) == len(expected)
    for start, end in ((0, 1.4), (3.1, 4.9)):
        assert not cut_samples(decoded, start, end, SAMPLE_RATE_HZ).any()
    for start, end in ((1.5, 3), (5, 8)):
        part = cut_samples(decoded, start, end, SAMPLE_RATE_HZ)
        assert measure_delay(part, expected) == pytest.approx(-start, abs=0.002)
