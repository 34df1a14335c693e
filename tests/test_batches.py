"""Batch search and its outputs: CSV, HTML reports, timelines and comparison images."""

import base64
import csv
import io
import os
import re
import shutil
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import compare
from resight.training.augmentations import paste_pixels

SHARED_OUTLINE_RGB = (255, 214, 10)
ALTERED_OUTLINE_RGB = (255, 40, 40)


def decode_image(encoded_image):
    return np.asarray(Image.open(io.BytesIO(encoded_image)), int)


def extract_embedded_images(html):
    payloads = re.findall(r"data:image/\w+;base64,([^\"]+)", html)
    return [decode_image(base64.b64decode(payload)) for payload in payloads]


def find_outline(pixels, colour):
    """Return (left, top, right, bottom) of the `colour` rectangle, as fractions of the image."""
    height, width, _ = pixels.shape
    is_outline = np.abs(pixels - colour).sum(axis=2) < 60
    edge_columns = np.flatnonzero(is_outline.sum(axis=0) > 40)
    edge_rows = np.flatnonzero(is_outline.sum(axis=1) > 40)
    box = np.array([edge_columns.min(), edge_rows.min(), edge_columns.max(), edge_rows.max()])
    return box / (width, height, width, height)


def render_montage_frame(time):
    """Render four 2-second excerpts: video 1, an unindexed video, video 2 at 2x, and video 3."""
    if time < 2:
        return make_frame_renderer(1)(time + 6)
    if time < 4:
        return make_frame_renderer(50)(time)
    if time < 6:
        return make_frame_renderer(2)(3 + 2 * (time - 4))
    return make_frame_renderer(3)(time + 4.5)


def make_timecode_setter(timecode):
    return lambda stream: stream.container.metadata.update(timecode=timecode)


@pytest.mark.slow
def test_directory_query_writes_one_csv_and_one_report(run_cli, library, archive, tmp_path):
    query_directory = tmp_path / "=in"  # a spreadsheet would evaluate a leading "=" as a formula
    for seed in range(3):
        save_image(
            query_directory / f"{seed}-mirror.JPG", generate_image(seed)[:, ::-1], format="JPEG"
        )
        save_image(query_directory / f"deep/{seed}-crop.png", generate_image(seed)[40:, 60:])
    save_video(query_directory / "cut.mp4", lambda time: make_frame_renderer(2)(4 + 2 * time), 3)
    save_image(query_directory / "new.jpg", generate_image(70))
    save_image(query_directory / "é, new.jpg", generate_image(71))
    invalid_files = {"empty.jpg": b"", "text.mp4": b"words", "cut.png": b"\x89PNG\r\n"}
    for name, content in invalid_files.items():
        (query_directory / name).write_bytes(content)
    options = "--library", library.path, "--verdict", "copy", "--csv", "--html", "r.html"

    lines = run_cli("search", "=in", *options).stdout.splitlines()

    records = {os.path.relpath(row["query"], query_directory): row for row in csv.DictReader(lines)}
    assert len(records) == len(lines) - 1 == 12
    assert not any(cell.startswith("=") for row in records.values() for cell in row.values())
    for seed in range(3):
        mirror_row = records[f"{seed}-mirror.JPG"]
        crop_row = records[f"deep/{seed}-crop.png"]
        assert mirror_row["file"] == crop_row["file"] == str(archive / f"photos/{seed}.jpg")
        assert (mirror_row["changes"], crop_row["changes"]) == ("mirrored", "cropped")
    timing_columns = "query_start", "query_end", "match_start", "match_end", "speed"
    timing = [float(records["cut.mp4"][column]) for column in timing_columns]
    assert timing == pytest.approx([0, 3, 4, 10, 2], abs=0.3)
    assert records["new.jpg"]["verdict"] == records["é, new.jpg"]["verdict"] == "no match"
    assert records["empty.jpg"]["verdict"] == "error"
    assert records["empty.jpg"]["error"] == "empty file"
    html = (tmp_path / "r.html").read_text()
    assert html.count("<section") == 12
    assert html.count("Not searched") == 3
    assert html.count("No match.") == 2


@pytest.mark.slow
def test_empty_directory_and_out_of_bounds_box_fail_only_their_queries(
    library, photo_directory, tmp_path
):
    save_image(photo_directory / "small.png", generate_image(1)[:50, :50])
    empty_directory = tmp_path / "none"
    empty_directory.mkdir()

    results = library.search_many([empty_directory, photo_directory], box=(99, 99, 200, 200), top=1)

    directory_error, *valid_query_errors, box_error = [result.error for result in results]
    assert directory_error.startswith("a directory with")
    assert valid_query_errors == [None, None, None]
    assert box_error.startswith("the box must")


