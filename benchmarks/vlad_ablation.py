"""Reproduce the ablations and figures of "All about VLAD", and compare with VLFeat.

    python benchmarks/vlad_ablation.py DATA [--only PART ...]

The `vlfeat` part needs libvlfeat. The `pictures` part writes to docs/images.
"""

import itertools
from argparse import Namespace
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import corpora
import cv2
import numpy as np
from common import Rows, create_figure, measure_seconds, parse_arguments, print_report
from local_sets import (
    DescriptorSet,
    LocalFeatures,
    describe_with_resight,
    extract_features,
    load_holidays,
    load_oxford,
    sample_descriptors,
)

from resight import Box, vlad
from resight.media.scaling import to_grayscale
from resight.numerics.geometry import compute_relative_box, project_image_corners
from resight.runtime.threads import map_in_threads, single_blas_thread
from resight.verification.keypoints import (
    find_keypoints,
    fit_geometry,
)

VOCABULARY_SIZE = 256
NORMALISATIONS = {"L2": "l2", "Square root": "ssr", "Intra": "intra"}
SMALL_BOX_PIXELS = 190  # the paper's 300 pixels, scaled from 1,024 to 640


@cache
def learn_vocabulary(directory: Path, seed: int = 0) -> vlad.Vocabulary:
    return vlad.Vocabulary.learn(
        sample_descriptors(extract_features(directory).values(), seed=seed), VOCABULARY_SIZE, seed
    )


def stack_residuals(vocabulary: vlad.Vocabulary, descriptors: list[np.ndarray]) -> vlad.Residuals:
    """Accumulate the residuals of each array in `descriptors`, stacked along a new first axis."""
    parts = zip(*map_in_threads(partial(vlad.accumulate, vocabulary), descriptors), strict=True)
    return vlad.Residuals(*map(np.stack, parts))


def compare_normalisations(options: Namespace) -> Rows:
    """Measure mAP by vocabulary source and normalisation, with and without centre adaptation."""
    data = options.data
    paris, photos = learn_vocabulary(data / "fit/paris"), learn_vocabulary(data / "fit/photos")
    random = vlad.Vocabulary.random(
        sample_descriptors(extract_features(data / "fit/photos").values()), VOCABULARY_SIZE
    )
    for name, collection, same_set, similar_set, different_set in (
        ("Oxford", load_oxford(data), learn_vocabulary(data / "test/oxford/jpg"), paris, photos),
        ("Holidays", load_holidays(data), learn_vocabulary(data / "test/holidays"), photos, paris),
    ):
        vocabularies = {
            "same set": same_set,
            "similar set": similar_set,
            "different set": different_set,
            "random": random,
        }
        for source, vocabulary in vocabularies.items():
            stored = stack_residuals(
                vocabulary, [image.descriptors for image in collection.images.values()]
            )
            queries = stack_residuals(vocabulary, collection.get_query_descriptors())
            shift = vlad.centre_shift([stored.total()])
            scores = []
            for offset, method in itertools.product((0 * shift, shift), NORMALISATIONS.values()):
                query_vectors, stored_vectors = (
                    vlad.normalise(vlad.adapted(residuals, offset), method)
                    for residuals in (queries, stored)
                )
                scores.append(collection.compute_map(query_vectors, stored_vectors))
            yield name, source, *scores, float(np.linalg.norm(shift, axis=1).mean())


def compute_tile_vectors(vocabulary: vlad.Vocabulary, image: LocalFeatures) -> np.ndarray:
    """Return one normalised VLAD per tile. The last row covers the whole image."""
    cells = vlad.cell_of(image.positions, vlad.bounding_box(image.positions))
    tile_residuals = vlad.tile_residuals(vlad.accumulate(vocabulary, image.descriptors, cells, 9))
    return vlad.normalise(tile_residuals.sums)


