"""`--weights` and RESIGHT_WEIGHTS when the network's graph is already cached."""

import os

import pytest
from synthetic import generate_image, save_image

from resight.errors import ModelError
from resight.networks.backends import open_network
from resight.networks.weights import MOBILENET, ensure_graph_file


@pytest.fixture(autouse=True)
def cached_graph_path():
    return ensure_graph_file(MOBILENET)


@pytest.fixture
def image_path(tmp_path):
    return save_image(tmp_path / "image.png", generate_image(1))


def test_index_rejects_a_missing_weights_directory(run_cli, image_path):
    result = run_cli("index", image_path, "--weights", "missing-directory", status=1)
    assert "missing-directory is not a directory" in result.stderr


def test_search_rejects_a_missing_weights_directory_in_the_environment(run_cli, image_path):
    run_cli("index", image_path)
    environment = os.environ | {"RESIGHT_WEIGHTS": "missing-directory"}
    result = run_cli("search", image_path, env=environment, status=1)
    assert "missing-directory is not a directory" in result.stderr


def test_a_file_is_rejected_as_the_weights_directory(monkeypatch, image_path):
    monkeypatch.setenv("RESIGHT_WEIGHTS", str(image_path))
    with pytest.raises(ModelError, match=r"image\.png is not a directory"):
        open_network(MOBILENET)


def test_an_existing_weights_directory_uses_the_cached_graph(
    monkeypatch, tmp_path, cached_graph_path
):
    monkeypatch.setenv("RESIGHT_WEIGHTS", str(tmp_path))
    assert ensure_graph_file(MOBILENET) == cached_graph_path
