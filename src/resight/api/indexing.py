"""Adding files to a library's index, and removing them from it."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from resight.errors import UsageError, require_extra
from resight.features.registry import DEFAULT_RECIPE
from resight.files.exclusions import ExclusionRules
from resight.indexing.indexer import index_paths
from resight.records import IndexReport, ProgressCallback, ignore_progress
from resight.runtime.threads import count_usable_cores
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.index_maintenance import update_indexes
from resight.store.semantic_vectors import enable_semantic_vectors, list_pending_chunks
from resight.store.settings import add_exclusions, build_initial_settings, get_recipe_name

if TYPE_CHECKING:
    from resight.indexing.messages import WorkerSetup
    from resight.indexing.pool import ExtractionPool, MessageCallback
    from resight.store.decision_store import DecisionStore


def index_roots(
    database: Database,
    decision_store: DecisionStore,
    roots: list[Path],
    *,
    exclude_patterns: list[str],
    requested_recipe: str | None,
    device: str,
    worker_count: int | None,
    ray_address: str | None,
    rebuild: bool,
    semantic: bool,
    audio: bool,
    progress: ProgressCallback | None,
) -> IndexReport:
    """Index the media at or below `roots`, creating the library if it does not exist.

    A root that no longer exists is accepted if the library has files there, which then count as
    vanished. `exclude_patterns` are stored for each root that is a directory. `semantic` enables
    semantic vectors for this and every later run. With it and no root, the library must exist.
    """
    for root in roots:
        if not os.path.lexists(root) and not _has_indexed_files(database, root):
            raise UsageError(f"{root}: no such file or directory")
    patterns_by_directory = {
        root: exclude_patterns for root in roots if exclude_patterns and not root.is_file()
    }
    ExclusionRules(patterns_by_directory)  # rejects an invalid pattern before it is stored
    initial_settings = build_initial_settings(requested_recipe or DEFAULT_RECIPE)
    if semantic:
        from resight.features.semantic import fetch_semantic_model

        if database.exists() or not roots:
            get_recipe_name(database, requested_recipe)  # fails before the download
        fetch_semantic_model(device, progress)  # fails before the library changes
    with database.open_writer(create=initial_settings), decision_store.track_indexing(database):
        get_recipe_name(database, requested_recipe)  # raises if the library has another recipe
        for directory, patterns in patterns_by_directory.items():
            add_exclusions(database, directory, patterns)
        if semantic:
            enable_semantic_vectors(database)
        if rebuild:
            update_indexes(database, rebuild=True)
        pool_factory = partial(_create_pool, worker_count, ray_address)
        report = index_paths(database, roots, device, pool_factory, progress, audio)
        if chunks := list_pending_chunks(database):
            from resight.api.semantic_indexing import add_semantic_vectors

            report.semantic_frames = add_semantic_vectors(
                database, chunks, device, worker_count, ray_address, progress or ignore_progress
            )
        return report


def remove_roots(database: Database, roots: list[Path], include_vanished: bool) -> int:
    """Remove the files at or below `roots` from the index, and return their number."""
    catalogue = Catalogue(database)
    with database.open_writer():
        for root in roots:
            if not _has_indexed_files(database, root):
                raise UsageError(f"{root}: not in the library")
        removed_count = sum(catalogue.remove_path(root) for root in roots)
        if include_vanished:
            removed_count += catalogue.remove_vanished()
        catalogue.drop_unused_contents()
        update_indexes(database)
    return removed_count


def _has_indexed_files(database: Database, root: Path) -> bool:
    if not database.exists():
        return False
    with database.open_snapshot():
        return bool(Catalogue(database).get_records(root))


def _create_pool(
    worker_count: int | None,
    ray_address: str | None,
    setup: WorkerSetup,
    on_message: MessageCallback,
) -> ExtractionPool:
    if ray_address is None:
        from resight.indexing.pool import LocalPool

        return LocalPool(worker_count or count_usable_cores(), setup, on_message)
    with require_extra("ray"):
        from resight.distributed.pool import RayPool

    return RayPool(ray_address, setup, on_message)
