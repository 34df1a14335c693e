"""`Library`: one index of images and videos, with the methods that change it.

Methods validate their arguments and delegate. They import NumPy, FAISS and the decoders only
when called, which keeps `resight --help` fast.
"""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from resight.api.indexing import index_roots, remove_roots
from resight.api.library_info import read_library_info
from resight.api.searchable import Searchable
from resight.api.validation import resolve_path_argument, resolve_paths_argument
from resight.arguments import (
    FiniteSeconds,
    NonNegativeInteger,
    PositiveInteger,
    UnicodeText,
    validate_methods,
)
from resight.errors import DamageError, UsageError, require_extra
from resight.features.registry import DEFAULT_RECIPE, compute_fingerprint, read_default_encoder
from resight.files.paths import (
    AnyPath,
    Paths,
    get_cache_directory,
    get_default_libraries,
    open_atomic_file,
)
from resight.networks.backends import CPU
from resight.records import (
    Adaptation,
    CheckReport,
    CleanReport,
    IndexReport,
    Kind,
    LibraryInfo,
    MergeReport,
    Page,
    Progress,
    ProgressCallback,
    SortOrder,
    TrainingReport,
    UndoReport,
    VocabularyInit,
    ignore_progress,
)
from resight.store.database import Database
from resight.store.file_queries import list_files, locate_files, read_progress
from resight.store.semantic_vectors import has_pending_chunks
from resight.store.settings import get_recipe_name
from resight.training.settings import Training

if TYPE_CHECKING:
    from PIL.Image import Image

    from resight.store.decision_store import DecisionStore
    from resight.store.shard import Shard
    from resight.temporal.encoder import TemporalEncoder


