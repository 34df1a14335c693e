"""The server leaves no upload behind after a failed write or a kill."""

import io

import psutil
import pytest
from http_client import create_client
from PIL import Image
from synthetic import generate_image


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "tmp"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


def upload_image(client, padding_bytes=0):
    stream = io.BytesIO()
    Image.fromarray(generate_image(1, 64, 48)).save(stream, "JPEG")
    data = stream.getvalue() + bytes(padding_bytes)
    return client.post("/api/uploads", files={"file": ("query.jpg", data)})


def list_uploads(directory):
    return list(directory.glob("resight-uploads-*/*"))


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="requires prlimit")
def test_failed_write_gives_507_and_does_not_block_later_uploads(
    start_server, library, temporary_directory
):
    with create_client(start_server(library)) as client:
        psutil.Process(start_server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (200_000, 200_000))

        for padding_bytes in (500_000, 3_000_000):  # Starlette spools more than 1 MB to disk
            response = upload_image(client, padding_bytes)
            assert response.status_code == 507
            assert "File too large" in response.json()["detail"]
        assert list_uploads(temporary_directory) == []
        assert upload_image(client).status_code == 200


@pytest.mark.posix
def test_next_server_deletes_the_uploads_of_a_killed_one(
    start_server, library, temporary_directory
):
    with create_client(start_server(library)) as client:
        upload_image(client)
    assert len(list_uploads(temporary_directory)) == 1
    start_server.process.kill()
    start_server.process.wait()

    start_server(library)

    assert list_uploads(temporary_directory) == []
