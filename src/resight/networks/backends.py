"""Select the backend that runs a backbone: ONNX Runtime or OpenCV on the CPU, otherwise torch."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from resight.errors import require_extra
from resight.networks.weights import Backbone

if TYPE_CHECKING:
    from resight.numerics.arrays import Floats, Pixels

CPU = "cpu"
# Takes (height, width, 3) RGB images. Returns, per image, its (rows, columns, channels) maps.
Network = Callable[[list["Pixels"]], list[list["Floats"]]]


def uses_onnxruntime(device: str) -> bool:
    """Return whether `open_network` selects ONNX Runtime for `device`."""
    return device == CPU and find_spec("onnxruntime") is not None


def open_network(backbone: Backbone, device: str = CPU) -> Network:
    """Load `backbone` on `device`, which is "cpu" or a torch device name such as "cuda".

    Only the selected backend is imported.
    """
    if uses_onnxruntime(device):
        from resight.networks.onnxruntime_backend import OnnxRuntimeNetwork

        return OnnxRuntimeNetwork(backbone)
    if device == CPU:
        from resight.networks.opencv_backend import OpenCvNetwork

        return OpenCvNetwork(backbone)
    with require_extra("gpu"):
        from resight.networks.torch_backend import TorchNetwork

    return TorchNetwork(backbone, device)
