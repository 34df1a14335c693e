"""The audio track of a query's timeline, and the audio of a match, in every output format."""

import csv
import io
import json
from pathlib import Path

import av
import numpy as np
import pytest
from synthetic import generate_audio, make_frame_renderer, remux_video, save_video

import resight
from resight.records import AudioEdit, Match, Origin, Segment, Span
from resight.retrieval.audio_timeline import build_audio_timeline

RATE = 32_000


def create_match(file_id, *query_spans, **fields):
    segments = tuple(Segment(Span(*span), Span(span[0] + 10, span[1] + 10)) for span in query_spans)
    path = Path(f"{file_id}.mp4")
    return Match(file_id, path, "video", 0.7, "related", audio_segments=segments, **fields)


def summarise_origins(origins):
    return [(origin.id, *origin.query) for origin in origins]


def test_longest_segment_wins_and_the_rest_is_unaccounted():
    matches = [create_match(1, (0, 4)), create_match(2, (2, 8)), create_match(3, (3, 8.3))]

    timeline = build_audio_timeline(Span(0, 10), matches)

    assert summarise_origins(timeline) == [(1, 0, 2), (2, 2, 8), (None, 8, 10)]
    assert timeline[0].match == (10, 12)


def test_source_of_the_picture_wins_over_a_longer_segment():
    matches = [create_match(1, (0, 10)), create_match(2, (0, 6))]
    picture_timeline = [Origin(Span(0, 6), 2, Path("2.mp4"))]

    timeline = build_audio_timeline(Span(0, 10), matches, picture_timeline)

    assert summarise_origins(timeline) == [(2, 0, 6), (1, 6, 10)]


