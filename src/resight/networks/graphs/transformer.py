"""The layers that transformers share. Token tensors have the shape (batch, tokens, dims)."""

import numpy as np

from resight.networks.graphs.builder import GraphBuilder
from resight.numerics.arrays import Floats, quantise_vectors

_MIN_TOKEN_SCALE = 1e-6  # prevents division by zero


def add_linear(graph: GraphBuilder, x: str, prefix: str) -> str:
    """Add the linear layer whose parameters have the name prefix `prefix`."""
    return add_affine(graph, x, graph.weights[f"{prefix}.weight"], graph.weights[f"{prefix}.bias"])


def add_affine(graph: GraphBuilder, x: str, weight: Floats, bias: Floats) -> str:
    """Add `x @ weight.T + bias` in float32. `weight` is (output dims, input dims)."""
    product = graph.add_node("MatMul", x, graph.add_constant(weight.T))
    return graph.add_node("Add", product, graph.add_constant(bias))


def add_int8_affine(graph: GraphBuilder, x: str, weight: Floats, bias: Floats) -> str:
    """Add `x @ weight.T + bias` with an 8-bit product, which only ONNX Runtime can execute.

    The operator quantises its input with one scale, which a few tokens with very large values
    would determine. Each token is therefore divided by its own largest magnitude first.
    """
    magnitudes = graph.add_node("Abs", x)
    token_scales = graph.add_node("ReduceMax", magnitudes, graph.add_integers(-1))
    token_scales = graph.add_node("Add", token_scales, graph.add_constant(_MIN_TOKEN_SCALE))
    codes, weight_scales = quantise_vectors(weight)
    product = graph.add_node(
        "DynamicQuantizeMatMul",
        graph.add_node("Div", x, token_scales),
        graph.add_constant(codes.T, np.int8),
        graph.add_constant(weight_scales.ravel()),
        domain="com.microsoft",
    )
    product = graph.add_node("Mul", product, token_scales)
    return graph.add_node("Add", product, graph.add_constant(bias))


def add_layer_norm(graph: GraphBuilder, x: str, prefix: str) -> str:
    weight = graph.add_weight(f"{prefix}.weight")
    bias = graph.add_weight(f"{prefix}.bias")
    return graph.add_node("LayerNormalization", x, weight, bias, epsilon=1e-6)


def add_attention(
    graph: GraphBuilder, queries: str, keys: str, values: str, dims: int, head_count: int
) -> str:
    """Add multi-head scaled dot-product attention of projected tokens with `dims` dimensions."""

    def split_heads(x: str, permutation: list[int]) -> str:
        """Reshape `x` to (batch, tokens, heads, head dims), and transpose by `permutation`."""
        heads = graph.add_node("Reshape", x, graph.add_integers(0, 0, head_count, -1))
        return graph.add_node("Transpose", heads, perm=permutation)

    transposed_keys = split_heads(keys, [0, 2, 3, 1])
    scores = graph.add_node("MatMul", split_heads(queries, [0, 2, 1, 3]), transposed_keys)
    scores = graph.add_node("Mul", scores, graph.add_constant((dims // head_count) ** -0.5))
    attention = graph.add_node("Softmax", scores)
    context = graph.add_node("MatMul", attention, split_heads(values, [0, 2, 1, 3]))
    context = graph.add_node("Transpose", context, perm=[0, 2, 1, 3])
    return graph.add_node("Reshape", context, graph.add_integers(0, 0, dims))
