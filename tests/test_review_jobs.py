"""The server's review follows the library, and its jobs account for every file."""

import os
import shutil
import subprocess
import time
import unicodedata
from pathlib import Path

import psutil
import pytest
from http_client import create_client, wait_for_job
from synthetic import generate_image, save_image

pytestmark = pytest.mark.usefixtures("single_core")


@pytest.fixture
def media_directory(tmp_path):
    """Return a directory with three photos in `a`, which are kept, and their copies in `copies`."""
    directory = tmp_path / "media"
    for seed in range(3):
        save_image(directory / f"a/{seed}.jpg", generate_image(seed, 160, 120))
    shutil.copytree(directory / "a", directory / "copies")
    return directory


@pytest.fixture
def open_review(start_server, empty_library, media_directory):
    """Return a function that serves the indexed media, finds duplicates, and returns a client."""

    def start_review(destination):
        empty_library.index(media_directory)
        client = create_client(start_server(empty_library, "--clean-to", destination))
        run_job(client, "/api/review")
        return client

    return start_review


def run_job(client, route):
    client.post(route).raise_for_status()
    job = wait_for_job(client)
    assert job["state"] == "done", job["error"]
    return job["result"]


def list_names(directory):
    return sorted(path.name for path in directory.rglob("*.jpg"))


def test_review_follows_a_renamed_directory(open_review, empty_library, media_directory, tmp_path):
    client = open_review(tmp_path / "spare")
    assert client.get("/api/review").json()["outdated_by"] is None
    renamed_directory = (media_directory / "copies").rename(media_directory / "renamed")
    empty_library.index(media_directory)

    review = client.get("/api/review").json()

    assert (review["outdated_by"], review["can_undo"]) == ("files", False)
    assert {Path(group["spare"][0]).parent for group in review["families"]} == {renamed_directory}
    assert len(run_job(client, "/api/clean?count=3")["moves"]) == 3
    assert client.get("/api/review").json()["can_undo"]


def test_move_names_each_promised_file_that_stays(open_review, media_directory, tmp_path):
    client = open_review(tmp_path / "spare")
    (media_directory / "copies/0.jpg").unlink()
    (media_directory / "a/1.jpg").unlink()

    report = run_job(client, "/api/clean?count=3")

    assert [move["file"]["path"] for move in report["moves"]] == [
        str(media_directory / "copies/2.jpg")
    ]
    assert [Path(problem["path"]).name for problem in report["left"]] == ["0.jpg", "1.jpg"]
    assert (media_directory / "copies/1.jpg").exists()


def test_review_is_outdated_by_a_kept_directory_and_by_its_undo(
    open_review, media_directory, tmp_path
):
    client = open_review(tmp_path / "spare")
    parameters = {"directory": str(media_directory / "copies")}
    decision = client.post("/api/duplicates/keep-directory", params=parameters).json()
    assert client.get("/api/review").json()["outdated_by"] == "decisions"

    run_job(client, "/api/review")
    review = client.get("/api/review").json()
    assert review["outdated_by"] is None
    assert {Path(group["spare"][0]).parent.name for group in review["families"]} == {"a"}

    client.delete(f"/api/decisions/{decision['id']}")
    assert client.get("/api/review").json()["outdated_by"] == "decisions"


def test_jobs_wait_for_indexing_and_a_watched_destination_is_not_indexed(
    start_server, empty_library, media_directory
):
    destination = media_directory / "spare"
    client = create_client(start_server(empty_library, media_directory, "--clean-to", destination))

    run_job(client, "/api/review")  # starts before the first file is indexed
    assert client.get("/api/review").json()["spare"] == 3

    for seed in range(10, 40):
        save_image(media_directory / f"new/{seed}.jpg", generate_image(seed, 160, 120))
    while client.get("/api/info").json()["images"] == 6:
        time.sleep(0.02)
    assert len(run_job(client, "/api/clean?count=3")["moves"]) == 3

    save_image(media_directory / "last.jpg", generate_image(99, 160, 120))
    while not client.get("/api/files?name=last").json()["total"]:
        time.sleep(0.05)
    assert client.get("/api/files?folder=spare").json()["total"] == 0
    assert len(run_job(client, "/api/clean/undo")["restored"]) == 3


