"""imagededup's CNN method. It uses timm's weights: imagededup's are not on Hugging Face Hub."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import timm
from imagededup.methods import CNN
from imagededup.utils.models import CustomModel, MobilenetV3


@cache
def _load_encoder() -> CNN:
    network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    network.forward = lambda pixels: network.forward_features(pixels).mean((2, 3))
    return CNN(verbose=False, model_config=CustomModel("small", network, MobilenetV3.transform))


def describe_file(path: Path) -> np.ndarray:
    return _load_encoder().encode_image(str(path))[0]


def describe_directory(directory: Path) -> dict[str, np.ndarray]:
    return _load_encoder().encode_images(
        directory, num_enc_workers=int(os.environ.get("LOADERS", 0))
    )


def find_duplicates(encodings: dict[str, np.ndarray]) -> list[tuple[str, str]]:
    """Return the pairs of file names that imagededup reports at its default threshold."""
    duplicates_by_name = _load_encoder().find_duplicates(encoding_map=encodings)
    return [(name, other) for name, others in duplicates_by_name.items() for other in others]


def compute_similarity(query: np.ndarray, target: np.ndarray) -> float:
    return float(query @ target / np.linalg.norm(query) / np.linalg.norm(target))
