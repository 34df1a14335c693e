"""Sidecars, extended attributes and Live Photo pairs: what retains a file, and what moves."""

import os
import shutil
import struct
import sys

import pytest
from PIL import Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight.cleanup.metadata_check import MoveVerifier
from resight.files.external_metadata import ExternalMetadataReader
from resight.files.sidecars import DirectoryIndex

pytestmark = pytest.mark.usefixtures("single_core")

LONG_STEM = "Screenshot_2021-04-30-18-22-51-123_com.example.app"


def create_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except AttributeError, OSError:
        pytest.skip("needs os.setxattr and a file system with user attributes")


def encode_apple_double(attributes):
    """Return an AppleDouble file in the layout that macOS writes, with no resource fork."""
    names = [name.encode() + b"\0" for name in attributes]
    entry_sizes = [(11 + len(name) + 3) // 4 * 4 for name in names]
    values_offset = 120 + sum(entry_sizes)
    entries = values = b""
    for name, size, value in zip(names, entry_sizes, attributes.values(), strict=True):
        entry = struct.pack(">IIHB", values_offset + len(values), len(value), 0, len(name)) + name
        entries += entry.ljust(size, b"\0")
        values += value
    total_size = values_offset + len(values)
    header = struct.pack(">II16sH", 0x51607, 0x20000, b"Mac OS X".ljust(16), 2)
    header += struct.pack(">6I", 9, 50, total_size - 50, 2, total_size, 0) + bytes(34)
    header += struct.pack(
        ">4s4I14xH", b"ATTR", 0, total_size, values_offset, len(values), len(names)
    )
    return header + entries + values


def count_calls(function):
    """Return the number of Python and C function calls that `function()` makes."""
    call_count = 0

    def record_event(frame, event, argument):
        nonlocal call_count
        call_count += event in ("call", "c_call")

    sys.setprofile(record_event)
    try:
        function()
    finally:
        sys.setprofile(None)
    return call_count


@pytest.fixture
def root(tmp_path):
    return tmp_path / "media"


@pytest.fixture
def photo(tmp_path):
    return save_image(tmp_path / "source.jpg", generate_image(1), quality=92).read_bytes()


@pytest.fixture
def video(tmp_path):
    return save_video(tmp_path / "source.mov", make_frame_renderer(5), 1).read_bytes()


@pytest.fixture
def find_duplicates(empty_library, root):
    """Return a function that gives the keeper of each spare file, and each retained difference."""

    def get_name(path):
        return path.relative_to(root).as_posix()

    def find_keepers_and_differences():
        empty_library.index(root)
        duplicates = empty_library.duplicates()
        keepers = {
            get_name(path): get_name(group.keep)
            for group in duplicates.groups
            for path in group.files[1:]
        }
        differences = {
            get_name(member.path): member.differences
            for family in duplicates.versions
            for member in family.members
        }
        return keepers, differences

    return find_keepers_and_differences


@pytest.fixture
def clean(empty_library, root, tmp_path):
    """Return a function that runs `clean` and gives the names of the files that it moved."""

    def list_files():
        return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}

    def run_clean():
        empty_library.index(root)
        initial_files = list_files()
        assert empty_library.clean(tmp_path / "output", move=True).left == []
        return initial_files - list_files()

    return run_clean


@pytest.mark.parametrize(
    ("name", "other_names", "exclusive_names", "shared_names"),
    [
        ("a.jpg", ["ab.xmp", "a1.xmp"], ["a.XMP", "a.jpg.json", "a.en.srt", "a.jpg.new"], []),
        ("a.jpg", ["a.png", "a.png.xmp"], ["a.jpg.xmp"], ["a.xmp"]),
        ("a.jpg", ["a.2.jpg", "a.2.xmp", "a (2).jpg", "a (2).xmp"], [], []),
        ("a.jpg", [], [], ["a_01.jpg.xmp", "a.new", "a.jpg(1).json"]),
        ("a.jpg", ["a(1).jpg", "a.jpg(1).json", "a.jpg.supplemental-metadata(1).json"], [], []),
        ("a(1).jpg", ["a.jpg", "a.jpg.json"], ["a.jpg.supplemental-metadata(1).json"], []),
        ("a.jpg", ["a-bearbeitet.jpg"], [], ["a.jpg.json"]),
        (f"{LONG_STEM}.jpg", [], [f"{LONG_STEM[:46]}.json"], []),
        (f"{LONG_STEM}(1).jpg", [f"{LONG_STEM}.jpg"], [f"{LONG_STEM[:46]}(1).json"], []),
        (f"{LONG_STEM}.jpg", [f"{LONG_STEM}2.jpg"], [], [f"{LONG_STEM[:46]}.json"]),
        ("news.jpg", [], [], ["news.ts", "news.srt"]),
        ("thesis.png", [], [], ["thesis.pdf", "thesis.txt"]),
        ("C0001.MP4", ["C00010.XML"], [], ["C0001M01.XML"]),
        ("caf\u00e9.jpg", [], ["cafe\u0301.xmp"], []),
    ],
)
def test_sidecar_ownership(root, name, other_names, exclusive_names, shared_names):
    create_files(root, dict.fromkeys([name, *other_names, *exclusive_names, *shared_names], b""))
    sidecars = DirectoryIndex(root).find_sidecars(name)
    expected = dict.fromkeys(exclusive_names, True) | dict.fromkeys(shared_names, False)
    assert {sidecar.path.name: sidecar.is_exclusive for sidecar in sidecars} == expected