@pytest.mark.posix
def test_cancelled_move_loses_nothing_and_resumes(
    open_review, empty_library, media_directory, tmp_path
):
    for index in range(150):
        shutil.copyfile(media_directory / "a/0.jpg", media_directory / f"copies/0-{index}.jpg")
    initial_names = list_names(media_directory)
    destination = tmp_path / "spare"
    client = open_review(destination)

    client.post("/api/clean?count=153").raise_for_status()
    while not list_names(destination):
        time.sleep(0.001)
    client.delete("/api/job")

    assert wait_for_job(client)["state"] == "cancelled"
    assert 0 < len(list_names(destination)) < 153
    assert sorted(list_names(media_directory) + list_names(destination)) == initial_names
    spare_count = client.get("/api/review").json()["spare"]
    report = run_job(client, f"/api/clean?count={spare_count}")
    assert report["left"] == []
    assert list_names(media_directory) == ["0.jpg", "1.jpg", "2.jpg"]


def test_move_to_another_drive_leaves_and_names_a_file_that_does_not_fit(
    open_review, start_server, media_directory, other_drive
):
    large_bytes = (media_directory / "a/0.jpg").read_bytes() + os.urandom(3_000_000)
    for name in ("a", "copies"):
        (media_directory / name / "0.jpg").write_bytes(large_bytes)
    client = open_review(other_drive / "spare")
    # The limit makes a write fail part of the way through, as a full drive does.
    psutil.Process(start_server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    report = run_job(client, "/api/clean?count=3")

    assert [problem["path"] for problem in report["left"]] == [
        str(media_directory / "copies/0.jpg")
    ]
    assert (media_directory / "copies/0.jpg").read_bytes() == large_bytes
    moved_paths = [path for path in other_drive.rglob("*") if path.is_file()]
    assert sorted(path.suffix for path in moved_paths) == [".jpg", ".jpg", ".jsonl"]


def test_move_to_a_full_drive_keeps_the_file_that_does_not_fit(run_cli, media_directory, tmp_path):
    drive = tmp_path / "drive"
    drive.mkdir()
    # The mount is private to the command, so its files are copied out before it ends.
    script = """mount -t tmpfs -o size=1m none drive || exit 99
        "$@"; status=$?; cp -a drive drive-copy; exit $status"""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], cwd=tmp_path).returncode:
        pytest.skip("requires permission to mount a file system in a private namespace")
    large_bytes = (media_directory / "a/0.jpg").read_bytes() + os.urandom(3_000_000)
    for name in ("a", "copies"):
        (media_directory / name / "0.jpg").write_bytes(large_bytes)
    arguments = "clean", "--in", media_directory, "--to", drive, "--yes", "--json"

    [report] = run_cli(*arguments, command_prefix=prefix, status=1).json

    [problem] = report["left"]
    assert problem["path"] == str(media_directory / "copies/0.jpg")
    assert "No space left" in problem["cause"]
    assert (media_directory / "copies/0.jpg").read_bytes() == large_bytes
    moved_paths = [path for path in (tmp_path / "drive-copy").rglob("*") if path.is_file()]
    assert sorted(path.suffix for path in moved_paths) == [".jpg", ".jpg", ".jsonl"]
    assert list_names(media_directory / "copies") == ["0.jpg"]


def test_files_are_filtered_by_words_without_accents_and_by_wildcards(empty_library, tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "Noël [2].jpg")
    for name in ("Été à Paris.jpg", "paris.png", "a.png.jpg", f"Été/{decomposed_name}"):
        save_image(tmp_path / "media" / name, generate_image(1, 64, 48))
    empty_library.index(tmp_path / "media")

    def find_names(**filters):
        return [file.path.name for file in empty_library.files(**filters).files]

    assert find_names(name="PARIS ete") == find_names(name="été") == ["Été à Paris.jpg"]
    assert find_names(name="*.png") == ["paris.png"]
    assert find_names(name="noël [2]") == find_names(folder="ete") == [decomposed_name]
    assert find_names(name="media") == find_names(name="?") == []
