"""A thin layer over `onnx.helper`, with which a network's definition reads like a forward pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from resight.numerics.arrays import Floats

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406]) * 255
_IMAGENET_STANDARD_DEVIATION = np.array([0.229, 0.224, 0.225]) * 255
_BATCH_NORM_EPSILON = 1e-5


class GraphBuilder:
    """An ONNX graph under construction.

    A tensor is identified by its name. Each `add_` method takes the names of its input tensors,
    and returns the name of its result. `weights` maps parameter names to pretrained arrays.
    """

    def __init__(self, weights: Mapping[str, Floats]) -> None:
        self.weights = weights
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        pixels_shape: list[str | int] = ["pictures", "height", "width", 3]
        self._input = helper.make_tensor_value_info("pixels", TensorProto.UINT8, pixels_shape)

    def replace_input(self, name: str, shape: Sequence[str | int]) -> str:
        """Make the float32 tensor `name` the graph's input, instead of `pixels`."""
        self._input = helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        return name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add the ONNX `operator`. An empty name in `inputs` omits an optional input."""
        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add_integers(self, *values: int) -> str:
        """Add a one-dimensional int64 constant, such as a shape."""
        return self.add_constant(values, np.int64)

    def add_weight(self, name: str) -> str:
        """Add the pretrained parameter `name` as a constant."""
        return self.add_constant(self.weights[name])

    def add_normalised_input(
        self, mean: Floats = _IMAGENET_MEAN, deviation: Floats = _IMAGENET_STANDARD_DEVIATION
    ) -> str:
        """Convert `pixels` to channels-first floats, standardised by each channel's statistics."""
        x = self.add_node("Transpose", "pixels", perm=[0, 3, 1, 2])
        x = self.add_node("Cast", x, to=TensorProto.FLOAT)
        x = self.add_node("Sub", x, self.add_constant(mean[:, None, None]))
        return self.add_node("Mul", x, self.add_constant(1 / deviation[:, None, None]))

    def add_convolution(
        self,
        x: str,
        layer: str,
        batch_norm: str | None = None,
        stride: int = 1,
        depthwise: bool = False,
    ) -> str:
        """Add the convolution whose parameters have the prefix `layer`, padded by half its kernel.

        `batch_norm` is the prefix of a following batch normalisation, which is folded in.
        """
        kernel = self.weights[f"{layer}.weight"]
        if batch_norm is None:
            bias = self.weights[f"{layer}.bias"]
        else:
            mean = self.weights[f"{batch_norm}.running_mean"]
            variance = self.weights[f"{batch_norm}.running_var"]
            scale = self.weights[f"{batch_norm}.weight"] / np.sqrt(variance + _BATCH_NORM_EPSILON)
            kernel = kernel * scale[:, None, None, None]
            bias = self.weights[f"{batch_norm}.bias"] - scale * mean
        return self.add_node(
            "Conv",
            x,
            self.add_constant(kernel),
            self.add_constant(bias),
            strides=[stride] * 2,
            pads=[kernel.shape[-1] // 2] * 4,
            group=len(kernel) if depthwise else 1,
        )

    def to_channels_last(self, x: str) -> str:
        """Transpose (batch, channels, rows, columns) to (batch, rows, columns, channels)."""
        return self.add_node("Transpose", x, perm=[0, 2, 3, 1])

    def serialise_model(self, outputs: Sequence[str]) -> bytes:
        """Return the bytes of an ONNX model whose outputs are the tensors named in `outputs`."""
        # OpenCV 5.0 requires the rank of each output to be declared.
        output_infos = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in outputs
        ]
        graph = helper.make_graph(
            self._nodes, "backbone", [self._input], output_infos, self._constants
        )
        operator_sets = [helper.make_opsetid("", 20)]
        for domain in sorted({node.domain for node in self._nodes if node.domain}):
            operator_sets.append(helper.make_opsetid(domain, 1))
        model = helper.make_model(graph, opset_imports=operator_sets, ir_version=9)
        return bytes(model.SerializeToString())
