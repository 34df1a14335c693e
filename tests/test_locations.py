"""Which directories may hold a keeper, and which files must stay where they are."""

import gzip
import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from synthetic import generate_image, make_frame_renderer, save_image

from resight import Library
from resight.media.letterbox import Picture
from resight.records import Box
from resight.redundancy.frame_sequences import IndexedContent
from resight.redundancy.locations import LocationClassifier

pytestmark = pytest.mark.usefixtures("single_core")


def create_classifier(*paths):
    """Return a classifier for a collection of `paths`, which are created empty."""
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return LocationClassifier(dict.fromkeys(paths, IndexedContent("", False, None)))


def classify(root, name):
    """Return whether `root / name` is live and why it is retained, beside an ordinary file."""
    path, ordinary_path = root / name, root / "Album/b.jpg"
    classifier = create_classifier(path, ordinary_path)
    assert classifier.is_live_location(ordinary_path)
    assert classifier.find_retention_reason(ordinary_path) is None
    return classifier.is_live_location(path), classifier.find_retention_reason(path)


def write_file(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def list_spare_files(library, directory):
    library.index(directory)
    return sorted(path for group in library.duplicates().groups for path in group.files[1:])


@pytest.mark.parametrize(
    ("directory", "expected_reason"),
    [
        (".snapshots/1", "snapshot"),
        ("@GMT-2024.01.01-00.00.00", "snapshot"),
        ("daily.0/home", "snapshot"),
        (".dropbox.cache", "directory .dropbox.cache"),
        (".unheard-of/x", "hidden"),
        ("App/GPUCache", "cache"),
        ("Photos.lrlibrary/originals/2019", "bundle Photos.lrlibrary"),
        ("Work.cocatalog/Originals", "bundle"),
        ("Viewer.app/Contents/Resources", "bundle"),
        ("Talk.key/Data", "bundle"),
        ("TALK.KEY/Data", "bundle"),
        ("My film.unheardof/Media", "bundle"),
    ],
)
def test_managed_directory_is_neither_kept_nor_emptied(tmp_path, directory, expected_reason):
    is_live, reason = classify(tmp_path, f"{directory}/a.jpg")
    assert not is_live and expected_reason in reason


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55"),
        ("Info.plist", b"bplist00"),
        ("metadata.db", b""),
        ("manifest.json", b"{}"),
        ("Edit.prproj", b""),
    ],
)
def test_marker_file_protects_everything_below_it(tmp_path, name, contents):
    write_file(tmp_path / "Things" / name, contents)
    is_live, reason = classify(tmp_path, "Things/2019/05/a.jpg")
    assert not is_live and "Things" in reason


def test_database_is_recognised_by_signature_even_above_the_collection(tmp_path):
    with closing(sqlite3.connect(tmp_path / "assets.unheardof")) as connection:
        connection.execute("CREATE TABLE assets (path)")
    path = tmp_path / "originals/a.jpg"
    assert "assets.unheardof" in create_classifier(path).find_retention_reason(path)


