"""Indexing and search on a real Ray cluster that runs on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest
import ray
from audio_samples import generate_recording, save_audio, save_video_with_audio
from manual import create_example_files, parse_shell_commands, run_example
from synthetic import generate_image, save_image

from devtools.inspection import (
    fetch_semantic_vectors,
    fetch_stored_frames,
    signal_readers,
    to_comparable_json,
)
from devtools.loopback_cluster import kill_node, start_loopback_cluster
from resight import Library, LibraryError, Shards
from resight.distributed.node import IndexingActor
from resight.features.registry import compute_fingerprint
from resight.files.file_state import compute_sha256
from resight.indexing.messages import ExtractionJob, JobDone, JobFailed, WorkerSetup

pytestmark = pytest.mark.xdist_group(
    "shards"
)  # so that only one process builds the sharded fixture


@pytest.fixture(scope="module")
def cluster():
    with start_loopback_cluster() as running_cluster:
        yield running_cluster
        ray.shutdown()


def strip_option_values(arguments):
    return {argument.partition("=")[0] for argument in arguments}


def test_distributed_indexing_equals_local_indexing(cluster, sharded_media, run_cli, tmp_path):
    run_cli("index", sharded_media.directory, "--ray", cluster.address, "--library", "distributed")

    assert fetch_stored_frames(Library(tmp_path / "distributed")) == fetch_stored_frames(
        sharded_media.full_library
    )


def test_distributed_semantic_vectors_equal_local_ones(
    cluster, semantic_library, semantic_media, empty_library
):
    path = semantic_media / "images/red-circle.png"
    empty_library.index(path)

    assert empty_library.index(semantic=True, ray=cluster.address).semantic_frames == 1

    [row] = fetch_semantic_vectors(empty_library)
    assert row in fetch_semantic_vectors(semantic_library)


def test_audio_is_fingerprinted_and_searched_on_the_cluster(cluster, empty_library, tmp_path):
    recordings = [generate_recording(seed, 4) for seed in (1, 2)]
    videos = [
        save_video_with_audio(tmp_path / f"videos/{index}.mp4", index, samples)
        for index, samples in enumerate(recordings)
    ]
    empty_library.index(videos[0], audio=False)

    empty_library.index(videos, ray=cluster.address)

    with Shards(empty_library.path, ray=cluster.address) as shards:
        for video, samples in zip(videos, recordings, strict=True):
            [match] = shards.search(save_audio(tmp_path / "query.wav", samples))
            assert match.path == video


def test_working_directory_is_not_uploaded_under_uv_run(cluster, tmp_path):
    uv_executable = os.environ.get("UV") or shutil.which("uv")
    if not uv_executable:
        pytest.skip("requires uv")
    program = f"""
import ray
from resight.distributed.connection import connect_to_cluster
connect_to_cluster({cluster.address!r})
print(ray.get_runtime_context().runtime_env.get("working_dir"))
"""
    command = [uv_executable, "run", "--no-project", sys.executable, "-c", program]

    output = subprocess.check_output(command, cwd=tmp_path, text=True)

    assert output.split() == ["None"]


@pytest.mark.slow
def test_remote_shards_return_the_results_of_a_single_library(cluster, sharded_media, tmp_path):
    with Shards([shard.path for shard in sharded_media.shards], ray=cluster.address) as shards:
        for (query, options), expected in zip(
            sharded_media.searches, sharded_media.expected_matches, strict=True
        ):
            assert to_comparable_json(shards.search(query, **options)) == expected
        assert to_comparable_json(shards.duplicates()) == sharded_media.duplicates
    with pytest.raises(LibraryError, match="No machine"):
        Shards(tmp_path / "nothing", ray=cluster.address).unread()


@pytest.mark.slow
def test_documented_cluster_examples_run(cluster, run_cli, archive, tmp_path):
    create_example_files(tmp_path, archive)
    cluster_arguments = strip_option_values(cluster.head.cmdline() + cluster.worker.cmdline())

    for command in parse_shell_commands("docs/scale.md"):
        creates_shard = command[:2] == ["resight", "index"] and "--library" in command
        if command[0] == "ray":
            assert strip_option_values(command[1:]) <= cluster_arguments
        elif "--ray" in command or creates_shard:
            run_example(run_cli, command, tmp_path, **{"head:6379": cluster.address})

    assert Library(tmp_path / ".resight").info().videos == 1


@pytest.mark.slow
def test_node_failure_during_indexing_does_not_change_the_result(cluster, long_video, tmp_path):
    distributed_library = Library(tmp_path / "distributed")
    local_library = Library(tmp_path / "local")
    # One node may process all parts of a small file, so pad the video with an MP4 `free` box.
    padding_size = 8_000_000
    padding = padding_size.to_bytes(4) + b"free" + bytes(padding_size - 8)
    video = tmp_path / "large.mp4"
    video.write_bytes(long_video.read_bytes() + padding)

    node_killed = threading.Event()

    def suspend_until_node_is_killed(process):
        """Keep the head from finishing every part before the worker node has started."""
        process.suspend()
        node_killed.wait(timeout=60)
        process.resume()

    def kill_worker_node(_):
        kill_node(cluster.worker)
        node_killed.set()

    with (
        signal_readers(cluster.head, video, suspend_until_node_is_killed, once=True),
        signal_readers(cluster.worker, video, kill_worker_node, once=True),
    ):
        assert distributed_library.index(video, ray=cluster.address).skipped == []

    local_library.index(video)
    assert fetch_stored_frames(distributed_library) == fetch_stored_frames(local_library)


def test_node_reads_a_file_only_if_its_hash_matches(tmp_path):
    path = save_image(tmp_path / "a.bmp", generate_image(1))
    job = ExtractionJob(
        content_id=1,
        path=str(path),
        size=path.stat().st_size,
        mtime_ns=0,
        sha256=compute_sha256(path),
        stored_minutes=frozenset(),
    )
    actor = IndexingActor()
    actor.start_pool("node-1", 1, WorkerSetup("vlad"), compute_fingerprint("vlad"), b"")

    [(_, message)] = actor.exchange_messages([job._replace(sha256=bytes(32))])
    expected_cause = "the machine node-1 does not have it at this path"
    assert message == JobFailed(expected_cause, is_permanent=False)

    messages = actor.exchange_messages([job])
    while not messages or not isinstance(messages[-1][1], JobDone | JobFailed):
        messages = actor.exchange_messages([])
    _, final_message = messages[-1]
    assert final_message.metadata.width == 480


def test_unreachable_or_invalid_cluster_address_is_reported(run_cli, photo_directory):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        assert "Cannot join" in run_cli("index", photo_directory, "--ray", address, status=1).stderr
    assert "HOST:PORT" in run_cli("index", photo_directory, "--ray", "head", status=2).stderr
