"""Build training examples for the temporal encoder, and tune its learning rate on fit data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from devtools.embedded_footage import EmbeddedClip
from devtools.retrieval_tasks import build_validation_tasks, score_on_tasks
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.training.settings import Training
from resight.training.trainer import Trainer

LEARNING_RATES = 3e-5, 1e-4, 3e-4
_VALIDATION_FRACTION = 0.4  # of the source videos
_MONTAGE_COUNT = 300
_MONTAGE_SHOT_LIMIT = 40  # exclusive


def build_training_examples(clips: list[EmbeddedClip]) -> TrainingExamples:
    """Build the positive pairs for training.

    Each clip is paired with its edited cuts, with one clip from its source, and with one clip of
    its event from another source. Each montage is paired with its edited version.
    """
    training_set = TrainingExamples()
    rng = np.random.default_rng(0)
    clips_by_index = {
        training_set.add_clip(clip.vectors, clip.event_id, clip.source_id): clip for clip in clips
    }
    for index, clip in clips_by_index.items():
        for cut in clip.cut_vectors:
            cut_index = training_set.add_clip(cut, clip.event_id, clip.source_id)
            training_set.pairs.append((index, cut_index))
        same_event = [
            other_index
            for other_index, other_clip in clips_by_index.items()
            if other_clip.event_id == clip.event_id and other_index != index
        ]
        same_source = [
            other_index
            for other_index in same_event
            if clips_by_index[other_index].source_id == clip.source_id
        ]
        other_sources = sorted(set(same_event) - set(same_source))
        for partner_indices in (same_source, other_sources):
            if partner_indices:
                training_set.pairs.append((index, int(rng.choice(partner_indices))))
    # Montages have negative IDs, which cannot collide with the CRC-32 IDs of the clips.
    for montage_number, versions in enumerate(_generate_montages(clips, rng), 1):
        training_set.add_event(versions, -montage_number)
    return training_set


def _generate_montages(
    clips: list[EmbeddedClip], rng: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """Yield [original, edited] concatenations of many shots, to train attention on long videos."""
    videos = [clip for clip in clips if clip.dataset != "photos"]
    for _ in range(_MONTAGE_COUNT):
        shot_count = rng.integers(2, _MONTAGE_SHOT_LIMIT)
        shots = [videos[index] for index in rng.choice(len(videos), shot_count)]
        cuts = [shot.cut_vectors[rng.integers(len(shot.cut_vectors))] for shot in shots]
        yield [np.vstack([shot.vectors for shot in shots]), np.vstack(cuts)]


def _is_validation_clip(clip: EmbeddedClip) -> bool:
    return clip.dataset != "photos" and clip.source_id % 100 < 100 * _VALIDATION_FRACTION


def compute_validation_error(clips: list[EmbeddedClip], settings: Training) -> float:
    """Train with `settings`, and return the validation error relative to mean pooling.

    The error of a task is 1 - mAP. The result is the mean of the ratios over all tasks.
    """
    tasks = build_validation_tasks([clip for clip in clips if _is_validation_clip(clip)])
    training_clips = [clip for clip in clips if not _is_validation_clip(clip)]
    encoder = Trainer(build_training_examples(training_clips), settings).run_training()
    trained_errors = 1 - np.array(score_on_tasks(encoder, tasks))
    mean_pooling_errors = 1 - np.array(score_on_tasks(TemporalEncoder(), tasks))
    return float(np.mean(trained_errors / mean_pooling_errors))


def tune_learning_rate(clips: list[EmbeddedClip], settings: Training) -> Training:
    """Return `settings` with the one of `LEARNING_RATES` that has the lowest validation error."""
    candidates = [replace(settings, learning_rate=rate) for rate in LEARNING_RATES]
    return min(candidates, key=partial(compute_validation_error, clips))