def test_home_directory_is_not_a_bundle_or_library(tmp_path, monkeypatch):
    home = tmp_path / "first.last"
    write_file(home / "notes.db", b"")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    assert classify(home, "Pictures/a.jpg") == (True, None)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("cut.unheardof", b'<?xml version="1.0"?><clip><src>My media/a.jpg</src></clip>'),
        ("cut.unheardof", gzip.compress(b'<set><file path="My media\\A.JPG"/></set>', mtime=0)),
        ("labels.json", b'{"images": [{"file": "My media\\/a.jpg"}]}'),
        ("index.html", b'<a href="My%20media/a.jpg" title="My media/other.jpg">My media/other.jpg'),
    ],
    ids=["XML", "compressed XML", "JSON", "HTML link"],
)
def test_file_that_a_document_refers_to_is_retained(tmp_path, name, contents):
    write_file(tmp_path / name, contents)
    assert classify(tmp_path, "My media/a.jpg") == (True, f"{name} refers to it")
    assert classify(tmp_path, "My media/other.jpg") == (True, None)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        (".picasa.ini", b"[my photo.jpg]\r\nstar=yes\r\n"),
        ("descript.ion", b'"My photo.jpg" The only caption'),
        ("labels.csv", b"file,label\nMy photo.jpg,cat\n"),
        ("album.json", b'{"My photo.jpg": "The only caption"}'),
        ("album.xml", b"<file><![CDATA[My photo.jpg]]></file>"),
    ],
)
def test_file_that_a_neighbouring_list_names_is_retained(tmp_path, name, contents):
    write_file(tmp_path / "Trip" / name, contents)
    assert classify(tmp_path, "Trip/My photo.jpg") == (True, f"{name} refers to it")
    assert classify(tmp_path, "Trip/other.jpg") == (True, None)


@pytest.mark.parametrize(
    ("name", "template"),
    [("a.xml", b"<a>%sTrip/a.jpg</a>"), ("a.json", b'[%s"Trip/a.jpg"]'), ("Trip/b", b"%s\na.jpg")],
)
def test_reference_across_a_block_boundary_after_17_megabytes_is_found(tmp_path, name, template):
    padding = b" " * ((17 << 20) - 5)
    write_file(tmp_path / name, template % padding)
    assert classify(tmp_path, "Trip/a.jpg") == (True, f"{Path(name).name} refers to it")


@pytest.mark.parametrize("name", ["output.txt", "Trip/output.txt"])
def test_name_within_a_line_of_a_report_or_log_is_no_reference(tmp_path, name):
    write_file(tmp_path / name, b"keep a.jpg\n  a.jpg\n1,spare,a.jpg\nTrip/a.jpg\n")
    assert classify(tmp_path, "Trip/a.jpg") == (True, None)


@pytest.mark.parametrize(
    ("directory", "contents"),
    [("page-Dateien", b""), ("page_files", b""), ("my assets", b"<img src='my%20assets/z.png?1'>")],
)
def test_assets_of_a_saved_page_are_retained(tmp_path, directory, contents):
    write_file(tmp_path / "page.html", contents)
    expected = False, "it is a part of the web page page.html"
    assert classify(tmp_path, f"{directory}/a.jpg") == expected


@pytest.mark.parametrize("name", ["#recycle/a.jpg", "Trash/a.jpg", "tmp/a.jpg", "x/.a.jpg"])
def test_file_in_trash_may_be_moved_but_is_no_keeper(tmp_path, name):
    assert classify(tmp_path, name) == (False, None)


@pytest.mark.parametrize(
    "directory",
    ["2021.04.30", "Mr. Smith", "St.Petersburg", "v1.2", "Photos.old", "my_files", "Geocache"],
)
def test_ordinary_directory_names(tmp_path, directory):
    assert classify(tmp_path, f"{directory}/a.jpg") == (True, None)


def test_harmless_files_do_not_protect_a_directory(tmp_path):
    path = tmp_path / "Trip/a.jpg"
    for name, contents in {
        "Thumbs.db": b"\xd0\xcf\x11\xe0",
        ".DS_Store": b"\0\0\0\1Bud1",
        "a.AAE": b"<?xml?><plist></plist>",
        "a.jpg.json": b'{"title": "a.jpg"}',
        "report.json": b'{"keep": "%s", "copy": "/b.jpg"}' % os.fsencode(path.as_posix()),
        "itinerary.pdf": b"%PDF-1.7",
        "malformed.html": b"<p>&#" + b"9" * 5000 + b";</p>",
        "truncated.gz": b"\x1f\x8b\x08",
    }.items():
        write_file(path.with_name(name), contents)
    with Library(path.parent) as library:
        library.index(save_image(path, generate_image(1, 64, 48)))
    assert classify(tmp_path, "Trip/a.jpg") == (True, None)


