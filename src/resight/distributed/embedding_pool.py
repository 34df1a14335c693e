"""Compute semantic vectors on a Ray cluster. Its nodes receive thumbnails, and read no media."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from resight.distributed.connection import connect_to_cluster, get_result, list_usable_nodes
from resight.errors import ResightError
from resight.features.semantic import select_backbone
from resight.features.semantic_frames import embed_thumbnails
from resight.files.paths import write_atomically
from resight.indexing.embedding_pool import PollVectors
from resight.networks.backends import CPU
from resight.networks.weights import SIGLIP_IMAGE, Backbone, ensure_graph_file, get_graph_path
from resight.runtime import worker_process


class RayEmbeddingPool:
    """An `EmbeddingPool` of Ray tasks, which Ray runs again if their node is lost."""

    def __init__(self, address: str, device: str) -> None:
        connect_to_cluster(address)
        nodes = list_usable_nodes(address, device)
        uses_gpu = device != CPU
        self.size = sum(node.has_gpu if uses_gpu else node.cpu_count for node in nodes)
        self._device = device
        self._backbone = select_backbone(SIGLIP_IMAGE, device)
        # The tasks of a node share an array in the object store, but would each copy `bytes`.
        self._graph_reference = ray.put(np.fromfile(ensure_graph_file(self._backbone), np.uint8))
        # With `max_calls=0`, a GPU worker keeps its network between tasks.
        make_remote = ray.remote(num_cpus=1, num_gpus=int(uses_gpu), max_calls=0)
        self._remote_function: Any = make_remote(_embed_on_node)
        self._pending_references: set[Any] = set()
        self._last_result_time = time.monotonic()

    def submit(self, thumbnails: list[bytes]) -> PollVectors:
        reference = self._remote_function.remote(
            thumbnails, self._device, self._backbone, self._graph_reference
        )
        self._pending_references.add(reference)
        return lambda timeout_seconds: self._poll_vectors(reference, timeout_seconds)

    def close(self) -> None:
        for reference in self._pending_references:
            with suppress(ray.exceptions.RayError):
                ray.cancel(reference)

    def _poll_vectors(self, reference: Any, timeout_seconds: float) -> list[bytes] | None:
        try:
            packed_vectors: list[bytes] = get_result(reference, timeout_seconds)
        except ray.exceptions.GetTimeoutError:
            stalled_seconds = time.monotonic() - self._last_result_time
            if stalled_seconds < worker_process.WORKER_TIMEOUT_SECONDS:
                return None
            raise ResightError(
                f"The Ray cluster returned no semantic vectors for {stalled_seconds:.0f} s. "
                "Stop the cluster's other jobs or add a machine, and run the command again."
            ) from None
        except ray.exceptions.RayError as error:
            last_line = str(error).strip().rpartition("\n")[2]
            raise ResightError(f"A machine of the Ray cluster failed: {last_line}") from error
        self._pending_references.discard(reference)
        self._last_result_time = time.monotonic()
        return packed_vectors


def _embed_on_node(
    thumbnails: list[bytes], device: str, backbone: Backbone, onnx_graph: NDArray[np.uint8]
) -> list[bytes]:
    """Run `embed_thumbnails`. `onnx_graph` is that of `backbone`, and saves a download."""
    if backbone.sha256 != SIGLIP_IMAGE.sha256:
        raise ResightError(
            "A machine has a different version of resight. "
            "Install the same version on every machine of the Ray cluster."
        )
    if not get_graph_path(backbone).exists():
        write_atomically(get_graph_path(backbone), onnx_graph.data)
    return embed_thumbnails(thumbnails, device)
