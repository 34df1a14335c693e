"""`clean` and its undo: what is moved, the checks before a move, and recovery after a kill."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from synthetic import generate_image, save_image

from resight import Library, UsageError

pytestmark = pytest.mark.usefixtures("single_core")

# Arguments: EVENT_COUNT SOURCE_DIRECTORY OUTPUT_DIRECTORY COMMAND...
# Runs the command, and counts file operations in the two directories from the first `os.link` on.
# The process kills itself just before the operation that would exceed EVENT_COUNT.
KILL_SCRIPT = """
import os, signal, sys
from resight.__main__ import main

remaining_event_count = int(sys.argv[1])
directories = tuple(sys.argv[2:4])
sys.argv = sys.argv[3:]
is_moving = False

def count_event(event, arguments):
    global remaining_event_count, is_moving
    if event.partition(".")[0] in ("open", "os", "shutil") and arguments and event != "os.kill":
        is_moving = is_moving or event == "os.link"
        if is_moving and str(arguments[0]).startswith(directories):
            remaining_event_count -= 1
        if remaining_event_count < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count_event)
main()
"""


def snapshot_files(directory):
    """Return the bytes and the modification time of each file below `directory`, by path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def get_target_path(output_directory, path):
    return output_directory / path.relative_to(path.anchor)


@pytest.fixture
def media_directory(tmp_path, empty_library):
    """Return an indexed directory with two spare copies of a.jpg, and one unrelated image."""
    directory = tmp_path / "m"
    original = save_image(directory / "a.jpg", generate_image(1), quality=92)
    save_image(directory / "2019/other.jpg", generate_image(2))
    shutil.copyfile(original, directory / "2019/copy.jpg")
    Image.open(original).save(directory / "2019/low.jpg", quality=50)
    os.utime(directory / "2019/low.jpg", (1.5e9, 1.5e9))
    empty_library.index(directory)
    return directory


@pytest.fixture(params=["same file system", "different file system"])
def output_directory(request, tmp_path):
    is_same = request.param == "same file system"
    return (tmp_path if is_same else request.getfixturevalue("other_drive")) / "output"


def test_clean_and_undo_preserve_paths_modification_times_and_sidecars(
    empty_library, media_directory, output_directory
):
    sidecar_names = ["low.xmp", "low.jpg.json", "low.AAE", "._low.jpg"]
    moved_names = ["copy.jpg", "low.jpg", *sidecar_names]
    for name in sidecar_names:
        (media_directory / "2019" / name).write_text(name)
        (media_directory / name.replace("low", "a")).write_text(name)
    (media_directory / "2019/lower.xmp").write_text("unrelated")
    initial_files = snapshot_files(media_directory)
    expected_remaining = {}
    expected_moved = {}
    for path, state in initial_files.items():
        if path.name in moved_names:
            expected_moved[get_target_path(output_directory, path)] = state
        else:
            expected_remaining[path] = state

    plan = empty_library.clean(output_directory)
    assert snapshot_files(media_directory) == initial_files
    assert (output_directory.exists(), plan.done) == (False, False)

    report = empty_library.clean(output_directory, move=True)
    assert (report.moves, report.left, report.freed) == (plan.moves, [], plan.freed)
    assert snapshot_files(media_directory) == expected_remaining
    output_files = snapshot_files(output_directory)
    journal_files = snapshot_files(report.journal.parent)
    assert output_files.items() - expected_moved.items() == journal_files.items()
    assert output_files.items() > expected_moved.items()
    assert (empty_library.info().images, empty_library.info().vanished) == (2, [])

    assert len(empty_library.undo_clean().restored) == len(moved_names)
    assert snapshot_files(media_directory) == initial_files
    assert empty_library.duplicates().freed == report.freed
    with pytest.raises(UsageError, match="no run"):
        empty_library.undo_clean()


@pytest.mark.parametrize("changed_name", ["a.jpg", "2019/low.jpg"])
@pytest.mark.parametrize("change", ["delete", "rewrite with same mtime", "replace with symlink"])
def test_keeper_and_spare_file_are_checked_again_before_a_move(
    empty_library, media_directory, tmp_path, changed_name, change
):
    keeper = media_directory / "a.jpg"
    spare = media_directory / "2019/low.jpg"
    changed_path = media_directory / changed_name

    def change_file_after_first_move(progress):
        if (progress.unit, progress.done) != ("files to move", 1):
            return
        content = changed_path.read_bytes()
        status = changed_path.stat()
        changed_path.unlink()
        if change == "replace with symlink":
            changed_path.symlink_to(spare if changed_path == keeper else keeper)
        elif change == "rewrite with same mtime":
            changed_path.write_bytes(content[:-9] + bytes(9))
            os.utime(changed_path, ns=(status.st_atime_ns, status.st_mtime_ns))

    output_directory = tmp_path / "output"
    report = empty_library.clean(output_directory, move=True, progress=change_file_after_first_move)

    assert [move.file.path.name for move in report.moves] == ["copy.jpg"]
    assert [problem.path.name for problem in report.left] == ["low.jpg"]
    assert not os.path.lexists(get_target_path(output_directory, spare))


@pytest.mark.parametrize("has_hard_links", [True, False], ids=["hard links", "simulated FAT"])
def test_clean_and_undo_do_not_overwrite_files(
    empty_library, media_directory, output_directory, monkeypatch, has_hard_links
):
    def raise_permission_error(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_permission_error)
    identical = media_directory / "2019/copy.jpg"
    reencoded = media_directory / "2019/low.jpg"
    reencoded_bytes = reencoded.read_bytes()
    existing_target = get_target_path(output_directory, identical)
    existing_target.parent.mkdir(parents=True)
    existing_target.write_text("existing")

    report = empty_library.clean(output_directory, move=True)
    assert [problem.path for problem in report.left] == [identical]
    assert identical.exists()
    assert existing_target.read_text() == "existing"

    reencoded.write_text("new")
    assert [problem.path for problem in empty_library.undo_clean().left] == [reencoded]
    assert reencoded.read_text() == "new"
    assert get_target_path(output_directory, reencoded).read_bytes() == reencoded_bytes

    reencoded.unlink()
    assert empty_library.undo_clean().restored == [reencoded]


