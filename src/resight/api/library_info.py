"""The summary of a library that `Library.info` returns."""

from pathlib import Path

from resight.records import LibraryInfo
from resight.store.audio_tracks import count_files_without_track, sum_track_seconds
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.semantic_vectors import (
    count_pending_contents,
    count_semantic_vectors,
    is_semantic_library,
)
from resight.store.settings import get_encoder_origin, read_exclusions


def read_library_info(database: Database, path: Path) -> LibraryInfo:
    """Return the settings, totals and problem files of the library at `path`."""
    catalogue = Catalogue(database)
    with database.open_snapshot():
        totals = catalogue.compute_totals()
        exclusions = read_exclusions(database)
        return LibraryInfo(
            path=path,
            format=database.get_format_version(),
            recipe=database.get_setting("recipe"),
            adapted=database.has_setting("view"),
            encoder=get_encoder_origin(database),
            images=totals.image_count,
            videos=totals.video_count,
            video_seconds=totals.video_seconds,
            frames=totals.frame_count,
            bytes=database.measure_size(),
            vanished=catalogue.list_vanished(),
            skipped=catalogue.list_skipped(),
            partly_read=catalogue.list_partly_read(),
            excluded={str(directory): patterns for directory, patterns in exclusions.items()},
            semantic=is_semantic_library(database),
            semantic_frames=count_semantic_vectors(database),
            semantic_pending=count_pending_contents(database),
            audio_seconds=sum_track_seconds(database),
            audio_pending=count_files_without_track(database),
        )
