"""Oxford and Holidays as local descriptors, to measure VLAD apart from the search pipeline."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import corpora
import numpy as np

from resight import Box
from resight.evaluation.benchmark import BenchmarkQuery, build_ranked_benchmark
from resight.evaluation.image_benchmarks import read_holidays, read_oxford
from resight.evaluation.runner import PreparedBenchmark
from resight.evaluation.vector_ranking import evaluate_vectors
from resight.features.registry import load_recipe
from resight.media.scaling import get_size
from resight.runtime.threads import map_in_threads

# RGB pixels -> (positions, descriptors)
FeatureExtractor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class LocalFeatures(NamedTuple):
    positions: np.ndarray  # (keypoints, 2), in fractions of the image size
    descriptors: np.ndarray
    size: tuple[int, int]

    def select_descriptors(self, box: Box | None) -> np.ndarray:
        """Return the descriptors inside `box` (in pixels), or all of them if it is None."""
        if box is None:
            return self.descriptors
        offsets = self.positions * self.size - box[:2]
        return self.descriptors[((offsets >= 0) & (offsets <= box[2:])).all(axis=1)]


def describe_with_resight(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and descriptors that resight's `vlad` recipe extracts."""
    features = load_recipe("vlad").extract_features(pixels)
    return features.positions, features.descriptors


@cache
def extract_features(
    directory: Path, describe: FeatureExtractor = describe_with_resight
) -> dict[str, LocalFeatures]:
    """Return the local features of each JPEG in `directory`, keyed by file stem."""

    def describe_file(path: Path) -> tuple[str, LocalFeatures]:
        pixels = corpora.read_rgb(path)
        return path.stem, LocalFeatures(*describe(pixels), get_size(pixels))

    return dict(map_in_threads(describe_file, sorted(directory.glob("*.jpg"))))


def sample_descriptors(
    images: Iterable[LocalFeatures], count: int = 120_000, seed: int = 0
) -> np.ndarray:
    """Sample up to `count` descriptors, with the same limit for every image."""
    images = list(images)
    rng = np.random.default_rng(seed)
    count_per_image = count // len(images)
    return np.vstack([rng.permutation(image.descriptors)[:count_per_image] for image in images])


@dataclass(frozen=True)
class DescriptorSet:
    """A retrieval benchmark: local features by image name, and queries with ground truth."""

    images: dict[str, LocalFeatures]
    questions: list[BenchmarkQuery]

    def get_query_descriptors(self) -> list[np.ndarray]:
        return [
            self.images[question.name].select_descriptors(question.box)
            for question in self.questions
        ]

    def compute_map(self, queries: Iterable[np.ndarray], stored: Iterable[np.ndarray]) -> float:
        """Compute mAP as `evaluate --no-verify` does. `stored` has a vector per image or tile."""
        files = {name: Path(name) for name in self.images}
        query_vectors = {
            (files[question.name], question.box): vector
            for question, vector in zip(self.questions, queries, strict=True)
        }
        result = evaluate_vectors(
            PreparedBenchmark(build_ranked_benchmark({"mAP": self.questions}, "trapezoid"), files),
            zip(files.values(), map(np.atleast_2d, stored), strict=True),
            lambda query, box: query_vectors[query, box][None],
        )
        return result.scores["mAP"]

    def evaluate_encoder(self, encode: Callable[[np.ndarray], np.ndarray]) -> float:
        stored = (encode(image.descriptors) for image in self.images.values())
        return self.compute_map(map(encode, self.get_query_descriptors()), stored)


def load_oxford(data: Path, describe: FeatureExtractor = describe_with_resight) -> DescriptorSet:
    directory = data / "test/oxford"
    return DescriptorSet(
        extract_features(directory / "jpg", describe), read_oxford(directory / "gt")
    )


def load_holidays(data: Path, describe: FeatureExtractor = describe_with_resight) -> DescriptorSet:
    images = extract_features(data / "test/holidays", describe)
    return DescriptorSet(images, read_holidays(images))
