"""Measure search by description on the action clips, whose directories are CLASS/SOURCE/clip.

A query is a class name in lower-case words, such as "blow dry hair", and the relevant clips are
those of that class. `--split fit --only prompts weights` prints the basis of the values in
`resight.retrieval.semantic_terms`.
"""

import argparse
import re
from functools import cache
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from common import Rows, parse_arguments, print_report

from resight import Library
from resight.api import combined_search
from resight.evaluation.benchmark import compute_average_precision
from resight.retrieval import semantic_terms

TEMPLATES = "{}", "a photo of {}", "a video of {}"
POOLED_SIMILARITIES = -1.0, 0.8, 0.9, 1.1  # the first pools every frame, and the last none
TEXT_WEIGHTS = 0.0, 1.0, 2.0, 4.0, 1000.0  # from the example alone to the text alone


class ActionClips:
    """The clips of one split, in a library with semantic vectors."""

    def __init__(self, options: argparse.Namespace) -> None:
        directory = options.data / options.split / "actions"
        self.library = Library(options.library or options.work / f"actions-{options.split}")
        if not options.library:
            self.library.index(directory, semantic=True)
        self.paths_by_class = {
            " ".join(re.findall("[A-Z][a-z]*", class_directory.name)).lower(): sorted(
                class_directory.glob("*/*")
            )
            for class_directory in sorted(directory.iterdir())
        }
        self.clip_count = sum(map(len, self.paths_by_class.values()))

    def compute_text_map(self, template: str = "{}") -> float:
        """Return the mean average precision of the class names, each put into `template`."""
        return mean(
            compute_average_precision(self._rank_paths(None, template.format(name)), set(paths))
            for name, paths in self.paths_by_class.items()
        )

    def compute_combined_map(self) -> float:
        """Return the mAP of a class name with one example, ignoring the example's own source."""
        precisions = []
        for name, paths in self.paths_by_class.items():
            same_source = {path for path in paths if path.parent == paths[0].parent}
            if relevant := set(paths) - same_source:
                ranking = self._rank_paths(paths[0], name)
                precisions.append(compute_average_precision(ranking, relevant, same_source))
        return mean(precisions)

    def _rank_paths(self, example: Path | None, text: str) -> list[Path]:
        matches = self.library.search(example, text=text, top=self.clip_count)
        return [match.path for match in matches]


def measure_accuracy(options: argparse.Namespace) -> Rows:
    clips = ActionClips(options)
    yield len(clips.paths_by_class), clips.clip_count, clips.compute_text_map()


def measure_prompts(options: argparse.Namespace) -> Rows:
    clips = ActionClips(options)
    for template in TEMPLATES:
        yield "Prompt", template, clips.compute_text_map(template)
    for similarity in POOLED_SIMILARITIES:
        with patch.object(semantic_terms, "MIN_POOLED_SIMILARITY", similarity):
            yield "Minimum similarity of pooled frames", similarity, clips.compute_text_map()


def measure_weights(options: argparse.Namespace) -> Rows:
    clips = ActionClips(options)
    load_clip = cache(combined_search.load_query_clip)
    for weight in TEXT_WEIGHTS:
        with patch.multiple(combined_search, TEXT_WEIGHT=weight, load_query_clip=load_clip):
            yield weight, clips.compute_combined_map()


PARTS = {
    "accuracy": (measure_accuracy, ["Classes", "Clips", "Text mAP"]),
    "prompts": (measure_prompts, ["Setting", "Value", "Text mAP"]),
    "weights": (measure_weights, ["Text weight", "mAP of a name and one example"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--library", type=Path, help="existing semantic library of the split")
    # The parts repeat the same texts, so each is encoded once.
    embed_cached = cache(semantic_terms.embed_texts)
    with patch.object(semantic_terms, "embed_texts", lambda texts: embed_cached(tuple(texts))):
        print_report(parse_arguments(__doc__, PARTS, parser), PARTS)