def shrink_query_boxes(collection: DescriptorSet) -> DescriptorSet:
    """Limit each query box to `SMALL_BOX_PIXELS` per side, keeping its centre."""

    def shrink_box(box: Box) -> Box:
        width, height = min(box.width, SMALL_BOX_PIXELS), min(box.height, SMALL_BOX_PIXELS)
        return Box(
            box.x + (box.width - width) / 2, box.y + (box.height - height) / 2, width, height
        )

    questions = [
        replace(question, box=shrink_box(question.box)) for question in collection.questions
    ]
    return replace(collection, questions=questions)


def measure_tiles(options: Namespace) -> Rows:
    """Compare one VLAD per image with MultiVLAD (one per tile) on Oxford."""
    collection = load_oxford(options.data)
    vocabulary = learn_vocabulary(options.data / "fit/paris")
    stored = list(
        map_in_threads(partial(compute_tile_vectors, vocabulary), collection.images.values())
    )
    for name, variant in (("As published", collection), ("Small", shrink_query_boxes(collection))):
        queries = [
            vlad.encode(vocabulary, descriptors) for descriptors in variant.get_query_descriptors()
        ]
        yield (
            name,
            variant.compute_map(queries, (vectors[-1] for vectors in stored)),
            variant.compute_map(queries, stored),
        )


def measure_compact_codes(options: Namespace) -> Rows:
    """Measure the mAP of 128-dimensional codes from one and from four vocabularies."""
    directories = options.data / "fit/photos", options.data / "fit/paris"
    training = [
        image.descriptors
        for directory in directories
        for image in extract_features(directory).values()
    ]
    for vocabulary_count, (name, method) in itertools.product(
        (1, 4), list(NORMALISATIONS.items())[1:]
    ):
        vocabularies = [learn_vocabulary(directories[0], seed) for seed in range(vocabulary_count)]
        coder = vlad.CompactCoder.fit(vocabularies, training, 128, method)
        yield (
            vocabulary_count,
            name,
            *(load(options.data).evaluate_encoder(coder) for load in (load_oxford, load_holidays)),
        )


class LocalisationCase(NamedTuple):
    similarities: np.ndarray
    extent: Box
    truth: Box


@cache
def make_localisation_cases(data: Path) -> list[LocalisationCase]:
    """Pair each small query box with its relevant images. Keypoint matching gives the true box."""
    collection = shrink_query_boxes(load_oxford(data))
    directory = data / "test/oxford/jpg"
    vocabulary = learn_vocabulary(data / "fit/paris")
    get_keypoints = cache(
        lambda name: find_keypoints(corpora.read_rgb(directory / f"{name}.jpg"), 3000)
    )
    cases = []
    for question, descriptors in zip(
        collection.questions, collection.get_query_descriptors(), strict=True
    ):
        vector = vlad.encode(vocabulary, descriptors)
        x, y, width, height = map(round, question.box)
        crop = corpora.read_rgb(directory / f"{question.name}.jpg")[y : y + height, x : x + width]
        query = find_keypoints(crop, 1500)
        for name in sorted(question.relevant - {question.name}):
            fit = fit_geometry(query, get_keypoints(name))
            if fit and fit.inlier_count >= 20:
                truth = compute_relative_box(
                    project_image_corners(fit.matrix, query.size), get_keypoints(name).size
                )
                image = collection.images[name]
                similarities = compute_tile_vectors(vocabulary, image) @ vector
                cases.append(
                    LocalisationCase(similarities, vlad.bounding_box(image.positions), truth)
                )
    return cases


def measure_localisation(options: Namespace) -> Rows:
    cases = make_localisation_cases(options.data)
    predictors = {
        "Whole image": lambda case: Box(0, 0, 1, 1),
        "Best tile": lambda case: Box(*vlad.TILES[case.similarities.argmax()]).inside(case.extent),
        "Regression": lambda case: vlad.localise(case.similarities).inside(case.extent),
    }
    for name, predict_box in predictors.items():
        overlaps = [vlad.overlap(predict_box(case), case.truth) for case in cases]
        yield name, float(np.mean(overlaps)), len(cases)


