"""Measure box queries through the whole search pipeline: small objects, and Oxford buildings.

Usage: python benchmarks/objects.py DATA [--only small oxford choices] [--recipes RECIPE ...]
"""

import csv
import shutil
import statistics
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import corpora
import numpy as np
from common import (
    RESIGHT,
    Rows,
    measure_median_seconds,
    parse_arguments,
    print_report,
    run_command,
    time_call,
)
from PIL import Image

from resight import Box, Library
from resight.evaluation.benchmark import BenchmarkQuery
from resight.evaluation.image_benchmarks import read_oxford
from resight.media.scaling import get_size, resize_pixels
from resight.retrieval import object_search
from resight.training.augmentations import make_edit, paste_pixels
from resight.vlad import overlap

QUERY_COUNT = 60
ObjectCase = tuple[np.ndarray, Path, Box]  # query pixels, photo that contains them, true box


def choose_random_box(pixels: np.ndarray, rng: np.random.Generator) -> Box:
    """Return a random box with a third of the width and height of `pixels`."""
    width, height = (side // 3 for side in get_size(pixels))
    return Box(int(rng.integers(2 * width)), int(rng.integers(2 * height)), width, height)


def crop_pixels(pixels: np.ndarray, box: Box) -> np.ndarray:
    return pixels[box.y : box.y + box.height, box.x : box.x + box.width]


def make_object_cases(directory: Path, rng: np.random.Generator) -> dict[str, list[ObjectCase]]:
    """Crop objects from some photos in `directory`, and paste objects into others, in place.

    The photos that pasted objects come from are deleted, so no query is in the library.
    """
    photos = list(rng.permutation(sorted(directory.iterdir())))
    donors = [path for path in photos if path.name.startswith("photos-")][:QUERY_COUNT]
    hosts = [path for path in photos if path not in donors]
    cases = {"Part of the photo": [], "Pasted in": []}
    for donor, unmodified, host in zip(donors, hosts, hosts[QUERY_COUNT:], strict=False):
        box = choose_random_box(corpora.read_rgb(unmodified), rng)
        edited = make_edit(["colour"], rng)(crop_pixels(corpora.read_rgb(unmodified), box))
        cases["Part of the photo"].append((edited, unmodified, box))
        object_pixels, background = corpora.read_rgb(donor), corpora.read_rgb(host)
        donor.unlink()
        box = choose_random_box(background, rng)
        scale = min(1, *np.divide(get_size(object_pixels), box[2:]) / 3) * 3
        object_pixels = crop_pixels(
            object_pixels, Box(0, 0, int(box.width * scale), int(box.height * scale))
        )
        pasted = paste_pixels(background, resize_pixels(object_pixels, box[2:]), box.x, box.y)
        Image.fromarray(pasted).save(host, quality=85)
        cases["Pasted in"].append((object_pixels, host, box))
    return cases


def measure_small_objects(options: Namespace) -> Rows:
    """Measure recall, box overlap and time for objects that cover a ninth of their photo."""
    directory = options.work / "objects"
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(corpora.get_web_photos(options.data, options.work), directory / "photos")
    cases = make_object_cases(directory / "photos", np.random.default_rng(0))
    query = directory / "query.jpg"
    with Library(directory / "library") as library:
        library.index(directory / "photos")
        for name, trials in cases.items():
            overlaps, times = [], []
            for pixels, path, box in trials:
                Image.fromarray(pixels).save(query, quality=80)
                full_box = 0, 0, *get_size(pixels)
                matches, elapsed = time_call(partial(library.search, query, box=full_box))
                overlaps += [overlap(match.box, box) for match in matches if match.path == path]
                times.append(elapsed)
            box_option = ",".join(map(str, full_box))
            command = "search", query, "--box", box_option, "--library", library.path
            process_seconds = measure_median_seconds(partial(run_command, RESIGHT, *command), 5)
            recall = len(overlaps) / len(trials)
            yield name, recall, float(np.mean(overlaps)), statistics.median(times), process_seconds


def evaluate_queries(library: Library, questions: list[BenchmarkQuery]) -> tuple[float, float]:
    """Return the mAP of `questions`, and the median time of a query in seconds."""
    paths = {file.path.stem: file.path for file in library.files(limit=1000).files}
    precisions, times = [], []
    for question in questions:
        matches, elapsed = time_call(
            partial(library.search, paths[question.name], box=question.box, top=1000)
        )
        precisions.append(
            question.compute_precision((match.path.stem for match in matches), "trapezoid")
        )
        times.append(elapsed)
    return statistics.mean(precisions), statistics.median(times)


def measure_oxford(options: Namespace) -> Rows:
    for recipe in options.recipes:
        shutil.rmtree(options.work / "oxford", ignore_errors=True)
        with Library(options.work / "oxford", recipe=recipe) as library:
            index_seconds = time_call(partial(library.index, options.data / "test/oxford/jpg"))[1]
            questions = read_oxford(options.data / "test/oxford/gt")
            yield recipe, f"{index_seconds:.1f}", *evaluate_queries(library, questions)


def sample_questions(boxes: list[tuple[str, str, Box]], count: int) -> list[BenchmarkQuery]:
    """Sample `count` queries from (image, label, box). Other images of the label are relevant."""
    questions = []
    for index in np.random.default_rng(0).choice(len(boxes), count, replace=False):
        name, label, box = boxes[index]
        same_label = frozenset(other for other, other_label, _ in boxes if other_label == label)
        ignored = frozenset([name])
        questions.append(BenchmarkQuery(name, same_label - ignored, ignored, box=box))
    return questions


def measure_variants(options: Namespace) -> Rows:
    """Measure variants of landmark retrieval on Paris and the logos, leaving Oxford held out."""
    paris, logos = options.data / "fit/paris", options.data / "test/logos"
    centre_boxes = [
        (
            path.stem,
            path.stem.split("_")[1],
            Box(0.2, 0.2, 0.6, 0.6).scale_by(*Image.open(path).size),
        )
        for path in sorted(paris.iterdir())
    ]
    with (logos / "boxes.csv").open(newline="") as stream:
        _, *rows = csv.reader(stream)
    logo_boxes = [(name.partition(".")[0], logo, Box(*map(int, box))) for name, logo, *box in rows]
    large_logos = [
        (name, logo, box) for name, logo, box in logo_boxes if min(box.width, box.height) >= 24
    ]
    question_sets = sample_questions(centre_boxes, 20), sample_questions(large_logos, 27)
    for name in options.recipes:
        with Library(options.work / f"choices-{name}", recipe=name) as library:
            library.index([paris, logos])
            recipe = library.pipeline.recipe
            changes = {
                "Default settings": (
                    object_search,
                    "NEIGHBOUR_WEIGHT",
                    object_search.NEIGHBOUR_WEIGHT,
                ),
                "No query expansion": (object_search, "NEIGHBOUR_WEIGHT", 0),
                "Neighbour weight 3": (object_search, "NEIGHBOUR_WEIGHT", 3),
                "5 neighbours": (object_search, "NEIGHBOUR_COUNT", 5),
                "Additional query scale 1.4": (recipe, "box_scales", (1.4, *recipe.box_scales)),
                "3 times as many placements": (
                    recipe,
                    "template_match_limit",
                    3 * recipe.template_match_limit,
                ),
            }
            with patch.object(recipe, "extract_features", cache_features(recipe.extract_features)):
                for label, change in changes.items():
                    with patch.object(*change):
                        results = [
                            evaluate_queries(library, questions) for questions in question_sets
                        ]
                    yield name, label, *(mean_ap for mean_ap, _ in results)


def cache_features(extract_features: Callable) -> Callable:
    """Memoise `extract_features` by pixels and scale, so that each variant runs in seconds."""
    cached_features = {}

    def get_features(pixels: np.ndarray, scale: float = 1.0) -> object:
        key = hash(pixels.tobytes()), scale
        if key not in cached_features:
            cached_features[key] = extract_features(pixels, scale)
        return cached_features[key]

    return get_features


PARTS = {
    "small": (
        measure_small_objects,
        ("Object", "In the top 10", "Box overlap", "Warm, s", "Process, s"),
    ),
    "oxford": (measure_oxford, ("Recipe", "Index, s", "mAP", "Query ranking all 601 images, s")),
    "choices": (measure_variants, ("Recipe", "Change", "Paris", "Logos")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