def test_timeline_has_the_frame_rate_and_timecode_of_each_source(run_cli, empty_library, tmp_path):
    otio = pytest.importorskip("opentimelineio", reason="requires the extra `timeline`")
    directory = tmp_path / "m"
    ntsc_rate = Fraction(30000, 1001)
    save_video(
        directory / "a #1.mov",
        make_frame_renderer(1),
        9,
        fps=25,
        configure_stream=make_timecode_setter("01:00:00:05"),
    )
    save_video(directory / "b.mp4", make_frame_renderer(2), 9)
    save_video(
        directory / "c.mov",
        make_frame_renderer(3),
        0,
        fps=ntsc_rate,
        times=np.arange(14 * 30) / float(ntsc_rate),
        configure_stream=make_timecode_setter("10:00:00;00"),
    )
    save_video(directory / "q.mp4", render_montage_frame, 8)
    empty_library.index(directory)
    options = (
        "--library",
        empty_library.path,
        "--top",
        1,
        "--timeline",
        "t.otio",
        "--html",
        "r.html",
    )

    output = run_cli("search", "m/q.mp4", *options).stdout

    assert re.search(r"0:02\.\d-0:04\.\d +no source found", output)
    assert "no source found" in (tmp_path / "r.html").read_text()
    [track] = otio.adapters.read_from_file(str(tmp_path / "t.otio")).tracks
    assert [type(item).__name__ for item in track] == ["Clip", "Gap", "Clip", "Clip"]
    expected = [("a #1.mov", 25, 0, 6), ("b.mp4", 12, 4, 3), ("c.mov", float(ntsc_rate), 6, 10.5)]
    clips = list(track.find_clips())
    for clip, (name, frame_rate, query_start, source_start) in zip(clips, expected, strict=True):
        assert clip.media_reference.target_url == (directory / name).as_uri()
        source_offset = clip.source_range.start_time - clip.available_range().start_time
        assert source_offset.rate == pytest.approx(frame_rate)
        times = clip.range_in_parent().start_time, source_offset, clip.duration()
        seconds = [time.to_seconds() for time in times]
        assert seconds == pytest.approx([query_start, source_start, 2], abs=0.25)
    assert clips[0].available_range().start_time.to_timecode() == "01:00:00:05"
    assert clips[2].available_range().start_time.to_timecode() == "10:00:00;00"
    assert clips[1].effects[0].time_scalar == pytest.approx(2, abs=0.1)


@pytest.mark.slow
def test_timeline_lists_both_side_by_side_sources_but_no_duplicate(
    writable_library, archive, tmp_path
):
    writable_library.index(shutil.copyfile(archive / "films/1.mp4", tmp_path / "twin.mp4"))
    query = save_video(
        tmp_path / "q.mp4",
        lambda time: np.hstack([make_frame_renderer(1)(time), make_frame_renderer(2)(time + 6)]),
        3,
    )

    timeline = writable_library.search(query).timeline

    assert sorted(round(origin.match.start) for origin in timeline) == [0, 6]


@pytest.mark.slow
def test_report_shows_aligned_original_frames_with_crop_and_alteration_outlines(
    run_cli, library, tmp_path
):
    def render_edited_frame(time):
        frame = make_frame_renderer(1)(time + 6.5)[36:, 64:].copy()
        return paste_pixels(frame, generate_image(9, 64, 48), 160, 72) if time > 1 else frame

    save_video(tmp_path / "q.mp4", render_edited_frame, 2.5)

    run_cli("search", "q.mp4", "--kind", "video", "--library", library.path, "--html", "r.html")

    matches_html, _, similar_html = (tmp_path / "r.html").read_text().partition("<details>")
    images = extract_embedded_images(matches_html)
    assert all(image.shape[1] == 720 for image in images)
    assert all(image.shape[1] < 400 for image in extract_embedded_images(similar_html))

    query_image, match_image = images[:2]
    crop_box = find_outline(match_image, SHARED_OUTLINE_RGB)
    # The camera pans, so the tolerance allows an alignment error of up to two frames.
    assert crop_box == pytest.approx([0.2, 0.2, 1, 1], abs=0.06)
    height, width, _ = query_image.shape
    pixel_box = tuple(crop_box * (720, 405, 720, 405))
    crop = Image.fromarray(match_image.astype(np.uint8)).crop(pixel_box).resize((width, height))
    assert np.abs(query_image - crop)[20:180, 20:400].mean() < 10

    copy_html = matches_html.split('<div class="match">')[1]
    altered_box = find_outline(extract_embedded_images(copy_html)[-2], ALTERED_OUTLINE_RGB)
    assert altered_box == pytest.approx([0.625, 0.5, 0.875, 0.833], abs=0.05)


def test_report_outlines_the_box_and_omits_no_match_when_unverified(
    run_cli, library, archive, tmp_path
):
    report_path = tmp_path / "r.html"
    arguments = archive / "photos/7.jpg", "--library", library.path, "--top", 1, "--html", "r.html"

    run_cli("search", *arguments, "--box", "120,90,240,180")
    html = report_path.read_text()
    assert "the object in box 120,90,240,180" in html
    assert "Box(" not in html
    for image in extract_embedded_images(html)[:2]:
        outline = find_outline(image, SHARED_OUTLINE_RGB)
        assert outline == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.05)

    run_cli("search", *arguments, "--no-verify")
    assert "No match" not in report_path.read_text()


def test_compare_renders_video_frames_in_colour(archive, tmp_path):
    query = save_video(tmp_path / "q.mp4", lambda time: make_frame_renderer(2)(time + 6.5), 2)

    image = decode_image(compare(query, archive / "films/2.mp4").picture)

    first_frame = image[32:437, 32:752]
    second_frame = image[32:437, 784:1504]
    assert np.ptp(first_frame, axis=2).mean() > 15
    assert np.abs(first_frame - second_frame).mean() < 5


def test_search_prints_matches_before_three_similar_files(run_cli, library, tmp_path):
    save_image(tmp_path / "q.jpg", generate_image(4)[30:])

    output = run_cli("search", "q.jpg", "--library", library.path).stdout

    matches_text, _, similar_text = output.partition("  Most similar files (not matches):\n")
    assert "copy" in matches_text
    assert "similar" not in matches_text
    assert len(similar_text.splitlines()) == 3
