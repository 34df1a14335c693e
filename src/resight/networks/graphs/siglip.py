"""The graphs of SigLIP 2 (base, 16-pixel patches). Parameter names are those of its hub release.

Each encoder has one output: a 1 x 1 map that holds the embedding, which is not normalised.
"""

import numpy as np

from resight.networks.graphs.builder import GraphBuilder
from resight.networks.graphs.transformer import (
    add_affine,
    add_attention,
    add_int8_affine,
    add_layer_norm,
)

_TOKEN_DIMS = 768
_HEAD_COUNT = 12
_LAYER_COUNT = 12
_PATCH_SIDE_PIXELS = 16
_PIXEL_MIDPOINT = np.full(3, 127.5)
# These never have 8 bits, because rounding their inputs erases the detail of smooth images.
_FLOAT_LAYERS = (
    "vision_model.encoder.layers.0.self_attn.v_proj",
    "vision_model.encoder.layers.0.mlp.fc1",
)


def build_image_encoder(graph: GraphBuilder, quantise: bool) -> list[str]:
    """Add the encoder of 224 x 224 images. With `quantise`, most matrix products have 8 bits."""
    prefix = "vision_model.embeddings"
    x = graph.add_node(
        "Conv",
        graph.add_normalised_input(_PIXEL_MIDPOINT, _PIXEL_MIDPOINT),
        graph.add_weight(f"{prefix}.patch_embedding.weight"),
        graph.add_weight(f"{prefix}.patch_embedding.bias"),
        strides=[_PATCH_SIDE_PIXELS] * 2,
    )
    x = _add_transformer(graph, graph.to_channels_last(x), "vision_model", quantise)
    x = add_layer_norm(graph, x, "vision_model.post_layernorm")
    x = _add_attention_pooling(graph, x, "vision_model.head")
    return [graph.add_node("Unsqueeze", x, graph.add_integers(1))]


def build_text_encoder(graph: GraphBuilder, quantise: bool) -> list[str]:
    """Add the encoder of texts. The caller looks up the embeddings of a text's 64 tokens."""
    token_count = len(graph.weights["text_model.embeddings.position_embedding.weight"])
    x = graph.replace_input("tokens", ["texts", 1, token_count, _TOKEN_DIMS])
    x = _add_transformer(graph, x, "text_model", quantise)
    last_token = graph.add_integers(token_count - 1), graph.add_integers(token_count)
    x = graph.add_node("Slice", x, *last_token, graph.add_integers(1))
    x = add_layer_norm(graph, x, "text_model.final_layer_norm")
    x = _add_linear(graph, x, "text_model.head", quantise=False)
    return [graph.add_node("Unsqueeze", x, graph.add_integers(1))]


def _add_transformer(graph: GraphBuilder, token_map: str, model: str, quantise: bool) -> str:
    """Encode the (batch, rows, columns, dims) `token_map`, and return (batch, tokens, dims)."""
    x = graph.add_node("Reshape", token_map, graph.add_integers(0, -1, _TOKEN_DIMS))
    x = graph.add_node("Add", x, graph.add_weight(f"{model}.embeddings.position_embedding.weight"))
    for layer in range(_LAYER_COUNT):
        prefix = f"{model}.encoder.layers.{layer}"
        residual = add_layer_norm(graph, x, f"{prefix}.layer_norm1")
        residual = _add_self_attention(graph, residual, f"{prefix}.self_attn", quantise)
        x = graph.add_node("Add", x, residual)
        residual = add_layer_norm(graph, x, f"{prefix}.layer_norm2")
        x = graph.add_node("Add", x, _add_mlp(graph, residual, f"{prefix}.mlp", quantise))
    return x


def _add_self_attention(graph: GraphBuilder, x: str, prefix: str, quantise: bool) -> str:
    queries, keys, values = (
        _add_linear(graph, x, f"{prefix}.{name}_proj", quantise) for name in "qkv"
    )
    context = add_attention(graph, queries, keys, values, _TOKEN_DIMS, _HEAD_COUNT)
    return _add_linear(graph, context, f"{prefix}.out_proj", quantise)


def _add_attention_pooling(graph: GraphBuilder, x: str, prefix: str) -> str:
    """Pool `x` to (batch, 1, dims), by the attention of one learned query."""
    weights = graph.weights[f"{prefix}.attention.in_proj_weight"].reshape(3, _TOKEN_DIMS, -1)
    biases = graph.weights[f"{prefix}.attention.in_proj_bias"].reshape(3, -1)
    query = graph.add_constant(graph.weights[f"{prefix}.probe"] @ weights[0].T + biases[0])
    keys = add_affine(graph, x, weights[1], biases[1])
    values = add_affine(graph, x, weights[2], biases[2])
    x = add_attention(graph, query, keys, values, _TOKEN_DIMS, _HEAD_COUNT)
    x = _add_linear(graph, x, f"{prefix}.attention.out_proj", quantise=False)
    residual = add_layer_norm(graph, x, f"{prefix}.layernorm")
    return graph.add_node("Add", x, _add_mlp(graph, residual, f"{prefix}.mlp", quantise=False))


def _add_mlp(graph: GraphBuilder, x: str, prefix: str, quantise: bool) -> str:
    x = _add_linear(graph, x, f"{prefix}.fc1", quantise)
    x = graph.add_node("Gelu", x, approximate="tanh")
    return _add_linear(graph, x, f"{prefix}.fc2", quantise)


def _add_linear(graph: GraphBuilder, x: str, prefix: str, quantise: bool) -> str:
    add_layer = add_int8_affine if quantise and prefix not in _FLOAT_LAYERS else add_affine
    return add_layer(graph, x, graph.weights[f"{prefix}.weight"], graph.weights[f"{prefix}.bias"])
