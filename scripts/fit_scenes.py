"""Fit the models behind `related` and `resight cluster`, and write them into the package.

    python scripts/fit_scenes.py FIT_DIRECTORY WORK_DIRECTORY

WORK_DIRECTORY caches the synthetic pictures and a library of all pictures. Prints the error rates
of the graphic model, the parameters of the scene model, and the scores of each cluster margin.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fitting import export_tree_ensemble
from scene_views import iter_graphics, iter_plain_photos, write_synthetic_pictures
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from devtools.cluster_scores import compute_pairwise_scores
from resight import Library
from resight.clustering.scenes import group_by_scene
from resight.duplicates.content_rows import load_content_rows
from resight.duplicates.finder import list_contents
from resight.duplicates.links import ContentRef
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.media.thumbnails import (
    FRAME_THUMBNAIL_LIMITS,
    IMAGE_THUMBNAIL_LIMITS,
    decode_thumbnail,
    encode_thumbnail,
)
from resight.numerics.disjoint_set import compute_labels
from resight.records import ignore_progress
from resight.verification.scene_appearance import compute_colour_vector, measure_graphic_features
from resight.verification.scene_model import (
    GRAPHIC_MODEL_PATH,
    MIN_COLOUR_SIMILARITY,
    MIN_GRAPHIC_PROBABILITY,
    SCENE_MODEL_PATH,
    SceneModel,
)

REAL_SETS = "actions", "brackets", "cctv", "clips", "paris", "photos", "sound"
SYNTHETIC_SETS = "monochrome", "views"
# Paris was photographed over years, and a bracket varies the exposure on purpose. Their positive
# pairs are reported, but would teach that colours do not matter.
SETS_WITHOUT_POSITIVES = "brackets", "paris"
# Outside this range of similarities the answer is obvious, or the label is wrong: many sources
# contain several scenes.
TRAINING_SIMILARITIES = 0.1, 0.6
MAX_TRAINING_FRAMES_PER_VIDEO = {"clips": 5, "sound": 5}  # 1 elsewhere
FALSE_POSITIVE_RATE = 0.0015  # among the sources of `actions`; a photo album has a higher one
CLUSTER_MARGINS = 0.0, 1.0, 2.0, 3.0


class FrameTable(NamedTuple):
    """The stored frames of one data set, in order of file and time."""

    contents: list[ContentRef]
    file_indices: np.ndarray  # (frames,) into `contents`
    scenes: np.ndarray  # (files,) the name of each file's scene
    vectors: np.ndarray  # (frames, dimensions)
    colour_vectors: np.ndarray  # (frames, colour dimensions)
    graphic_features: np.ndarray  # (frames, features)


def get_scene_name(set_name: str, path: Path) -> str:
    if set_name in ("actions", "cctv"):
        return str(path.parent)
    if set_name == "brackets":
        return path.stem.split("-")[0]
    if set_name == "paris" or set_name in SYNTHETIC_SETS:
        return path.stem.rsplit("_", 1)[0]
    return path.name


def load_frame_table(library: Library, directory: Path) -> FrameTable:
    store = library.pipeline.store
    contents = list_contents(store, lambda path: path.is_relative_to(directory), is_external=False)
    file_indices, vectors, colour_vectors, graphic_features = [], [], [], []
    for index, content in enumerate(contents):
        vectors.append(store.get_frames(content.content_id).vectors)
        for thumbnail in store.list_thumbnails(content.content_id):
            pixels = thumbnail.decode_picture().pixels
            file_indices.append(index)
            colour_vectors.append(compute_colour_vector(pixels))
            graphic_features.append(measure_graphic_features(pixels, colour_vectors[-1]))
    scenes = [get_scene_name(directory.name, content.files[0].path) for content in contents]
    return FrameTable(
        contents,
        np.array(file_indices),
        np.array(scenes),
        np.vstack(vectors),
        np.array(colour_vectors),
        np.array(graphic_features),
    )


def fit_graphic_model(fit_directory: Path, tables: dict[str, FrameTable]) -> None:
    """Fit and write the classifier of graphics, and print its held-out rate for each set."""
    rows, groups, set_names = [], [], []
    generators = {"graphics": iter_graphics, "plain photos": iter_plain_photos}
    for name, iter_pictures in generators.items():
        for index, (source, picture) in enumerate(iter_pictures(fit_directory)):
            limits = FRAME_THUMBNAIL_LIMITS if index % 3 == 0 else IMAGE_THUMBNAIL_LIMITS
            pixels = decode_thumbnail(encode_thumbnail(picture, *limits))
            rows.append(measure_graphic_features(pixels, compute_colour_vector(pixels)))
            groups.append(source)
            set_names.append(name)
    for name, table in tables.items():
        rows.extend(table.graphic_features)
        groups.extend(table.scenes[table.file_indices])
        set_names += [name] * len(table.vectors)
    features, row_sets = np.array(rows), np.array(set_names)
    labels = row_sets == "graphics"
    estimator = HistGradientBoostingClassifier(max_iter=80, max_depth=5, learning_rate=0.15)
    probabilities = cross_val_predict(
        estimator, features, labels, groups=groups, cv=GroupKFold(4), method="predict_proba"
    )[:, 1]
    for name in dict.fromkeys(set_names):
        rate = np.mean(probabilities[row_sets == name] >= MIN_GRAPHIC_PROBABILITY)
        print(f"{name}: {rate:.1%} held-out frames are graphics")
    ensemble = export_tree_ensemble(estimator.fit(features, labels), features[::50])
    np.savez_compressed(GRAPHIC_MODEL_PATH, **ensemble._asdict())


def iter_training_pairs(
    tables: dict[str, FrameTable], mean_colours: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each set's (pairs, 3) features and (pairs,) labels."""
    for name, table in tables.items():
        positions = np.arange(len(table.vectors))
        seconds = positions - np.searchsorted(table.file_indices, table.file_indices)
        max_count = MAX_TRAINING_FRAMES_PER_VIDEO.get(name, 1)
        frames = positions[(seconds % 2 == 0) & (seconds < 2 * max_count)]
        vectors, colour_vectors = table.vectors[frames], table.colour_vectors[frames]
        similarities = vectors @ vectors.T
        low, high = TRAINING_SIMILARITIES
        first, second = np.triu((similarities > low) & (similarities < high), 1).nonzero()
        commonness = colour_vectors @ mean_colours
        features = np.column_stack(
            [
                similarities[first, second],
                (colour_vectors @ colour_vectors.T)[first, second],
                commonness[first] + commonness[second],
            ]
        )
        scenes = table.scenes[table.file_indices[frames]]
        labels = scenes[first] == scenes[second]
        is_used = ~labels | (name not in SETS_WITHOUT_POSITIVES)
        yield features[is_used], labels[is_used]


