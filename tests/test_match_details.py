"""Matches, comparisons and versions state only what holds for each segment and each file."""

import json

import cv2
import numpy as np
import pytest
from camera_raw import save_dng
from PIL import ExifTags, Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import Box, Match, SharedRegion, compare, rows
from resight.records import to_json_value
from resight.reports.summaries import format_match_location

pytestmark = pytest.mark.usefixtures("single_core")


def render_two_shots(time):
    """Render 2 unedited seconds of video 1, then 2 later seconds that are cropped and mirrored."""
    if time < 2:
        return make_frame_renderer(1)(time)
    return cv2.resize(make_frame_renderer(1)(time + 7)[36:, 64:][:, ::-1], (320, 180))


def get_differences(library, directory):
    """Return the differences of the second of two versions in `directory`, by its name."""
    library.index(directory)
    [family] = library.duplicates().versions
    _, member = family.members
    return {member.path.name: member.differences}


def test_each_segment_has_its_own_changes_transform_and_overlay(library, tmp_path):
    match = library.search(save_video(tmp_path / "q.mp4", render_two_shots, 4))[0]

    unedited, edited = match.segments
    assert (unedited.changes, edited.changes) == ((), ("mirrored", "cropped"))
    assert set(match.changes) == {"mirrored", "cropped", "removed"}
    for segment, scales in ((unedited, (1, 1)), (edited, (-0.8, 0.8))):
        assert segment.query.contains_time(segment.overlay.query)
        corners = np.array([segment.overlay.in_query])
        transform = np.array(to_json_value(segment)["transform"])
        projected = cv2.perspectiveTransform(corners, transform)[0]
        assert projected == pytest.approx(np.array(segment.overlay.in_match), abs=0.5)
        assert transform.diagonal()[:2] == pytest.approx(scales, abs=0.03)
    first_row, second_row = rows([match])
    assert (first_row["changes"], second_row["changes"]) == ("removed", "mirrored cropped removed")
    assert json.loads(second_row["transform"]) == to_json_value(edited)["transform"]
    description = format_match_location(match)
    assert description.index("[unedited]") < description.index("[mirrored, cropped]; removed")


def test_only_a_copy_has_a_speed_and_a_shared_fraction(library, run_cli, tmp_path):
    retimed = save_video(tmp_path / "q.mp4", lambda time: make_frame_renderer(2)(2 * time), 3)
    unverified_match = library.search(retimed, verify=False)[0]
    assert {segment.speed for segment in unverified_match.segments} == {None}
    assert {row["speed"] for row in rows([unverified_match])} == {None}

    # Episodes that share only their title sequence are related.
    for seed in (8, 9):
        save_video(
            tmp_path / f"{seed}.mp4",
            lambda time, seed=seed: make_frame_renderer(7 if time < 2 else seed)(time),
            5,
        )
    comparison = compare(tmp_path / "8.mp4", tmp_path / "9.mp4")
    assert (comparison.verdict, comparison.covered) == ("related", (0, 0))
    assert {segment.speed for segment in comparison.segments} == {None}
    output = run_cli("compare", "8.mp4", "9.mp4").stdout
    assert "resembles" in output
    assert "Shared" not in output


def test_static_video_is_not_both_a_version_and_a_part(empty_library, tmp_path):
    still = generate_image(3, 320, 180)
    for name, quality in (("a.mp4", "16"), ("b.mp4", "23")):
        path = save_video(
            tmp_path / "m" / name, lambda _: still, 90, fps=1, options={"crf": quality}
        )
    empty_library.index(tmp_path / "m")
    empty_library.keep_both(path.with_name("a.mp4"), path)

    duplicates = empty_library.duplicates()

    assert (len(duplicates.versions), duplicates.partial) == (1, [])


def test_comparison_of_related_photos_locates_their_differences(real_data_directory):
    directory = real_data_directory / "cases/invoice-scans"

    comparison = compare(directory / "quarter1.jpg", directory / "quarter3.jpg")

    assert comparison.verdict == "related"
    centres = [
        (x + width / 2, y + height / 2)
        for x, y, width, height in (alteration.box for alteration in comparison.alterations)
    ]
    amount_count = sum(x > 950 and 520 < y < 950 for x, y in centres)
    header_count = sum(x < 500 and 280 < y < 380 for x, y in centres)
    assert amount_count >= 5
    assert header_count >= 1
    assert amount_count + header_count == len(centres)


def test_shared_region_is_in_every_text_output(tmp_path):
    region = SharedRegion(Box(1, 2, 30, 40), Box(5, 6, 70, 80))
    match = Match(1, tmp_path / "a.jpg", "image", 0.6, "related", region=region)

    [row] = rows([match])

    assert (row["query_region"], row["match_region"]) == ("1 2 30 40", "5 6 70 80")
    assert to_json_value(match)["region"] == {
        "in_query": [1, 2, 30, 40],
        "in_match": [5, 6, 70, 80],
    }
    assert format_match_location(match) == "shares only box 5,6,70,80 (query box 1,2,30,40)"


def test_darker_version_is_not_cropped_and_has_another_capture_date(empty_library, tmp_path):
    for second, (name, gain) in enumerate((("bright.jpg", 1.0), ("dark.jpg", 0.6))):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
            f"2020:01:01 00:00:0{second}"
        )
        pixels = (gain * generate_image(4)).astype(np.uint8)
        save_image(tmp_path / "m" / name, pixels, exif=exif, quality=90)

    [differences] = get_differences(empty_library, tmp_path / "m").values()

    assert "differs in capture date" in differences
    assert not {"cropped", "has capture date"} & set(differences)


def test_real_exposures_are_not_cropped_versions(empty_library, real_data_directory):
    empty_library.index(real_data_directory / "cases/exposure-bracket")

    families = empty_library.duplicates().versions

    differences = {
        text for family in families for member in family.members for text in member.differences
    }
    assert differences & {"darker", "brighter"}
    assert "cropped" not in differences


def test_raw_files_with_one_preview_are_compared_by_their_sensor_data(empty_library, tmp_path):
    first_pixels, second_pixels = generate_image(2, 960, 720), generate_image(1, 960, 720)
    export = save_image(tmp_path / "m/b.jpg", second_pixels, quality=90)
    first = save_dng(tmp_path / "m/a.dng", first_pixels)
    second = save_dng(tmp_path / "m/b.dng", second_pixels, preview_pixels=first_pixels)
    empty_library.index(tmp_path / "m")

    duplicates = empty_library.duplicates()

    assert duplicates.groups == []
    assert [set(family.files) for family in duplicates.versions] == [{second, export}]
    assert compare(first, second).verdict != "copy"


def test_similar_raw_files_have_the_same_preview_not_the_same_pixels(empty_library, tmp_path):
    (tmp_path / "m").mkdir()
    later_frame = cv2.circle(generate_image(1).copy(), (99, 99), 20, (255, 255, 255), cv2.FILLED)
    save_dng(tmp_path / "m/a.dng", generate_image(1))
    save_dng(tmp_path / "m/b.dng", later_frame, preview_pixels=generate_image(1))

    [differences] = get_differences(empty_library, tmp_path / "m").values()

    assert differences == ("the same preview", "differs in RAW data")
