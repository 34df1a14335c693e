"""The comparison of a video copy's audio with its source's: status, offset and edited spans."""

import numpy as np
import pytest
from synthetic import generate_audio, generate_image, remux_video, save_video

from resight.media.audio_excerpts import iter_excerpts
from resight.records import Segment, Span
from resight.verification.audio.comparison import AudioComparison, compare_audio

RATE = 32_000
SOURCE_AUDIO = generate_audio(1, 12)
OTHER_AUDIO = generate_audio(2, 12)
SEGMENT = Segment(Span(0, 8), Span(2, 10))


def cut_audio(samples, start, end):
    return samples[:, round(start * RATE) : round(end * RATE)].copy()


def edit_excerpt(source_gain, other_gain, span=(3, 5)):
    """Return the source's audio of `SEGMENT`, with both gains applied within `span` of it."""
    samples = cut_audio(SOURCE_AUDIO, *SEGMENT.match)
    edited = slice(round(span[0] * RATE), round(span[1] * RATE))
    samples[:, edited] = source_gain * samples[:, edited] + other_gain * OTHER_AUDIO[:, edited]
    return samples


def assert_edits(comparison, *expected):
    assert [edit.kind for edit in comparison.edits] == [kind for kind, _ in expected]
    for edit, (_, span) in zip(comparison.edits, expected, strict=True):
        assert edit.span == pytest.approx(span, abs=0.3)


@pytest.fixture(scope="module")
def silent_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "silent.mp4"
    return save_video(path, lambda _: generate_image(1, 64, 48), 12, fps=1)


@pytest.fixture(scope="module")
def source_video(silent_video):
    return remux_video(silent_video, silent_video.with_name("source.mp4"), [SOURCE_AUDIO])


@pytest.fixture
def write_video(silent_video, tmp_path):
    def write(samples, name="query.mkv", codec="pcm_s16le", **options):
        return remux_video(silent_video, tmp_path / name, [samples], codec=codec, **options)

    return write


@pytest.mark.parametrize(
    ("gain", "codec", "sample_rate"),
    [(0.3, "aac", 32_000), (0.01, "libmp3lame", 8000), (1, "libopus", 48_000)],
)
def test_reencoded_audio_is_same(write_video, source_video, gain, codec, sample_rate):
    query = write_video(gain * edit_excerpt(1, 0), codec=codec, sample_rate=sample_rate)

    comparison = compare_audio(query, source_video, [SEGMENT])

    assert (comparison.status, comparison.edits) == ("same", ())
    assert comparison.offset == pytest.approx(0, abs=0.05)
    [shared] = comparison.shared_segments
    assert [*shared.query, *shared.match] == pytest.approx([0, 8, 2, 10], abs=0.1)


@pytest.mark.parametrize(
    ("source_gain", "other_gain", "span", "status", "kind"),
    [
        (0, 1, (3, 4), "different", "replaced"),
        (0, 1, (4, 8), "different", "replaced"),
        (1, 1, (3, 5), "different", "overdubbed"),
        (0, 0, (1, 2.5), "missing", "muted"),
    ],
)
def test_edited_span_is_located(
    write_video, source_video, source_gain, other_gain, span, status, kind
):
    query = write_video(edit_excerpt(source_gain, other_gain, span))

    comparison = compare_audio(query, source_video, [SEGMENT])

    assert comparison.status == status
    assert_edits(comparison, (kind, span))
    assert comparison.offset == pytest.approx(0, abs=0.05)
    is_shared = any(item.query.contains_time(np.mean(span)) for item in comparison.shared_segments)
    assert is_shared == (kind == "overdubbed")


def test_whole_track_is_replaced_muted_added_or_silent(write_video, source_video, silent_video):
    replaced = compare_audio(write_video(OTHER_AUDIO), source_video, [SEGMENT])
    assert (replaced.status, replaced.offset, replaced.shared_segments) == ("different", None, ())
    assert_edits(replaced, ("replaced", (0, 8)))

    for query in (silent_video, write_video(0 * OTHER_AUDIO)):
        muted = compare_audio(query, source_video, [SEGMENT])
        assert muted.status == "missing"
        assert_edits(muted, ("muted", (0, 8)))
        assert compare_audio(query, silent_video, [SEGMENT]) == AudioComparison()

    assert compare_audio(source_video, silent_video, [SEGMENT]).status == "added"


