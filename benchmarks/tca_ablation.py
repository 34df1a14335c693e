"""Reproduce the ablations of Temporal Context Aggregation, and measure the speed of training.

    python benchmarks/tca_ablation.py DATA [--only PART ...]

Training and tuning use only fit/. Scores are those of `resight evaluate --no-verify` on test/.
"""

import shutil
import statistics
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import corpora
import numpy as np
from common import RESIGHT, Rows, measure_seconds, parse_arguments, print_report, run_command
from cut_sets import prepare_cut_sets

from devtools.embedded_footage import EmbeddedClip, load_embedded_clips, load_frames
from devtools.encoder_tuning import (
    build_training_examples,
    compute_validation_error,
    tune_learning_rate,
)
from devtools.retrieval_tasks import SIMILARITIES, RetrievalTask, score_on_tasks
from devtools.semantic_examples import load_semantic_examples
from resight import Library, Training, evaluate
from resight.evaluation.runner import prepare_benchmark
from resight.evaluation.vector_ranking import RankingMethod, StoredVectors
from resight.features.registry import load_recipe
from resight.features.tca_recipe import compute_imac, compute_l3_irmac
from resight.numerics.arrays import l2_normalise
from resight.records import Similarity
from resight.runtime.threads import map_in_threads
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.training.settings import Aggregator
from resight.training.trainer import Trainer
from resight.training.validation import select_whitening
from resight.training.whitening import Whitening, create_linear_encoder, fit_whitening
from resight.vlad import Projection

SEEDS = 0, 1, 2
REDUCED_DIMENSIONS = 256  # of 1,024; used by the parts that train many encoders
SEMANTIC_DIMENSIONS = 128  # of 768; likewise
SEMANTIC_STEP_COUNTS = 12, 200  # the two between which `resight train` chooses
TASK_NAMES = "Cuts", "In programmes", "Classes", "Cameras"
SETTING_VARIANTS = {
    "loss": ("infonce", "triplet", "hard-triplet"),
    "bank": (16, 256),
    "momentum": (0.9, 0.999),
}


@cache
def load_tasks(data: Path, work: Path) -> list[RetrievalTask]:
    """Return the retrieval tasks, in the order of `TASK_NAMES`."""
    cut_tasks = [
        _load_task("csv", directory, directory / "truth.csv")
        for directory in prepare_cut_sets(data, work)
    ]
    directories = data / "test/actions", data / "test/cctv"
    return cut_tasks + [_load_task("classes", directory, directory) for directory in directories]


def _load_task(benchmark: str, media: Path, truth: Path) -> RetrievalTask:
    with Library.for_folder(media, recipe="tca") as library:
        library.index(media)
        store = library.pipeline.store
        with store.open_snapshot():
            vectors = StoredVectors(store, library.pipeline.recipe, RankingMethod(encoder=False))
            clips = dict(vectors.iter_file_vectors())
    return RetrievalTask(
        prepare_benchmark(benchmark, truth, list(clips), queries_apart=benchmark == "csv"), clips
    )


def reduce_dimensions(clip: np.ndarray) -> np.ndarray:
    """Keep the leading components of (frames, dimensions), so training is 10 times faster."""
    return l2_normalise(clip[:, :REDUCED_DIMENSIONS])


@cache
def load_reduced_footage(data: Path) -> list[EmbeddedClip]:
    return [
        EmbeddedClip(
            video.relative_path,
            reduce_dimensions(video.vectors),
            list(map(reduce_dimensions, video.cut_vectors)),
        )
        for video in load_embedded_clips(data / "fit", "tca")
    ]


def load_reduced_tasks(options: Namespace) -> list[RetrievalTask]:
    return [
        RetrievalTask(
            task.benchmark,
            {path: reduce_dimensions(clip) for path, clip in task.vectors_by_path.items()},
        )
        for task in load_tasks(options.data, options.work)
    ]


@cache
def tune_settings(data: Path, aggregator: Aggregator) -> Training:
    return tune_learning_rate(load_reduced_footage(data), Training(aggregator))


def train_and_score(options: Namespace, settings: Training) -> list[str]:
    """Train with each seed, and format the mean and standard deviation of each score."""
    training_examples = build_training_examples(load_reduced_footage(options.data))
    test_tasks = load_reduced_tasks(options)
    runs = [
        score_on_tasks(
            Trainer(training_examples, replace(settings, seed=seed)).run_training(), test_tasks
        )
        for seed in SEEDS
    ]
    return [
        f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
        for values in np.transpose(runs)
    ]