def test_collection_below_a_hidden_or_cache_directory_is_ordinary(tmp_path):
    assert classify(tmp_path / ".local/cache/tmp", "Backup/a.jpg") == (True, None)


@pytest.mark.posix
def test_link_into_a_bundle_is_classified_by_its_target(tmp_path):
    (tmp_path / "Photos.lrlibrary").mkdir()
    (tmp_path / "Originals").symlink_to(tmp_path / "Photos.lrlibrary")
    assert classify(tmp_path, "Originals/a.jpg") == (False, "it is in the bundle Photos.lrlibrary")


def test_each_directory_is_listed_once(tmp_path, monkeypatch):
    paths = [tmp_path / f"{index % 3}/IMG_{index:04}.jpg" for index in range(60)]
    classifier, scandir, listed = create_classifier(*paths), os.scandir, []
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(Path(path)) or scandir(path))
    for path in paths:
        assert classifier.is_live_location(path) and not classifier.find_retention_reason(path)
    assert len(listed) == len(set(listed)) == len(paths[0].parents) + 2


def test_live_file_is_kept_over_a_shorter_path_in_a_hidden_directory(empty_library, tmp_path):
    keeper = save_image(tmp_path / "m/Our wedding/a.jpg", generate_image(1))
    for name in (".x/a.jpg", "T.key/a.jpg", "Our wedding/a copy.jpg"):
        write_file(tmp_path / "m" / name, keeper.read_bytes())
    assert list_spare_files(empty_library, tmp_path / "m") == [keeper.with_name("a copy.jpg")]


@pytest.mark.parametrize(
    ("pattern", "frame_count"),
    [("frame{}.png", 3), ("shot.{:04}.beauty.jpg", 6), ("{}.jpg", 10), ("IMG_{:04}.JPG", 24)],
)
def test_held_frames_of_a_sequence_are_retained(empty_library, tmp_path, pattern, frame_count):
    render_frame = make_frame_renderer(1, shot_seconds=30)
    for index in range(frame_count):
        save_image(tmp_path / "m" / pattern.format(index + 1), render_frame(index // 2 / 12))
    assert list_spare_files(empty_library, tmp_path / "m") == []


@pytest.mark.parametrize("pattern", ["IMG_{:04}.jpg", "Holiday {:03}.jpg"])
def test_backup_of_numbered_photos_is_spare(empty_library, tmp_path, pattern):
    for index in range(1, 7):
        save_image(tmp_path / "m/A" / pattern.format(index), generate_image(index, 160, 120))
    backup = shutil.copytree(tmp_path / "m/A", tmp_path / "m/Backup")
    assert list_spare_files(empty_library, tmp_path / "m") == sorted(backup.iterdir())


def test_numbered_copies_of_one_file_are_spare(empty_library, tmp_path):
    paths = [
        save_image(tmp_path / f"m/copy_{index:02}.jpg", generate_image(1)) for index in range(5)
    ]
    assert list_spare_files(empty_library, tmp_path / "m") == paths[1:]


def test_only_the_thumbnails_of_the_queried_run_are_loaded(tmp_path):
    picture = Picture(0, generate_image(1), Box(0, 0, 1, 1))
    loaded_numbers = []

    def load_thumbnail(number):
        loaded_numbers.append(number)
        return picture

    contents = {
        tmp_path / f"{number:04}.png": IndexedContent(
            str(number), True, partial(load_thumbnail, number)
        )
        for number in (*range(1, 6), *range(11, 16))
    }
    classifier = LocationClassifier(contents)
    assert "sequence" in classifier.find_retention_reason(tmp_path / "0002.png")
    assert set(loaded_numbers) == {1, 2, 3, 4, 5}
    load_count = len(loaded_numbers)
    assert "sequence" in classifier.find_retention_reason(tmp_path / "0003.png")
    assert len(loaded_numbers) == load_count