@validate_methods
class Library(Searchable):
    """An index of images and videos, stored in the directory `path`.

    The first call of `index` creates the directory and fixes the `recipe` (by default "fast").
    `device` is where the network runs: "cpu", or a PyTorch device such as "cuda".
    Any number of threads and processes can search while one writes.
    """

    def __init__(
        self, path: AnyPath = ".resight", *, recipe: str | None = None, device: str = CPU
    ) -> None:
        super().__init__(recipe, device)
        self.path = resolve_path_argument("path", path)
        self._database = Database(self.path)
        # `for_folder` sets these two.
        self._cached_roots: list[Path] | None = None
        self._default_libraries: list[Path] = []

    @classmethod
    def for_folder(cls, *folders: AnyPath, recipe: str | None = None, device: str = CPU) -> Self:
        """Return a library for `folders` in the user's cache, so that they are not written to.

        Its decisions are stored in the user's data directory, and shared by all such libraries.
        The decisions of the default library (`.resight`, or RESIGHT_LIBRARY) apply to it too.
        """
        roots = [resolve_path_argument("folders", directory) for directory in folders]
        key_parts = [compute_fingerprint(recipe or DEFAULT_RECIPE), *map(str, roots)]
        cache_key = hashlib.sha256(os.fsencode("\0".join(key_parts))).hexdigest()[:16]
        library = cls(get_cache_directory() / "libraries" / cache_key, recipe=recipe, device=device)
        library._cached_roots = roots
        library._default_libraries = get_default_libraries()
        return library

    def index(
        self,
        paths: Paths = (),
        *,
        semantic: bool = False,
        audio: bool = True,
        exclude: str | Iterable[str] = (),
        workers: PositiveInteger | None = None,
        ray: str | None = None,
        rebuild: bool = False,
        progress: ProgressCallback | None = None,
    ) -> IndexReport:
        """Add the images and videos at or below `paths`, reading only new and changed files.

        Trash, thumbnail and version control directories are excluded unless they are in `paths`.

        Args:
            semantic: Also compute the vectors for search by meaning, in later runs too. They come
                from stored thumbnails, so `paths` may be empty. The model is a 1.5 GB download.
            audio: Fingerprint the first audio track of each video that has no fingerprints yet.
            exclude: gitignore patterns, which are stored for the directories in `paths`.
            workers: The number of worker processes, by default one per core.
            ray: The address of a Ray cluster whose nodes read the files.
            rebuild: Also rebuild the vector indexes.
            progress: Called with each `Progress`. It may raise to cancel the run.
        """
        roots = resolve_paths_argument("paths", paths)
        if workers and ray:
            raise UsageError(
                f"`workers` ({workers}) cannot be combined with `ray`, because each node of a "
                "cluster runs one worker per CPU. Omit `workers`."
            )
        run_indexing = partial(
            index_roots,
            self._database,
            self._decision_store,
            roots,
            exclude_patterns=[exclude] if isinstance(exclude, str) else list(exclude),
            requested_recipe=self._requested_recipe,
            device=self._device,
            worker_count=workers,
            ray_address=ray,
            rebuild=rebuild,
            semantic=semantic,
            audio=audio,
            progress=progress,
        )
        try:
            return run_indexing()
        except DamageError:
            if self._cached_roots is None:
                raise
        from resight.store.recovery import recover_or_delete_database

        self.close()
        recover_or_delete_database(self._database)  # a cache can be computed again
        return run_indexing()

    def watch(
        self,
        paths: Paths,
        *,
        workers: PositiveInteger | None = None,
        ray: str | None = None,
        audio: bool = True,
        stop: threading.Event | None = None,
    ) -> Iterator[IndexReport]:
        """Index `paths` now and after every change until `stop` is set, yielding each report."""
        from resight.indexing.watcher import watch_paths

        roots = resolve_paths_argument("paths", paths)
        run_index = partial(self.index, roots, workers=workers, ray=ray, audio=audio)
        return watch_paths(run_index, roots, self.path, stop)

    def remove(self, paths: Paths = (), *, vanished: bool = False) -> int:
        """Remove the files at or below `paths` from the index, and return their number.

        With `vanished`, also remove the files that indexing found missing. No file on disk changes.
        """
        return remove_roots(self._database, resolve_paths_argument("paths", paths), vanished)

    def clean(
        self,
        to: AnyPath,
        *,
        move: bool = False,
        prefer: Paths = (),
        only: Paths | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> CleanReport:
        """List the spare files and, with `move`, move them below the directory `to`.

        A file moves with its sidecars, after a check that it and its kept copy are unchanged.
        Files in the `prefer` directories never move. If `only` is given, no other file moves.
        An interrupted run is resumed.
        """
        from resight.api.cleaning import clean_library

        selected_paths = None if only is None else set(resolve_paths_argument("only", only))
        return clean_library(
            self._database,
            resolve_path_argument("to", to),
            partial(self.duplicates, prefer=prefer, progress=progress),
            selected_paths=selected_paths,
            move=move,
            progress=progress,
        )

    def undo_clean(
        self, to: AnyPath | None = None, *, progress: ProgressCallback | None = None
    ) -> UndoReport:
        """Restore the files of the last `clean` that has not been undone, and index them again.

        With `to`, undo the last run into that directory. The library then need not exist.
        """
        from resight.api.cleaning import undo_last_clean

        destination = resolve_path_argument("to", to) if to else None
        return undo_last_clean(self._database, destination, partial(self.index, progress=progress))

    def merge(
        self, libraries: Paths, *, progress: ProgressCallback = ignore_progress
    ) -> MergeReport:
        """Add the contents of other `libraries` of the same recipe, which are not modified.

        If this library is new, it inherits the first one's recipe, adaptation, encoder and use of
        semantic vectors. If it uses them, those that the sources lack are computed.
        """
        from resight.api.merging import merge_libraries

        paths = resolve_paths_argument("libraries", libraries)
        source_paths = [path for path in paths if path != self.path]
        if not source_paths:
            raise UsageError(f"`libraries` must contain a library other than {self.path}.")
        report = merge_libraries(self._database, source_paths, self._requested_recipe, progress)
        if has_pending_chunks(self._database):
            self.index(progress=progress)
        return report

    def export(self, file: AnyPath, *, progress: ProgressCallback = ignore_progress) -> int:
        """Write each frame's path, time and vector to a new Parquet `file`; return the count."""
        with require_extra("export"):
            from resight.maintenance.export import export_parquet

        path = resolve_path_argument("file", file)
        if os.path.lexists(path):
            raise UsageError(f"The output file {path} already exists. Choose another name.")
        with self._database.open_snapshot(), open_atomic_file(path) as stream:
            return export_parquet(self._database, stream, progress)

    def files(
        self,
        *,
        offset: NonNegativeInteger = 0,
        limit: NonNegativeInteger = 100,
        kind: Kind | None = None,
        name: UnicodeText = "",
        folder: UnicodeText = "",
        sort: SortOrder = "path",
    ) -> Page:
        """Return up to `limit` indexed files, starting at `offset`.

        `name` and `folder` are case-insensitive substrings of the file name and of its directory.
        The `sort` order "path" is ascending, and the others are descending.
        """
        with self._database.open_snapshot():
            return list_files(self._database, offset, limit, kind, name, folder, sort)

    def hashes(self, ids: Iterable[int]) -> dict[int, str]:
        """Return the SHA-256 by file ID, for those `ids` that a search can find."""
        with self._database.open_snapshot():
            locations = locate_files(self._database, ids)
        return {file_id: location.sha256 for file_id, location in locations.items()}

    def exists(self) -> bool:
        """Return whether the library has been created."""
        return self._database.exists()

    def revision(self) -> str:
        """Return a string that changes whenever any process modifies the library."""
        return self._database.get_revision()

    def progress(self) -> Progress | None:
        """Return the progress of the process that is indexing now, or None if there is none."""
        with self._database.open_snapshot():
            return read_progress(self._database)

    def info(self) -> LibraryInfo:
        """Return the library's settings and totals, and the files that it could not read."""
        return read_library_info(self._database, self.path)

    def adapt(self, *, start: VocabularyInit | None = None) -> Adaptation:
        """Move the vocabulary's centres to the means of the library's stored descriptors.

        No media file is read unless `start` is given, which first creates a new vocabulary:
        "refit" learns it from the files, and "random" samples it from their descriptors.
        """
        from resight.maintenance.adapt import adapt_library

        with self._database.open_writer():
            self._check_requested_recipe()
            return adapt_library(self._database, start)

    def train(
        self,
        *,
        pairs: AnyPath | None = None,
        events: AnyPath | None = None,
        settings: Training | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> TrainingReport:
        """Train a temporal encoder, and switch to it if it is better on held-out videos.

        `pairs` is a CSV file of related videos, and `events` a directory with one subdirectory per
        event. With neither, the examples are edits and cuts of the library's videos. The encoder
        learns on semantic vectors if the library has them. Training requires PyTorch.
        """
        from resight.training.session import train_library

        if pairs and events:
            raise UsageError("`pairs` and `events` are mutually exclusive. Give only one.")
        self._check_requested_recipe()
        pairs_path = resolve_path_argument("pairs", pairs) if pairs else None
        events_directory = resolve_path_argument("events", events) if events else None
        settings = settings or Training()
        return train_library(self._database, settings, pairs_path, events_directory, progress)

    def use_shipped_encoder(self) -> None:
        """Switch to the encoder that ships with the recipe, which new libraries start with."""
        from resight.store.video_index import switch_encoder

        shipped_encoder = read_default_encoder(self.recipe)
        if not shipped_encoder:
            raise UsageError(
                f"The recipe {self.recipe!r} comes with no encoder. To train one: resight train"
            )
        with self._database.open_writer():
            if shipped_encoder != self._database.get_setting("encoder"):
                switch_encoder(self._database, shipped_encoder)

    def undo_training(self) -> None:
        """Switch back to the previous encoder. A second call undoes the first."""
        from resight.store.semantic_video_index import get_undo_index_type
        from resight.store.video_index import undo_encoder_switch

        with self._database.open_writer():
            undo_encoder_switch(self._database, get_undo_index_type(self._database))

    def attention(self, video: AnyPath, *, start: FiniteSeconds = 0.0) -> Image:
        """Draw the encoder's attention over up to four minutes of `video`, from `start` seconds."""
        from resight.visualization.attention import draw_attention

        store = self._store
        with store.open_snapshot():
            is_semantic = store.has_semantic_vectors()
            encoder = store.get_semantic_encoder() if is_semantic else store.get_temporal_encoder()
        return draw_attention(Path(video), start, self.pipeline.recipe, encoder, is_semantic)

    def check(
        self, *, forget: bool = False, progress: ProgressCallback = ignore_progress
    ) -> CheckReport:
        """Verify the stored data and rebuild what is damaged, from the media files if necessary.

        Missing and moved files are reported and, with `forget`, removed from the index.
        """
        from resight.maintenance.check import check_library

        index_files = partial(self.index, progress=progress)
        try:
            return check_library(self._database, index_files, forget, progress)
        finally:
            self.close()  # open connections and indexes may predate the repair

    def close(self) -> None:
        self._database.close()
        if "_store" in vars(self):  # a cached property, which must not be created here
            self._store.close()

    @property
    def _decision_store(self) -> DecisionStore:
        from resight.store.user_decision_store import UserDecisionStore

        if self._cached_roots is None:
            return super()._decision_store
        return UserDecisionStore(
            lambda: self._store, self._database, self._cached_roots, self._default_libraries
        )

    def _check_requested_recipe(self) -> None:
        """Raise an error if the library was created with another recipe than the requested one."""
        get_recipe_name(self._database, self._requested_recipe)

    def _get_embedding_models(self) -> tuple[str, TemporalEncoder]:
        from resight.temporal.encoder import TemporalEncoder

        if self.exists():
            return super()._get_embedding_models()
        recipe_name = self._requested_recipe or DEFAULT_RECIPE
        return recipe_name, TemporalEncoder.from_bytes(read_default_encoder(recipe_name))

    def _open_shards(self) -> list[Shard]:
        from resight.store.shard import Shard

        return [Shard(self._database)]

    def _index_in_cache(self, directory: AnyPath, progress: ProgressCallback) -> Library:
        return index_cached_library(directory, self.recipe, self._device, progress)


def index_cached_library(
    directory: AnyPath, recipe: str, device: str, progress: ProgressCallback
) -> Library:
    """Index `directory` into its library in the user's cache, and return that library."""
    library = Library.for_folder(directory, recipe=recipe, device=device)
    library.index(directory, audio=False, progress=progress)
    return library