def plot_figures(options: Namespace) -> Rows:
    """Plot the energy per VLAD component, and tile similarity against overlap with the object."""
    descriptors = [image.descriptors for image in load_holidays(options.data).images.values()]
    sums = stack_residuals(learn_vocabulary(options.data / "fit/photos"), descriptors).sums
    with create_figure("vlad-energy.png", columns=3) as (path, panels):
        for panel, (name, method) in zip(panels, NORMALISATIONS.items(), strict=True):
            panel.plot(vlad.normalise(sums, method).std(axis=0), linewidth=0.3)
            panel.set(title=name, xlabel="Component")
        panels[0].set(ylabel="Standard deviation")
    yield (path.name,)
    cases = make_localisation_cases(options.data)
    overlaps = np.ravel(
        [
            vlad.overlap([Box(*tile).inside(case.extent) for tile in vlad.TILES], case.truth)
            for case in cases
        ]
    )
    relative_similarities = np.ravel(
        [case.similarities / case.similarities.max() for case in cases]
    )
    with create_figure("vlad-overlap.png") as (path, [panel]):
        panel.plot(overlaps, relative_similarities, ".", markersize=2, alpha=0.4)
        panel.set(
            title=f"Correlation {np.corrcoef(overlaps, relative_similarities)[0, 1]:.2f}",
            xlabel="Overlap of tile and object",
            ylabel="Similarity, relative to the best tile",
        )
    yield (path.name,)


def compare_with_vlfeat(options: Namespace) -> Rows:
    """Compare mAP, single-thread time per image, and the vectors for identical descriptors."""
    from peers import vlfeat

    def describe_with_vlfeat(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vlfeat.describe_image(to_grayscale(pixels))

    timing_images = [
        corpora.read_rgb(path) for path in sorted(options.data.glob("test/oxford/jpg/*"))[::30]
    ]
    shared_descriptors = [describe_with_resight(pixels)[1] for pixels in timing_images]
    reference = learn_vocabulary(options.data / "fit/paris")
    encoders = {
        "VLFeat": vlfeat.Encoder,
        "resight": lambda centres: partial(vlad.encode, vlad.Vocabulary(centres)),
    }
    cv2.setNumThreads(1)
    for (name, make_encoder), describe in zip(
        encoders.items(), (describe_with_vlfeat, describe_with_resight), strict=True
    ):
        paris = sample_descriptors(extract_features(options.data / "fit/paris", describe).values())
        encode = make_encoder(vlad.Vocabulary.learn(paris, VOCABULARY_SIZE).centres)
        scores = [
            load(options.data, describe).evaluate_encoder(encode)
            for load in (load_oxford, load_holidays)
        ]
        total_seconds = 0.0
        encoding_seconds = 0.0
        with single_blas_thread:
            for pixels, descriptors in zip(timing_images, shared_descriptors, strict=True):
                total_seconds += measure_seconds(lambda: encode(describe(pixels)[1]))  # noqa: B023
                encoding_seconds += measure_seconds(partial(encode, descriptors))
        encode_with_reference = make_encoder(reference.centres)
        agreement = min(
            encode_with_reference(descriptors) @ vlad.encode(reference, descriptors)
            for descriptors in shared_descriptors
        )
        times = (
            f"{1e3 * total / len(timing_images):.1f}" for total in (total_seconds, encoding_seconds)
        )
        yield name, *scores, *times, f"{agreement:.5f}"


_ADAPTED_COLUMNS = [f"{name}, adapted" for name in NORMALISATIONS]
PARTS = {
    "normalisations": (
        compare_normalisations,
        ("Set", "Vocabulary", *NORMALISATIONS, *_ADAPTED_COLUMNS, "Mean centre shift"),
    ),
    "tiles": (measure_tiles, ("Oxford boxes", "One VLAD", "MultiVLAD")),
    "codes": (measure_compact_codes, ("Vocabularies", "Normalisation", "Oxford", "Holidays")),
    "localisation": (measure_localisation, ("Method", "Mean overlap", "Pairs")),
    "pictures": (plot_figures, ("Written to docs/images",)),
    "vlfeat": (
        compare_with_vlfeat,
        (
            "",
            "Oxford",
            "Holidays",
            "Extract and encode, ms",
            "Encode, ms",
            "Min. cosine to resight",
        ),
    ),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
