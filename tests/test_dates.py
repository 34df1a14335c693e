"""Tests for reading capture dates from metadata and filtering by them."""

import os

import pytest
from PIL import ExifTags, Image
from synthetic import generate_image, make_frame_renderer, remux_video, save_image, save_video

from resight.media.opening import open_media

ORIGINAL_TAG = ExifTags.Base.DateTimeOriginal
DIGITIZED_TAG = ExifTags.Base.DateTimeDigitized


@pytest.mark.parametrize(
    ("exif_tags", "xmp"),
    [
        ({ORIGINAL_TAG: "2019:04:30 10:20:30", DIGITIZED_TAG: "2024:01:01 00:00:00"}, ""),
        ({DIGITIZED_TAG: "2019:04:30 10:20:30"}, ""),
        ({ORIGINAL_TAG: "0000:00:00 00:00:00", DIGITIZED_TAG: "2019:04:30 10:20:30"}, ""),
        ({}, '<a exif:DateTimeOriginal="2019-04-30T10:20:30.25+02:00"/>'),
        ({}, "<xmp:CreateDate>2019-04-30T10:20:30Z</xmp:CreateDate>"),
        (
            {DIGITIZED_TAG: "2024:01:01 00:00:00"},
            "<a photoshop:DateCreated='2019-04-30T10:20:30'/>",
        ),
    ],
)
def test_image_capture_date_is_read_from_exif_or_xmp(tmp_path, exif_tags, xmp):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = exif_tags
    path = save_image(tmp_path / "a.jpg", generate_image(1), exif=exif, xmp=xmp.encode())

    with open_media(path) as source:
        list(source.iter_frames())
        assert source.captured == "2019-04-30T10:20:30"


def test_utc_video_date_is_filtered_in_local_time(run_cli, tmp_path):
    undated_video = save_video(tmp_path / "undated.mp4", make_frame_renderer(1), 2)
    remux_video(
        undated_video, tmp_path / "dated.mp4", tags={"creation_time": "2019-12-31T20:00:00Z"}
    )
    tokyo_environment = os.environ | {"TZ": "JST-9"}
    run_cli("index", "dated.mp4")
    expected_dates_by_year = {"2019": [], "2020": ["2020-01-01T05:00:00+09:00"]}

    for year, expected_dates in expected_dates_by_year.items():
        options = "--since", year, "--until", year, "--no-verify", "--json"
        [result] = run_cli("search", undated_video, *options, env=tokyo_environment).json
        assert [match["captured"] for match in result["matches"]] == expected_dates


def test_matroska_recording_date_has_priority_over_the_muxing_time(tmp_path):
    undated_video = save_video(tmp_path / "undated.mp4", make_frame_renderer(1), 1)
    tags = {"DATE_RECORDED": "2019-04-30 10:20:30.5", "creation_time": "2024-01-01T00:00:00Z"}

    with open_media(remux_video(undated_video, tmp_path / "dated.mkv", tags=tags)) as source:
        assert source.captured == "2019-04-30T10:20:30"
