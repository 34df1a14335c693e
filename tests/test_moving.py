"""What a move preserves, and how `clean` handles moves that cannot be completed."""

import errno
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import MediaError, UsageError
from resight.cleanup import platforms
from resight.cleanup.safe_move import move_file, resume_move
from resight.files.extended_attributes import read_extended_attributes

pytestmark = [
    pytest.mark.usefixtures("single_core"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs the file systems of Linux"),
]
needs_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can change an owner"
)


@pytest.fixture
def destination(other_drive):
    return other_drive / "spare"


@pytest.fixture
def spare(tmp_path):
    """A copy of m/a.jpg. Neither is indexed yet."""
    keeper = save_image(tmp_path / "m/a.jpg", generate_image(1))
    (tmp_path / "m/private").mkdir()
    return shutil.copyfile(keeper, tmp_path / "m/private/a.jpg")


def get_target(destination, path):
    return destination / path.relative_to(path.anchor)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def run_tool(*arguments):
    if not shutil.which(arguments[0]):
        pytest.skip(f"needs {arguments[0]}")
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"{arguments[0]} is not supported here: {result.stderr}")
    return result.stdout


def read_permissions(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode, read_extended_attributes(path)


def index_and_clean(library, tmp_path, destination):
    library.index(tmp_path / "m")
    return library.clean(destination, move=True)


@needs_root
def test_move_and_undo_preserve_all_metadata(empty_library, tmp_path, spare, destination):
    for path in (spare, tmp_path / "m/a.jpg"):
        run_tool("setfattr", "-n", "user.xdg.tags", "-v", "holiday", path)
        run_tool("setfacl", "-m", "u:4321:r", path)
        os.chown(path, 1234, 5678)
        path.chmod(0o440)
    run_tool("chattr", "+d", spare)
    os.utime(spare, ns=(10**18, 10**18 + 123))
    expected = read_permissions(spare), 10**18 + 123, True

    def read_metadata(path):
        has_no_dump_flag = "d" in run_tool("lsattr", path).split()[0]
        return read_permissions(path), path.stat().st_mtime_ns, has_no_dump_flag

    assert index_and_clean(empty_library, tmp_path, destination).left == []
    assert read_metadata(get_target(destination, spare)) == expected
    assert empty_library.undo_clean().restored == [spare]
    assert read_metadata(spare) == expected


def test_default_acl_of_destination_is_not_inherited(empty_library, tmp_path, spare, destination):
    destination.mkdir()
    run_tool("setfacl", "-d", "-m", "u:4321:rwx", destination)
    expected = read_permissions(spare), read_permissions(spare.parent)
    assert index_and_clean(empty_library, tmp_path, destination).left == []
    target = get_target(destination, spare)
    assert (read_permissions(target), read_permissions(target.parent)) == expected


@pytest.mark.parametrize(
    ("system_call", "lost_metadata"),
    [
        pytest.param("chown", "owner", marks=needs_root),
        ("setxattr", "attribute user.rating"),
        ("chmod", "mode"),
        ("utime", "modification time"),
    ],
)
def test_simulated_destination_that_drops_metadata_is_refused(
    tmp_path, spare, destination, monkeypatch, system_call, lost_metadata
):
    run_tool("setfattr", "-n", "user.rating", "-v", "5", spare)
    spare.chmod(0o640)
    os.utime(spare, (1e9, 1e9))
    if system_call == "chown":
        os.chown(spare, 1234, -1)
    expected = read_permissions(spare)
    monkeypatch.setattr(os, system_call, lambda *_, **__: None)
    with pytest.raises(MediaError, match=f"would lose its {lost_metadata} "):
        move_file([(spare, get_target(destination, spare))])
    assert (read_permissions(spare), list_files(destination)) == (expected, [])


@needs_root
@pytest.mark.parametrize("is_same_file_system", [True, False])
def test_directory_permissions_carry_over_and_back(
    empty_library, tmp_path, spare, destination, is_same_file_system
):
    destination = tmp_path / "spare" if is_same_file_system else destination
    os.chown(spare.parent, 1234, 5678)
    spare.parent.chmod(0o2700)
    run_tool("setfacl", "-m", "u:4321:rx", spare.parent)
    expected = read_permissions(spare.parent)
    index_and_clean(empty_library, tmp_path, destination)
    assert read_permissions(get_target(destination, spare.parent)) == expected
    spare.parent.rmdir()
    assert empty_library.undo_clean().restored == [spare]
    assert read_permissions(spare.parent) == expected


def test_existing_directory_and_journal_are_private(empty_library, tmp_path, spare, destination):
    spare.parent.chmod(0o700)
    target_directory = get_target(destination, spare.parent)
    target_directory.mkdir(mode=0o755, parents=True)
    journal = index_and_clean(empty_library, tmp_path, destination).journal
    paths = target_directory, journal.parent, journal
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


@needs_root
def test_directory_stays_private_if_its_group_cannot_be_set(spare, destination, monkeypatch):
    os.chown(spare.parent, -1, 5678)
    spare.parent.chmod(0o750)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    move_file([(spare, get_target(destination, spare))])
    assert stat.S_IMODE(get_target(destination, spare.parent).stat().st_mode) == 0o700


def test_undo_keeps_file_whose_replacement_lacks_its_attributes(tmp_path, spare):
    run_tool("setfattr", "-n", "user.rating", "-v", "5", spare)
    target = get_target(tmp_path / "spare", spare)
    move_file([(spare, target)])
    shutil.copyfile(target, spare)
    with pytest.raises(FileExistsError):
        resume_move([(target, spare)])
    assert read_extended_attributes(target)["user.rating"] == b"5"


@pytest.mark.parametrize("is_same_file_system", [True, False])
def test_simulated_exfat_on_macos_keeps_apple_double(
    empty_library, tmp_path, spare, destination, monkeypatch, is_same_file_system
):
    destination = tmp_path / "spare" if is_same_file_system else destination
    unlink, rename = Path.unlink, Path.rename

    def get_apple_double(path):
        return path.with_name(f"._{path.name}")

    def unlink_with_apple_double(path, missing_ok=False):
        unlink(path, missing_ok)
        unlink(get_apple_double(path), missing_ok=True)

    def rename_with_apple_double(source, target):
        rename(source, target)
        unlink(get_apple_double(target), missing_ok=True)
        if get_apple_double(source).exists():
            rename(get_apple_double(source), get_apple_double(target))

    def refuse_link(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    for path in (spare, tmp_path / "m/a.jpg"):
        get_apple_double(path).write_text("Finder tags")
    monkeypatch.setattr(Path, "unlink", unlink_with_apple_double)
    monkeypatch.setattr(Path, "rename", rename_with_apple_double)
    monkeypatch.setattr(os, "link", refuse_link)
    assert index_and_clean(empty_library, tmp_path, destination).left == []
    assert get_apple_double(get_target(destination, spare)).read_text() == "Finder tags"
    assert list_files(spare.parent) == []
    assert empty_library.undo_clean().restored == [spare, get_apple_double(spare)]
    assert get_apple_double(spare).read_text() == "Finder tags"


@pytest.mark.parametrize("is_same_file_system", [True, False])
def test_simulated_windows_moves_read_only_file(
    empty_library, tmp_path, spare, destination, monkeypatch, is_same_file_system
):
    destination = tmp_path / "spare" if is_same_file_system else destination
    unlink = Path.unlink

    def unlink_unless_read_only(path, missing_ok=False):
        if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
            raise PermissionError(errno.EACCES, "Access is denied")
        unlink(path, missing_ok)

    spare.chmod(0o444)
    monkeypatch.setattr(Path, "unlink", unlink_unless_read_only)
    report = index_and_clean(empty_library, tmp_path, destination)
    target = get_target(destination, spare)
    assert list_files(destination) == [report.journal, target]
    assert (spare.exists(), stat.S_IMODE(target.stat().st_mode)) == (False, 0o444)
    assert empty_library.undo_clean().restored == [spare]
    assert (target.exists(), stat.S_IMODE(spare.stat().st_mode)) == (False, 0o444)


def fill_destination(patch, destination):
    """Make every flush of a file below `destination` fail, as it does on a full disk."""
    fsync = os.fsync

    def fsync_unless_full(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").readlink().is_relative_to(destination):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    patch.setattr(os, "fsync", fsync_unless_full)


@pytest.mark.parametrize("fitting_count", [0, 1])
def test_simulated_full_destination_does_not_block_another(
    empty_library, tmp_path, spare, destination, monkeypatch, fitting_count
):
    shutil.copyfile(spare, spare.with_name("b.jpg"))
    empty_library.index(tmp_path / "m")

    def fill_after_fitting_moves(progress):
        if (progress.unit, progress.done) == ("files to move", fitting_count):
            fill_destination(monkeypatch, destination)

    report = empty_library.clean(destination, move=True, progress=fill_after_fitting_moves)
    assert len(report.moves) == fitting_count
    assert len(report.left) == 2 - fitting_count
    assert all("No space left" in problem.cause for problem in report.left)
    report = empty_library.clean(tmp_path / "other", move=True)
    assert (len(report.moves), report.left) == (2 - fitting_count, [])
    assert list_files(spare.parent) == []
    for _ in range(1 + fitting_count):
        assert empty_library.undo_clean().left == []
    assert len(list_files(spare.parent)) == 2
    with pytest.raises(UsageError, match="no run"):
        empty_library.undo_clean()


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt])
def test_live_photo_is_not_split_by_a_failed_or_stopped_move(
    empty_library, tmp_path, spare, destination, monkeypatch, error_type
):
    video = save_video(tmp_path / "m/a.mov", make_frame_renderer(5), 1)
    halves = [spare, shutil.copyfile(video, spare.with_suffix(".mov"))]
    copy_file = platforms.copy_file

    def copy_one_half(source, target):
        if source in halves and not all(map(Path.exists, halves)):
            raise error_type(errno.EIO, "Input/output error")
        copy_file(source, target)

    monkeypatch.setattr(platforms, "copy_file", copy_one_half)
    if error_type is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            index_and_clean(empty_library, tmp_path, destination)
        assert len(list_files(spare.parent)) == 1
        empty_library.clean(destination, move=True, only=[])
    else:
        report = index_and_clean(empty_library, tmp_path, destination)
        assert sorted(problem.path for problem in report.left) == halves
    assert (list_files(spare.parent), list_files(destination)) == (halves, [])


def test_command_counts_sidecars_alike_and_fails_if_a_file_is_left(run_cli, tmp_path, spare):
    for path in (spare, tmp_path / "m/a.jpg"):
        path.with_suffix(".xmp").write_text("caption")
    blocked = shutil.copyfile(spare, tmp_path / "m/blocked.jpg")
    existing_target = get_target(tmp_path / "spare", blocked)
    existing_target.parent.mkdir(parents=True)
    existing_target.touch()
    result = run_cli("clean", "--in", "m", "--to", "spare", "--yes", status=1)
    assert "Moved 1 file," in result.stdout and "with 1 sidecar." in result.stdout
    assert "1 file could not be moved" in result.stderr
    assert run_cli("clean", "--in", "m", "--undo").stdout == "1 file restored, with 1 sidecar\n"


def test_file_1100_directories_deep_is_moved_and_restored(empty_library, tmp_path, spare):
    directory = spare.parent
    for _ in range(1100):
        directory /= "d"
        directory.mkdir()
    deep_file = spare.rename(directory / "a.jpg")
    report = index_and_clean(empty_library, tmp_path, tmp_path / "spare")
    assert [move.file.path for move in report.moves] == [deep_file]
    shutil.rmtree(spare.parent)
    assert empty_library.undo_clean().restored == [deep_file]
    assert deep_file.read_bytes() == (tmp_path / "m/a.jpg").read_bytes()