def compare_initialisations(options: Namespace) -> Rows:
    """Compare the shrinkage of the whitening initialisation, on fit/ with a linear encoder."""
    footage = load_embedded_clips(options.data / "fit", "tca")
    for shrinkage in (0.1, 0.3, 1.0):
        with patch("resight.training.trainer.Whitening", partial(Whitening, shrinkage)):
            yield shrinkage, compute_validation_error(footage, Training("linear"))


def compare_aggregators(options: Namespace) -> Rows:
    training_examples = build_training_examples(load_reduced_footage(options.data))
    test_tasks = load_reduced_tasks(options)
    yield "Mean pooling", "", *score_on_tasks(TemporalEncoder(), test_tasks)
    yield (
        "Initialisation only",
        "",
        *score_on_tasks(
            Trainer(training_examples, Training("linear")).export_encoder(), test_tasks
        ),
    )
    for aggregator in get_args(Aggregator):
        settings = tune_settings(options.data, aggregator)
        yield aggregator, f"{settings.learning_rate:g}", *train_and_score(options, settings)


def compare_settings(options: Namespace) -> Rows:
    """Vary one training setting of the transformer at a time."""
    baseline = tune_settings(options.data, "transformer")
    for setting, values in SETTING_VARIANTS.items():
        for value in values:
            yield (
                f"{setting} {value}",
                *train_and_score(options, replace(baseline, **{setting: value})),
            )


def extract_pooled_features(path: Path) -> np.ndarray:
    """Return the iMAC and L3-iRMAC features of `path`, with shape (2, frames, channels)."""
    recipe = load_recipe("tca")
    maps = recipe.compute_feature_maps(load_frames(path, recipe.working_area))
    return np.array([list(map(pool, maps)) for pool in (compute_imac, compute_l3_irmac)])


def compare_features(options: Namespace) -> Rows:
    """Compare iMAC and L3-iRMAC under mean pooling, each whitened on the same photos."""
    photos = sorted(options.data.glob("fit/photos/*"))
    training_features = np.hstack(list(map_in_threads(extract_pooled_features, photos)))
    test_tasks = load_tasks(options.data, options.work)
    paths = sorted({path for task in test_tasks for path in task.vectors_by_path})
    pooled = dict(zip(paths, map_in_threads(extract_pooled_features, paths), strict=True))
    for pooling_index, name in enumerate(["iMAC", "L3-iRMAC"]):
        whiten = Projection.fit(training_features[pooling_index], REDUCED_DIMENSIONS)
        whitened_tasks = [
            RetrievalTask(
                task.benchmark,
                {path: whiten(pooled[path][pooling_index]) for path in task.vectors_by_path},
            )
            for task in test_tasks
        ]
        yield name, *score_on_tasks(TemporalEncoder(), whitened_tasks)


def measure_shipped_encoder(options: Namespace) -> Rows:
    with Library.for_folder(options.data / "test/actions", recipe="tca") as library:
        shipped_encoder = library.pipeline.store.get_temporal_encoder()
    test_tasks = load_tasks(options.data, options.work)
    for similarity in get_args(Similarity):
        for name, encoder in {
            "Mean pooling": TemporalEncoder(),
            "Shipped": shipped_encoder,
        }.items():
            yield (
                similarity,
                name,
                *(task.score_encoder(encoder, similarity) for task in test_tasks),
            )


def measure_event_training(options: Namespace) -> Rows:
    """Train the default recipe on the classes of fit/actions, and evaluate on test/actions."""
    training_clips, test_clips = (options.data / split / "actions" for split in ("fit", "test"))
    directory = options.work / "actions-library"
    shutil.rmtree(directory, ignore_errors=True)

    def evaluate_test_clips(encoder: bool) -> Iterator[float]:
        score = partial(
            evaluate, "classes", test_clips, library=directory, verify=False, encoder=encoder
        )
        return (score(similarity=similarity).scores["Overall"] for similarity in SIMILARITIES)

    with Library(directory) as library:
        library.index(training_clips)
        training = library.train(events=training_clips)
        library.remove(training_clips)
    yield (
        "Mean pooling",
        training.before.cosine,
        training.before.chamfer,
        *evaluate_test_clips(False),
    )
    yield "Trained", training.after.cosine, training.after.chamfer, *evaluate_test_clips(True)


