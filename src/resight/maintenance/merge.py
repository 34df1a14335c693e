"""Merging source libraries into a target library by copying their stored frames.

No media is read, unless a source's vocabulary differs from the target's. Cells are sums of
residuals from the vocabulary's centres, so they must then be computed again.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from resight.features.base import Recipe
from resight.features.registry import load_recipe
from resight.files.file_state import FileState
from resight.maintenance.adapt import compute_packed_cells
from resight.records import MergeReport, Problem, Progress, ProgressCallback
from resight.store.audio_tracks import insert_track, read_track
from resight.store.catalogue import Catalogue
from resight.store.database import COMMIT_SECONDS, Database
from resight.store.decisions import DecisionTable
from resight.store.directory_snapshots import add_snapshots, read_snapshots
from resight.store.frame_chunks import FrameChunk, insert_chunk, iter_stored_chunks
from resight.store.frame_loading import load_stored_pictures
from resight.store.frames import FrameTable
from resight.store.index_maintenance import IndexCompactor, update_indexes
from resight.store.semantic_vectors import SEMANTIC_SETTING
from resight.store.settings import add_exclusions, read_exclusions
from resight.store.tile_index import TileIndex
from resight.vlad.vocabulary import Vocabulary

# The settings that a new target copies from its first source.
INHERITED_SETTINGS = (
    "recipe",
    "fingerprint",
    "view",
    "view version",
    "encoder",
    "encoder version",
    SEMANTIC_SETTING,
    "semantic encoder",
    "semantic encoder version",
)

type _ChunkReader = Callable[[int], Iterator[FrameChunk]]  # takes a content id of the source


class LibraryMerger:
    """Copies libraries into `target`. Each content is written within one transaction.

    The caller must be the writer of `target`, and hold a snapshot of each source.
    """

    def __init__(self, target: Database, progress: ProgressCallback) -> None:
        self._target = target
        self._catalogue = Catalogue(target)
        self._progress = progress
        self._report = MergeReport()

    def merge_sources(self, sources: list[Database]) -> MergeReport:
        """Copy the contents, files, decisions and exclusions of `sources`, in order."""
        total_count = sum(Catalogue(source).count_contents() for source in sources)
        merged_count = 0
        next_commit_time = 0.0
        with IndexCompactor(self._target) as compact_indexes:
            for source in sources:
                read_chunks = self._create_chunk_reader(source)
                for content_id, sha256 in Catalogue(source).list_content_digests():
                    self._merge_content(source, content_id, sha256, read_chunks)
                    merged_count += 1
                    if time.monotonic() >= next_commit_time:
                        self._target.commit()
                        compact_indexes()
                        self._progress(Progress(merged_count, total_count))
                        next_commit_time = time.monotonic() + COMMIT_SECONDS
                self._merge_skipped_files(source)
                self._merge_configuration(source)
        self._catalogue.drop_unused_contents()
        update_indexes(self._target)
        self._progress(Progress(total_count, total_count))
        return self._report

    def _merge_content(
        self, source: Database, source_id: int, sha256: bytes, read_chunks: _ChunkReader
    ) -> None:
        source_catalogue = Catalogue(source)
        locations = source_catalogue.get_file_locations(source_id)
        target_id = self._catalogue.get_or_create_content(sha256)
        metadata = source_catalogue.get_metadata(source_id)
        if metadata is None:
            cause = f"{source.directory} has not finished indexing it"
            self._report.skipped += [Problem(Path(file.path), cause) for file, _ in locations]
            return
        has_file = False
        for file, vanished in locations:
            has_file |= self._merge_file(file, vanished, target_id)
        if has_file and self._catalogue.get_metadata(target_id) is None:
            for chunk in read_chunks(source_id):
                insert_chunk(self._target, target_id, chunk)
            self._catalogue.publish_content(target_id, metadata)
        if has_file and (audio_track := read_track(source, source_id)):
            insert_track(self._target, target_id, audio_track)

    def _merge_file(self, file: FileState, vanished: bool, content_id: int) -> bool:
        """Record `file` in the target, and return whether its path now has `content_id`.

        If the target has another content at that path, `file` replaces it only if `file` is
        unchanged on disk. Otherwise the target's content may be the newer one.
        """
        record = self._catalogue.get_records(Path(file.path)).get(file.path)
        if record and record.is_complete and (vanished or not record.vanished):
            if record.content_id == content_id:
                self._report.unchanged += 1
                return True
            if file.has_changed():
                cause = "the libraries have different files at this path; the first one is kept"
                self._report.skipped.append(Problem(Path(file.path), cause))
                return False
        self._catalogue.record_file(file, content_id, vanished=vanished)
        self._report.added += 1
        return True

    def _merge_skipped_files(self, source: Database) -> None:
        for file, problem in Catalogue(source).iter_skipped_states():
            if not self._catalogue.get_records(Path(file.path)):
                self._catalogue.record_file(file, None, problem)

    def _merge_configuration(self, source: Database) -> None:
        """Copy the decisions, the exclusions and the known mount points."""
        add_snapshots(self._target, read_snapshots(source))
        for decision in DecisionTable(source).list_decisions():
            DecisionTable(self._target).add_decision(decision.kind, decision.files)
        for directory, patterns in read_exclusions(source).items():
            add_exclusions(self._target, directory, patterns)
        self._catalogue.add_mount_points(Catalogue(source).list_mount_points())

    def _create_chunk_reader(self, source: Database) -> _ChunkReader:
        """Return a reader of `source` whose chunks have cells for the target's vocabulary."""
        source_tiles = TileIndex(source)
        target_tiles = TileIndex(self._target)
        if source_tiles.is_adapted() or target_tiles.is_adapted():
            source_vocabulary = source_tiles.tile_encoder.vocabulary
            target_vocabulary = target_tiles.tile_encoder.vocabulary
            if not np.array_equal(source_vocabulary.centres, target_vocabulary.centres):
                recipe = load_recipe(source.get_setting("recipe"))
                return partial(_iter_reencoded_chunks, source, recipe, target_vocabulary)
        return partial(iter_stored_chunks, source)


def _iter_reencoded_chunks(
    source: Database, recipe: Recipe, vocabulary: Vocabulary, content_id: int
) -> Iterator[FrameChunk]:
    """Yield the chunks of a content, with their cells computed again under `vocabulary`."""
    frame_times = FrameTable(source).get_frame_times(content_id)
    ids_by_time = {frame_time: frame_id for frame_id, frame_time in frame_times}
    for chunk in iter_stored_chunks(source, content_id):
        key_frame_ids = [ids_by_time[frame.time] for frame in chunk.frames if frame.cells]
        pictures = load_stored_pictures(source, key_frame_ids, recipe.working_area)
        cells_by_id = dict(compute_packed_cells(pictures, recipe, vocabulary))
        frames = [
            frame._replace(cells=cells_by_id.get(ids_by_time[frame.time])) for frame in chunk.frames
        ]
        yield FrameChunk(chunk.minute, frames)
