"""Paths in HTML reports are relative labels, which reveal no parent directory."""

import os
import shutil
from pathlib import Path

import pytest
from synthetic import generate_image, save_image

from resight.reports.path_labels import PathLabeler, label_by_name

pytestmark = pytest.mark.usefixtures("single_core")


def test_reports_contain_no_absolute_path(run_cli, empty_library, tmp_path):
    directory = tmp_path / "private client" / "photos"
    original = save_image(directory / "2020/a.jpg", generate_image(1))
    (directory / "2021").mkdir()
    identical_copy = shutil.copyfile(original, directory / "2021/a.jpg")
    missing_copy = shutil.copyfile(original, directory / "2021/missing.jpg")
    empty_library.index(directory)
    missing_copy.unlink()
    queries = [
        save_image(directory.parent / name / "q.png", generate_image(1)) for name in ("x", "y")
    ]
    unreadable_query = directory.parent / "invalid.jpg"
    unreadable_query.write_text("text")
    library_option = "--library", empty_library.path

    for arguments, expected_labels in [
        (
            ["search", *queries, unreadable_query, "--folder", original.parent, *library_option],
            [">x/q.png<", ">y/q.png<", ">invalid.jpg<", ">2020/a.jpg<", "below 2020"],
        ),
        (["compare", original, identical_copy], [">2020/a.jpg ", ">2021/a.jpg "]),
        (["duplicates", *library_option], [">2020/a.jpg<", ">2021/a.jpg<", ">2021/missing.jpg:"]),
        (["duplicates", "--against", queries[0].parent, *library_option], ["x/q.png<"]),
    ]:
        run_cli(*arguments, "--html", "report.html")
        report = (tmp_path / "report.html").read_text("utf-8")
        assert tmp_path.name not in report and "private client" not in report
        for label in expected_labels:
            assert label.replace("/", os.sep) in report


@pytest.mark.posix
@pytest.mark.parametrize(
    "expected_labels",
    [
        {"/users/name/photos/a.jpg": "a.jpg", "/users/name/photos/b/a.jpg": "b/a.jpg"},
        {"/users/name/photos/a.jpg": "photos/a.jpg", "/mnt/disk/clips/a.jpg": "clips/a.jpg"},
        {"/mnt/disk/photos/a.jpg": "photos/a.jpg", "/srv/photos/a.jpg": "photos (2)/a.jpg"},
        {"/users/name/a.jpg": "~/a.jpg", "/users/other/clips/a.jpg": "clips/a.jpg"},
        {"/a.jpg": "a.jpg", "/users/name/photos/b.jpg": "b.jpg"},
    ],
)
def test_labels_omit_the_directories_above_each_root(expected_labels, monkeypatch):
    monkeypatch.setenv("HOME", "/users/name")
    labeler = PathLabeler(map(Path, expected_labels))
    assert {path: labeler.get_label(Path(path)) for path in expected_labels} == expected_labels


def test_a_known_directory_is_the_root(tmp_path):
    path = tmp_path / "2020/trip/a.jpg"
    assert PathLabeler([path], [tmp_path]).get_label(path) == str(Path("2020/trip/a.jpg"))


@pytest.mark.posix
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sidecar /my data/photos/b/a.xmp differs", "sidecar b/a.xmp differs"),
        ("inside /my data/photos, a bundle", "inside photos, a bundle"),
        ("cannot open '/my queries/q.jpg'", "cannot open 'q.jpg'"),
        ("cannot open /var/tmp/x.bin", "cannot open x.bin"),
        (r"tag Source: C:\Users\name\a.psd", "tag Source: a.psd"),
        ("1/30 s, moov/udta/meta, http://ns.example/a/b", None),
    ],
)
def test_absolute_paths_are_removed_from_causes(text, expected):
    labeler = PathLabeler([Path("/my data/photos/a.jpg")])
    assert labeler.redact_text(text, Path("/my queries/q.jpg")) == (expected or text)


def test_queries_with_the_same_name_and_directory_name_are_numbered(tmp_path):
    paths = [tmp_path / name for name in ("a/x/q.jpg", "b/x/q.jpg", "b/x/other.jpg")]
    labels = [label.replace(os.sep, "/") for label in label_by_name(paths).values()]
    assert labels == ["x/q.jpg", "x/q.jpg (2)", "other.jpg"]