def fit_margin(tables: dict[str, FrameTable]) -> SceneModel:
    """Return a model that has only the weights of the margin, with an uncalibrated intercept."""
    mean_colours = np.mean([tables[name].colour_vectors.mean(axis=0) for name in REAL_SETS], axis=0)
    features, labels = zip(*iter_training_pairs(tables, mean_colours), strict=True)
    regression = LogisticRegression(alpha=0.01, solver="newton-cholesky")
    regression.fit(np.vstack(features), np.concatenate(labels))
    similarity_weight, colour_weight, commonness_weight = regression.coef_[0].tolist()
    print(f"commonness_weight {commonness_weight:.2f}")
    assert commonness_weight < 0, "SceneModel.compute_min_similarity relies on negative weights"
    offset_weights = (commonness_weight * mean_colours).astype(np.float32)
    return SceneModel(similarity_weight, colour_weight, offset_weights, 0, 0, 1, 0, 1)


def compute_file_margins(
    model: SceneModel, table: FrameTable, min_colour_similarity: float = MIN_COLOUR_SIMILARITY
) -> tuple[np.ndarray, np.ndarray]:
    """Return the margins of the most similar frames of two files: of one scene, and of two."""
    similarities = table.vectors @ table.vectors.T
    starts = np.unique(table.file_indices, return_index=True)[1]

    def pool_by_file(matrix: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(np.maximum.reduceat(matrix, starts, axis=0), starts, axis=1)

    offsets = np.array([model.compute_offset(vector) for vector in table.colour_vectors])
    margins = model.similarity_weight * similarities + offsets + offsets[:, None]
    colour_similarities = table.colour_vectors @ table.colour_vectors.T
    margins += model.colour_weight * colour_similarities
    margins[colour_similarities < min_colour_similarity] = -np.inf
    best_similarities = pool_by_file(similarities)[np.ix_(table.file_indices, table.file_indices)]
    file_margins = pool_by_file(np.where(similarities == best_similarities, margins, -np.inf))
    first, second = np.triu_indices(len(starts), 1)
    is_same_scene = table.scenes[first] == table.scenes[second]
    pair_margins = file_margins[first, second]
    return pair_margins[is_same_scene], pair_margins[~is_same_scene]


def calibrate_margin(model: SceneModel, tables: dict[str, FrameTable]) -> SceneModel:
    """Set the intercept for `FALSE_POSITIVE_RATE`, and fit the tail of the chance matches."""
    _, margins = compute_file_margins(model, tables["actions"])
    threshold = np.quantile(margins, 1 - FALSE_POSITIVE_RATE)
    # The median of an exponential tail ignores the few sources that share a location.
    tail_scale = np.median(margins[margins > threshold] - threshold) / np.log(2)
    model = model._replace(intercept=-threshold, tail_scale=tail_scale)
    for name, table in tables.items():
        same, other = compute_file_margins(model, table)
        all_same, all_other = compute_file_margins(model, table, min_colour_similarity=0)
        print(
            f"{name}: related are {np.sum(same >= 0)} of {len(same)} pairs of one scene, "
            f"and {np.sum(other >= 0)} of {len(other)} others (without the minimum colour "
            f"similarity: {np.sum(all_same >= 0)} and {np.sum(all_other >= 0)})"
        )
    _, photo_margins = compute_file_margins(model, tables["photos"])
    return model._replace(free_comparison_count=FALSE_POSITIVE_RATE / np.mean(photo_margins >= 0))


def calibrate_clusters(model: SceneModel, table: FrameTable) -> SceneModel:
    """Choose the cluster margin that gives the best pairwise F1 on `table`."""
    rows = load_content_rows(table.contents)
    join = NeighbourJoin(rows.vectors)
    f1_by_margin = {}
    for margin in CLUSTER_MARGINS:
        model = model._replace(cluster_margin=margin, cluster_row_count=len(rows.vectors))
        labels = compute_labels(
            group_by_scene(rows, join, model, ignore_progress), len(rows.contents)
        )
        scores = compute_pairwise_scores(table.scenes, labels)
        print(f"cluster margin {margin}: precision, recall and F1", np.round(scores, 3))
        f1_by_margin[margin] = scores.f1
    return model._replace(cluster_margin=max(f1_by_margin, key=f1_by_margin.__getitem__))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    options = parser.parse_args()
    fit_directory = options.fit_directory.resolve()
    synthetic_directory = options.work_directory.resolve() / "synthetic"
    if not synthetic_directory.exists():
        write_synthetic_pictures(fit_directory, synthetic_directory)
    directories = [fit_directory / name for name in REAL_SETS]
    directories += [synthetic_directory / name for name in SYNTHETIC_SETS]
    with Library(options.work_directory / "library") as library:
        library.index(directories, audio=False)
        with library.pipeline.store.open_snapshot():
            tables = {path.name: load_frame_table(library, path) for path in directories}
            fit_graphic_model(fit_directory, tables)
            model = calibrate_margin(fit_margin(tables), tables)
            model = calibrate_clusters(model, tables["actions"])
    for field, value in model._asdict().items():
        if np.ndim(value) == 0:
            print(f"{field} {value:.3f}")
    np.savez_compressed(SCENE_MODEL_PATH, **model._asdict())


if __name__ == "__main__":
    main()
