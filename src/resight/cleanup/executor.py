"""Execute a cleanup plan, or undo a run. The caller holds the library's writer lock."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from resight.cleanup.journal import Journal, Step
from resight.cleanup.metadata_check import MoveVerifier, group_inseparable_moves
from resight.cleanup.plan import plan_moves
from resight.cleanup.safe_move import group_with_apple_double, move_file, resume_move
from resight.errors import MediaError, UsageError, WriteError
from resight.files.exclusions import JOURNAL_DIRECTORY_NAME
from resight.files.file_state import FileState, matches_sha256
from resight.records import (
    CleanReport,
    Duplicates,
    Member,
    Move,
    Problem,
    Progress,
    ProgressCallback,
    UndoReport,
)
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.index_maintenance import update_indexes

_JOURNALS_SETTING = "clean journals"  # their paths, oldest first


def check_destination(database: Database, destination: Path) -> None:
    """Raise UsageError if `destination` is a file, or a directory with indexed files."""
    if os.path.lexists(destination) and not destination.is_dir():
        raise UsageError(f"{destination} is not a directory. Pass a directory to --to.")
    journal_directory = destination / JOURNAL_DIRECTORY_NAME
    if Catalogue(database).get_records(destination) and not journal_directory.exists():
        raise UsageError(f"{destination} holds files of the library. Pass a new directory to --to.")


def move_spare_files(
    database: Database,
    destination: Path,
    find_duplicates: Callable[[], Duplicates],
    progress: ProgressCallback,
) -> CleanReport:
    """Move the spare files of `find_duplicates()` below `destination`, resuming a stopped run."""
    journal = _recover_stopped_run(database, destination) or Journal.create_in(destination)
    duplicates = find_duplicates()
    report = plan_moves(duplicates, journal)
    keepers = {group.keep: group.members[0] for group in duplicates.groups}
    planned_moves, report.moves = report.moves, []
    verifier = MoveVerifier(planned_moves)
    earlier_journals = [path for path in _read_journal_paths(database) if path != journal.path]
    if planned_moves:
        _write_journal_paths(database, [*earlier_journals, journal.path])
    done_count = 0
    for batch in group_inseparable_moves(planned_moves):
        try:
            progress(Progress(done_count, len(planned_moves), unit="files to move"))
        except Exception:  # the caller cancels the run
            if report.moves:
                _remove_moved_files_from_index(database, journal)
            raise
        done_count += len(batch)
        blockers = (
            _find_content_blocker(move.file, keepers[move.keep]) or verifier.find_blocker(move)
            for move in batch
        )
        if cause := next(filter(None, blockers), None) or _move_batch(batch, journal):
            report.left += (Problem(move.file.path, cause) for move in batch)
        else:
            report.moves += batch
    if os.path.lexists(journal.path):
        _remove_moved_files_from_index(database, journal)
        with suppress(WriteError):  # the destination is full; the next run recovers this one
            journal.mark_finished()
        report.journal = journal.path
    elif planned_moves and not report.moves:
        _write_journal_paths(database, earlier_journals)
    report.done, report.freed = True, sum(move.file.bytes for move in report.moves)
    return report


def find_last_journal(database: Database, destination: Path | None) -> Journal:
    """Return the last journal that has not been undone, in `destination` if that is given."""
    if destination:
        journals = Journal.list_journals(destination)
    else:
        journals = [Journal(path) for path in _read_journal_paths(database)]
    for journal in reversed(journals):
        if journal.path.exists():
            return journal
        if not journal.destination.is_dir():
            raise UsageError(
                f"The destination of the last run, {journal.destination}, is not there. "
                "If it has moved, or to undo an earlier run, pass the directory to --to."
            )
    raise UsageError("There is no run of clean to undo.")


def restore_files(journal: Journal, steps: Iterable[Step]) -> UndoReport:
    """Move the files of `steps` to their original paths.

    The sidecars of a file that cannot be restored stay with it, so that they are not attached to
    another file of that name.
    """
    report = UndoReport()
    for step in steps:
        for paths in group_with_apple_double(step.files):
            moved_paths = [path for path in paths if os.path.lexists(journal.get_target(path))]
            try:
                resume_move([(journal.get_target(path), path) for path in paths])
            except (OSError, MediaError) as error:
                missing_cause = f"it is no longer at {journal.get_target(paths[0])}"
                cause = _describe_error(error) if moved_paths else missing_cause
                report.left += (Problem(path, cause) for path in moved_paths or paths[:1])
                if paths[0] == step.files[0]:
                    break
            else:
                report.restored += moved_paths
                report.sidecar_count += sum(path != step.files[0] for path in moved_paths)
    return report


def _recover_stopped_run(database: Database, destination: Path) -> Journal | None:
    """Roll back the last batch of a stopped run, if that batch is incomplete.

    Return the journal of that run if the new run into `destination` continues it.
    """
    journal_paths = _read_journal_paths(database)
    if not journal_paths or not os.path.lexists(journal_paths[-1]):
        return None
    journal = Journal(journal_paths[-1])
    if journal.is_finished():
        return None
    steps = journal.read_steps()
    start = max((index for index, step in enumerate(steps) if not step.with_previous), default=0)
    is_complete = all(
        step.keep.exists() and not any(map(os.path.lexists, step.files)) for step in steps[start:]
    )
    is_rolled_back = not is_complete and not restore_files(journal, steps[start:]).left
    _remove_moved_files_from_index(database, journal)
    journal.keep_first_steps(start if is_rolled_back else len(steps))
    return journal if journal.destination == destination else None


def _find_content_blocker(spare_file: Member, kept_file: Member) -> str | None:
    """Return why `spare_file` must not be moved, or None if its contents are still redundant.

    Both files must match their indexed SHA-256, and must not change while they are hashed.
    """
    members = spare_file, kept_file
    spare_path, kept_path = spare_file.path, kept_file.path
    try:
        initial_states = [
            FileState.from_stat(str(member.path), member.path.stat()) for member in members
        ]
        is_same_file = initial_states[0].inode != "0" and spare_path.samefile(kept_path)
        if spare_path.is_symlink() or is_same_file or spare_path.resolve() == kept_path.resolve():
            return "it has become a link"
    except OSError as error:
        return f"{error.filename} cannot be reached ({error.strerror})"
    for member in members:
        if not matches_sha256(member.path, member.sha256):
            return f"{member.path} has changed"
    for state in initial_states:
        if state.has_changed():
            return f"{state.path} has changed"
    return None


def _move_batch(batch: list[Move], journal: Journal) -> str | None:
    """Move all the files of `batch` and return None, or move none and return the cause."""
    steps = [
        Step([move.file.path, *move.sidecars], move.keep, move.file.sha256, index > 0)
        for index, move in enumerate(batch)
    ]
    if conflict := journal.find_target_conflict([path for step in steps for path in step.files]):
        return conflict
    try:
        previous_size = journal.append_steps(steps)
    except WriteError as error:
        return str(error).removesuffix(".")
    try:
        for step in steps:
            for paths in group_with_apple_double(step.files):
                move_file([(path, journal.get_target(path)) for path in paths])
            if not step.keep.exists():  # one file under two names that stat did not reveal
                raise MediaError(step.keep, f"moving it also removed {step.keep}")
    except (OSError, MediaError) as error:
        if not restore_files(journal, steps).left:
            journal.truncate(previous_size)
        return _describe_error(error)
    return None


def _remove_moved_files_from_index(database: Database, journal: Journal) -> None:
    catalogue = Catalogue(database)
    for path in (path for step in journal.read_steps() for path in step.files):
        if not os.path.lexists(path):
            catalogue.remove_path(path)
    catalogue.drop_unused_contents()
    update_indexes(database)
    database.commit()


def _read_journal_paths(database: Database) -> list[Path]:
    with database.open_snapshot():
        return list(map(Path, json.loads(database.get_setting(_JOURNALS_SETTING) or "[]")))


def _write_journal_paths(database: Database, paths: list[Path]) -> None:
    database.set_setting(_JOURNALS_SETTING, json.dumps(list(map(str, paths))))
    database.commit()


def _describe_error(error: OSError | MediaError) -> str:
    return error.cause if isinstance(error, MediaError) else error.strerror or str(error)
