"""Print the pairwise F1 of each setting of `resight cluster --by topic`.

    python scripts/fit_topics.py FIT_DIRECTORY LIBRARY

LIBRARY is created if necessary, and holds FIT_DIRECTORY/actions with semantic vectors. A topic is
an action class, and the clips of each source start in one group, as a scene would.
"""

import argparse
from pathlib import Path

import numpy as np

from devtools.cluster_scores import compute_pairwise_scores
from resight import Library
from resight.clustering.topics import TopicSettings, compute_group_vectors, group_by_topic
from resight.duplicates.finder import list_contents
from resight.duplicates.links import ContentRef

CENTRING_FRACTIONS = 0.5, 0.6, 0.7, 0.8, 0.9, 1.0
MIN_SIMILARITIES = np.arange(0.15, 0.66, 0.05).round(2).tolist()


def score_settings(
    groups: list[list[ContentRef]], vectors: np.ndarray, settings: TopicSettings
) -> float:
    labels = [
        (content.files[0].path.parents[1].name, topic_index)
        for topic_index, topic in enumerate(group_by_topic(vectors, settings))
        for group_index in topic
        for content in groups[group_index]
    ]
    return compute_pairwise_scores(*zip(*labels, strict=True)).f1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    parser.add_argument("library", type=Path)
    options = parser.parse_args()
    with Library(options.library) as library:
        library.index(options.fit_directory / "actions", semantic=True, audio=False)
        store = library.pipeline.store
        with store.open_snapshot():
            groups_by_source: dict[Path, list[ContentRef]] = {}
            for content in list_contents(store, lambda _: True, is_external=False):
                groups_by_source.setdefault(content.files[0].path.parent, []).append(content)
            groups = list(groups_by_source.values())
            vectors = compute_group_vectors(groups, store)
    print("centring \\ min_similarity", *MIN_SIMILARITIES, sep="\t")
    for fraction in CENTRING_FRACTIONS:
        scores = [
            score_settings(groups, vectors, TopicSettings(fraction, min_similarity))
            for min_similarity in MIN_SIMILARITIES
        ]
        print(fraction, *(f"{score:.2f}" for score in scores), sep="\t")


if __name__ == "__main__":
    main()