def test_sidecar_lookup_is_linear_in_names_with_a_common_prefix(tmp_path):
    def count_lookup_calls(file_count):
        directory, reader = tmp_path / str(file_count), ExternalMetadataReader()
        names = [f"2021.04.30-IMG_{index:04}.png" for index in range(file_count)]
        create_files(directory, {name + suffix: b"" for name in names for suffix in ("", ".xmp")})

        def read_all():
            for name in names:
                assert len(reader.read_metadata(directory / name).movable_sidecars) == 1

        return count_calls(read_all)

    assert count_lookup_calls(800) < 4.5 * count_lookup_calls(200)


@pytest.mark.parametrize("name", ["a.xmp", "a.jpg.new", "a.new", "._a.jpg", ".comments/a.jpg.xml"])
def test_identical_file_with_sidecar_becomes_keeper(root, photo, clean, name):
    create_files(root, {"a.jpg": photo, "sorted/a.jpg": photo, f"sorted/{name}": b"caption"})
    assert clean() == {"a.jpg"}


def test_identical_files_with_different_sidecars_are_retained(root, photo, find_duplicates):
    create_files(root, {f"{name}/a.jpg": photo for name in "wxyz"})
    create_files(root, {"w/a.xmp": b"1 star", "x/a.xmp": b"5 stars", "y/a.jpg.xmp": b"5 stars"})
    assert find_duplicates() == (
        {"y/a.jpg": "x/a.jpg", "z/a.jpg": "w/a.jpg"},
        {"w/a.jpg": (), "x/a.jpg": ("identical", "differs in the sidecar a.xmp")},
    )


def test_reencode_is_spare_only_while_keeper_has_its_sidecar(root, photo, find_duplicates, clean):
    create_files(root, {"a.jpg": photo, "takeout/b.jpg.json": b"caption"})
    Image.open(root / "a.jpg").save(root / "takeout/b.jpg", quality=50)
    keepers, differences = find_duplicates()
    assert keepers == {}
    assert "has the sidecar b.jpg.json" in differences["takeout/b.jpg"]
    create_files(root, {"a.jpg.supplemental-metadata.json": b"caption"})
    assert clean() == {"takeout/b.jpg", "takeout/b.jpg.json"}


def test_sidecar_that_another_file_can_own_never_moves(root, photo, clean):
    for directory in ("x", "y"):
        contents = {"news.jpg": photo, "news.srt": b"subtitles", "news.ts": b"stream"}
        create_files(root / directory, contents | {"news.jpg.json": b"caption"})
    create_files(root, {"y/news.jpg(1).json": b"another caption"})
    save_image(root / "y/news(1).jpg", generate_image(2))
    assert clean() == {"y/news.jpg", "y/news.jpg.json"}


@pytest.mark.posix
def test_link_to_a_sidecar_does_not_replace_it(root, photo, clean):
    create_files(root, {"a.jpg": photo, "sorted/a.jpg": photo, "sorted/a.xmp": b"caption"})
    (root / "a.xmp").symlink_to(root / "sorted/a.xmp")
    assert clean() == set()


def test_thumbnail_sidecars_do_not_both_move(root, photo, video, clean):
    create_files(root, {"x/a.m4v": video, "x/a.thm": photo, "y/a.m4v": video, "y/a.thm": photo})
    (root / "x/a.thm").rename(root / "x/a.m4v.thm")  # y/a.thm now has the shorter path
    assert clean() == {"y/a.m4v", "y/a.thm"}


def test_extended_attributes_are_read_on_each_run(root, photo, find_duplicates):
    create_files(root, {"a.jpg": photo, "sorted/a.jpg": photo})
    set_attribute(root / "sorted/a.jpg", "user.com.dropbox.attrs", b"sync state")
    assert find_duplicates() == ({"sorted/a.jpg": "a.jpg"}, {})
    set_attribute(root / "sorted/a.jpg", "user.unheard.of", b"family")
    assert find_duplicates() == ({"a.jpg": "sorted/a.jpg"}, {})
    set_attribute(root / "a.jpg", "user.unheard.of", b"work")
    keepers, differences = find_duplicates()
    assert keepers == {}
    assert differences["sorted/a.jpg"] == (
        "identical",
        "differs in the extended attribute user.unheard.of",
    )
    set_attribute(root / "a.jpg", "user.unheard.of", b"family")
    assert find_duplicates() == ({"sorted/a.jpg": "a.jpg"}, {})


