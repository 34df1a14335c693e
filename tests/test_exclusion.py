"""Exclusion patterns, and the directories that indexing excludes by default."""

import pytest
from synthetic import generate_image, save_image

from resight import Library, UsageError

pytestmark = pytest.mark.usefixtures("single_core")


def create_images(directory, *names):
    for name in names:
        save_image(directory / name, generate_image(1, 64, 48))


def get_indexed_names(library, directory):
    return {file.path.relative_to(directory).as_posix() for file in library.files().files}


def test_patterns_follow_gitignore_rules_and_persist(empty_library, tmp_path):
    directory = tmp_path / "m"
    create_images(
        directory, "a.jpg", "a.png", "good.png", "raw/b.jpg", "x/raw/c.jpg", "x/tmp/d.jpg"
    )
    empty_library.index(directory)

    report = empty_library.index(directory, exclude=["*.png", "!good.png", "/raw", "tmp/"])
    assert [excluded.path.name for excluded in report.passed_over] == ["a.png", "raw", "tmp"]
    assert report.vanished == []
    expected = {"a.jpg", "good.png", "x/raw/c.jpg"}
    assert get_indexed_names(empty_library, directory) == expected

    create_images(directory, "x/new.png")
    with Library(tmp_path / "merged") as merged:
        merged.merge(empty_library.path)
        for root in (directory, directory / "x"):
            merged.index(root)
            assert get_indexed_names(merged, directory) == expected

    empty_library.index(directory, exclude="!*.png")
    assert get_indexed_names(empty_library, directory) == {*expected, "a.png", "x/new.png"}


def test_invalid_pattern_is_rejected_and_not_stored(empty_library, photo_directory):
    with pytest.raises(UsageError, match="gitignore"):
        empty_library.index(photo_directory, exclude="a\\")
    assert empty_library.index(photo_directory).added == 3


def test_default_exclusions_are_reported_and_indexed_only_when_named(run_cli, tmp_path):
    excluded_names = "#recycle", ".Trash-1000", "$Recycle.Bin", "x/@eaDir", ".thumbnails", ".git"
    create_images(tmp_path / "m", "trash/a.jpg", ".trashed-1-b.jpg")
    for name in excluded_names:
        create_images(tmp_path / "m" / name, "c.jpg")

    result = run_cli("index", "m")
    assert result.stdout == "1 file added, 7 excluded\n"
    assert "m/#recycle and 3 more: trash; excluded" in result.stderr
    assert "m/.git: version control; excluded" in result.stderr

    result = run_cli("index", "m", "m/#recycle")
    assert result.stdout == "1 file added, 1 unchanged, 6 excluded\n"

    run_cli("index", "m", "--exclude", "trash")
    [info] = run_cli("info", "--json").json
    assert info["images"] == 1
    assert info["excluded"] == {str(tmp_path / "m"): ["trash"]}
