"""Tests that the network graphs and backends agree with reference implementations."""

import numpy as np
import pytest
import torch
from synthetic import generate_image
from torch.nn.functional import max_pool2d, normalize

from resight.features import tca_recipe
from resight.features.registry import RECIPES, compute_fingerprint
from resight.networks import weights
from resight.networks.backends import open_network
from resight.networks.opencv_backend import OpenCvNetwork

BACKBONES = [weights.MOBILENET, weights.RESNET, weights.DINOV2]
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])
PIXELS = generate_image(1, 224, 224)
# PIXELS as the reference models expect them: normalised, with shape (1, 3, height, width).
INPUT_TENSOR = ((torch.tensor(PIXELS) / 255 - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def assert_close(actual, expected):
    """Assert that the array `actual` equals the tensor `expected` within 0.1% of its peak."""
    max_error = np.abs(actual - expected.numpy()).max()
    assert max_error < 1e-3 * np.abs(actual).max()


def assert_batches_close(actual_batch, expected_batch):
    """Assert that two backends return the same feature maps for every image of a batch."""
    for actual_maps, expected_maps in zip(actual_batch, expected_batch, strict=True):
        for actual, expected in zip(actual_maps, expected_maps, strict=True):
            assert_close(actual, torch.from_numpy(expected))


def concatenate_normalised(stage_vectors):
    normalised_vectors = [normalize(vector) for vector in stage_vectors]
    return normalize(torch.cat(normalised_vectors, dim=1))[0]


@pytest.mark.parametrize(
    ("backbone", "stage_indices", "options"),
    [(weights.MOBILENET, [5, 6, 7], {"extra_blocks": True}), (weights.RESNET, [1, 2, 3, 4], {})],
)
def test_convolutional_graph_matches_timm(backbone, stage_indices, options):
    import timm

    model = timm.create_model(backbone.repository.removeprefix("timm/"), pretrained=True).eval()
    expected_maps = model.forward_intermediates(
        INPUT_TENSOR, stage_indices, intermediates_only=True, **options
    )

    actual_maps = open_network(backbone)([PIXELS])[0]

    for actual, expected in zip(actual_maps, expected_maps, strict=True):
        assert_close(actual, expected[0].permute(1, 2, 0))


@pytest.mark.parametrize("backbone", [weights.MOBILENET, weights.DINOV2])
def test_batch_of_mixed_sizes_equals_single_passes(backbone):
    network = open_network(backbone)
    sizes = (56, 56), (84, 56), (56, 56), (56, 56)
    images = [generate_image(seed, *size) for seed, size in enumerate(sizes)]

    for pixels, batch_maps in zip(images, network(images), strict=True):
        for actual, expected in zip(batch_maps, network([pixels])[0], strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_dinov2_graph_matches_transformers():
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained(weights.DINOV2.repository).eval()
    expected_tokens = model(INPUT_TENSOR[..., :168]).last_hidden_state[0]
    pixels = np.ascontiguousarray(PIXELS[:, :168])

    patch_tokens, class_token = open_network(weights.DINOV2)([pixels])[0]

    assert_close(np.vstack([class_token[0], *patch_tokens]), expected_tokens)


def test_mac_pooling_matches_torch():
    feature_maps = open_network(weights.RESNET)([PIXELS])[0]
    pooling_windows = [(24, 16), (12, 8), (6, 4), (3, 2)]
    regional_maxima = []
    global_maxima = []
    for feature_map, (kernel_size, stride) in zip(feature_maps, pooling_windows, strict=True):
        tensor = normalize(torch.from_numpy(feature_map).permute(2, 0, 1)[None])
        regional_maxima.append(normalize(max_pool2d(tensor, kernel_size, stride)).sum((2, 3)))
        global_maxima.append(tensor.amax((2, 3)))

    assert_close(tca_recipe.compute_l3_irmac(feature_maps), concatenate_normalised(regional_maxima))
    assert_close(tca_recipe.compute_imac(feature_maps), concatenate_normalised(global_maxima))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("device", ["cpu:0", "cuda"])
def test_batched_torch_backend_matches_onnx_runtime(backbone, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    images = [generate_image(seed, 224, height) for seed, height in enumerate([224, 448, 224, 224])]
    torch_network = open_network(backbone, device)
    expected = open_network(backbone)(images)
    # After repeated calls, frequent input shapes are replayed as CUDA graphs.
    call_count = 12 if device == "cuda" else 1

    for _ in range(call_count):
        assert_batches_close(torch_network(images), expected)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_opencv_backend_matches_torch(backbone):
    # OpenCV is the backend on Intel Macs. This test instantiates it on any platform.
    images = [generate_image(1, 224, 224), generate_image(2, 224, 448)]
    expected = open_network(backbone, "cpu:0")(images)

    assert_batches_close(OpenCvNetwork(backbone)(images), expected)


def test_released_recipe_fingerprints_are_unchanged():
    # A library with another fingerprint is rejected, so new weights need a new recipe name.
    assert {name: compute_fingerprint(name) for name in RECIPES} == {
        "fast": "f425af34-2ec23c2e",
        "accurate": "ae1e99fc-d5b78344",
        "vlad": "none-b6eb1a0a",
        "vlad-128": "none-74fcfbed",
        "tca": "5d061a3c-754efc14",
    }
