"""The semantic model agrees with `transformers` on every backend, and rejects unusable text."""

import os

import numpy as np
import pytest
import torch
from semantic_media import draw_shape
from synthetic import generate_image, render_form

from resight.errors import UsageError
from resight.features.semantic import embed_images, embed_texts
from resight.networks.opencv_backend import OpenCvNetwork
from resight.networks.token_embeddings import TokenEmbeddings
from resight.networks.weights import SIGLIP_IMAGE, SIGLIP_TEXT
from resight.numerics.arrays import l2_normalise

pytestmark = [pytest.mark.usefixtures("semantic_model"), pytest.mark.xdist_group("siglip")]

IMAGES = [generate_image(1, 224, 224), draw_shape("red circle"), render_form("Total: 12", 600)]
TEXTS = ["A Photo of a DOG", "ein rotes Auto im Schnee", "海辺の猫", "word " * 62 + "end"]


@pytest.fixture(scope="module")
def expected_vectors():
    """Return the unit vectors that `transformers` computes for `IMAGES` and for `TEXTS`."""
    from transformers import AutoModel, AutoProcessor

    source = {"revision": SIGLIP_IMAGE.revision}
    model = AutoModel.from_pretrained(SIGLIP_IMAGE.repository, **source).eval()
    processor = AutoProcessor.from_pretrained(SIGLIP_IMAGE.repository, **source)
    inputs = processor(
        images=[np.array(image) for image in IMAGES],
        text=[text.lower() for text in TEXTS],
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    with torch.no_grad():
        outputs = model(**inputs)
    return {"images": outputs.image_embeds.numpy(), "texts": outputs.text_embeds.numpy()}


def compute_min_cosine(actual, expected):
    return np.einsum("ij,ij->i", actual, expected).min()


def test_int8_vectors_agree_with_transformers(expected_vectors):
    assert compute_min_cosine(embed_images(IMAGES), expected_vectors["images"]) > 0.98
    assert compute_min_cosine(embed_texts(TEXTS), expected_vectors["texts"]) > 0.99


@pytest.mark.parametrize("device", ["cpu:0", "cuda"])
def test_torch_backend_equals_transformers(device, expected_vectors):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    vectors = embed_images(IMAGES[:2], device)
    assert compute_min_cosine(vectors, expected_vectors["images"][:2]) > 0.9995


def test_opencv_backend_equals_transformers(expected_vectors):
    # OpenCV is the backend on Intel Macs. This test instantiates it on any platform.
    token_map = TokenEmbeddings().embed_tokens(TEXTS[0])[None]
    for backbone, array, expected in (
        (SIGLIP_IMAGE, IMAGES[0], expected_vectors["images"][0]),
        (SIGLIP_TEXT, token_map, expected_vectors["texts"][0]),
    ):
        [[feature_map]] = OpenCvNetwork(backbone)([array])
        assert l2_normalise(feature_map.ravel()) @ expected > 0.9995


def test_vector_is_independent_of_the_other_texts():
    np.testing.assert_array_equal(embed_texts(TEXTS[:2])[1], embed_texts(TEXTS[1:2])[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "must contain a description"),
        ("word " * 64, "at most 63 tokens"),
        ("x" * 10_000_000, "10,000,000 characters"),
        ("caf\udce9", "not valid Unicode"),
    ],
    ids=["blank", "64 tokens", "huge", "surrogate"],
)
def test_unusable_text_is_rejected(text, message):
    with pytest.raises(UsageError, match=message):
        embed_texts([text])


def test_download_size_is_stated_first_and_a_failure_creates_no_library(
    run_cli, photo_directory, tmp_path
):
    environment = os.environ | {
        "RESIGHT_CACHE": str(tmp_path / "cache"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
    }

    result = run_cli("index", photo_directory, "--semantic", env=environment, status=1)

    assert result.stderr.startswith(f"Downloading {SIGLIP_IMAGE.repository} (1.5 GB)")
    assert "Could not download" in result.stderr
    assert not (tmp_path / ".resight").exists()


def test_weights_directory_needs_the_pinned_file(run_cli, photo_directory, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"other weights")
    environment = os.environ | {"RESIGHT_CACHE": str(tmp_path / "cache")}
    arguments = "index", photo_directory, "--semantic", "--weights", tmp_path

    result = run_cli(*arguments, env=environment, status=1)

    assert f"has the SHA-256 {SIGLIP_IMAGE.sha256}" in result.stderr
