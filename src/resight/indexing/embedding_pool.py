"""Compute semantic vectors in worker processes on this machine."""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Protocol

from resight.errors import ModelError
from resight.networks.backends import CPU
from resight.runtime.process_pool import ProcessPool
from resight.runtime.worker_process import WorkerLostError

# By name, because only workers may import the networks.
_EMBED_THUMBNAILS = "resight.features.semantic_frames:embed_thumbnails"

# Takes a timeout in seconds. Returns a batch's packed vectors, or None if they are not ready.
type PollVectors = Callable[[float], list[bytes] | None]


class EmbeddingPool(Protocol):
    """Converts batches of thumbnails to packed semantic vectors."""

    size: int  # the number of batches that it processes at once

    def submit(self, thumbnails: list[bytes]) -> PollVectors: ...

    def close(self) -> None: ...


class LocalEmbeddingPool:
    """An `EmbeddingPool` of `worker_count` processes, or of one that uses a GPU `device`."""

    def __init__(self, worker_count: int, device: str) -> None:
        self.size = worker_count if device == CPU else 1
        self._device = device
        self._pool = ProcessPool(self.size)

    def submit(self, thumbnails: list[bytes]) -> PollVectors:
        future = self._pool.start(self._embed_thumbnails, thumbnails)
        return lambda timeout: future.result() if wait([future], timeout).done else None

    def close(self) -> None:
        self._pool.close()

    def _embed_thumbnails(self, thumbnails: list[bytes]) -> list[bytes]:
        try:
            return self._pool.call(_EMBED_THUMBNAILS, thumbnails, self._device)
        except WorkerLostError as error:
            raise ModelError(
                f"The process that computes semantic vectors {error}. Run the same command to "
                "resume; if memory is short, lower `workers`."
            ) from None