def test_apple_double_files_are_compared_by_attribute(root, photo, clean):
    tags = "com.apple.metadata:_kMDItemUserTags"
    attributes_by_directory = {
        "w": {"com.apple.quarantine": b"1"},
        "x": {"com.apple.quarantine": b"2", tags: b"Red"},
        "y": {tags: b"Red", "com.apple.quarantine": b"3"},
        "z": {"com.apple.quarantine": b"2", tags: b"Blue"},
    }
    for directory, attributes in attributes_by_directory.items():
        create_files(root / directory, {"a.jpg": photo, "._a.jpg": encode_apple_double(attributes)})
    assert clean() == {"w/a.jpg", "w/._a.jpg", "y/a.jpg", "y/._a.jpg"}


@pytest.mark.parametrize(
    ("changed_name", "expected_text"),
    [
        ("copy/a.xmp", "has the sidecar a.xmp"),
        ("a.xmp", "has the sidecar a.xmp"),
        ("copy/a.txt", "has the sidecar a.txt"),
        ("copy/a.png", "may belong to another file"),
        ("copy/a.mov", "Live Photo"),
        ("copy/a.jpg", "has the extended attribute user.xdg.tags"),
    ],
)
def test_metadata_is_checked_again_before_a_move(
    empty_library, root, photo, tmp_path, changed_name, expected_text
):
    for directory in (root, root / "copy"):
        create_files(directory, {"a.jpg": photo, "a.xmp": b"caption"})
    empty_library.index(root)
    [move] = empty_library.clean(tmp_path / "output").moves
    verifier = MoveVerifier([move])
    assert verifier.find_blocker(move) is None
    if changed_name.endswith(".jpg"):
        set_attribute(root / changed_name, "user.xdg.tags", b"family")
    else:
        create_files(root, {changed_name: b"new"})
    assert expected_text in verifier.find_blocker(move)


def test_only_intact_live_photo_is_kept(root, photo, video, clean):
    create_files(root, {"phone/a.jpg": photo, "phone/a.mov": video, "s.jpg": photo, "v.mov": video})
    assert clean() == {"s.jpg", "v.mov"}


def test_copy_of_a_live_photo_moves_whole(root, photo, video, clean):
    create_files(root, {"a.jpg": photo, "a.mov": video, "copy/b.JPG": photo, "copy/b.MOV": video})
    assert clean() == {"copy/b.JPG", "copy/b.MOV"}


def test_live_photo_stays_if_one_half_is_not_selected(empty_library, root, photo, video, tmp_path):
    create_files(root, {"a.jpg": photo, "a.mov": video, "copy/a.jpg": photo, "copy/a.mov": video})
    empty_library.index(root)
    report = empty_library.clean(tmp_path / "output", move=True, only=[root / "copy/a.jpg"])
    assert report.moves == []
    assert [problem.cause for problem in report.left] == ["it may be a Live Photo with a.mov"]


def test_live_photo_half_is_not_offered_if_its_partner_stays(root, photo, video, find_duplicates):
    create_files(root, {"a.jpg": photo, "a.mov": video, "copy/a.jpg": photo})
    save_video(root / "copy/a.mov", make_frame_renderer(6), 1)
    keepers, differences = find_duplicates()
    assert keepers == {}
    assert "it may be a Live Photo with a.mov" in differences["copy/a.jpg"]


def test_live_photo_stays_if_its_keepers_are_in_different_pairs(root, photo, video, clean):
    create_files(root, {"phone/a.jpg": photo, "phone/a.mov": video, "s.jpg": photo, "v.mov": video})
    save_video(root / "s.mov", make_frame_renderer(6), 1)
    save_image(root / "v.jpg", generate_image(2))
    assert clean() == set()


@pytest.mark.parametrize("newer_name", ["a.png", "a-export.png"])
def test_modification_time_does_not_choose_the_keeper(root, find_duplicates, newer_name):
    for name, level in {"a.png": 9, "a-export.png": 1}.items():
        save_image(root / name, generate_image(1), compress_level=level)
        os.utime(root / name, (1.6e9, 1.6e9) if name == newer_name else (1.5e9, 1.5e9))
    assert find_duplicates() == ({"a-export.png": "a.png"}, {})


def test_clean_does_not_report_files_that_were_never_offered(empty_library, root, photo, tmp_path):
    create_files(root, {"a.jpg": photo, "b.jpg": photo, "drive/c.jpg": photo})
    empty_library.index(root)
    shutil.rmtree(root / "drive")
    (root / "b.jpg").unlink()
    duplicates = empty_library.duplicates()
    assert duplicates.unchecked and duplicates.skipped
    report = empty_library.clean(tmp_path / "output", move=True)
    assert (report.moves, report.left) == ([], [])
