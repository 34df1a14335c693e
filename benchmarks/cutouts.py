"""Measure whether a search finds the original of a figure that was pasted into another photo.

Usage: python benchmarks/cutouts.py DATA [--split fit] [--only recall choices]

GrabCut segments the subject of a library photo. The subject is rescaled, sometimes mirrored or
rotated, changed in brightness, and pasted onto a host photo. Every fourth host is in the library.
"""

import pickle
import shutil
import statistics
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import corpora
import cv2
import numpy as np
from accuracy import create_library
from common import Rows, parse_arguments, print_report
from PIL import Image

from resight import Box, Library, Match
from resight.media.scaling import get_size, shrink_to_area
from resight.numerics.geometry import overlap
from resight.retrieval import saliency, shared_regions

SEEDS = {"fit": 4101, "test": 7919}
QUERY_COUNTS = {0.1: 100, 0.25: 30}  # by the fraction of the query that the figure covers
_SEGMENTATION_AREA_PIXELS = 128 * 96
_MIN_SUBJECT_FRACTION = 0.06  # of the original
_MAX_SUBJECT_FRACTION = 0.5
_MAX_ROTATION_DEGREES = 15
_MIN_BOX_OVERLAP = 0.5  # intersection over union, in both files


class Cutout(NamedTuple):
    """The ground truth of one query. Boxes bound the figure, in pixels."""

    area_fraction: float
    original_name: str
    query_box: Box
    original_box: Box


def segment_subject(pixels: np.ndarray) -> np.ndarray | None:
    """Return the (height, width) opacity of the subject of `pixels`, or None if there is none."""
    small = shrink_to_area(pixels, _SEGMENTATION_AREA_PIXELS)
    width, height = get_size(small)
    labels = np.zeros((height, width), np.uint8)
    interior = width // 12, height // 12, width * 5 // 6, height * 5 // 6
    cv2.setRNGSeed(0)
    cv2.grabCut(small, labels, interior, None, None, 3, cv2.GC_INIT_WITH_RECT)
    foreground = cv2.morphologyEx(labels & 1, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    mask = cv2.fillPoly(np.zeros_like(labels), [max(contours, key=cv2.contourArea)], 1)
    if not _MIN_SUBJECT_FRACTION <= mask.mean() <= _MAX_SUBJECT_FRACTION:
        return None
    smoothed = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.8)
    return (cv2.resize(smoothed, get_size(pixels)) > 0.5).astype(np.float32)


def paste_subject(
    original: np.ndarray,
    opacity: np.ndarray,
    host: np.ndarray,
    area_fraction: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Box] | None:
    """Paste the subject on `area_fraction` of `host`. Also return its box; None if too large."""
    host_size = get_size(host)
    scale = (area_fraction * np.prod(host_size) / opacity.sum()) ** 0.5
    degrees = rng.uniform(-1, 1) * _MAX_ROTATION_DEGREES if rng.random() < 0.25 else 0
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, scale)
    if rng.random() < 0.33:
        matrix[0] *= -1
    points = np.argwhere(opacity)[:, ::-1] @ matrix[:, :2].T
    size = np.ptp(points, axis=0)
    if (size >= host_size).any():
        return None
    corner = rng.uniform(0, host_size - size)
    matrix[:, 2] = corner - points.min(axis=0)
    if scale < 1:  # warping does not low-pass filter
        original = cv2.GaussianBlur(original, (0, 0), 0.4 / scale)
    figure = cv2.warpAffine(original, matrix, host_size, flags=cv2.INTER_CUBIC)
    figure = figure * rng.uniform(0.8, 1.2) * rng.uniform(0.95, 1.05, 3)
    alpha = cv2.GaussianBlur(cv2.warpAffine(opacity, matrix, host_size), (0, 0), 1)[..., None]
    composite = alpha * figure + (1 - alpha) * host
    return composite.clip(0, 255).astype(np.uint8), Box(*corner.tolist(), *size.tolist())


