"""Decisions across renames, letter case and a cleared cache; repeated `--in`; permissions."""

import os
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from synthetic import generate_image, save_image

from resight import Library, UsageError

pytestmark = pytest.mark.usefixtures("single_core")


@pytest.fixture(autouse=True)
def isolated_user_directories(tmp_path, monkeypatch):
    """Give each test its own working directory, data directory and cached libraries."""
    shared_graphs = Path(os.environ["RESIGHT_CACHE"], "graphs")
    shared_graphs.mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/graphs").symlink_to(shared_graphs)
    monkeypatch.setenv("RESIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RESIGHT_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def media(tmp_path):
    """Return a directory with two identical files. Without a decision, the deeper one is spare."""
    original = save_image(tmp_path / "media/a.jpg", generate_image(1))
    copy_file(original, tmp_path / "media/albums/Trip/b.jpg")
    return tmp_path / "media"


def copy_file(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, destination)


def find_spare_names(library, root, **options):
    library.index(root)
    groups = library.duplicates(**options).groups
    return sorted(path.name for group in groups for path in group.files[1:])


def find_cached_spare_names(root):
    with Library.for_folder(root) as library:
        return find_spare_names(library, root)


def get_decided_paths(library):
    return [file.path for decision in library.decisions() for file in decision.files]


def clear_cached_libraries(tmp_path):
    shutil.rmtree(tmp_path / "cache/libraries")


def delete_snapshots(library):
    """Leave the decisions as the release without directory snapshots stored them."""
    library.close()
    with closing(sqlite3.connect(library.path / "library.sqlite")) as connection, connection:
        deleted = connection.execute("DELETE FROM settings WHERE name LIKE 'kept directory %'")
        assert deleted.rowcount == 1


def move_with_new_inodes(source, destination):
    shutil.copytree(source, destination)
    shutil.rmtree(source)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("move", [os.rename, move_with_new_inodes])
@pytest.mark.parametrize(
    ("old_name", "new_name", "expected"),
    [("albums/Trip", "albums/Italy", "albums/Italy"), ("albums", "archive", "archive/Trip")],
)
def test_kept_directory_survives_a_move(empty_library, media, move, old_name, new_name, expected):
    assert find_spare_names(empty_library, media) == ["b.jpg"]
    decision = empty_library.keep(media / "albums/Trip")
    move(media / old_name, media / new_name)
    copy_file(media / "a.jpg", media / expected / "added/later.jpg")
    assert find_spare_names(empty_library, media) == ["a.jpg"]
    assert get_decided_paths(empty_library) == [media / expected]
    empty_library.undo_decision(decision.id)
    assert find_spare_names(empty_library, media) == ["b.jpg", "later.jpg"]


def test_renamed_directory_is_recognised_without_its_original_files(empty_library, media):
    empty_library.index(media)
    empty_library.keep(media / "albums/Trip")
    renamed = (media / "albums/Trip").rename(media / "albums/Italy")
    (renamed / "b.jpg").rename(renamed / "c.jpg")
    assert find_spare_names(empty_library, media) == ["a.jpg"]


def test_rename_protects_a_reused_name_but_not_a_mirror(empty_library, media):
    kept = media / "albums/Trip"
    copy_file(kept / "b.jpg", media / "mirror/Trip/b.jpg")
    empty_library.index(media)
    empty_library.keep(kept)
    renamed = kept.rename(media / "albums/Italy")
    copy_file(media / "a.jpg", kept / "new.jpg")
    empty_library.index(media)
    [group] = empty_library.duplicates().groups
    assert set(group.files[1:]) == {media / "a.jpg", media / "mirror/Trip/b.jpg"}
    second_renamed = kept.rename(media / "albums/Spain")
    empty_library.index(media)
    assert set(get_decided_paths(empty_library)) == {renamed, second_renamed}


def test_decision_without_a_snapshot_survives_a_rename_and_a_merge(empty_library, media, tmp_path):
    empty_library.index(media)
    empty_library.keep(media / "albums/Trip")
    delete_snapshots(empty_library)
    (media / "albums").rename(media / "archive")
    assert find_spare_names(empty_library, media) == ["a.jpg"]
    with Library(tmp_path / "merged") as merged:
        merged.merge(empty_library.path)
        assert find_spare_names(merged, media) == ["a.jpg"]


@pytest.fixture
def case_insensitive_stat(monkeypatch, media):
    """Simulate a driver that accepts "trip" for "Trip", and reports no inode for that spelling."""
    misspelled, listed = str(media / "albums/trip"), str(media / "albums/Trip")

    def read_status(path, real_stat=os.stat, **options):
        if str(path) != misspelled:
            return real_stat(path, **options)
        status = real_stat(listed, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    monkeypatch.setattr(os, "stat", read_status)


@pytest.mark.posix
@pytest.mark.usefixtures("case_insensitive_stat")
def test_directory_in_another_letter_case_is_protected(empty_library, media):
    assert find_spare_names(empty_library, media, prefer=media / "albums/trip") == ["a.jpg"]
    empty_library.keep(media / "albums/trip")
    assert find_spare_names(empty_library, media) == ["a.jpg"]
    assert get_decided_paths(empty_library) == [media / "albums/Trip"]


def test_directories_that_differ_only_in_case_stay_separate(empty_library, media):
    if (media / "albums/trip").exists():
        pytest.skip("needs a case-sensitive file system")
    copy_file(media / "a.jpg", media / "albums/trip/c.jpg")
    spare_names = find_spare_names(empty_library, media, prefer=media / "albums/trip")
    assert spare_names == ["a.jpg", "b.jpg"]


def test_missing_preferred_directory_is_named(empty_library, media, tmp_path):
    empty_library.index(media)
    with pytest.raises(UsageError, match=r"`prefer`.*albmus"):
        empty_library.clean(tmp_path / "spare", move=True, prefer=media / "albmus")
    assert (media / "albums/Trip/b.jpg").exists()


def test_identical_files_named_in_one_command_are_all_kept(run_cli, media):
    copy_file(media / "a.jpg", media / "backup/c.jpg")
    keep_options = "--keep", "media/albums/Trip/b.jpg", "--keep", "media/backup/c.jpg"
    run_cli("duplicates", "--in", "media", *keep_options)
    run_cli("clean", "--in", "media", "--to", "spare", "--yes")
    assert sorted(path.name for path in media.rglob("*.jpg")) == ["b.jpg", "c.jpg"]

    result = run_cli("duplicates", "--in", "media", "--keep", "media/backup/c.jpg")
    assert re.search(r"Replaced decision \d+: keep, .*b\.jpg", result.stderr)


def test_cached_decisions_survive_a_cleared_cache_and_a_renamed_root(run_cli, media, tmp_path):
    run_cli("duplicates", "--in", "media/albums", "--keep", "media/albums/Trip")
    clear_cached_libraries(tmp_path)
    renamed = media.rename(tmp_path / "pictures")
    [[decision]] = run_cli("decisions", "--in", "pictures", "--json").json
    assert decision["files"] == [{"path": str(renamed / "albums/Trip"), "sha256": None}]
    run_cli("clean", "--in", "pictures", "--to", "spare", "--yes")
    assert [path.name for path in renamed.rglob("*.jpg")] == ["b.jpg"]
    assert run_cli("decisions", "--in", "pictures", "--undo", decision["id"], "--json").json == [[]]


def test_cached_file_decision_follows_its_file(media):
    with Library.for_folder(media) as library:
        library.index(media)
        library.keep(media / "albums/Trip/b.jpg")
        renamed = (media / "albums/Trip/b.jpg").rename(media / "albums/c.jpg")
        assert find_spare_names(library, media) == ["a.jpg"]
        assert get_decided_paths(library) == [renamed]


def test_cached_decisions_on_other_directories_are_independent(media, tmp_path):
    other = shutil.copytree(media, tmp_path / "other")
    with Library.for_folder(media) as library:
        library.keep(media / "albums/Trip/b.jpg")
        library.keep(media / "albums")
    with Library.for_folder(other) as library:
        assert find_spare_names(library, other) == ["b.jpg"]
        assert library.decisions() == []
        library.keep(other / "a.jpg")
    with Library.for_folder(media) as library:
        assert get_decided_paths(library) == [media / "albums/Trip/b.jpg", media / "albums"]


def test_decisions_stored_in_a_cached_library_are_imported_once(media, tmp_path):
    with Library(Library.for_folder(media).path) as released:
        released.index(media)
        released.keep(media / "albums/Trip")
        released.keep(media / "a.jpg")
        delete_snapshots(released)
    renamed = media.rename(tmp_path / "pictures")
    with Library.for_folder(renamed) as library:
        assert find_spare_names(library, renamed) == []
        library.undo_decision(library.decisions()[1].id)
        assert find_spare_names(library, renamed) == ["a.jpg"]
    clear_cached_libraries(tmp_path)
    assert find_cached_spare_names(renamed) == ["a.jpg"]


@pytest.mark.parametrize("library_name", [".resight", "named-by-variable"])
def test_in_applies_and_undoes_the_default_librarys_decisions(
    run_cli, media, tmp_path, monkeypatch, library_name
):
    if library_name != ".resight":
        monkeypatch.setenv("RESIGHT_LIBRARY", os.pathsep.join(["absent", library_name]))
    with Library(tmp_path / library_name) as default_library:
        default_library.index(media)
        default_library.keep(media / "albums/Trip")
        (media / "albums").rename(media / "archive")
        [plan] = run_cli("clean", "--in", "media", "--to", "spare", "--json").json
        assert [move["file"]["path"] for move in plan["moves"]] == [str(media / "a.jpg")]
        with Library.for_folder(media) as library:
            [decision] = library.decisions()
            library.undo_decision(decision.id)
        assert default_library.decisions() == []
    assert find_cached_spare_names(media) == ["b.jpg"]
    assert not (tmp_path / "data").exists()


def test_every_command_uses_every_repeated_in_directory(run_cli, tmp_path):
    first = save_image(tmp_path / "one/a.jpg", generate_image(1))
    second = copy_file(first, tmp_path / "two/sub/b.jpg")
    options = "--in", "one", "--in", "two"
    expected = [str(first), str(second)]
    [result] = run_cli("search", first, *options, "--in", "two/sub", "--json").json
    assert sorted(match["path"] for match in result["matches"]) == expected
    [duplicates] = run_cli("duplicates", *options, "--json").json
    assert [group["files"] for group in duplicates["groups"]] == [expected]
    with Library.for_folder(first.parent) as library:
        library.keep(first.parent)
    assert "one" in run_cli("decisions", *options).stdout
    run_cli("clean", *options, "--to", "spare", "--yes")
    assert not second.exists()
    run_cli("clean", "--in", "two", "--in", "one", "--undo")
    assert second.exists()


@pytest.fixture
def permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.posix
@pytest.mark.usefixtures("permissive_umask")
def test_new_libraries_are_private_and_existing_ones_keep_their_mode(media, tmp_path, monkeypatch):
    monkeypatch.setenv("RESIGHT_CACHE", str(tmp_path / "new-cache"))
    (tmp_path / "empty").mkdir()
    with Library.for_folder(media) as cached, Library("new") as new, Library("empty") as empty:
        for library in (cached, new, empty):
            library.index([])
        cached.keep(media)
        directories = cached.path, new.path, empty.path, tmp_path / "new-cache", tmp_path / "data"
        assert [get_mode(directory) for directory in directories] == [0o700] * 5
        new.path.chmod(0o750)
        new.index([])
        assert get_mode(new.path) == 0o750


@pytest.mark.posix
@pytest.mark.usefixtures("permissive_umask")
def test_library_in_a_directory_with_other_files_is_private(media):
    with Library(media) as library:
        library.index(media / "a.jpg", rebuild=True)
        stored_paths = [*media.glob("library.sqlite*"), media / "index"]
        assert {get_mode(path) for path in stored_paths} == {0o600, 0o700}
    assert get_mode(media) == 0o755
