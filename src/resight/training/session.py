"""Train an encoder for a library, and switch to it if it scores better on held-out videos.

`training.examples` defines the terms clip, event and source, and `training.validation` the split.
"""

from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from resight.errors import UsageError, require_extra
from resight.features.registry import load_recipe
from resight.records import ProgressCallback, Scores, TrainingReport
from resight.store.database import Database
from resight.store.frames import FrameTable
from resight.store.semantic_vectors import count_pending_contents, is_semantic_library
from resight.store.semantic_video_index import get_ranking_index_type
from resight.store.video_index import switch_encoder
from resight.text import format_count
from resight.training.examples import TrainingExamples
from resight.training.process import TrainingProcess
from resight.training.settings import Training
from resight.training.sources import ExampleBuilder
from resight.training.validation import ValidationSplit, select_whitening

_MAX_VECTOR_DIMENSIONS = 4096  # of a base vector; the number of weights grows with its square
_SHORT_RUN_DIVISOR = 16  # validation also tries this many times fewer steps


def train_library(
    database: Database,
    settings: Training,
    pair_table: Path | None,
    events_directory: Path | None,
    progress: ProgressCallback,
) -> TrainingReport:
    """Train and validate an encoder, and make it the library's encoder if it is better.

    The examples come from `pair_table`, or else from `events_directory`, or else from synthetic
    edits of the library's videos. An interrupted run with the same inputs is resumed.

    Validation chooses the initial whitening and the number of steps. The encoder that the library
    switches to is then trained with them on all examples.
    """
    with require_extra("train"):
        if not find_spec("torch"):  # only the training process may import it
            raise ModuleNotFoundError(name="torch")
    with database.open_snapshot():
        _check_vectors(database)
        index_type = get_ranking_index_type(database)
        current_encoder = index_type(database).load_validation_encoder()
        examples = _build_examples(database, settings, pair_table, events_directory, progress)
    split = ValidationSplit(examples)
    scores_before = split.score_encoder(current_encoder)
    whitening = select_whitening(examples)

    checkpoint_directory = database.directory / "checkpoints"
    with closing(TrainingProcess(checkpoint_directory, progress)) as process:
        runs = []
        for step_count in sorted({settings.steps, max(1, settings.steps // _SHORT_RUN_DIVISOR)}):
            run_settings = replace(settings, steps=step_count)
            encoder = process.train_encoder(split.training_set, run_settings, whitening, "steps")
            runs.append((split.score_encoder(encoder), run_settings, encoder))
        scores_after, best_settings, validation_encoder = max(
            runs, key=lambda run: run[0].cosine + run[0].chamfer
        )
        is_better = _is_improvement(scores_before, scores_after)
        if is_better:
            encoder = process.train_encoder(examples, best_settings, whitening, "final steps")
            with database.open_writer():
                switch_encoder(database, encoder.to_bytes(validation_encoder), index_type)
    for stale_checkpoint in checkpoint_directory.glob("*"):
        stale_checkpoint.unlink(missing_ok=True)
    return TrainingReport(
        clips=len(examples.clips),
        held_out=len(examples.clips) - len(split.training_set.clips),
        before=scores_before,
        after=scores_after,
        switched=is_better,
    )


def _check_vectors(database: Database) -> None:
    """Raise `UsageError` if the library's vectors are incomplete, or too large to train on."""
    if is_semantic_library(database):
        if pending_count := count_pending_contents(database):
            raise UsageError(
                f"The library lacks the semantic vectors of {format_count(pending_count, 'file')}. "
                f'To add them, run: resight index --semantic --library "{database.directory}"'
            )
        return
    dimensions = FrameTable(database).get_vector_dimensions()
    if dimensions > _MAX_VECTOR_DIMENSIONS:
        raise UsageError(
            f"Training supports vectors of at most {_MAX_VECTOR_DIMENSIONS} dimensions, but this "
            f"library's recipe has {dimensions}. Index the videos with another recipe."
        )


def _build_examples(
    database: Database,
    settings: Training,
    pair_table: Path | None,
    events_directory: Path | None,
    progress: ProgressCallback,
) -> TrainingExamples:
    builder = ExampleBuilder(database)
    if pair_table:
        return builder.build_from_pairs(pair_table)
    if events_directory:
        return builder.build_from_events(events_directory)
    recipe = load_recipe(database.get_setting("recipe"))
    return builder.build_from_edits(recipe, settings.seed, progress)


def _is_improvement(before: Scores, after: Scores) -> bool:
    return after != before and after.cosine >= before.cosine and after.chamfer >= before.chamfer
