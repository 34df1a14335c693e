"""Indexing the audio of videos, and searching by an audio file or by a video's sound."""

import io
import os
import shutil
import sqlite3
from contextlib import closing

import av
import numpy as np
import pytest
from audio_samples import (
    RATE_HZ,
    cut_samples,
    generate_recording,
    resample_by,
    save_audio,
    save_video_with_audio,
    to_frame,
)
from http_client import create_client
from PIL import Image
from synthetic import generate_image, save_image

import resight
from resight import Library, MediaError, Shards, UsageError

SONG = generate_recording(1, 12)
SPEECH = generate_recording(2, 8)
EXCERPT = cut_samples(SONG, 3.21, 8.21)


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """Return a directory with two unrelated videos of `SONG`, one of `SPEECH`, and an MP3 file."""
    directory = tmp_path_factory.mktemp("media")
    save_video_with_audio(directory / "a/concert.mp4", 1, SONG)
    save_video_with_audio(
        directory / "b/dance.mkv", 2, np.concatenate([SPEECH[::-1], SONG])[6 * RATE_HZ :]
    )
    save_video_with_audio(directory / "b/speech.mp4", 3, SPEECH)
    save_audio(directory / "b/song.mp3", SONG, "libmp3lame")
    return directory


@pytest.fixture(scope="module")
def audio_library(media, tmp_path_factory):
    with Library(tmp_path_factory.mktemp("library")) as library:
        report = library.index(media)
        assert (report.added, report.skipped, report.audio_skipped) == (3, [], [])
        yield library


@pytest.fixture
def library_copy(audio_library, tmp_path):
    audio_library.close()
    with Library(shutil.copytree(audio_library.path, tmp_path / "copy")) as library:
        yield library


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    return save_audio(tmp_path_factory.mktemp("query") / "query.mp3", EXCERPT, "libmp3lame")


def locate_matches(matches):
    """Return the time at which each match has the start of the query, by file name."""
    return {match.path.name: match.audio_segments[0].to_match_time(0) for match in matches}


def assert_song_is_found(library, query, names=("concert.mp4", "dance.mkv")):
    starts = {"concert.mp4": 3.21, "dance.mkv": 5.21}
    expected = {name: starts[name] for name in names}
    assert locate_matches(library.search(query)) == pytest.approx(expected, abs=0.05)


