"""Fit a recipe's vocabulary and projections, and write them into the package. Prints nothing.

    python scripts/fit_recipe.py RECIPE FIT_DIRECTORY

New parameters produce base vectors that are incompatible with existing libraries. Never refit a
released recipe: add a successor under another name.
"""

import argparse
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from resight.features.base import Recipe
from resight.features.cells import Cells
from resight.features.deep_recipes import DeepRecipe, pool_cells
from resight.features.parameters import RecipeParameters
from resight.features.registry import build_recipe, get_parameters_path
from resight.features.tile_encoding import CODE_DIMS, compute_tile_vectors
from resight.features.vlad_recipes import VOCABULARY_SIZE
from resight.files.exclusions import ExclusionRules
from resight.files.scan import scan_paths
from resight.media.letterbox import remove_letterbox
from resight.media.opening import open_media
from resight.numerics.arrays import Floats, Pixels
from resight.runtime.threads import map_in_threads
from resight.training.augmentations import make_edit, make_random_edit
from resight.vlad.codes import CompactCoder
from resight.vlad.encoding import Residuals, accumulate, normalise
from resight.vlad.projection import Projection
from resight.vlad.tiles import CELL_COUNT, UNIT_SQUARE, cell_of
from resight.vlad.vocabulary import Vocabulary

RNG = np.random.default_rng(0)


def iter_images(directory: Path, max_area: int) -> Iterator[Pixels]:
    """Yield every photo in `directory`, and one frame per three seconds of each video."""
    for file_state in scan_paths([directory], ExclusionRules({})).files:
        with open_media(Path(file_state.path)) as source:
            for frame in source.iter_frames(rate=1 / 3, area=max_area):
                yield remove_letterbox(frame).pixels


def augment_images(images: list[Pixels], copy_count: int) -> list[Pixels]:
    """Return `images` and `copy_count` edited copies of each, to enlarge the small data set."""
    augmented_images = list(images)
    for copy_index in range(copy_count):
        for image in images:
            edit = (
                make_random_edit(RNG) if copy_index % 2 == 0 else make_edit(["crop", "crop"], RNG)
            )
            augmented_images.append(edit(image))
    return augmented_images