def test_overdubbed_seconds_list_the_source_and_one_overdub():
    edits = (AudioEdit(Span(3, 6), "overdubbed"),)
    matches = [
        create_match(1, (0, 10), sound="different", audio_edits=edits),
        create_match(2, (0, 9)),  # another file with the audio of the source
        create_match(3, (3, 6)),
        create_match(4, (3.2, 5.6)),  # another file with the audio of the overdub
    ]

    timeline = build_audio_timeline(Span(0, 10), matches)

    assert summarise_origins(timeline) == [(1, 0, 10), (3, 3, 6)]


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    """Return a library and a query with the pictures of `source.mp4` from its second 1.

    The query's audio is that of the source, 0.3 s late. Seconds 3 to 7 come from `a&song.mp4`
    instead, and seconds 7 to 9 are muted. `query.wav` has seconds 2 to 7 of that song.
    """
    directory = tmp_path_factory.mktemp("soundtrack")
    (directory / "media").mkdir()
    source_audio, song_audio = generate_audio(11, 10), generate_audio(12, 10)
    query_audio = source_audio[:, round(0.7 * RATE) :][:, : 9 * RATE].copy()
    query_audio[:, 3 * RATE : 7 * RATE] = song_audio[:, 5 * RATE : 9 * RATE]
    query_audio[:, 7 * RATE :] = 0
    render_source = make_frame_renderer(11)
    for name, render_frame, samples in (
        ("media/source.mp4", render_source, source_audio),
        ("media/a&song.mp4", make_frame_renderer(12), song_audio),
        ("query.mp4", lambda time: render_source(time + 1), query_audio),
    ):
        pictures = save_video(directory / "silent.mp4", render_frame, samples.shape[1] / RATE)
        remux_video(pictures, directory / name, [samples])
    with av.open(directory / "query.wav", "w") as output:
        stream = output.add_stream("pcm_s16le", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(song_audio[:, 2 * RATE : 7 * RATE], "fltp", "mono")
        frame.sample_rate = RATE
        output.mux(stream.encode(frame) + stream.encode())
    with resight.Library(directory / "library") as library:
        library.index(directory / "media")
        yield library, directory / "query.mp4"


def test_compare_reports_the_offset_and_the_edits(scenario, run_cli, tmp_path):
    _, query = scenario
    source = query.parent / "media/source.mp4"

    comparison = resight.compare(query, source)
    output = run_cli("compare", query, source, "--html", "report.html").stdout

    assert comparison.sound == "different"
    assert comparison.audio_offset == pytest.approx(0.3, abs=0.05)
    assert [edit.kind for edit in comparison.audio_edits] == ["replaced", "muted"]
    spans = [edit.span for edit in comparison.audio_edits]
    np.testing.assert_allclose(spans, [(3, 7), (7, 9)], atol=0.3)
    for text in (output, (tmp_path / "report.html").read_text(), comparison._repr_html_()):
        assert "different (replaced 0:0" in text
        assert f"{comparison.audio_offset:.2f} s late)" in text


@pytest.fixture(scope="module")
def video_answer(scenario):
    library, query = scenario
    [answer] = library.search_many([query], top=1)
    return answer


def test_timeline_names_the_source_of_swapped_seconds_beyond_top(video_answer):
    assert [match.path.name for match in video_answer.matches] == ["source.mp4"]
    assert [origin.path.name for origin in video_answer.timeline] == ["source.mp4"]
    source, song, gap = video_answer.audio_timeline

    assert (source.path.name, song.path.name, gap.path) == ("source.mp4", "a&song.mp4", None)
    spans = [source.query, song.query, gap.query]
    np.testing.assert_allclose(spans, [(0, 3), (3, 7), (7, 9)], atol=0.4)
    shifts = [origin.match.start - origin.query.start for origin in (source, song)]
    assert shifts == pytest.approx([0.7, 2], abs=0.05)


def test_rows_and_notebook_have_the_edits_and_the_audio_timeline(video_answer):
    copy_row, *timeline_rows = resight.rows(video_answer)

    assert (copy_row["track"], copy_row["sound"]) == ("picture", "different")
    assert copy_row["audio_offset"] == pytest.approx(0.3, abs=0.05)
    assert [kind for _, _, kind in json.loads(copy_row["audio_edits"])] == ["replaced", "muted"]
    assert {(row["track"], row["verdict"]) for row in timeline_rows} == {("audio timeline", None)}
    names = [row["file"] and Path(row["file"]).name for row in timeline_rows]
    assert names == ["source.mp4", "a&song.mp4", None]
    _, _, audio_table = video_answer._repr_html_().partition("Source of the audio")
    assert "a&amp;song.mp4" in audio_table
    assert "no source found" in audio_table


def test_terminal_and_report_show_video_and_audio_queries(scenario, run_cli, tmp_path):
    library, query = scenario
    queries = query, query.with_suffix(".wav")

    output = run_cli("search", *queries, "--library", library.path, "--html", "r.html").stdout

    report = (tmp_path / "r.html").read_text()
    assert "a&song" not in report
    for text, heading in ((output, "Sources of the audio"), (report, "Source of the audio")):
        assert text.count(heading) == 2
        assert text.count("shares audio 0:0") == 2
        assert text.count("audio different (replaced 0:0") == 1
    assert "<img" in report.partition('id="query-2"')[2]


def test_csv_and_json_of_an_audio_query(scenario, run_cli):
    library, query = scenario
    command = "search", query.with_suffix(".wav"), "--library", library.path

    rows = list(csv.DictReader(io.StringIO(run_cli(*command, "--csv").stdout)))
    answer = json.loads(run_cli(*command, "--json").stdout)

    labels = [(row["track"], row["verdict"], Path(row["file"]).name) for row in rows[:1]]
    assert labels == [("audio", "copy", "a&song.mp4")]
    assert float(rows[0]["match_start"]) - float(rows[0]["query_start"]) == pytest.approx(
        2, abs=0.1
    )
    assert {row["track"] for row in rows[1:]} == {"audio timeline"}
    [origin] = [origin for origin in answer["audio_timeline"] if origin["path"]]
    assert origin["match"] == pytest.approx([2, 7], abs=0.4)


def test_otio_file_has_an_audio_track(video_answer):
    otio = pytest.importorskip("opentimelineio", reason="requires the extra `timeline`")
    from resight.reports.otio import serialise_timelines

    timeline = otio.adapters.read_from_string(serialise_timelines([video_answer]).decode())

    [video_track], [audio_track] = timeline.video_tracks(), timeline.audio_tracks()
    assert [clip.name for clip in video_track.find_clips()] == ["source.mp4"]
    source_clip, song_clip, gap = audio_track
    assert (source_clip.name, song_clip.name) == ("source.mp4", "a&song.mp4")
    assert isinstance(gap, otio.schema.Gap)
    times = (
        song_clip.range_in_parent().start_time,
        song_clip.source_range.start_time,
        song_clip.duration(),
        audio_track.duration(),
    )
    assert [time.to_seconds() for time in times] == pytest.approx([3, 5, 4, 9], abs=0.4)
