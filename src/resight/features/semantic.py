"""Semantic vectors: SigLIP 2 embeddings, in which images and texts of one meaning are close.

They are independent of a library's recipe. The networks are loaded on first use, once per process.
"""

import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from resight.networks.backends import CPU, Network, open_network, uses_onnxruntime
from resight.networks.weights import SIGLIP_IMAGE, SIGLIP_TEXT, Backbone, ensure_graph_file
from resight.numerics.arrays import Floats, Pixels, l2_normalise
from resight.records import ProgressCallback
from resight.runtime.threads import map_in_threads

if TYPE_CHECKING:
    from resight.networks.token_embeddings import TokenEmbeddings

SEMANTIC_DIMENSIONS = 768
_INPUT_SIZE_PIXELS = 224, 224

_loading_lock = threading.Lock()  # concurrent first calls must not each build a graph


def embed_texts(texts: Sequence[str]) -> Floats:
    """Return the (texts, dimensions) unit vectors of `texts`, computed on the CPU.

    Raises `UsageError` if a text is blank or longer than the model's 63 tokens.
    """
    with _loading_lock:
        token_embeddings = _load_token_embeddings()
    token_maps = [token_embeddings.embed_tokens(text)[np.newaxis] for text in texts]
    return _compute_vectors(SIGLIP_TEXT, CPU, token_maps)


def embed_images(images: Sequence[Pixels], device: str = CPU) -> Floats:
    """Return the (images, dimensions) unit vectors of RGB `images` of any size.

    On macOS, `device` applies only in a process without FAISS, as in `registry.load_recipe`.
    """
    if sys.platform == "darwin" and "faiss" in sys.modules:
        device = CPU
    return _compute_vectors(SIGLIP_IMAGE, device, [_resize_image(image) for image in images])


def select_backbone(backbone: Backbone, device: str) -> Backbone:
    """Return the 8-bit variant of `backbone` if the backend of `device` can execute it."""
    if uses_onnxruntime(device):
        return replace(backbone, architecture=f"{backbone.architecture}-int8")
    return backbone


def fetch_semantic_model(device: str = CPU, progress: ProgressCallback | None = None) -> None:
    """Cache everything that embedding images on `device`, and texts, needs. This may download."""
    from resight.networks.token_embeddings import ensure_table_file, ensure_tokeniser_file

    ensure_graph_file(select_backbone(SIGLIP_IMAGE, device), progress=progress)
    ensure_graph_file(select_backbone(SIGLIP_TEXT, CPU), progress=progress)
    ensure_tokeniser_file()
    ensure_table_file()


def _resize_image(image: Pixels) -> Pixels:
    """Resize `image` as in the model's training: antialiased, and ignoring its aspect ratio."""
    from PIL import Image

    return np.asarray(Image.fromarray(image).resize(_INPUT_SIZE_PIXELS, Image.Resampling.BILINEAR))


def _compute_vectors(backbone: Backbone, device: str, inputs: list[Pixels]) -> Floats:
    if not inputs:
        return np.zeros((0, SEMANTIC_DIMENSIONS), np.float32)
    with _loading_lock:
        network = _load_network(backbone, device)
    # The inputs of an 8-bit batch share a quantisation range, so each would affect the others.
    batches = [[array] for array in inputs] if device == CPU else [inputs]
    results = map_in_threads(network, batches) if len(batches) > 1 else [network(inputs)]
    return l2_normalise(np.array([maps[0].ravel() for result in results for maps in result]))


@cache
def _load_network(backbone: Backbone, device: str) -> Network:
    return open_network(select_backbone(backbone, device), device)


@cache
def _load_token_embeddings() -> TokenEmbeddings:
    from resight.networks.token_embeddings import TokenEmbeddings

    return TokenEmbeddings()