def test_unreadable_file_gives_no_status(source_video, tmp_path):
    (tmp_path / "damaged.mp4").write_bytes(b"not a video")

    assert compare_audio(source_video, tmp_path / "damaged.mp4", [SEGMENT]) == AudioComparison()


@pytest.mark.parametrize("delay", [-1.37, 0.12, 0.7, 2.5])
def test_delay_is_measured_and_is_not_an_edit(write_video, source_video, delay):
    padded = np.pad(edit_excerpt(1, 0), ((0, 0), (3 * RATE, 0)))
    query = write_video(cut_audio(padded, 3 - delay, 11 - delay))

    comparison = compare_audio(query, source_video, [SEGMENT])

    assert (comparison.status, comparison.edits) == ("same", ())
    assert comparison.offset == pytest.approx(delay, abs=0.02)


def test_small_cut_that_the_segment_misses_is_followed(write_video, source_video):
    parts = [cut_audio(SOURCE_AUDIO, *span) for span in ((2, 6), (6.3, 10.3))]

    comparison = compare_audio(write_video(np.hstack(parts)), source_video, [SEGMENT])

    assert (comparison.status, comparison.edits) == ("same", ())
    shifts = [item.match.middle - item.query.middle for item in comparison.shared_segments]
    assert shifts == pytest.approx([2, 2.3], abs=0.05)


def test_seconds_moved_within_the_track_are_replaced(write_video, source_video):
    parts = [cut_audio(SOURCE_AUDIO, *span) for span in ((2, 5), (9, 11), (7, 10))]

    comparison = compare_audio(write_video(np.hstack(parts)), source_video, [SEGMENT])

    assert_edits(comparison, ("replaced", (3, 5)))


def test_reordered_reversed_and_resampled_segments_are_same(write_video, source_video):
    slow_part = cut_audio(SOURCE_AUDIO, 0, 5)[0]
    fast_part = np.interp(np.arange(4 * RATE) * 1.25, np.arange(5 * RATE), slow_part)
    parts = cut_audio(SOURCE_AUDIO, 9, 12), fast_part[None], cut_audio(SOURCE_AUDIO, 5, 8)[:, ::-1]
    segments = [
        Segment(Span(0, 3.2), Span(9, 12.2)),  # the end of a segment is imprecise
        Segment(Span(3, 7), Span(0, 5.05), speed=1.26),
        Segment(Span(7, 10), Span(5, 8), reversed=True),
    ]

    comparison = compare_audio(write_video(np.hstack(parts, dtype="f")), source_video, segments)

    assert (comparison.status, comparison.edits) == ("same", ())
    assert [round(segment.match.start) for segment in comparison.shared_segments] == [9, 0, 5]


def test_tone_is_same_without_an_offset_and_differs_from_another_tone(write_video):
    def write_tone(frequency, name, codec):
        samples = 0.2 * np.sin(2 * np.pi * frequency * np.arange(12 * RATE) / RATE)
        return write_video(samples.astype("f")[None], name, codec)

    source = write_tone(440, "source.mkv", "pcm_s16le")
    segments = [Segment(Span(1, 9), Span(2, 10))]

    same = compare_audio(write_tone(440, "same.mkv", "aac"), source, segments)
    other = compare_audio(write_tone(880, "other.mkv", "aac"), source, segments)

    assert same == AudioComparison("same")
    assert other.status == "different"


def test_edit_across_blocks_of_a_long_track_with_an_inexact_speed_is_one_span(write_video):
    source_audio = generate_audio(3, 100)
    query_audio = source_audio.copy()
    query_audio[:, 48 * RATE : 52 * RATE] = cut_audio(OTHER_AUDIO, 0, 4)
    query, source = write_video(query_audio), write_video(source_audio, "source.mov")

    comparison = compare_audio(query, source, [Segment(Span(0, 100), Span(0, 100.4))])

    assert_edits(comparison, ("replaced", (48, 52)))


def test_excerpts_equal_slices_of_the_whole_track(write_video):
    path = write_video(SOURCE_AUDIO, "source.mov")
    spans = [Span(0, 12), Span(1, 3), Span(2, 4), Span(9, 20), Span(30, 31), Span(5, 6)]

    whole_track, *excerpts = iter_excerpts(path, spans)

    assert len(whole_track) == 12 * 8000
    for excerpt, (start, end) in zip(excerpts, spans[1:], strict=True):
        np.testing.assert_allclose(excerpt, whole_track[8000 * start : 8000 * end], atol=0.01)
