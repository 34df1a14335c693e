"""Print the class mAP on DATA/fit/actions for other constants of `temporal.reranking`.

    python scripts/fit_reranking.py DATA [--library DIR]

Each score is a mean over random subsets of the sources, at the fractions in `SOURCE_FRACTIONS`.
"""

import argparse
import statistics
from pathlib import Path
from unittest.mock import patch

import numpy as np

from devtools.semantic_examples import load_semantic_examples
from resight.temporal import reranking
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples

SOURCE_FRACTIONS = 0.15, 0.6
SUBSET_COUNT = 3
ALTERNATIVES = {
    "MEAN_PRIOR_COUNT": (0, 16),
    "SCALE_PRIOR_COUNT": (1, 1e9),
    "WHITENING_VARIANCE": (0.005, 0.05, 1e9),
    "NEIGHBOUR_COUNT": (10, 40),
    "NEIGHBOUR_EXPONENT": (1, 3),
    "EXPANSION_ROUNDS": (0, 1, 3, 6),
    "DIRECT_WEIGHT": (0, 0.5),
}


def sample_subsets(examples: TrainingExamples, fraction: float) -> list[TrainingExamples]:
    sources = sorted(set(examples.sources))
    rng = np.random.default_rng(0)
    return [
        examples.select_sources(set(rng.permutation(sources)[: round(fraction * len(sources))]))
        for _ in range(SUBSET_COUNT)
    ]


def print_scores(label: str, subset_groups: list[list[TrainingExamples]]) -> None:
    scores = (
        statistics.mean(subset.score_encoder(TemporalEncoder()).chamfer for subset in subsets)
        for subsets in subset_groups
    )
    print(f"{label:32}", *(f"{score:.3f}" for score in scores), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--library", type=Path, default=Path("semantic-fit"))
    options = parser.parse_args()
    examples = load_semantic_examples(options.data / "fit/actions", options.library)
    subset_groups = [sample_subsets(examples, fraction) for fraction in SOURCE_FRACTIONS]
    print_scores("As shipped", subset_groups)
    for name, values in ALTERNATIVES.items():
        for value in values:
            with patch.object(reranking, name, value):
                print_scores(f"{name} = {value:g}", subset_groups)


if __name__ == "__main__":
    main()
