"""The graph of ResNet-50. Parameter names are those of timm."""

from resight.networks.graphs.builder import GraphBuilder

# Stage number: (block count, stride of the first block).
_STAGES = {1: (3, 1), 2: (4, 2), 3: (6, 2), 4: (3, 2)}


def build_resnet(graph: GraphBuilder) -> list[str]:
    """Add the network to `graph`, and return the feature maps of its four stages."""
    x = graph.add_convolution(graph.add_normalised_input(), "conv1", "bn1", stride=2)
    x = graph.add_node("Relu", x)
    x = graph.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    stage_outputs = []
    for stage, (block_count, stride) in _STAGES.items():
        x = _add_bottleneck(graph, x, f"layer{stage}.0", stride)
        for block in range(1, block_count):
            x = _add_bottleneck(graph, x, f"layer{stage}.{block}", 1)
        stage_outputs.append(graph.to_channels_last(x))
    return stage_outputs


def _add_bottleneck(graph: GraphBuilder, x: str, prefix: str, stride: int) -> str:
    residual = graph.add_convolution(x, f"{prefix}.conv1", f"{prefix}.bn1")
    residual = graph.add_node("Relu", residual)
    residual = graph.add_convolution(residual, f"{prefix}.conv2", f"{prefix}.bn2", stride)
    residual = graph.add_node("Relu", residual)
    residual = graph.add_convolution(residual, f"{prefix}.conv3", f"{prefix}.bn3")
    if f"{prefix}.downsample.0.weight" in graph.weights:  # the first block of each stage
        x = graph.add_convolution(x, f"{prefix}.downsample.0", f"{prefix}.downsample.1", stride)
    return graph.add_node("Relu", graph.add_node("Add", x, residual))