def run_sql(library, statement):
    library.close()
    with closing(sqlite3.connect(library.path / "library.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("name", "codec", "sample_rate"),
    [
        ("a.wav", "pcm_s16le", 8000),
        ("a.flac", "flac", 44_100),
        ("a.m4a", "aac", 16_000),
        ("a.aac", "aac", 44_100),
        ("a.opus", "libopus", 48_000),
        ("a.aiff", "pcm_s16be", 22_050),
        ("a.ac3", "ac3", 48_000),
        ("a.wv", "wavpack", 32_000),
    ],
)
def test_audio_file_is_a_copy_of_each_video_that_contains_it(
    audio_library, name, codec, sample_rate, tmp_path
):
    path = save_audio(tmp_path / name, EXCERPT, codec, sample_rate, bit_rate=48_000)
    matches = audio_library.search(path.read_bytes())
    assert [(match.verdict, match.segments) for match in matches] == [("copy", ())] * 2
    expected = {"concert.mp4": 3.21, "dance.mkv": 5.21}
    assert locate_matches(matches) == pytest.approx(expected, abs=0.06)
    assert matches[0].audio_segments[0].query == pytest.approx((0, 5), abs=0.1)


def test_cover_art_does_not_make_a_query_an_image(audio_library, tmp_path):
    with av.open(path := tmp_path / "cover.mp3", "w") as container:
        audio = container.add_stream("libmp3lame", RATE_HZ, layout="mono")
        cover = container.add_stream("png", width=32, height=32, pix_fmt="rgb24")
        container.mux(cover.encode(av.VideoFrame(32, 32, "rgb24")) + cover.encode())
        container.mux(audio.encode(to_frame(EXCERPT)) + audio.encode())
    assert_song_is_found(audio_library, path)


def test_options_apply_to_an_audio_query(audio_library, media, query, tmp_path):
    mix = save_audio(tmp_path / "mix.wav", np.concatenate([SPEECH, resample_by(EXCERPT, 1.05)]))
    [speech] = audio_library.search(mix, start=2, end=7)
    assert (*speech.audio_segments[0].query, *speech.audio_segments[0].match) == pytest.approx(
        (2, 7, 2, 7), abs=0.03
    )
    [concert] = audio_library.search(mix, folder=media / "a")
    assert concert.audio_segments[0].speed == pytest.approx(1.05, abs=0.005)
    best = audio_library.search(mix, top=1)
    assert ([match.path.name for match in best], best.more_copies) == (["speech.mp4"], True)
    assert audio_library.search(query, kind="image") == []
    assert {match.verdict for match in audio_library.search(query, verify=False)} == {"similar"}
    with pytest.raises(MediaError, match="no audio after 9 s"):
        audio_library.search(query, start=9)
    for options in ({"box": (0, 0, 9, 9)}, {"similarity": "cosine"}):
        with pytest.raises(UsageError, match=rf"`{next(iter(options))}`.*audio file"):
            audio_library.search(query, **options)


def test_audio_query_past_the_length_limit_is_refused(audio_library, tmp_path):
    path = save_audio(tmp_path / "long.wav", EXCERPT[:RATE_HZ], "pcm_u8", 8000)
    data = path.read_bytes()
    size_offset = data.index(b"data") + 4
    byte_count = 5 * 3600 * 8000
    path.write_bytes(data[:size_offset] + byte_count.to_bytes(4, "little"))
    os.truncate(path, size_offset + 4 + byte_count)
    with pytest.raises(UsageError, match="at most 4 hours"):
        audio_library.search(path)
    assert audio_library.search(path, start=17_000, end=17_005) == []


def test_directory_of_queries_includes_audio_files(audio_library, tmp_path):
    save_audio(tmp_path / "1.wav", EXCERPT)
    save_audio(tmp_path / "2.wav", generate_recording(9, 5))
    (tmp_path / "3.mp3").write_bytes(b"not audio" * 100)
    answers = list(audio_library.search_many(tmp_path))
    assert [len(answer.matches) for answer in answers] == [2, 0, 0]
    assert [bool(answer.error) for answer in answers] == [False, False, True]


def test_video_with_a_swapped_track_is_related_to_the_source_of_its_sound(audio_library, tmp_path):
    matches = audio_library.search(save_video_with_audio(tmp_path / "swapped.mp4", 3, EXCERPT))
    assert {match.path.name: match.verdict for match in matches} == {
        "speech.mp4": "copy",
        "concert.mp4": "related",
        "dance.mkv": "related",
    }
    assert matches[0].audio_segments == ()
    expected = {"concert.mp4": 3.21, "dance.mkv": 5.21}
    assert locate_matches(matches[1:]) == pytest.approx(expected, abs=0.05)
    assert [origin.path.name for origin in matches.timeline] == ["speech.mp4"]
    assert {origin.path.name for origin in matches.audio_timeline} < set(expected)


def test_shared_song_makes_no_duplicate(audio_library, media):
    duplicates = audio_library.duplicates()
    assert not (duplicates.groups or duplicates.versions or duplicates.partial)
    comparison = resight.compare(media / "a/concert.mp4", media / "b/dance.mkv")
    assert (comparison.verdict, comparison.covered) == ("related", (0, 0))
    assert comparison.audio_segments[0].match == pytest.approx((2, 14), abs=0.1)


def test_audio_file_is_compared_with_a_video_in_either_order(media, query, tmp_path):
    video = media / "a/concert.mp4"
    comparison = resight.compare(query, video)
    assert (comparison.verdict, comparison.segments) == ("copy", ())
    assert comparison.covered == pytest.approx((1, 5 / 12), abs=0.02)
    assert comparison.audio_segments[0].match == pytest.approx((3.21, 8.21), abs=0.05)
    assert Image.open(io.BytesIO(comparison.picture)).format == "PNG"
    [segment] = resight.compare(video, query).audio_segments
    assert (*segment.query, *segment.match) == pytest.approx((3.21, 8.21, 0, 5), abs=0.05)
    assert resight.compare(query, media / "b/speech.mp4").verdict == "similar"
    with pytest.raises(UsageError, match="image cannot be compared with an audio file"):
        resight.compare(query, save_image(tmp_path / "a.png", generate_image(1)))


def test_command_line_adds_fingerprints_without_recomputing_frames(run_cli, media, query, tmp_path):
    library = Library(tmp_path / "library")
    arguments = "--library", library.path
    run_cli("index", media, "--no-audio", *arguments)
    frame_ids = run_sql(library, "SELECT id FROM frames")
    assert (library.info().audio_seconds, library.info().audio_pending) == (0, 3)
    with pytest.raises(UsageError, match="no audio fingerprints"):
        library.search(query)
    library.index(media / "b/speech.mp4")
    assert (
        "The audio of 2 videos has no fingerprints" in run_cli("search", query, *arguments).stdout
    )

    [report] = run_cli("index", media, media / "b/song.mp3", "--json", *arguments).json

    assert (report["added"], report["unchanged"]) == (0, 3)
    assert [problem["cause"] for problem in report["skipped"]] == ["no video stream (audio only)"]
    assert run_sql(library, "SELECT id FROM frames") == frame_ids
    info = library.info()
    assert (info.audio_seconds, info.audio_pending) == (pytest.approx(34, abs=0.2), 0)
    [answer] = run_cli("search", query, "--json", "--html", "report.html", *arguments).json
    assert [match["verdict"] for match in answer["matches"]] == ["copy", "copy"]
    assert "concert.mp4" in (tmp_path / "report.html").read_text()


def test_http_search_accepts_an_audio_file(start_server, library_copy, query):
    with create_client(start_server(library_copy)) as client:
        response = client.post("/api/search?from=1", files={"file": query.read_bytes()})
    segments = [match["audio_segments"][0] for match in response.json()["matches"]]
    starts = sorted(segment["match"][0] for segment in segments)
    assert starts == pytest.approx([4.21, 6.21], abs=0.05)


def test_damaged_audio_does_not_cost_a_video_its_frames(empty_library, media, query, tmp_path):
    directory = tmp_path / "videos"
    directory.mkdir()
    data = (media / "b/dance.mkv").read_bytes()
    (directory / "unknown-codec.mkv").write_bytes(data.replace(b"A_AAC", b"A_XYZ"))
    data = bytearray((media / "a/concert.mp4").read_bytes())
    with av.open(media / "a/concert.mp4") as container:
        for packet in list(container.demux(audio=0))[20:60]:
            data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    (directory / "concert.mp4").write_bytes(data)

    report = empty_library.index(directory)

    assert (report.added, report.skipped, report.partly_read) == (2, [], [])
    [problem] = report.audio_skipped
    assert (problem.path.name, problem.cause) == (
        "unknown-codec.mkv",
        "no decoder for its audio codec",
    )
    info = empty_library.info()
    assert (info.frames, info.audio_pending) == (26, 0)
    assert_song_is_found(empty_library, query, ["concert.mp4"])


def test_video_that_is_split_among_workers_has_the_same_fingerprints(tmp_path):
    samples = np.concatenate([np.zeros(80 * RATE_HZ, np.float32), SONG])
    video = save_video_with_audio(tmp_path / "long.mp4", 1, samples, fps=1, shot_seconds=50)
    tracks = []
    for worker_count in (1, 2):
        library = Library(tmp_path / f"library-{worker_count}")
        library.index(video, workers=worker_count)
        tracks += run_sql(library, "SELECT duration, peaks FROM audio_tracks")
    assert tracks[0] == tracks[1]
    assert len(tracks[0][1]) > 1000


def test_remove_merge_and_shards_cover_the_fingerprints(
    library_copy, audio_library, media, query, tmp_path
):
    library_copy.remove(media / "a")
    assert_song_is_found(library_copy, query, ["dance.mkv"])
    with Library(tmp_path / "other") as other:
        other.index(media / "a")
    with Shards([library_copy.path, other.path]) as shards:
        assert_song_is_found(shards, query)
    library_copy.merge([other.path, audio_library.path])
    assert_song_is_found(library_copy, query)
    library_copy.remove(media)
    assert list(library_copy.path.glob("index/*.postings")) == []


@pytest.mark.parametrize("damage", ["missing segment", "damaged segment", "damaged peaks"])
def test_check_repairs_the_fingerprints(library_copy, query, damage):
    [segment_path] = library_copy.path.glob("index/*.postings")
    if damage == "damaged peaks":
        run_sql(library_copy, "UPDATE audio_tracks SET peaks = zeroblob(length(peaks) - 1)")
        with pytest.raises(resight.LibraryError, match="resight check"):
            library_copy.search(query)
    else:
        segment_path.write_bytes(bytes(segment_path.stat().st_size))
        if damage == "missing segment":
            segment_path.unlink()
        assert_song_is_found(library_copy, query)

    report = library_copy.check()

    assert all("audio" in problem.cause for problem in report.mended)
    assert (bool(report.mended), report.damaged) == (True, [])
    assert_song_is_found(library_copy, query)
    assert library_copy.check().mended == []


def test_kill_before_the_segment_is_committed_loses_nothing(library_copy, media, query):
    [uncommitted_path] = library_copy.path.glob("index/*.postings")
    run_sql(library_copy, "DELETE FROM segments WHERE source = 'audio_tracks'")
    assert_song_is_found(library_copy, query)
    library_copy.index(media)
    [segment_path] = library_copy.path.glob("index/*.postings")
    assert segment_path != uncommitted_path
    assert_song_is_found(library_copy, query)