def test_undo_does_not_treat_a_symlink_to_the_moved_file_as_restored(
    empty_library, media_directory, tmp_path
):
    identical = media_directory / "2019/copy.jpg"
    empty_library.clean(tmp_path / "output", move=True)
    identical.symlink_to(get_target_path(tmp_path / "output", identical))

    report = empty_library.undo_clean()

    assert [problem.path for problem in report.left] == [identical]
    assert identical.read_bytes() == (media_directory / "a.jpg").read_bytes()


def test_output_directory_must_have_no_indexed_files_and_counts_as_trash(
    empty_library, media_directory
):
    with pytest.raises(UsageError, match="holds files of the library"):
        empty_library.clean(media_directory / "2019", move=True)

    output_directory = media_directory / "spare"
    assert len(empty_library.clean(output_directory, move=True).moves) == 2
    report = empty_library.index(media_directory)
    assert report.added == 0
    assert [excluded.path for excluded in report.passed_over] == [output_directory]

    empty_library.index(output_directory)
    assert empty_library.clean(output_directory, move=True).moves == []


def test_runs_are_undone_in_reverse_order_even_without_the_library(
    empty_library, media_directory, tmp_path
):
    identical = media_directory / "2019/copy.jpg"
    reencoded = media_directory / "2019/low.jpg"
    output_directory = tmp_path / "output"
    initial_files = snapshot_files(media_directory)
    decision = empty_library.keep(reencoded)
    empty_library.clean(output_directory, move=True)
    empty_library.undo_decision(decision.id)
    empty_library.clean(output_directory, move=True)

    assert empty_library.undo_clean().restored == [reencoded]

    renamed_directory = output_directory.rename(tmp_path / "renamed")
    with pytest.raises(UsageError, match="is not there"):
        empty_library.undo_clean()
    assert Library(tmp_path / "absent").undo_clean(renamed_directory).restored == [identical]
    assert snapshot_files(media_directory) == initial_files


def test_command_moves_files_only_with_the_yes_option(run_cli, media_directory):
    initial_files = snapshot_files(media_directory)
    arguments = "clean", "--in", "m", "--to", "output"
    assert "Would move 2 files" in run_cli(*arguments).stdout
    assert "Moved 0 files" in run_cli(*arguments, "--yes", "--prefer", "m").stdout
    assert snapshot_files(media_directory) == initial_files

    assert "Moved 2 files" in run_cli(*arguments, "--yes").stdout
    assert len(snapshot_files(media_directory)) == 2

    assert "2 files restored" in run_cli("clean", "--in", "m", "--undo").stdout
    assert snapshot_files(media_directory) == initial_files


def test_permission_error_leaves_one_file_and_moves_the_others(
    run_cli_unprivileged, media_directory, output_directory
):
    (media_directory / "2019/low.jpg").rename(media_directory / "low.jpg")
    (media_directory / "2019").chmod(0o555)
    run_cli_unprivileged("index", "m")

    result = run_cli_unprivileged("clean", "--to", output_directory, "--yes", status=1)

    assert "copy.jpg: Permission denied; not moved" in result.stderr
    assert [path.name for path in output_directory.rglob("*.jpg")] == ["low.jpg"]
    assert (media_directory / "2019/copy.jpg").exists()


@pytest.mark.posix
@pytest.mark.slow
def test_killing_clean_and_undo_25_times_loses_no_data(empty_library, tmp_path, output_directory):
    rng = np.random.default_rng(0)
    directory = tmp_path / "m"
    original = save_image(directory / "a.jpg", generate_image(1))
    original.with_suffix(".xmp").write_text("caption")
    for index in range(24):
        (directory / str(index)).mkdir()
        shutil.copyfile(original, directory / f"{index}/copy.jpg")
        (directory / f"{index}/copy.xmp").write_text("caption")
    empty_library.index(directory)
    initial_files = snapshot_files(directory)

    def run_until_killed(option):
        """Kill `clean OPTION` at a random step, and check that each file is intact somewhere."""
        event_count = rng.integers(15)
        command = [sys.executable, "-c", KILL_SCRIPT, event_count, directory, output_directory]
        command += ["clean", "--library", empty_library.path, "--to", output_directory, option]
        assert subprocess.run(list(map(str, command))).returncode == -signal.SIGKILL
        current_files = snapshot_files(directory) | snapshot_files(output_directory)
        for path, state in initial_files.items():
            target_path = get_target_path(output_directory, path)
            assert state in (current_files.get(path), current_files.get(target_path))

    for undo_kill_count in (2, 2, 3, 3):
        for _ in range(3):
            run_until_killed("--yes")
        assert empty_library.clean(output_directory, move=True).left == []
        assert snapshot_files(directory).keys() == {original, original.with_suffix(".xmp")}
        for _ in range(undo_kill_count):
            run_until_killed("--undo")
        assert empty_library.undo_clean().left == []
        assert snapshot_files(directory) == initial_files

    # A run that was never completed can be undone too.
    for _ in range(3):
        run_until_killed("--yes")
    assert empty_library.undo_clean().left == []
    assert snapshot_files(directory) == initial_files
    assert {path.suffix for path in snapshot_files(output_directory)} == {".undone"}
