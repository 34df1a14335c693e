"""The graph of MobileNetV3-Large. Parameter names are those of timm."""

from resight.networks.graphs.builder import GraphBuilder

# Stage number: (block count, stride of the first block, activation).
_STAGES = {
    1: (2, 2, "Relu"),
    2: (3, 2, "Relu"),
    3: (4, 2, "HardSwish"),
    4: (2, 1, "HardSwish"),
    5: (3, 2, "HardSwish"),
}


def build_mobilenet(graph: GraphBuilder) -> list[str]:
    """Add the network to `graph`, and return the feature maps of stages 4, 5 and 6.

    Their strides are 16, 32 and 32 pixels, and they have 112, 160 and 960 channels.
    """
    x = graph.add_convolution(graph.add_normalised_input(), "conv_stem", "bn1", stride=2)
    x = graph.add_node("HardSwish", x)
    x = graph.add_node("Add", x, _add_depthwise_separable(graph, x, "blocks.0.0"))
    stage_outputs = {}
    for stage, (block_count, stride, activation) in _STAGES.items():
        x = _add_inverted_residual(graph, x, f"blocks.{stage}.0", activation, stride)
        for block in range(1, block_count):
            residual = _add_inverted_residual(graph, x, f"blocks.{stage}.{block}", activation, 1)
            x = graph.add_node("Add", x, residual)
        stage_outputs[stage] = x
    x = graph.add_convolution(x, "blocks.6.0.conv", "blocks.6.0.bn1")
    stage_outputs[6] = graph.add_node("HardSwish", x)
    return [graph.to_channels_last(stage_outputs[stage]) for stage in (4, 5, 6)]


def _add_depthwise_separable(graph: GraphBuilder, x: str, prefix: str) -> str:
    x = graph.add_convolution(x, f"{prefix}.conv_dw", f"{prefix}.bn1", depthwise=True)
    x = graph.add_node("Relu", x)
    return graph.add_convolution(x, f"{prefix}.conv_pw", f"{prefix}.bn2")


def _add_inverted_residual(
    graph: GraphBuilder, x: str, prefix: str, activation: str, stride: int
) -> str:
    """Add one block, without its skip connection."""
    x = graph.add_convolution(x, f"{prefix}.conv_pw", f"{prefix}.bn1")
    x = graph.add_node(activation, x)
    x = graph.add_convolution(x, f"{prefix}.conv_dw", f"{prefix}.bn2", stride, depthwise=True)
    x = graph.add_node(activation, x)
    if f"{prefix}.se.conv_reduce.weight" in graph.weights:
        x = _add_squeeze_excitation(graph, x, f"{prefix}.se")
    return graph.add_convolution(x, f"{prefix}.conv_pwl", f"{prefix}.bn3")


def _add_squeeze_excitation(graph: GraphBuilder, x: str, prefix: str) -> str:
    gate = graph.add_node("GlobalAveragePool", x)
    gate = graph.add_convolution(gate, f"{prefix}.conv_reduce")
    gate = graph.add_node("Relu", gate)
    gate = graph.add_convolution(gate, f"{prefix}.conv_expand")
    gate = graph.add_node("HardSigmoid", gate, alpha=1 / 6, beta=0.5)
    # This Relu changes no value. It stops OpenCV from mistaking the product for a HardSwish.
    gate = graph.add_node("Relu", gate)
    return graph.add_node("Mul", x, gate)
