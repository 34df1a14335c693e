"""Run a backbone with torch, normally on a GPU, in batches of images of equal shape."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from resight.errors import ModelError, UsageError
from resight.networks.torch_graph import TorchGraph
from resight.networks.weights import Backbone, load_graph
from resight.numerics.arrays import Floats, Pixels

_MAX_BATCH_SIZE = 32
_MAX_CUDA_GRAPHS = 64
_BATCHES_BEFORE_CAPTURE = 8  # after this many batches of one shape, a CUDA graph is captured

_ForwardFunction = Callable[[Tensor], list[Tensor]]


class TorchNetwork:
    """A `Network` in full float32 precision, so its outputs equal the CPU's up to rounding."""

    def __init__(self, backbone: Backbone, device: str) -> None:
        try:
            self._device = torch.device(device)
            torch.zeros(1, device=self._device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise UsageError(
                f"Cannot use the device {device!r}: {cause}. "
                "Set `device` to 'cpu' or to an available PyTorch device."
            ) from error
        self._graph = load_graph(backbone, lambda path: TorchGraph(path, self._device))
        self._get_cuda_graph = lru_cache(_MAX_CUDA_GRAPHS)(self._capture_cuda_graph)
        self._batch_counts: Counter[tuple[int, ...]] = Counter()  # by input shape
        self._memory_pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None
        self._lock = threading.Lock()

    def __call__(self, images: list[Pixels]) -> list[list[Floats]]:
        feature_maps: dict[int, list[Floats]] = {}
        for indices in _iter_batch_indices(images):
            outputs = self._run_batch([images[index] for index in indices])
            for row, index in enumerate(indices):
                feature_maps[index] = [output[row] for output in outputs]
        return [feature_maps[index] for index in range(len(images))]

    def _run_batch(self, images: list[Pixels]) -> list[Floats]:
        """Return the (batch, rows, columns, channels) outputs for `images` of equal shape."""
        # Each new input shape triggers a kernel search, so batches are padded to a power of two.
        image_count = len(images)
        padded_count = 1 << (image_count - 1).bit_length()
        shape = (padded_count, *images[0].shape)
        full_precision = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        try:
            with self._lock, torch.inference_mode(), full_precision:
                self._batch_counts[shape] += 1
                pixels = torch.zeros(shape, dtype=torch.uint8, device=self._device)
                pixels[:image_count] = torch.from_numpy(np.stack(images))
                if self._memory_pool and self._batch_counts[shape] > _BATCHES_BEFORE_CAPTURE:
                    outputs = self._get_cuda_graph(shape)(pixels)
                else:
                    outputs = self._graph(pixels)
                return [output[:image_count].cpu().numpy() for output in outputs]
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(f"The network failed on {self._device}: {cause}") from error

    def _capture_cuda_graph(self, shape: tuple[int, ...]) -> _ForwardFunction:
        """Capture the forward pass for inputs of `shape`, and return a function that replays it.

        For a small network, launching the kernels one by one takes longer than running them.
        Each replay overwrites the outputs of the previous one.
        """
        cuda_graph = torch.cuda.CUDAGraph()
        static_input = torch.zeros(shape, dtype=torch.uint8, device=self._device)
        with torch.cuda.device(self._device), torch.cuda.graph(cuda_graph, self._memory_pool):
            static_outputs = self._graph(static_input)

        def run_cuda_graph(pixels: Tensor) -> list[Tensor]:
            static_input.copy_(pixels)
            cuda_graph.replay()
            return static_outputs

        return run_cuda_graph


def _iter_batch_indices(images: list[Pixels]) -> Iterator[list[int]]:
    """Yield lists of at most `_MAX_BATCH_SIZE` indices of `images` that have the same shape."""
    indices_by_shape: dict[tuple[int, ...], list[int]] = {}
    for index, pixels in enumerate(images):
        indices_by_shape.setdefault(pixels.shape, []).append(index)
    for indices in indices_by_shape.values():
        for start in range(0, len(indices), _MAX_BATCH_SIZE):
            yield indices[start : start + _MAX_BATCH_SIZE]
