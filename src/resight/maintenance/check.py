"""Verification of a library, and repair of the data that can be computed again."""

import os
from collections.abc import Callable
from pathlib import Path

from resight.errors import DamageError
from resight.features.semantic import SEMANTIC_DIMENSIONS
from resight.records import CheckReport, IndexReport, Problem, ProgressCallback
from resight.store.audio_index import find_damaged_tracks
from resight.store.audio_tracks import delete_track
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.decisions import DecisionTable
from resight.store.frames import FrameTable
from resight.store.index_maintenance import update_indexes
from resight.store.integrity import (
    find_damaged_frames,
    find_incomplete_contents,
    iter_damaged_segments,
)
from resight.store.recovery import (
    DAMAGED_DATABASE_NAME,
    DAMAGED_ENTRY_CAUSE,
    find_database_error,
    recover_database,
)
from resight.store.semantic_vectors import (
    delete_semantic_vectors,
    find_damaged_chunks,
    has_pending_chunks,
)
from resight.store.shard import Shard

_DAMAGED_FRAMES_CAUSE = "some of its stored frames were damaged"
_DAMAGED_AUDIO_CAUSE = "its audio fingerprints were damaged"


def check_library(
    database: Database,
    index_files: Callable[[list[Path]], IndexReport],
    forget: bool,
    progress: ProgressCallback,
) -> CheckReport:
    """Check the database, the stored frames, the vector indexes and the indexed files.

    `index_files` is called to read the files whose frames were damaged. With `forget`, the records
    of missing and moved files are deleted. Nothing is written unless there is something to repair.
    """
    report = CheckReport()
    was_recovered = _recover_if_corrupt(database, report)
    with database.open_snapshot():
        if encoder_problems := _find_damaged_encoders(database):
            return CheckReport(report.mended, encoder_problems)
        damaged_frames = find_damaged_frames(database, progress)
        damaged_segments = list(iter_damaged_segments(database))
        damaged_contents = sorted({*damaged_frames.values(), *find_incomplete_contents(database)})
        damaged_chunks = find_damaged_chunks(database, SEMANTIC_DIMENSIONS)
        damaged_tracks = find_damaged_tracks(database)
        moves = _check_files(database, report)
    has_files_to_forget = forget and (moves or report.gone)
    has_damage = was_recovered or damaged_contents or damaged_segments or damaged_chunks
    if not (has_damage or damaged_tracks or has_files_to_forget):
        return report

    with database.open_writer():
        FrameTable(database).remove_frames(damaged_frames)
        delete_semantic_vectors(database, damaged_chunks)
        for segment_table, segment in damaged_segments:
            segment_table.invalidate_signature(segment)
            path = segment_table.get_path(segment)
            index_name = "the audio" if path.suffix == ".postings" else "a vector"
            report.mended.append(Problem(path, f"{index_name} index was damaged"))
        pending_paths = _reset_damaged_contents(database, damaged_contents, report)
        audio_paths = _delete_damaged_tracks(database, damaged_tracks, report)
        for problem in Catalogue(database).list_skipped():
            if problem.cause == DAMAGED_ENTRY_CAUSE:
                pending_paths.append(problem.path)
        if forget:
            _remove_missing_files(database, report.gone, moves)
        update_indexes(database)
    _index_files_again(pending_paths, index_files, report, _DAMAGED_FRAMES_CAUSE)
    _index_files_again(audio_paths, index_files, report, _DAMAGED_AUDIO_CAUSE)
    if has_damage and has_pending_chunks(database):
        index_files([])  # computes the semantic vectors that were lost
    if damaged_chunks:
        report.mended.append(Problem(database.directory, "some semantic vectors were damaged"))
    return report


def _recover_if_corrupt(database: Database, report: CheckReport) -> bool:
    """Return whether the database was corrupt and has been rebuilt."""
    error = find_database_error(database)
    if not error:
        return False
    recover_database(database)
    cause = (
        f"the database was damaged ({error}), and is kept as {DAMAGED_DATABASE_NAME}. "
        "Files and decisions may be missing from the recovered database, so run index again"
    )
    report.mended.append(Problem(database.directory, cause))
    return True