def _split_photos(
    data: Path, split: str, rng: np.random.Generator
) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the possible originals, the hosts and the other photos of the library."""
    if split == "fit":
        photos = list(rng.permutation(sorted(data.glob("fit/photos/*"))))
        return photos[:350], photos[350:480], photos[480:650]
    photos = list(rng.permutation(sorted(data.glob("test/photos/*"))))
    # Photos of one Holidays scene share the first four digits of their names.
    scenes = {path.stem[:4]: path for path in sorted(data.glob("test/holidays/*"))}
    hosts = list(rng.permutation(list(scenes.values())))[: sum(QUERY_COUNTS.values())]
    return photos, hosts, sorted(data.glob("test/oxford/jpg/*"))[::2]


def make_cutouts(data: Path, split: str, directory: Path) -> Iterator[tuple[str, Cutout]]:
    """Fill library/ and queries/ in `directory`, and yield each query's name and ground truth."""
    rng = np.random.default_rng(SEEDS[split])
    originals, hosts, distractors = _split_photos(data, split, rng)
    for path in originals + hosts[::4] + distractors:
        shutil.copyfile(path, directory / "library" / f"{path.parent.name}-{path.name}")
    unused_originals = iter(originals)
    fractions = [fraction for fraction, count in QUERY_COUNTS.items() for _ in range(count)]
    for index, area_fraction in enumerate(fractions):
        host = corpora.read_rgb(hosts[index % len(hosts)])
        for path in unused_originals:
            original = corpora.read_rgb(path)
            opacity = segment_subject(original)
            if opacity is None:
                continue
            if pasted := paste_subject(original, opacity, host, area_fraction, rng):
                composite, query_box = pasted
                Image.fromarray(composite).save(directory / "queries" / f"{index}.jpg", quality=80)
                original_box = Box(*cv2.boundingRect(opacity.astype(np.uint8)))
                original_name = f"{path.parent.name}-{path.name}"
                yield f"{index}.jpg", Cutout(area_fraction, original_name, query_box, original_box)
                break


def prepare_cases(options: Namespace) -> tuple[Path, dict[str, Cutout]]:
    """Generate or load the set. Return its directory and its cases by query name."""
    directory = options.work / f"{options.split}-cutouts"
    if not (directory / "cases").exists():
        for name in ("library", "queries"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        cases = make_cutouts(options.data, options.split, directory)
        rows = {name: tuple(case) for name, case in cases}
        (directory / "cases").write_bytes(pickle.dumps(rows))
    rows = pickle.loads((directory / "cases").read_bytes())
    return directory, {name: Cutout(*row) for name, row in rows.items()}


def search_cutouts(
    library: Library, directory: Path, cases: dict[str, Cutout]
) -> list[tuple[Cutout, Match | None]]:
    """Return each case with the match of its original, or None if that is not in the top three."""
    trials = []
    for name, case in cases.items():
        matches = library.search(directory / "queries" / name)[:3]
        originals = (match for match in matches if match.path.name == case.original_name)
        trials.append((case, next(originals, None)))
    return trials


def summarise_trials(trials: list[tuple[Cutout, Match | None]]) -> tuple[float, float, float]:
    """Return the fractions in the top three, with a verdict, and with a correct region too."""
    outcomes = [
        (
            match is not None,
            match is not None and match.verdict != "similar",
            match is not None and _has_correct_region(case, match),
        )
        for case, match in trials
    ]
    return tuple(map(statistics.fmean, zip(*outcomes, strict=True)))


def _has_correct_region(case: Cutout, match: Match) -> bool:
    if not match.region:
        return False
    reported = match.region.in_query, match.region.in_match
    return bool(overlap(reported, (case.query_box, case.original_box)).min() > _MIN_BOX_OVERLAP)


def measure_recall(options: Namespace) -> Rows:
    directory, cases = prepare_cases(options)
    with create_library(directory / "index", directory / "library") as library:
        trials = search_cutouts(library, directory, cases)
    for area_fraction in QUERY_COUNTS:
        selected = [trial for trial in trials if trial[0].area_fraction == area_fraction]
        yield f"{area_fraction:.0%}", len(selected), *summarise_trials(selected)


def measure_variants(options: Namespace) -> Rows:
    """Measure the smallest figures with one setting changed at a time."""
    directory, cases = prepare_cases(options)
    cases = {name: case for name, case in cases.items() if case.area_fraction == min(QUERY_COUNTS)}
    changes = (
        (saliency, "REGION_COUNT", saliency.REGION_COUNT),
        (saliency, "REGION_COUNT", 2),
        (shared_regions, "MAX_FAILED_VERIFICATIONS", 5),
        (shared_regions, "FRAME_SIMILARITY_WEIGHT", 0),
        (shared_regions, "MIN_SIMILARITY_RATIO", 1),
        (shared_regions, "UNVERIFIED_PENALTY_RATIO", 10),
    )
    with create_library(directory / "index", directory / "library") as library:
        for module, name, value in changes:
            with patch.object(module, name, value):
                yield name, str(value), *summarise_trials(search_cutouts(library, directory, cases))


_RECALL_COLUMNS = "In the top 3", "And `related` or `copy`", "And with the correct region"
PARTS = {
    "recall": (measure_recall, ("Figure's area", "Queries", *_RECALL_COLUMNS)),
    "choices": (measure_variants, ("Setting", "Value", *_RECALL_COLUMNS)),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
