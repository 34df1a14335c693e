"""An interpreter that executes a backbone's ONNX graph with torch, so each network is defined once.

ONNX Runtime's GPU build cannot be installed alongside its CPU build, so it cannot be an optional
dependency. Only the operators and attribute values that `resight.networks.graphs` uses are
implemented. Integer tensors, such as shapes, are represented as Python lists.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

# An operator receives the node's inputs by position, and its ONNX attributes by keyword.


def _run_concat(*parts: Any, axis: int) -> Any:
    if isinstance(parts[0], list):
        return [value for part in parts for value in part]
    return torch.cat(parts, axis)


def _run_conv(
    x: Tensor, kernel: Tensor, bias: Tensor, strides: list[int], pads: Any = (0,), group: int = 1
) -> Tensor:
    return functional.conv2d(x, kernel, bias, strides, pads[0], groups=group)


def _run_reshape(x: Tensor, shape: list[int]) -> Tensor:
    """Reshape `x`. In ONNX, a 0 in `shape` keeps the length of that axis."""
    return x.reshape([length or x.shape[axis] for axis, length in enumerate(shape)])


def _run_slice(x: Tensor, starts: list[int], ends: list[int], axes: list[int]) -> Tensor:
    axis, start = axes[0], starts[0]
    end = min(ends[0], x.shape[axis])
    return x.narrow(axis, start, end - start)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    # With a channels-last memory layout, cuDNN compiles kernels for 3 seconds per input shape.
    "Cast": lambda x, to: x.float().contiguous(),
    "Concat": _run_concat,
    "Conv": _run_conv,
    "Expand": Tensor.expand,
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "LayerNormalization": lambda x, weight, bias, epsilon: functional.layer_norm(
        x, weight.shape, weight, bias, epsilon
    ),
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(
        x, kernel_shape, strides, pads[0]
    ),
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": _run_reshape,
    "Resize": lambda x, size, mode: functional.interpolate(x, size[2:], mode="bicubic"),
    "Shape": lambda x, start=0, end=None: list(x.shape[start:end]),
    "Slice": _run_slice,
    "Softmax": lambda x: x.softmax(-1),
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(axes[0]),
}


class _Instruction(NamedTuple):
    output_name: str
    operator: Callable[..., Any]
    input_names: list[str]
    attributes: dict[str, Any]
    released_names: set[str]  # the inputs that no later instruction reads


class TorchGraph:
    """The ONNX graph in the file `path`, with its weights on `device`."""

    def __init__(self, path: Path, device: torch.device) -> None:
        graph = onnx.load(path).graph
        self._constants = {
            tensor.name: _load_constant(tensor, device) for tensor in graph.initializer
        }
        self._output_names = [output.name for output in graph.output]
        self._instructions = _compile_instructions(graph)

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Return the graph's outputs for the (batch, height, width, 3) uint8 `pixels`."""
        values = self._constants | {"pixels": pixels}
        for instruction in self._instructions:
            inputs = (values[name] for name in instruction.input_names)
            values[instruction.output_name] = instruction.operator(
                *inputs, **instruction.attributes
            )
            for name in instruction.released_names:
                del values[name]
        return [values[name].contiguous() for name in self._output_names]


def _load_constant(tensor: onnx.TensorProto, device: torch.device) -> Any:
    array = onnx.numpy_helper.to_array(tensor)
    return array.tolist() if array.dtype == np.int64 else torch.tensor(array, device=device)


def _compile_instructions(graph: onnx.GraphProto) -> list[_Instruction]:
    last_consumers = {name: node.output[0] for node in graph.node for name in node.input}
    instructions = []
    for node in graph.node:
        output_name = node.output[0]
        input_names = [name for name in node.input if name]  # "" is an omitted optional input
        attributes = {
            attribute.name: onnx.helper.get_attribute_value(attribute)
            for attribute in node.attribute
        }
        released_names = {name for name in input_names if last_consumers[name] == output_name}
        operator = _OPERATORS[node.op_type]
        instructions.append(
            _Instruction(output_name, operator, input_names, attributes, released_names)
        )
    return instructions
