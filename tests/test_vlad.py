"""Tests of VLAD encoding, vocabulary adaptation, tiles, projection and local descriptors."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from synthetic import generate_image

from resight import Box, vlad
from resight.features.cells import Cells
from resight.features.registry import load_recipe
from resight.features.rootsift import describe_regions
from resight.media.scaling import to_grayscale
from resight.numerics.arrays import l2_normalise

SEEDS = st.integers(0, 1000)
WORD_COUNT = 12


def create_descriptors(seed, count=300):
    """Return a (count, 16) array of random unit vectors with a nonzero mean."""
    rng = np.random.default_rng(seed)
    return l2_normalise(rng.normal(0.3, 1, (count, 16)).astype(np.float32))


def compute_reference_vlad(descriptors, assignment_centres, residual_centres, method):
    """Return the VLAD of `descriptors` by its definition, normalised with `method`.

    A descriptor belongs to the nearest of `assignment_centres`. Its residual is relative to the
    row of `residual_centres` with the same index.
    """
    blocks = np.zeros(assignment_centres.shape)
    for descriptor in descriptors:
        word = np.argmin([np.linalg.norm(descriptor - centre) for centre in assignment_centres])
        blocks[word] += descriptor - residual_centres[word]
    if method == "intra":
        for word, block in enumerate(blocks):
            norm = np.linalg.norm(block)
            blocks[word] = block / norm if norm > 1e-4 else 0
    if method == "ssr":
        blocks = np.copysign(np.abs(blocks) ** 0.5, blocks)
    return blocks.ravel() / (np.linalg.norm(blocks) or 1)


def compute_stored_cells(recipe, features):
    """Return the cells of `features` after a serialisation round trip, which quantises them."""
    cells = recipe.compute_cells(features, recipe.parameters.vocabulary)
    return Cells.from_bytes(cells.to_bytes())


VOCABULARY = vlad.Vocabulary.learn(create_descriptors(0, 2000), WORD_COUNT)


@given(SEEDS, st.integers(0, 60), st.sampled_from(["l2", "ssr", "intra"]))
def test_encode_matches_reference_implementation(seed, descriptor_count, method):
    descriptors = create_descriptors(seed, descriptor_count)
    expected = compute_reference_vlad(descriptors, VOCABULARY.centres, VOCABULARY.centres, method)

    assert vlad.encode(VOCABULARY, descriptors, method) == pytest.approx(expected, abs=1e-4)


def test_adaptation_equals_reencoding_around_collection_means():
    descriptor_sets = [create_descriptors(seed) + 0.1 for seed in range(5)]
    residuals = [vlad.accumulate(VOCABULARY, descriptors) for descriptors in descriptor_sets]
    all_descriptors = np.vstack(descriptor_sets)
    words = VOCABULARY.assign(all_descriptors)
    means = np.stack([all_descriptors[words == word].mean(axis=0) for word in range(WORD_COUNT)])

    shift = vlad.centre_shift(residuals)
    adapted_vector = vlad.normalise(vlad.adapted(residuals[0], shift))

    assert VOCABULARY.centres + shift == pytest.approx(means, abs=1e-5)
    expected = compute_reference_vlad(descriptor_sets[0], VOCABULARY.centres, means, "intra")
    assert adapted_vector == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("recipe_name", ["fast", "vlad"])
def test_adaptation_of_stored_cells_is_within_quantisation_error(recipe_name):
    recipe = load_recipe(recipe_name)
    vocabulary = recipe.parameters.vocabulary
    feature_sets = [recipe.extract_features(generate_image(seed, 320, 240)) for seed in range(6)]
    stored_residuals = [
        compute_stored_cells(recipe, features).residuals.total() for features in feature_sets
    ]
    exact_residuals = [
        vlad.accumulate(vocabulary, features.descriptors) for features in feature_sets
    ]
    adapted_centres = vocabulary.centres + vlad.centre_shift(exact_residuals)
    expected = compute_reference_vlad(
        feature_sets[0].descriptors, vocabulary.centres, adapted_centres, "intra"
    )

    shift = vlad.centre_shift(stored_residuals)
    adapted_vector = vlad.normalise(vlad.adapted(stored_residuals[0], shift))

    assert adapted_vector @ expected > 0.98
    assert np.array_equal(stored_residuals[0].counts, exact_residuals[0].counts)


def test_tile_vector_equals_vlad_of_descriptors_inside_tile():
    descriptors = create_descriptors(1)
    positions = np.random.default_rng(1).uniform((10, 20), (70, 50), (300, 2))
    extent = vlad.bounding_box(positions)

    cell_residuals = vlad.accumulate(VOCABULARY, descriptors, vlad.cell_of(positions, extent), 9)
    tile_vectors = vlad.normalise(vlad.tile_residuals(cell_residuals).sums)

    assert len(tile_vectors) == 14
    for tile, tile_vector in zip(vlad.TILES, tile_vectors, strict=True):
        x, y, width, height = Box(*tile).inside(extent)
        half_size = np.array([width, height]) / 2
        centre_offsets = np.abs(positions - (x, y) - half_size)
        is_inside = (centre_offsets <= half_size + 1e-4).all(axis=1)
        expected = vlad.encode(VOCABULARY, descriptors[is_inside])
        assert tile_vector == pytest.approx(expected, abs=1e-4)


def test_overlap_matches_worked_example():
    assert vlad.overlap((0, 0, 2, 2), [(1, 1, 2, 2), (5, 5, 1, 1)]) == pytest.approx([1 / 7, 0])


@given(st.integers(0, 9), st.integers(0, 9), st.integers(12, 21), st.integers(12, 21))
def test_localise_recovers_box_from_tile_overlaps(x, y, width, height):
    box = np.array([x, y, width, height]) / 30
    tile_scores = 0.4 * vlad.overlap(vlad.TILES, box)

    assert vlad.localise(tile_scores) == pytest.approx(box, abs=0.04)


@pytest.mark.parametrize("vector_count", [12, 200])
def test_whitening_matches_scikit_learn(vector_count):
    vectors = create_descriptors(2, vector_count) * np.linspace(1, 4, 16, dtype=np.float32)
    expected = l2_normalise(PCA(6, whiten=True).fit_transform(vectors))

    projection = vlad.Projection.fit(vectors, 6, shrinkage=0)
    whitened = projection(vectors)

    # Gram matrices do not depend on the arbitrary sign of each component.
    assert whitened @ whitened.T == pytest.approx(expected @ expected.T, abs=1e-3)


def test_compact_code_retrieves_image_from_subset_of_descriptors():
    descriptor_sets = [create_descriptors(seed) for seed in range(150)]
    vocabularies = [
        vlad.Vocabulary.random(create_descriptors(999), WORD_COUNT, seed) for seed in range(4)
    ]
    coder = vlad.CompactCoder.fit(vocabularies, descriptor_sets)

    codes = np.stack([coder(descriptors) for descriptors in descriptor_sets])
    query_codes = [coder(descriptors[:200]) for descriptors in descriptor_sets[:10]]

    assert codes.shape == (150, 128)
    assert [(codes @ query_code).argmax() for query_code in query_codes] == list(range(10))


def test_region_descriptors_match_under_affine_transform():
    image = to_grayscale(generate_image(3))
    transform = np.array([[0.65, 0, 40], [0.3, 1, -50]])
    warped_image = cv2.warpAffine(image, transform, (480, 360))

    positions, descriptors = describe_regions(image)
    warped_positions, warped_descriptors = describe_regions(warped_image)

    similarities = descriptors @ warped_descriptors.T
    best_indices = np.argsort(-similarities.max(axis=1))[:100]
    matched_positions = warped_positions[similarities[best_indices].argmax(axis=1)]
    expected_positions = positions[best_indices] @ transform[:, :2].T + transform[:, 2]
    pixel_errors = np.linalg.norm(matched_positions - expected_positions, axis=1)
    assert np.mean(pixel_errors < 4) > 0.8


@pytest.mark.parametrize("pixels", [np.zeros((90, 90, 3), np.uint8), generate_image(1)[:1, :1]])
@pytest.mark.parametrize("recipe_name", ["fast", "vlad"])
def test_uniform_or_single_pixel_image_is_encoded_and_serialised(recipe_name, pixels):
    recipe = load_recipe(recipe_name)

    features = recipe.extract_features(pixels)

    assert np.isfinite(recipe.compute_base_vectors([features])).all()
    cells = compute_stored_cells(recipe, features)
    assert cells.residuals.counts.sum() == len(features.descriptors)
