"""Build the ONNX graph of a backbone from its pretrained weights. Each module is one network.

A graph has one input, `pixels`: uint8 RGB of shape (batch, height, width, 3). Its outputs are
float32 feature maps of shape (batch, rows, columns, channels). The exception is the text encoder,
whose input is `tokens`: float32 token embeddings of shape (batch, 1, tokens, channels).

Built graphs are cached. If a change alters one, increment `_GRAPH_VERSION` in `networks.weights`.
"""

from collections.abc import Callable, Mapping
from functools import partial

from resight.networks.graphs.builder import GraphBuilder
from resight.networks.graphs.dinov2 import build_dinov2
from resight.networks.graphs.mobilenet import build_mobilenet
from resight.networks.graphs.resnet import build_resnet
from resight.networks.graphs.siglip import build_image_encoder, build_text_encoder
from resight.numerics.arrays import Floats

_ARCHITECTURES: dict[str, Callable[[GraphBuilder], list[str]]] = {
    "mobilenet": build_mobilenet,
    "resnet": build_resnet,
    "dinov2": build_dinov2,
    "siglip-image": partial(build_image_encoder, quantise=False),
    "siglip-image-int8": partial(build_image_encoder, quantise=True),
    "siglip-text": partial(build_text_encoder, quantise=False),
    "siglip-text-int8": partial(build_text_encoder, quantise=True),
}


def build_onnx_model(architecture: str, weights: Mapping[str, Floats]) -> bytes:
    """Return the serialised ONNX model of `architecture`, with `weights` embedded."""
    graph = GraphBuilder(weights)
    outputs = _ARCHITECTURES[architecture](graph)
    return graph.serialise_model(outputs)
