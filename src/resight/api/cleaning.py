"""The `clean` and `undo_clean` workflows: which locks they hold, and the order of their steps."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from resight.cleanup.executor import (
    check_destination,
    find_last_journal,
    move_spare_files,
    restore_files,
)
from resight.cleanup.journal import Journal
from resight.cleanup.plan import explain_retained_files, plan_moves, select_spare_files
from resight.records import CleanReport, Duplicates, Problem, ProgressCallback, UndoReport
from resight.store.database import Database


def clean_library(
    database: Database,
    destination: Path,
    find_duplicates: Callable[[], Duplicates],
    *,
    selected_paths: set[Path] | None,
    move: bool,
    progress: ProgressCallback,
) -> CleanReport:
    """Plan the moves of the spare files to `destination` and, with `move`, carry them out.

    Unless `selected_paths` is None, other spare files stay where they are, and the report lists
    each selected file that does not move.
    """

    retained_files: list[Problem] = []

    def find_selected_duplicates() -> Duplicates:
        duplicates = find_duplicates()
        if selected_paths is None:
            return duplicates
        retained_files.extend(explain_retained_files(duplicates, selected_paths))
        return select_spare_files(duplicates, selected_paths)

    with database.open_snapshot():
        check_destination(database, destination)
    if move:
        # The turn lock blocks new decisions, which could otherwise arrive after the plan is made.
        with database.open_writer(), database.acquire_turn_lock():
            report = move_spare_files(database, destination, find_selected_duplicates, progress)
    else:
        report = plan_moves(find_selected_duplicates(), Journal.create_in(destination))
    report.left += retained_files
    return report


def undo_last_clean(
    database: Database, destination: Path | None, index_files: Callable[[list[Path]], object]
) -> UndoReport:
    """Restore the files of the last run, or of the last run into `destination`.

    With a `destination`, the library need not exist. If it does, `index_files` is called with the
    restored files. The journal stays in use while any file remains to be restored.
    """
    needs_library = database.exists() or destination is None
    with database.open_writer() if needs_library else nullcontext():
        journal = find_last_journal(database, destination)
        steps = journal.read_steps()
        report = restore_files(journal, reversed(steps))
    if database.exists():
        media_paths = [step.files[0] for step in steps]  # the other files are sidecars
        index_files([path for path in media_paths if path.is_file()])
    if not any(os.path.lexists(journal.get_target(problem.path)) for problem in report.left):
        journal.mark_undone()
    return report
