"""Update a library so that it matches the files below some root directories."""

from pathlib import Path
from typing import TYPE_CHECKING

from resight.files.exclusions import ExclusionRules
from resight.indexing.change_detection import ChangeSet, find_changes
from resight.records import IndexReport, Progress, ProgressCallback
from resight.store.audio_tracks import list_files_without_track
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.file_queries import publish_progress
from resight.store.index_maintenance import IndexCompactor, update_indexes
from resight.store.settings import read_exclusions

if TYPE_CHECKING:
    from resight.indexing.scheduler import PoolFactory


def index_paths(
    database: Database,
    roots: list[Path],
    device: str,
    make_pool: PoolFactory,
    progress: ProgressCallback | None,
    reads_audio: bool,
) -> IndexReport:
    """Index the new and modified files below `roots`, and mark the missing ones as vanished.

    The caller must hold the writer lock of `database`. `make_pool` creates the workers, which run
    the network on `device`. It is called only if a file is pending. With `reads_audio`, each
    video below `roots` that has no audio fingerprints gains them.
    """
    catalogue = Catalogue(database)
    unfinished_ids = list_files_without_track(database, roots) if reads_audio else set()
    changes = find_changes(
        catalogue, roots, ExclusionRules(read_exclusions(database)), unfinished_ids
    )
    for path in changes.excluded:
        catalogue.remove_path(Path(path))
    catalogue.mark_vanished(record.id for record in changes.missing.values())
    if changes.pending:
        _index_pending_files(database, changes, device, make_pool, progress, reads_audio)
    catalogue.drop_unused_contents()
    update_indexes(database)
    report = changes.report
    report.vanished = [path for path in catalogue.list_vanished() if str(path) in changes.missing]
    report.skipped.sort(key=lambda problem: problem.path)
    report.audio_skipped.sort(key=lambda problem: problem.path)
    return report


def _index_pending_files(
    database: Database,
    changes: ChangeSet,
    device: str,
    make_pool: PoolFactory,
    progress: ProgressCallback | None,
    reads_audio: bool,
) -> None:
    # Imported here, so that a run without pending files does not load the recipes.
    from resight.indexing.messages import WorkerSetup
    from resight.indexing.scheduler import IndexScheduler

    setup = WorkerSetup(database.get_setting("recipe"), database.get_setting("view"), device)
    with IndexCompactor(database) as compact_indexes:

        def report_progress(current_progress: Progress) -> None:
            publish_progress(database, current_progress)
            if progress:
                progress(current_progress)
            compact_indexes()

        IndexScheduler(database, changes, setup, make_pool, reads_audio).run_jobs(report_progress)
    publish_progress(database, None)