def subsample_rows(vectors: Floats, target_count: int) -> Floats:
    """Flatten `vectors` to (rows, dimensions), and copy about `target_count` evenly spaced rows."""
    rows = vectors.reshape(-1, vectors.shape[-1])
    stride = max(1, len(rows) // target_count)
    return rows[::stride].copy()


def fit_deep_recipe(recipe: DeepRecipe, images: list[Pixels], copy_count: int) -> None:
    parameters = recipe.parameters
    projections = parameters.projections

    def sample_descriptors(pixels: Pixels) -> Floats:
        network_outputs = recipe.compute_feature_maps([pixels])[0]
        return subsample_rows(recipe.unpack_outputs(network_outputs)[0], 90)

    descriptors = np.vstack(list(map_in_threads(sample_descriptors, images[::2])))
    projections["local"] = Projection.fit(descriptors, 64, shrinkage=0.01)
    vocabulary = Vocabulary.learn(projections["local"](descriptors), 32)
    parameters.vocabulary = vocabulary

    def describe_image(pixels: Pixels) -> tuple[Floats, Floats, Residuals]:
        features = recipe.extract_features(pixels)
        cell_indices = cell_of(features.positions, features.extent)
        residuals = accumulate(vocabulary, features.descriptors, cell_indices, CELL_COUNT)
        return features.global_descriptor, pool_cells(features.region_map), residuals

    descriptions = list(map_in_threads(describe_image, augment_images(images, copy_count)))
    summaries, pooled_cells, cell_residuals = zip(*descriptions, strict=True)
    vlads = np.stack([normalise(residuals.total().sums) for residuals in cell_residuals])
    projections["vlad"] = Projection.fit(vlads, 256, shrinkage=1)
    summary_dimensions = min(512, len(summaries[0]) - 64)
    projections["summary"] = Projection.fit(np.stack(summaries), summary_dimensions)
    projections["cells"] = Projection.fit(np.vstack(pooled_cells), 256)
    # The unedited images come first.
    unedited_cells = [
        Cells(UNIT_SQUARE, cell_residuals[index], projections["cells"](pooled_cells[index]))
        for index in range(len(images))
    ]
    fit_tile_projection(parameters, unedited_cells, stride=1)


def fit_vlad_recipe(recipe: Recipe, images: list[Pixels]) -> None:
    image_features = list(map_in_threads(recipe.extract_features, images[::2]))
    samples = [subsample_rows(features.descriptors, 500) for features in image_features]
    vocabulary = Vocabulary.learn(np.vstack(samples), VOCABULARY_SIZE)
    recipe.parameters.vocabulary = vocabulary
    image_cells = (recipe.compute_cells(features, vocabulary) for features in image_features)
    fit_tile_projection(recipe.parameters, image_cells, stride=3)


def fit_compact_vlad_recipe(recipe: Recipe, images: list[Pixels]) -> None:
    descriptor_sets = list(
        map_in_threads(lambda pixels: recipe.extract_features(pixels).descriptors, images)
    )
    samples = np.vstack([subsample_rows(descriptors, 200) for descriptors in descriptor_sets])
    # Disjoint samples decorrelate the quantisation errors of the four vocabularies.
    vocabularies = [Vocabulary.learn(samples[seed::4], VOCABULARY_SIZE, seed) for seed in range(4)]
    projection = CompactCoder.fit(vocabularies, descriptor_sets, CODE_DIMS).projection
    # Coarse quantisation makes the file compress better. Its error averages out over the 131,072
    # terms of each dot product.
    step_sizes = projection.matrix.std(axis=0) / 2
    quantised_matrix = np.rint(projection.matrix / step_sizes) * step_sizes
    centres = np.vstack([vocabulary.centres for vocabulary in vocabularies])
    recipe.parameters.vocabulary = Vocabulary(centres)
    recipe.parameters.projections["code"] = Projection(projection.mean, quantised_matrix)


def fit_tca_recipe(recipe: Recipe, images: list[Pixels]) -> None:
    augmented_images = augment_images(images, copy_count=2)
    summaries = list(
        map_in_threads(
            lambda pixels: recipe.extract_features(pixels).global_descriptor, augmented_images
        )
    )
    recipe.parameters.projections["summary"] = Projection.fit(np.stack(summaries), 1024)


def fit_tile_projection(
    parameters: RecipeParameters, image_cells: Iterable[Cells], stride: int
) -> None:
    """Fit the "code" projection on every `stride`-th tile vector of each image."""
    zero_shifts = np.zeros_like(parameters.vocabulary.centres)
    tiles = [
        compute_tile_vectors(cells, zero_shifts)[index % stride :: stride].copy()
        for index, cells in enumerate(image_cells)
    ]
    parameters.projections["code"] = Projection.fit(np.vstack(tiles), CODE_DIMS, shrinkage=3)


FIT_FUNCTIONS = {
    "fast": partial(fit_deep_recipe, copy_count=6),
    "accurate": partial(fit_deep_recipe, copy_count=1),
    "vlad": fit_vlad_recipe,
    "vlad-128": fit_compact_vlad_recipe,
    "tca": fit_tca_recipe,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=FIT_FUNCTIONS)
    parser.add_argument("fit_directory", type=Path)
    options = parser.parse_args()
    recipe = build_recipe(options.recipe, RecipeParameters())
    images = list(iter_images(options.fit_directory, recipe.working_area))
    FIT_FUNCTIONS[options.recipe](recipe, images)
    np.savez_compressed(
        get_parameters_path(options.recipe), **dict(recipe.parameters.iter_arrays())
    )


if __name__ == "__main__":
    main()
