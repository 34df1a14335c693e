"""One or more libraries, read as one. Search and duplicate detection use only this interface.

Each shard has a number. A *local* id identifies a frame, content, file or decision in its shard.
Every id that `ShardedStore` accepts or returns is *global*: the shard's number is in its high bits.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resight.features.cells import Cells
from resight.features.tile_encoding import TileEncoder
from resight.files.file_state import FileState
from resight.fingerprints.alignment import AudioAlignment
from resight.fingerprints.peaks import Peaks
from resight.media.letterbox import Picture
from resight.media.source import FULL_SPAN
from resight.numerics.arrays import Floats, Ints
from resight.records import Decided, Decision, DecisionKind, File, Problem, Span, Unread
from resight.store.audio_tracks import count_files_without_track, has_peaks
from resight.store.catalogue import IndexedFile, select_indexed_files
from resight.store.decisions import DecisionTable, get_kept_directory
from resight.store.directory_snapshots import (
    FileSizes,
    SnapshotsByDirectory,
    add_snapshots,
    delete_snapshots,
    read_file_sizes,
    read_snapshots,
)
from resight.store.file_queries import SearchScope, get_file
from resight.store.frames import FrameSet, Neighbours, Thumbnail, merge_neighbours
from resight.store.semantic_vectors import (
    count_pending_contents,
    count_semantic_vectors,
    is_semantic_library,
    require_semantic_library,
)
from resight.store.semantic_video_index import SemanticVideoIndex
from resight.store.settings import get_recipe_name
from resight.store.shard import Shard, ShardHandle
from resight.temporal.encoder import TemporalEncoder

_IDS_PER_SHARD = 1 << 40


class ShardedStore:
    """Runs each query as a job on the shards that it concerns, and merges the results.

    `shards` is keyed by shard number. A job may be pickled and sent to another machine, so it must
    not refer to `self`.
    """

    def __init__(
        self, shards: Mapping[int, ShardHandle], encoder_cache: dict[str, Any] | None = None
    ) -> None:
        self._shards = shards
        self._encoder_cache = {} if encoder_cache is None else encoder_cache  # by encoder key

    @contextmanager
    def open_snapshot(self) -> Iterator[None]:
        """Make reads see one consistent state of each shard."""
        with ExitStack() as stack:
            for shard in self._shards.values():
                stack.enter_context(shard.open_snapshot())
            yield

    def close(self) -> None:
        for shard in self._shards.values():
            shard.close()

    def get_recipe_name(self, expected_name: str | None) -> str:
        """Return the shards' recipe. Raise if they differ, or if it is not `expected_name`."""
        name = self._run_on_first_shard(
            lambda shard: get_recipe_name(shard.database, expected_name)
        )
        self._run_on_all_shards(lambda shard: get_recipe_name(shard.database, name))
        return name

    # Files

    def get_file(self, file_id: int) -> File:
        file = self._run_on_owner(file_id, lambda shard, id: get_file(shard.database, id))
        return replace(file, id=file_id)

    def get_indexed_file(self, file_id: int) -> IndexedFile:
        file = self._run_on_owner(file_id, lambda shard, id: shard.catalogue.get_indexed_file(id))
        return _to_global_file(file, _get_shard_number(file_id))

    def count_files(self) -> int:
        """Return the number of file records, an upper bound on the number of indexed files."""
        return sum(self._run_on_all_shards(lambda shard: shard.catalogue.count_files()).values())

    def has_files_below(self, directory: Path) -> bool:
        """Return whether any shard has a file at or below `directory`."""
        results = self._run_on_all_shards(
            lambda shard: bool(shard.catalogue.get_records(directory))
        )
        return any(results.values())

    def list_skipped(self) -> list[Problem]:
        """Return the files of all shards that could not be indexed."""
        results = self._run_on_all_shards(lambda shard: shard.catalogue.list_skipped())
        return [problem for problems in results.values() for problem in problems]

    def count_unread(self) -> Unread:
        """Count the distinct paths that were skipped, and those that were read only in part."""
        results = self._run_on_all_shards(
            lambda shard: (shard.catalogue.list_skipped(), shard.catalogue.list_partly_read())
        )
        skipped_paths: set[Path] = set()
        partly_read_paths: set[Path] = set()
        for skipped, partly_read in results.values():
            skipped_paths.update(problem.path for problem in skipped)
            partly_read_paths.update(problem.path for problem in partly_read)
        return Unread(len(skipped_paths), len(partly_read_paths))

    def find_intact_file(self, content_id: int) -> Path | None:
        """Return a file of the content that exists and is unchanged, or None."""
        return self._run_on_owner(
            content_id, lambda shard, id: shard.catalogue.find_intact_file(id)
        )

    def get_file_states(self, content_id: int) -> list[FileState]:
        """Return the states that the content's files had when they were indexed."""
        locations = self._run_on_owner(
            content_id, lambda shard, id: shard.catalogue.get_file_locations(id)
        )
        return [state for state, _ in locations]

    def get_files_by_hash(self) -> dict[str, list[IndexedFile]]:
        """Return every indexed file, grouped by hexadecimal SHA-256."""
        return self._collect_files(lambda shard: select_indexed_files(shard.database, "true"))

    def get_files_by_content(
        self, content_ids: Iterable[int], scope: SearchScope
    ) -> dict[int, list[IndexedFile]]:
        """Return each content's files in `scope`, from all shards. Omit contents that have none."""
        results = self._run_on_owners(
            content_ids, lambda shard, ids: shard.catalogue.get_content_hashes(ids)
        )
        hash_by_content = {
            _to_global_id(local_id, shard_number): sha256
            for shard_number, shard_hashes in results.items()
            for local_id, sha256 in shard_hashes.items()
        }
        hashes = list(hash_by_content.values())
        files = self._collect_files(lambda shard: scope.find_files_by_hash(shard.database, hashes))
        return {
            content_id: files[sha256]
            for content_id, sha256 in hash_by_content.items()
            if sha256 in files
        }

    def read_file_sizes(self, directory: Path | None) -> FileSizes:
        """Return the size of each file below `directory`, or of every file for None."""
        results = self._run_on_all_shards(lambda shard: read_file_sizes(shard.database, directory))
        return {path: size for sizes in results.values() for path, size in sizes.items()}

    def _collect_files(
        self, job: Callable[[Shard], list[IndexedFile]]
    ) -> dict[str, list[IndexedFile]]:
        """Group the files that `job` returns by hash. A path in several shards counts once."""
        groups: dict[str, dict[Path, IndexedFile]] = {}
        for shard_number, files in self._run_on_all_shards(job).items():
            for file in files:
                files_by_path = groups.setdefault(file.sha256, {})
                files_by_path.setdefault(file.path, _to_global_file(file, shard_number))
        return {sha256: list(files_by_path.values()) for sha256, files_by_path in groups.items()}

    # Frames

    def count_frames(self, scope: SearchScope) -> int:
        """Return the number of frames in `scope`, summed over the shards."""
        counts = self._run_on_all_shards(
            lambda shard: sum(count for _, count in scope.get_frame_ranges(shard.database))
        )
        return sum(counts.values())

    def search_frames(self, vectors: Floats, count: int, scope: SearchScope) -> Neighbours:
        """Return the `count` frames in `scope` nearest to each row of `vectors`."""
        return self._search_all_shards(lambda shard: shard.search_frames(vectors, count, scope))

    def get_frames(self, content_id: int, span: Span = FULL_SPAN) -> FrameSet:
        """Return a content's frames in order of time, with `span` widened to the nearest frames."""
        frames = self._run_on_owner(content_id, lambda shard, id: shard.frames.get_frames(id, span))
        return _to_global_frames(frames, _get_shard_number(content_id))

    def get_frame_vectors(self, frame_ids: Iterable[int]) -> dict[int, Floats]:
        """Return the unit vector of each frame, by id."""
        results = self._run_on_owners(
            frame_ids, lambda shard, ids: shard.frames.get_frames_by_id(ids)
        )
        return {
            _to_global_id(local_id, shard_number): vector
            for shard_number, frames in results.items()
            for local_id, vector in zip(frames.ids.tolist(), frames.vectors, strict=True)
        }

    def get_image_vectors(self, content_ids: list[int]) -> Ints:
        """Return the (images, dimensions) packed int8 vectors, in the order of `content_ids`."""
        results = self._run_on_owners(
            content_ids, lambda shard, ids: shard.frames.get_first_frames(ids)
        )
        vectors: Ints = np.vstack([results[number].packed_vectors for number in sorted(results)])
        # `vectors` is sorted by shard, and the inverse permutation restores the caller's order.
        shard_order = np.argsort(np.array(content_ids) // _IDS_PER_SHARD, kind="stable")
        return vectors[np.argsort(shard_order)]

    def get_frame_times(self, content_id: int) -> list[tuple[int, float]]:
        """Return the (id, time) of each frame of a content, in order of time."""
        rows = self._run_on_owner(content_id, lambda shard, id: shard.frames.get_frame_times(id))
        shard_number = _get_shard_number(content_id)
        return [(_to_global_id(local_id, shard_number), time) for local_id, time in rows]

    def find_nearest_frame(
        self, content_id: int, time: float, key_frame_radius: float | None = None
    ) -> int | None:
        """Return the id of the content's frame nearest to `time`, or None if there is none.

        With `key_frame_radius`, only key frames within that many seconds are considered.
        """
        local_id = self._run_on_owner(
            content_id,
            lambda shard, id: shard.frames.find_nearest_frame(id, time, key_frame_radius),
        )
        if local_id is None:
            return None
        return _to_global_id(local_id, _get_shard_number(content_id))

    def get_thumbnail(self, frame_id: int) -> Thumbnail:
        return self._run_on_owner(frame_id, lambda shard, id: shard.frames.get_thumbnail(id))

    def load_picture(self, frame_id: int) -> Picture:
        """Return the decoded thumbnail of a frame."""
        return self.get_thumbnail(frame_id).decode_picture()

    def list_thumbnails(self, content_id: int) -> list[Thumbnail]:
        """Return the thumbnails of a content in order of time."""
        return self._run_on_owner(content_id, lambda shard, id: shard.frames.list_thumbnails(id))

    # Semantic vectors

    def has_semantic_vectors(self) -> bool:
        """Return whether every shard was indexed with semantic vectors."""
        results = self._run_on_all_shards(lambda shard: is_semantic_library(shard.database))
        return all(results.values())

    def require_semantic_vectors(self) -> None:
        """Raise `UsageError`, with the command that adds them, if a shard has none."""
        self._run_on_all_shards(lambda shard: require_semantic_library(shard.database))

    def count_semantic_frames(self) -> int:
        counts = self._run_on_all_shards(lambda shard: count_semantic_vectors(shard.database))
        return sum(counts.values())

    def count_pending_semantic_files(self) -> int:
        """Return the number of contents that lack their vectors. This reads a row of each."""
        counts = self._run_on_all_shards(lambda shard: count_pending_contents(shard.database))
        return sum(counts.values())

    def get_cached_pending_count(self) -> int:
        """Return `count_pending_semantic_files`, cached until a write. Use no snapshot."""
        return sum(self._run_on_all_shards(lambda shard: shard.get_cached_pending_count()).values())

    def get_semantic_frames(self, content_ids: Iterable[int]) -> FrameSet:
        """Return the frames of `content_ids` with their semantic vectors, by content and time."""
        results = self._run_on_owners(
            content_ids, lambda shard, ids: shard.semantic.get_frames(ids)
        )
        if not results:
            return self._run_on_first_shard(lambda shard: shard.semantic.get_frames([]))
        parts = [_to_global_frames(results[number], number) for number in sorted(results)]
        return FrameSet._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    def iter_semantic_frames(self) -> Iterator[FrameSet]:
        """Yield `get_semantic_frames` of all searchable contents, in blocks of whole contents."""
        for shard_number in self._shards:
            previous_id = _to_global_id(0, shard_number)
            while frames := self._run_on_owner(
                previous_id, lambda shard, id: shard.semantic.read_block(id)
            ):
                frames = _to_global_frames(frames, shard_number)
                previous_id = int(frames.content_ids[-1])
                yield frames

    def search_semantic_frames(self, vectors: Floats, count: int, scope: SearchScope) -> Neighbours:
        """Return the `count` frames in `scope` nearest to each row of the semantic `vectors`."""
        return self._search_all_shards(
            lambda shard: shard.search_semantic_frames(vectors, count, scope)
        )

    def get_semantic_mean(self) -> Floats:
        """Return the mean semantic vector, which is estimated from a sample in a large shard."""
        results = self._run_on_all_shards(
            lambda shard: (shard.semantic.compute_mean(), count_semantic_vectors(shard.database))
        )
        total_count = max(1, sum(count for _, count in results.values()))
        weighted_means = [mean * (count / total_count) for mean, count in results.values()]
        overall_mean: Floats = np.sum(weighted_means, axis=0)
        return overall_mean

    def get_semantic_encoder(self) -> TemporalEncoder:
        """Return the first shard's encoder of semantic vectors, which ranks for all shards."""
        key = self._run_on_first_shard(lambda shard: shard.semantic_videos.encoder_key)
        return self._fetch_encoder(key, lambda shard: shard.semantic_videos.encoder)

    def search_semantic_videos(self, probe: Floats, count: int, scope: SearchScope) -> list[int]:
        """Return the `count` contents whose video-level semantic vector is nearest to `probe`."""
        results = self._run_on_semantic_videos(
            lambda index: index.search_contents(probe, count, scope)
        )
        matches = [
            (similarity, _to_global_id(local_id, shard_number))
            for shard_number, shard_matches in results.items()
            for similarity, local_id in shard_matches
        ]
        return [content_id for _, content_id in sorted(matches, reverse=True)[:count]]

    def sample_semantic_videos(self, count: int) -> list[Floats]:
        """Return the video-level semantic vectors of the `count` contents of the lowest hashes."""
        results = self._run_on_semantic_videos(lambda index: index.sample_vectors(count))
        vectors = {sha256: vector for part in results.values() for sha256, vector in part.items()}
        return [vectors[sha256] for sha256 in sorted(vectors)[:count]]

    def _run_on_semantic_videos[Result](
        self, job: Callable[[SemanticVideoIndex], Result]
    ) -> dict[int, Result]:
        """Run `job` on each shard that has the first shard's semantic encoder."""
        key = self._run_on_first_shard(lambda shard: shard.semantic_videos.encoder_key)

        def run_if_compatible(shard: Shard) -> Result | None:
            return job(shard.semantic_videos) if shard.semantic_videos.encoder_key == key else None

        results = self._run_on_all_shards(run_if_compatible)
        return {number: result for number, result in results.items() if result is not None}

    # Tiles

    def group_by_tile_encoder(self) -> list[ShardedStore]:
        """Return one store for each set of shards that have the same tile encoder.

        Tile codes are comparable only within such a store.
        """
        encoder_keys = self._run_on_all_shards(lambda shard: shard.tiles.encoder_key)
        groups: dict[str, dict[int, ShardHandle]] = {}
        for shard_number, key in encoder_keys.items():
            groups.setdefault(key, {})[shard_number] = self._shards[shard_number]
        return [ShardedStore(shards, self._encoder_cache) for shards in groups.values()]

    def get_tile_encoder(self) -> TileEncoder:
        """Return the first shard's tile encoder. See `group_by_tile_encoder`."""
        key = self._run_on_first_shard(lambda shard: shard.tiles.encoder_key)
        return self._fetch_encoder(key, lambda shard: shard.tiles.tile_encoder)

    def search_tiles(self, codes: Floats, count: int, scope: SearchScope) -> Neighbours:
        """Return the frames of the `count` tiles in `scope` nearest to each row of `codes`."""
        return self._search_all_shards(lambda shard: shard.search_tiles(codes, count, scope))

    def iter_cells(self, frame_ids: Iterable[int]) -> Iterator[tuple[int, Cells]]:
        """Yield (frame id, cells) for those of `frame_ids` that are key frames in this store."""
        results = self._run_on_owners(
            frame_ids, lambda shard, ids: list(shard.tiles.select_packed_cells(ids))
        )
        for shard_number, rows in results.items():
            for local_id, packed_cells in rows:
                yield _to_global_id(local_id, shard_number), Cells.from_bytes(packed_cells)

    # Videos

    def get_temporal_encoder(self) -> TemporalEncoder:
        """Return the first shard's temporal encoder, which ranks the videos of all shards."""
        key = self._get_temporal_encoder_key()
        return self._fetch_encoder(key, lambda shard: shard.videos.encoder)

    def search_videos(self, vector: Floats, count: int) -> list[int]:
        """Return the content ids of videos without a vector, then of the `count` nearest ones.

        Only the shards that have the first shard's temporal encoder are searched.
        """
        key = self._get_temporal_encoder_key()

        def search_shard(shard: Shard) -> list[tuple[float, int]]:
            if shard.videos.encoder_key != key:
                return []
            return shard.videos.search_videos(vector, count)

        matches = [
            (similarity, _to_global_id(local_id, shard_number))
            for shard_number, shard_matches in self._run_on_all_shards(search_shard).items()
            for similarity, local_id in shard_matches
        ]
        matches.sort(reverse=True)
        pending_count = sum(similarity == np.inf for similarity, _ in matches)
        return [content_id for _, content_id in matches[: pending_count + count]]

    def get_video_vector(self, content_id: int) -> Floats:
        """Return the vector of a video under the first shard's temporal encoder."""
        key = self._get_temporal_encoder_key()

        def get_compatible_vector(shard: Shard, local_id: int) -> Floats | None:
            return shard.videos.get_vector(local_id) if shard.videos.encoder_key == key else None

        vector = self._run_on_owner(content_id, get_compatible_vector)
        if vector is None:
            return self.get_temporal_encoder().encode_video(self.get_frames(content_id).vectors)
        return vector

    def _get_temporal_encoder_key(self) -> str:
        return self._run_on_first_shard(lambda shard: shard.videos.encoder_key)

    # Audio

    def has_audio_fingerprints(self) -> bool:
        return any(self._run_on_all_shards(lambda shard: has_peaks(shard.database)).values())

    def count_videos_without_fingerprints(self) -> int:
        """Return the number of indexed videos whose audio has not been read."""
        counts = self._run_on_all_shards(lambda shard: count_files_without_track(shard.database))
        return sum(counts.values())

    def search_audio(
        self, peaks: Peaks, count: int, scope: SearchScope
    ) -> dict[int, list[AudioAlignment]]:
        """Return the alignments of `peaks` by content id. See `AudioIndex.search_peaks`."""
        results = self._run_on_all_shards(
            lambda shard: shard.audio.search_peaks(peaks, count, scope)
        )
        return {
            _to_global_id(local_id, shard_number): alignments
            for shard_number, alignments_by_content in results.items()
            for local_id, alignments in alignments_by_content.items()
        }

    # Decisions

    def list_decisions(self) -> list[Decision]:
        results = self._run_on_all_shards(
            lambda shard: DecisionTable(shard.database).list_decisions()
        )
        return [
            replace(decision, id=_to_global_id(decision.id, shard_number))
            for shard_number, decisions in results.items()
            for decision in decisions
        ]

    def list_directory_snapshots(self) -> list[SnapshotsByDirectory]:
        """Return each shard's snapshots of kept directories."""
        return list(self._run_on_all_shards(lambda shard: read_snapshots(shard.database)).values())

    def add_decision(
        self,
        kind: DecisionKind,
        files: tuple[Decided, ...],
        snapshots: SnapshotsByDirectory,
        roots: list[Path] | None,
    ) -> Decision:
        """Store a decision, and the `snapshots` of its directories, in the first shard.

        Keeping a file replaces the earlier choices among its copies below `roots` (None: anywhere).
        """

        def insert_decision(shard: Shard) -> Decision:
            with shard.database.open_short_write():
                table = DecisionTable(shard.database)
                if kind == "keep" and files[0].sha256:
                    table.remove_keeper_choices(files[0].sha256, roots)
                add_snapshots(shard.database, snapshots)
                return table.add_decision(kind, files)

        return self._run_on_first_shard(insert_decision)

    def remove_decision(self, decision: Decision) -> None:
        """Delete `decision`, and the snapshots of its directory, from the shard that stores it."""
        directory = get_kept_directory(decision)

        def delete_decision(shard: Shard, local_id: int) -> None:
            with shard.database.open_short_write():
                DecisionTable(shard.database).remove_decision(local_id)
                if directory:
                    delete_snapshots(shard.database, directory)

        self._run_on_owner(decision.id, delete_decision)

    # Running jobs

    def _run_on_all_shards[Result](self, job: Callable[[Shard], Result]) -> dict[int, Result]:
        """Start `job` on every shard, then wait for the results. Return them by shard number."""
        waiters = {number: shard.start_job(job) for number, shard in self._shards.items()}
        return {number: wait() for number, wait in waiters.items()}

    def _run_on_first_shard[Result](self, job: Callable[[Shard], Result]) -> Result:
        wait = next(iter(self._shards.values())).start_job(job)
        return wait()

    def _run_on_owner[Result](self, global_id: int, job: Callable[[Shard, int], Result]) -> Result:
        """Run `job(shard, local id)` on the shard that owns `global_id`."""
        shard_number, local_id = divmod(global_id, _IDS_PER_SHARD)
        if shard_number not in self._shards:  # shard 0 then reports the id as unknown
            shard_number = 0
            local_id = global_id
        wait = self._shards[shard_number].start_job(lambda shard: job(shard, local_id))
        return wait()

    def _run_on_owners[Result](
        self, global_ids: Iterable[int], job: Callable[[Shard, list[int]], Result]
    ) -> dict[int, Result]:
        """Run `job(shard, local ids)` on each shard that owns any of `global_ids`."""
        ids_by_shard: dict[int, list[int]] = {}
        for global_id in global_ids:
            shard_number, local_id = divmod(global_id, _IDS_PER_SHARD)
            ids_by_shard.setdefault(shard_number, []).append(local_id)

        def start_job(number: int) -> Callable[[], Result]:
            local_ids = ids_by_shard[number]
            return self._shards[number].start_job(lambda shard: job(shard, local_ids))

        waiters = {number: start_job(number) for number in self._shards if number in ids_by_shard}
        return {number: wait() for number, wait in waiters.items()}

    def _search_all_shards(self, search: Callable[[Shard], Neighbours]) -> Neighbours:
        results = self._run_on_all_shards(search)
        return merge_neighbours(
            [_to_global_frames(neighbours, number) for number, neighbours in results.items()]
        )

    def _fetch_encoder[Encoder](self, key: str, job: Callable[[Shard], Encoder]) -> Encoder:
        """Return the result of `job` on the first shard, cached under `key`."""
        if key not in self._encoder_cache:
            self._encoder_cache[key] = self._run_on_first_shard(job)
        encoder: Encoder = self._encoder_cache[key]
        return encoder


def _get_shard_number(global_id: int) -> int:
    return global_id // _IDS_PER_SHARD


def _to_global_id(local_id: int, shard_number: int) -> int:
    return local_id + shard_number * _IDS_PER_SHARD


def _to_global_frames[Frames: (FrameSet, Neighbours)](frames: Frames, shard_number: int) -> Frames:
    """Convert the frame and content ids. The placeholders -1 and 0 stay as they are."""

    def to_global_ids(ids: Ints) -> Ints:
        return np.where(ids > 0, ids + shard_number * _IDS_PER_SHARD, ids)

    if shard_number == 0:
        return frames
    return frames._replace(
        ids=to_global_ids(frames.ids), content_ids=to_global_ids(frames.content_ids)
    )


def _to_global_file(file: IndexedFile, shard_number: int) -> IndexedFile:
    if shard_number == 0:
        return file
    return file._replace(
        id=_to_global_id(file.id, shard_number),
        content_id=_to_global_id(file.content_id, shard_number),
    )
