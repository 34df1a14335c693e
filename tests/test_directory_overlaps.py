"""`duplicates` says how many files of a directory are also in another, and lists the others."""

import shutil

import pytest
from PIL import Image
from synthetic import generate_image, save_image

from resight import DirectoryOverlap

pytestmark = pytest.mark.usefixtures("single_core")


def save_photos(directory, seeds):
    return [
        save_image(directory / f"{seed}.jpg", generate_image(seed, 160, 120), quality=95)
        for seed in seeds
    ]


@pytest.fixture
def backups(tmp_path):
    """Return a backup and a laptop directory. Each has a file that the other lacks."""
    backup, laptop = tmp_path / "media/Backup", tmp_path / "media/home/Laptop"
    save_photos(backup / "2019", [1, 2])
    save_photos(backup / "2020", [3, 4])
    save_photos(laptop, [1, 2])
    save_photos(laptop / "new", [5])
    Image.open(backup / "2020/3.jpg").save(laptop / "small.jpg", quality=50)
    return backup, laptop


def test_original_is_unique_if_the_other_directory_has_only_its_re_encode(
    empty_library, backups, run_cli
):
    backup, laptop = backups
    empty_library.index([backup, laptop])

    assert empty_library.duplicates().directories == [
        DirectoryOverlap(laptop, backup, 4, 3, (laptop / "new/5.jpg",)),
        DirectoryOverlap(backup, laptop, 4, 2, (backup / "2020/3.jpg", backup / "2020/4.jpg")),
    ]
    output = run_cli("duplicates", "--library", empty_library.path, "--html", "report.html").stdout
    assert "media/home/Laptop: 3 of 4 files are also in media/Backup.\n" in output
    assert "  only here: media/home/Laptop/new/5.jpg\n" in output
    report = (empty_library.path.parent / "report.html").read_text()
    assert "home/Laptop: 3 of 4 files are also in Backup." in report
    assert str(backup) not in report


@pytest.mark.parametrize("change", ["deletion", "sidecar", "symbolic link"])
def test_file_is_unique_if_its_copy_cannot_replace_it(empty_library, backups, change):
    backup, laptop = backups
    if change == "symbolic link":
        (backup / "2019/1.jpg").unlink()
        (backup / "2019/1.jpg").symlink_to(laptop / "1.jpg")
    empty_library.index([backup, laptop])
    if change == "deletion":
        (backup / "2019/1.jpg").unlink()
    elif change == "sidecar":
        (laptop / "1.jpg.xmp").write_text("<rating>5</rating>")

    overlaps = {overlap.directory: overlap for overlap in empty_library.duplicates().directories}

    assert overlaps[laptop].unique == (laptop / "1.jpg", laptop / "new/5.jpg")


def test_subdirectory_is_compared_with_the_rest_of_its_parent(empty_library, tmp_path):
    album = tmp_path / "album"
    save_photos(album, [1, 2, 3])
    save_photos(album / "old", [1, 4])
    shutil.copyfile(album / "old/4.jpg", album / "old/4-copy.jpg")
    empty_library.index(album)

    assert empty_library.duplicates().directories == [
        DirectoryOverlap(album, album / "old", 3, 1, (album / "2.jpg", album / "3.jpg")),
        DirectoryOverlap(
            album / "old", album, 3, 1, (album / "old/4-copy.jpg", album / "old/4.jpg")
        ),
    ]


def test_against_compares_only_that_directory_with_the_library(empty_library, tmp_path):
    for name in ("media/a", "media/b"):
        save_photos(tmp_path / name, [1])
    [_, new_photo] = save_photos(tmp_path / "card", [1, 2])
    empty_library.index(tmp_path / "media")

    assert empty_library.duplicates(against=tmp_path / "card").directories == [
        DirectoryOverlap(tmp_path / "media", tmp_path / "card", 2, 2, ()),
        DirectoryOverlap(tmp_path / "card", tmp_path / "media", 2, 1, (new_photo,)),
    ]
