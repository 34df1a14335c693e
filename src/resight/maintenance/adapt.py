"""Adaptation of a library's tile encoder to the library's own key frames.

Adapting shifts the vocabulary's centres to the mean of the stored descriptors, which needs no
media. Replacing the vocabulary changes every descriptor's assignment, so it reads the media again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from resight.errors import UsageError
from resight.features.base import Recipe
from resight.features.registry import load_recipe
from resight.features.tile_encoding import CODE_DIMS, TileEncoder
from resight.numerics.arrays import Floats
from resight.records import Adaptation, VocabularyInit
from resight.runtime.threads import map_in_threads
from resight.store.database import Database
from resight.store.frame_loading import StoredPicture, load_stored_pictures
from resight.store.tile_index import TileIndex, switch_tile_encoder
from resight.vlad.adaptation import centre_shift
from resight.vlad.projection import Projection
from resight.vlad.vocabulary import Vocabulary

_VOCABULARY_SAMPLE_FRAMES = 600
_VOCABULARY_SAMPLE_DESCRIPTORS = 150_000
_PROJECTION_SAMPLE_FRAMES = 200  # a library with fewer key frames does not fit the codes' PCA


def adapt_library(database: Database, vocabulary_init: VocabularyInit | None) -> Adaptation:
    """Adapt the tile encoder and rebuild the tile index, in one transaction.

    `vocabulary_init` says how to create a new vocabulary; None keeps the current one. The caller
    must be the library's writer. Searches use the old encoder until the commit.
    """
    tile_index = TileIndex(database)
    key_frame_ids = tile_index.list_key_frame_ids()
    if not key_frame_ids:
        raise UsageError(
            "The library has no local descriptors to adapt to. "
            "Index some files first, with a recipe that stores them."
        )
    encoder = tile_index.tile_encoder
    if vocabulary_init:
        encoder = _replace_vocabulary(database, key_frame_ids, encoder, vocabulary_init)
    shift = centre_shift(cells.residuals.total() for cells in tile_index.iter_cells(key_frame_ids))
    shift_change = shift if vocabulary_init else shift - encoder.shift
    mean_distance = np.linalg.norm(shift_change, axis=1).mean()
    encoder = replace(encoder, shift=shift)
    if len(key_frame_ids) >= _PROJECTION_SAMPLE_FRAMES:
        sample = tile_index.iter_cells(_sample_evenly(key_frame_ids, _PROJECTION_SAMPLE_FRAMES))
        tile_vectors = np.vstack([encoder.encode_tiles(cells) for cells in sample])
        projection = Projection.fit(tile_vectors, CODE_DIMS, shrinkage=3)
        encoder = replace(encoder, code_projection=projection)
    version = switch_tile_encoder(database, encoder)
    return Adaptation(version, len(key_frame_ids), encoder.vocabulary.words, float(mean_distance))


def _replace_vocabulary(
    database: Database,
    key_frame_ids: list[int],
    encoder: TileEncoder,
    vocabulary_init: VocabularyInit,
) -> TileEncoder:
    """Return an encoder with a new vocabulary, and recompute the stored cells for it."""
    recipe = load_recipe(database.get_setting("recipe"))
    descriptors = _sample_descriptors(database, key_frame_ids, recipe)
    word_count = encoder.vocabulary.words
    if len(descriptors) < word_count:
        raise UsageError(
            f"The library has too little detail for a vocabulary of {word_count} words: only "
            f"{len(descriptors)} local descriptors were found. Index more files first."
        )
    create_vocabulary = Vocabulary.random if vocabulary_init == "random" else Vocabulary.learn
    vocabulary = create_vocabulary(descriptors, word_count)

    tile_index = TileIndex(database)
    pictures = load_stored_pictures(
        database, key_frame_ids, recipe.working_area, require_originals=True
    )
    for frame_id, packed_cells in compute_packed_cells(pictures, recipe, vocabulary):
        tile_index.replace_cells(frame_id, packed_cells)

    # The old PCA does not fit the new words. A random projection replaces it until the library
    # has enough key frames to fit another.
    old_projection = encoder.code_projection
    matrix = np.random.default_rng(0).standard_normal(old_projection.matrix.shape, np.float32)
    projection = Projection(np.zeros_like(old_projection.mean), matrix)
    return TileEncoder(vocabulary, encoder.shift, projection)


def _sample_descriptors(database: Database, key_frame_ids: list[int], recipe: Recipe) -> Floats:
    """Return (descriptors, dimensions) local descriptors from an even sample of the key frames."""
    sample_ids = _sample_evenly(key_frame_ids, _VOCABULARY_SAMPLE_FRAMES)

    def extract_descriptors(picture: StoredPicture) -> Floats:
        descriptors = recipe.extract_features(picture.pixels).descriptors
        step = 1 + len(descriptors) * len(sample_ids) // _VOCABULARY_SAMPLE_DESCRIPTORS
        return descriptors[::step].copy()  # a view would keep the whole array in memory

    pictures = load_stored_pictures(
        database, sample_ids, recipe.working_area, require_originals=True
    )
    return np.vstack(list(map_in_threads(extract_descriptors, pictures)))


def compute_packed_cells(
    pictures: Iterable[StoredPicture], recipe: Recipe, vocabulary: Vocabulary
) -> Iterator[tuple[int, bytes]]:
    """Yield the frame id of each picture, and its packed cells under `vocabulary`."""

    def encode_picture(picture: StoredPicture) -> tuple[int, bytes]:
        features = recipe.extract_features(picture.pixels)
        return picture.id, recipe.compute_cells(features, vocabulary).to_bytes()

    return map_in_threads(encode_picture, pictures)


def _sample_evenly(ids: list[int], max_count: int) -> list[int]:
    if len(ids) <= max_count:
        return ids
    return [ids[index * len(ids) // max_count] for index in range(max_count)]