def _find_damaged_encoders(database: Database) -> list[Problem]:
    """Try to load the stored encoders, which cannot be computed again from the media."""
    shard = Shard(database)
    undo_remedy = "Restore the previous encoder with: resight train --undo"
    loaders_and_remedies = (
        (lambda: shard.videos.encoder, undo_remedy),
        (lambda: shard.semantic_videos.encoder, undo_remedy),
        (lambda: shard.tiles.tile_encoder, "Restore it from a backup, or index into a new library"),
    )
    problems = []
    for load_encoder, remedy in loaders_and_remedies:
        try:
            load_encoder()
        except DamageError as error:
            problems.append(Problem(database.directory, f"{error.args[0]}. {remedy}"))
    return problems


def _check_files(database: Database, report: CheckReport) -> dict[Path, Path]:
    """Add the changed, moved and missing files to `report`. Return {old path: new path}.

    A missing file counts as moved if another file of its content is intact.
    """
    catalogue = Catalogue(database)
    moves: dict[Path, Path] = {}
    for content_id in catalogue.list_content_ids():
        for file, _ in catalogue.get_file_locations(content_id):
            if not file.has_changed():
                continue
            path = Path(file.path)
            if os.path.lexists(path):
                report.changed.append(path)
            elif new_path := catalogue.find_intact_file(content_id):
                moves[path] = new_path
            else:
                report.gone.append(path)
    report.gone.sort()
    report.changed.sort()
    report.moved = [Problem(old, f"it is at {new}") for old, new in sorted(moves.items())]
    return moves


def _reset_damaged_contents(
    database: Database, content_ids: list[int], report: CheckReport
) -> list[Path]:
    """Reset damaged contents, and return the files to read them from again.

    A content without an intact file is reported instead. If it is a video, it keeps its valid
    frames.
    """
    catalogue = Catalogue(database)
    frame_table = FrameTable(database)
    cause = (
        f"{_DAMAGED_FRAMES_CAUSE}, and the file is unavailable. "
        "Connect its drive, then run index and check again"
    )
    paths = []
    for content_id in content_ids:
        if path := catalogue.find_intact_file(content_id):
            catalogue.reset_content(content_id)
            paths.append(path)
            continue
        metadata = catalogue.get_metadata(content_id)
        is_video = metadata is not None and metadata.kind == "video"
        if not (is_video and frame_table.has_frames(content_id)):
            catalogue.reset_content(content_id)
        for file, _ in catalogue.get_file_locations(content_id):
            report.damaged.append(Problem(Path(file.path), cause))
    return paths


def _delete_damaged_tracks(
    database: Database, content_ids: list[int], report: CheckReport
) -> list[Path]:
    """Delete damaged audio fingerprints, and return the files to compute them from again."""
    catalogue = Catalogue(database)
    cause = (
        f"{_DAMAGED_AUDIO_CAUSE}, and the file is unavailable. Connect its drive, then run index"
    )
    paths = []
    for content_id in content_ids:
        delete_track(database, content_id)
        if path := catalogue.find_intact_file(content_id):
            paths.append(path)
        else:
            locations = catalogue.get_file_locations(content_id)
            report.damaged += [Problem(Path(file.path), cause) for file, _ in locations]
    return paths


def _remove_missing_files(
    database: Database, missing_paths: list[Path], moves: dict[Path, Path]
) -> None:
    """Delete the records of missing and moved files. Decisions follow a file that has moved."""
    decision_table = DecisionTable(database)
    for old_path, new_path in moves.items():
        decision_table.update_path(str(old_path), str(new_path))
    catalogue = Catalogue(database)
    for path in (*missing_paths, *moves):
        catalogue.remove_path(path)
    catalogue.drop_unused_contents()


def _index_files_again(
    paths: list[Path],
    index_files: Callable[[list[Path]], IndexReport],
    report: CheckReport,
    cause: str,
) -> None:
    existing_paths = [path for path in paths if path.exists()]
    if not existing_paths:
        return
    failures = index_files(existing_paths).skipped
    report.damaged += failures
    repaired_paths = set(existing_paths) - {failure.path for failure in failures}
    report.mended += [Problem(path, cause) for path in sorted(repaired_paths)]
