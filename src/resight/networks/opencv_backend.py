"""Run a backbone on the CPU with OpenCV. Intel Macs need this: ONNX Runtime has no build there."""

import threading

import cv2
import numpy as np

from resight.networks.weights import Backbone, load_graph
from resight.numerics.arrays import Floats, Pixels


class OpenCvNetwork:
    """A `Network` that processes one image at a time."""

    def __init__(self, backbone: Backbone) -> None:
        self._net = load_graph(
            backbone, lambda path: cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
        )
        self._lock = threading.Lock()  # `cv2.dnn.Net` holds its input and outputs as state

    def __call__(self, images: list[Pixels]) -> list[list[Floats]]:
        return [self._compute_feature_maps(pixels) for pixels in images]

    def _compute_feature_maps(self, pixels: Pixels) -> list[Floats]:
        with self._lock:
            self._net.setInput(np.ascontiguousarray(pixels[None]))
            outputs = self._net.forward(self._net.getUnconnectedOutLayersNames())
            return [np.array(batch[0]) for batch in outputs]
