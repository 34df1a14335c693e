"""The graph of DINOv2-small, a vision transformer. Parameter names are those of its hub release."""

from resight.networks.graphs.builder import GraphBuilder
from resight.networks.graphs.transformer import add_attention, add_layer_norm, add_linear

_TOKEN_DIMS = 384
_HEAD_COUNT = 6
_LAYER_COUNT = 12
_PATCH_SIDE_PIXELS = 14
_TRAINED_GRID_SIDE = 37  # patches per side of the pretrained position embeddings
_SLICE_TO_END = 1 << 30  # ONNX clamps the end of a slice to the length of the axis


def build_dinov2(graph: GraphBuilder) -> list[str]:
    """Add the network to `graph`, and return its patch tokens and its class token.

    The patch tokens are a feature map with a stride of 14 pixels. The class token is a 1 x 1 map.
    """
    kernel = graph.add_weight("embeddings.patch_embeddings.projection.weight")
    bias = graph.add_weight("embeddings.patch_embeddings.projection.bias")
    pixels = graph.add_normalised_input()
    patches = graph.add_node("Conv", pixels, kernel, bias, strides=[_PATCH_SIDE_PIXELS] * 2)
    grid_shape = graph.add_node("Shape", patches, start=2)
    patch_tokens = _add_patch_tokens(graph, patches, grid_shape)
    batch_size = graph.add_node("Shape", patches, end=1)
    x = graph.add_node("Concat", _add_class_token(graph, batch_size), patch_tokens, axis=1)

    for layer in range(_LAYER_COUNT):
        x = _add_encoder_layer(graph, x, f"encoder.layer.{layer}")
    x = add_layer_norm(graph, x, "layernorm")

    class_token = _add_token_slice(graph, x, 0, 1)
    patch_tokens = _add_token_slice(graph, x, 1, _SLICE_TO_END)
    map_shape = graph.add_node(
        "Concat", batch_size, grid_shape, graph.add_integers(_TOKEN_DIMS), axis=0
    )
    return [
        graph.add_node("Reshape", patch_tokens, map_shape),
        graph.add_node("Unsqueeze", class_token, graph.add_integers(1)),
    ]


def _add_patch_tokens(graph: GraphBuilder, patches: str, grid_shape: str) -> str:
    """Return (batch, tokens, dims): `patches` plus position embeddings resized to `grid_shape`."""
    embeddings = graph.weights["embeddings.position_embeddings"][0, 1:]
    trained_grid = embeddings.T.reshape(1, _TOKEN_DIMS, _TRAINED_GRID_SIDE, _TRAINED_GRID_SIDE)
    size = graph.add_node("Concat", graph.add_integers(1, _TOKEN_DIMS), grid_shape, axis=0)
    resized = graph.add_node("Resize", graph.add_constant(trained_grid), "", "", size, mode="cubic")
    x = graph.to_channels_last(graph.add_node("Add", patches, resized))
    return graph.add_node("Reshape", x, graph.add_integers(0, -1, _TOKEN_DIMS))


def _add_class_token(graph: GraphBuilder, batch_size: str) -> str:
    """Return (batch, 1, dims): the class token plus its position embedding."""
    position_embedding = graph.weights["embeddings.position_embeddings"][0, 0]
    token = graph.add_constant(graph.weights["embeddings.cls_token"] + position_embedding)
    shape = graph.add_node("Concat", batch_size, graph.add_integers(1, _TOKEN_DIMS), axis=0)
    return graph.add_node("Expand", token, shape)


def _add_token_slice(graph: GraphBuilder, x: str, start: int, end: int) -> str:
    token_axis = 1
    bounds = graph.add_integers(start), graph.add_integers(end)
    return graph.add_node("Slice", x, *bounds, graph.add_integers(token_axis))


def _add_encoder_layer(graph: GraphBuilder, x: str, prefix: str) -> str:
    residual = add_layer_norm(graph, x, f"{prefix}.norm1")
    residual = _add_self_attention(graph, residual, f"{prefix}.attention")
    x = graph.add_node("Add", x, _add_layer_scale(graph, residual, f"{prefix}.layer_scale1"))

    residual = add_layer_norm(graph, x, f"{prefix}.norm2")
    residual = graph.add_node("Gelu", add_linear(graph, residual, f"{prefix}.mlp.fc1"))
    residual = add_linear(graph, residual, f"{prefix}.mlp.fc2")
    return graph.add_node("Add", x, _add_layer_scale(graph, residual, f"{prefix}.layer_scale2"))


def _add_self_attention(graph: GraphBuilder, x: str, prefix: str) -> str:
    queries, keys, values = (
        add_linear(graph, x, f"{prefix}.attention.{name}") for name in ("query", "key", "value")
    )
    context = add_attention(graph, queries, keys, values, _TOKEN_DIMS, _HEAD_COUNT)
    return add_linear(graph, context, f"{prefix}.output.dense")


def _add_layer_scale(graph: GraphBuilder, x: str, prefix: str) -> str:
    return graph.add_node("Mul", x, graph.add_weight(f"{prefix}.lambda1"))