def load_semantic_actions(options: Namespace, split: str) -> TrainingExamples:
    return load_semantic_examples(
        options.data / split / "actions", options.work / f"semantic-{split}"
    )


def load_reduced_semantic_actions(options: Namespace) -> list[TrainingExamples]:
    """Return the fit and the test examples in the leading principal subspace of the former.

    A random rotation spreads the variance over the elements, as in the model's own vectors.
    """
    splits = [load_semantic_actions(options, split) for split in ("fit", "test")]
    _, _, axes = np.linalg.svd(np.vstack(splits[0].clips), full_matrices=False)
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(SEMANTIC_DIMENSIONS,) * 2))
    matrix = (axes[:SEMANTIC_DIMENSIONS].T @ rotation).astype(np.float32)
    return [
        replace(examples, clips=[l2_normalise(clip @ matrix) for clip in examples.clips])
        for examples in splits
    ]


def compare_semantic_aggregators(options: Namespace) -> Rows:
    """Train on the classes of fit/actions, and score test/actions with the reranking of search."""
    fit_examples, test_examples = load_reduced_semantic_actions(options)
    whitening = select_whitening(fit_examples)

    # As in `resight evaluate classes`, a class with one source has no query.
    event_sources = test_examples.group_sources_by_event().values()
    query_sources = {source for sources in event_sources if len(sources) > 1 for source in sources}

    def score_encoder(encoder: TemporalEncoder) -> float:
        return test_examples.score_encoder(encoder, query_sources).chamfer

    def score_settings(settings: Training) -> str:
        scores = [
            score_encoder(
                Trainer(fit_examples, replace(settings, seed=seed), whitening).run_training()
            )
            for seed in SEEDS
        ]
        return f"{statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}"

    for name, encoder in {
        "Mean pooling": TemporalEncoder(),
        "Initialisation only": create_linear_encoder(fit_whitening(fit_examples, whitening)),
    }.items():
        yield name, *[score_encoder(encoder)] * len(SEMANTIC_STEP_COUNTS)
    for aggregator in get_args(Aggregator):
        runs = (Training(aggregator, steps=count) for count in SEMANTIC_STEP_COUNTS)
        yield aggregator, *map(score_settings, runs)


def measure_training_speed(options: Namespace) -> Rows:
    """Time `resight train` on 1,000 byte-distinct copies of the test clips, in 198 events."""
    directory = options.work / "events"
    clips = sorted((options.data / "test/clips").iterdir())
    for index in range(1000):
        path = directory / "media" / str(index % 198) / f"{index}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            corpora.write_distinct_copy(clips[index % len(clips)], path, index)
    with Library(directory / "library") as library:
        library.index(directory / "media")
    shutil.rmtree(directory / "copy", ignore_errors=True)
    library_copy = shutil.copytree(library.path, directory / "copy")
    elapsed = measure_seconds(
        partial(
            run_command,
            RESIGHT,
            "train",
            "--events",
            directory / "media",
            "--library",
            library_copy,
        )
    )
    yield "`resight train` on 1,000 clips, s", f"{elapsed:.0f}"


_SCORE_COLUMNS = [f"{task}, {similarity}" for task in TASK_NAMES for similarity in SIMILARITIES]
_EVENT_COLUMNS = [
    f"{clips}, {similarity}" for clips in ("Held out", "New") for similarity in SIMILARITIES
]
PARTS = {
    "shipped": (measure_shipped_encoder, ("Similarity", "Encoder", *TASK_NAMES)),
    "features": (compare_features, ("", *_SCORE_COLUMNS)),
    "start": (compare_initialisations, ("Shrinkage", "Error relative to mean pooling")),
    "aggregators": (compare_aggregators, ("", "Learning rate", *_SCORE_COLUMNS)),
    "changes": (compare_settings, ("", *_SCORE_COLUMNS)),
    "events": (measure_event_training, ("", *_EVENT_COLUMNS)),
    "semantic": (
        compare_semantic_aggregators,
        ("", *(f"{count} steps" for count in SEMANTIC_STEP_COUNTS)),
    ),
    "speed": (measure_training_speed, ("", "Time")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
