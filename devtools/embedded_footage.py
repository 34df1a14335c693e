"""Compute the base vectors of each clip and photo in the fit data, and of edited cuts of it.

A source is the original video that a clip was taken from. An event is a group of clips that should
retrieve each other: their class if they have one, and otherwise their source.
"""

import pickle
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.features.registry import compute_fingerprint, load_recipe
from resight.media.letterbox import remove_letterbox
from resight.media.opening import open_media
from resight.numerics.arrays import Floats, Pixels
from resight.runtime.threads import map_in_threads
from resight.training.sources import embed_edited_cuts

# The number of edited cuts per file, by glob pattern.
_CUT_COUNTS = {"clips/*": 4, "sound/*": 4, "actions/*/*/*": 2, "cctv/*/*": 1, "photos/*": 3}


class EmbeddedClip(NamedTuple):
    """The base vectors of one file and of its edited cuts, each of shape (frames, dimensions)."""

    relative_path: Path  # relative to the fit directory
    vectors: Floats
    cut_vectors: list[Floats]

    @property
    def dataset(self) -> str:
        return self.relative_path.parts[0]

    @property
    def source_id(self) -> int:
        is_grouped_by_source = self.dataset in ("actions", "cctv")
        return _hash_path(self.relative_path.parent if is_grouped_by_source else self.relative_path)

    @property
    def event_id(self) -> int:
        if self.dataset == "sound":
            class_name = self.relative_path.stem.rpartition("-")[0]
            return _hash_path(Path(class_name))
        if self.dataset == "actions":
            return _hash_path(self.relative_path.parents[1])
        return self.source_id


def _hash_path(path: Path) -> int:
    return zlib.crc32(path.as_posix().encode())


def load_frames(path: Path, max_area: int) -> list[Pixels]:
    """Decode the sampled frames of `path` at up to `max_area` pixels, without letterboxing."""
    with open_media(path) as source:
        return [remove_letterbox(frame).pixels for frame in source.iter_frames(area=max_area)]


def load_embedded_clips(fit_directory: Path, recipe_name: str) -> list[EmbeddedClip]:
    """Return the vectors of the fit data. They take minutes to compute, so are cached on disk."""
    cache_name = f"footage-{compute_fingerprint(recipe_name)}.pickle"
    cache_path = Path(tempfile.gettempdir(), "resight-fit", cache_name)
    if not cache_path.exists():
        clips = _embed_files(fit_directory, recipe_name)
        cache_path.parent.mkdir(exist_ok=True)
        cache_path.write_bytes(pickle.dumps(clips))
    return pickle.loads(cache_path.read_bytes())


def _embed_files(fit_directory: Path, recipe_name: str) -> list[EmbeddedClip]:
    recipe = load_recipe(recipe_name)
    jobs = [
        (path, cut_count)
        for pattern, cut_count in _CUT_COUNTS.items()
        for path in sorted(fit_directory.glob(pattern))
    ]

    def embed_file(job_index: int) -> EmbeddedClip:
        path, cut_count = jobs[job_index]
        frames = load_frames(path, recipe.working_area)
        vectors = recipe.compute_base_vectors(recipe.extract_batch_features(frames))
        cut_vectors = embed_edited_cuts(frames, cut_count, recipe, np.random.default_rng(job_index))
        return EmbeddedClip(path.relative_to(fit_directory), vectors, cut_vectors)

    return list(map_in_threads(embed_file, range(len(jobs))))
