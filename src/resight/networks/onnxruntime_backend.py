"""Run a backbone on the CPU with ONNX Runtime."""

import os
from itertools import batched

import numpy as np

from resight.networks.weights import Backbone, load_graph
from resight.numerics.arrays import Floats, Pixels

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must be set before the import
import onnxruntime

onnxruntime.disable_telemetry_events()  # on Windows, the environment variable is not sufficient

_LOG_ERRORS_ONLY = 3
# A batch shares the fixed cost of a pass among small inputs. Large inputs gain nothing from it.
_MAX_BATCH_PIXELS = 80_000


class OnnxRuntimeNetwork:
    """A `Network` that uses one thread per call.

    For a small network, concurrent calls scale better than several threads within one call.
    """

    def __init__(self, backbone: Backbone) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_ERRORS_ONLY
        options.enable_mem_pattern = False  # would cache an allocation plan for each input shape
        self._session = load_graph(
            backbone,
            lambda path: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]),
        )
        self._input_name = self._session.get_inputs()[0].name

    def __call__(self, images: list[Pixels]) -> list[list[Floats]]:
        indices_by_shape: dict[tuple[int, ...], list[int]] = {}
        for index, pixels in enumerate(images):
            indices_by_shape.setdefault(pixels.shape, []).append(index)
        maps_by_index = {}
        for (height, width, _), indices in indices_by_shape.items():
            batch_size = max(1, _MAX_BATCH_PIXELS // (height * width))
            for batch_indices in batched(indices, batch_size, strict=False):
                batch = np.stack([images[index] for index in batch_indices])
                outputs = self._session.run(None, {self._input_name: batch})
                for row, index in enumerate(batch_indices):
                    maps_by_index[index] = [np.asarray(output)[row] for output in outputs]
        return [maps_by_index[index] for index in range(len(images))]
