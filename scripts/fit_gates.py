"""Fit each recipe's similarity thresholds for verification, and write them into the package.

    python scripts/fit_gates.py FIT_DIRECTORY [RECIPE...]

All photos in FIT_DIRECTORY/photos are unrelated, so each threshold is a high quantile of their
pairwise similarities. Prints one line of thresholds per recipe.
"""

import argparse
from pathlib import Path

import numpy as np
from fitting import update_thresholds

from resight.features.base import Recipe
from resight.features.registry import DEFAULT_RECIPE, RECIPES, load_recipe
from resight.features.tile_encoding import TileEncoder
from resight.media.source import FULL_SPAN
from resight.retrieval.clip_loading import load_query_clip
from resight.retrieval.query_augmentation import augment_query, encode_as_tiles
from resight.runtime.threads import map_in_threads
from resight.verification.classifier import SimilarityThresholds
from resight.verification.clip import Clip

FALSE_POSITIVE_RATE = 0.0001  # fraction of the unrelated pairs that reach a threshold
MAX_RELATED_THRESHOLD = 0.95


def compute_tile_similarities(clips: list[Clip], query_count: int, recipe: Recipe) -> np.ndarray:
    """Compare the first `query_count` clips with the best-matching tile of each other clip."""
    tile_encoder = TileEncoder.from_parameters(recipe.parameters)
    pictures = [clip.load_sample(0) for clip in clips]
    reference_pixels = (picture.pixels for picture in pictures[query_count:])
    reference_tiles = []
    for features in map_in_threads(recipe.extract_features, reference_pixels):
        cells = recipe.compute_cells(features, tile_encoder.vocabulary)
        reference_tiles.append(tile_encoder.encode_tiles(cells)[:-1])
    query_vectors = encode_as_tiles(pictures[:query_count], recipe, tile_encoder)
    return (np.stack(reference_tiles) @ query_vectors.T).max(axis=1)


def fit_thresholds(photo_paths: list[Path], recipe_name: str) -> SimilarityThresholds:
    recipe = load_recipe(recipe_name)
    if recipe_name != DEFAULT_RECIPE:
        photo_paths = photo_paths[::4]  # the other recipes are ten times slower
    clips = [load_query_clip(path, FULL_SPAN, recipe) for path in photo_paths]
    vectors = np.vstack([clip.vectors for clip in clips])
    image_similarities = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    query_count = len(clips) // 10
    variant_similarities = [
        (augment_query(clip, recipe).vectors @ vectors[query_count:].T).max(axis=0)
        for clip in clips[:query_count]
    ]
    tile_similarities = np.ones(1)
    if recipe.is_context_dependent:
        tile_similarities = compute_tile_similarities(clips, query_count, recipe)
    image_threshold = np.quantile(image_similarities, 1 - FALSE_POSITIVE_RATE)
    variant_threshold = np.quantile(variant_similarities, 1 - FALSE_POSITIVE_RATE)
    tile_threshold = np.quantile(tile_similarities, 1 - FALSE_POSITIVE_RATE)
    # This threshold exceeds the most similar unrelated pair by as much as that pair exceeds the
    # image threshold. It sets `likely_margin`, and the scale of the scene model.
    related_threshold = 2 * image_similarities.max() - image_threshold
    return SimilarityThresholds(
        float(image_threshold),
        float(variant_threshold),
        float(tile_threshold),
        min_related_similarity=min(MAX_RELATED_THRESHOLD, float(related_threshold)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    photo_paths = list(rng.permutation(sorted(options.fit_directory.glob("photos/*"))))
    for recipe_name in options.recipes:
        thresholds = fit_thresholds(photo_paths, recipe_name)
        columns = [f"{field} {value:.3f}" for field, value in thresholds._asdict().items()]
        print(recipe_name, *columns, sep="\t")
        update_thresholds({f"gates {recipe_name}": np.array(thresholds)})


if __name__ == "__main__":
    main()
