"""Train in a worker process. On macOS, torch's OpenMP aborts a process that has loaded FAISS's."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from resight.errors import ResightError
from resight.records import Progress, ProgressCallback
from resight.runtime.worker_process import WorkerLostError, WorkerProcess
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.training.settings import Training
from resight.training.whitening import Whitening

_STREAM_TRAINING = "resight.training.trainer:stream_training"  # that module imports torch


class TrainingProcess:
    """Runs trainings one after another. Each resumes from its file in `checkpoint_directory`."""

    def __init__(self, checkpoint_directory: Path, progress: ProgressCallback) -> None:
        self._checkpoint_directory = checkpoint_directory
        self._progress = progress
        self._worker = WorkerProcess()

    def train_encoder(
        self, examples: TrainingExamples, settings: Training, whitening: Whitening, unit: str
    ) -> TemporalEncoder:
        """Return the trained encoder. Progress counts the steps, under the name `unit`."""
        for update in self._receive_updates(examples, settings, whitening):
            if isinstance(update, int):
                self._progress(Progress(update, settings.steps, unit=unit))
            else:
                encoder = TemporalEncoder.from_bytes(update)
        return encoder

    def close(self) -> None:
        self._worker.close()

    def _receive_updates(
        self, examples: TrainingExamples, settings: Training, whitening: Whitening
    ) -> Iterator[int | bytes]:
        digest = _compute_run_digest(examples, settings, whitening)
        checkpoint = self._checkpoint_directory / f"run-{digest}.pt"
        try:
            yield from self._worker.stream(
                _STREAM_TRAINING, examples, settings, whitening, checkpoint
            )
        except WorkerLostError as error:
            raise ResightError(f"The training process {error}. Run it again to resume.") from None
        except ResightError:
            raise
        except Exception as error:
            raise ResightError(f"Training failed: {str(error).partition('\n')[0]}") from error


def _compute_run_digest(
    examples: TrainingExamples, settings: Training, whitening: Whitening
) -> str:
    """Hash the inputs of a run, so that only an identical run resumes from its checkpoint."""
    digest = hashlib.sha256(repr((settings, whitening, examples.events, examples.pairs)).encode())
    for clip in examples.clips:
        digest.update(clip.tobytes())
    return digest.hexdigest()[:16]
