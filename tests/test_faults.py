"""Recovery from crashes, hangs, kills, resource limits, I/O errors and denied permissions."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock
from huggingface_hub import hf_hub_download
from PIL import Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.inspection import fetch_stored_frames, signal_readers
from devtools.kill_testing import verify_kill_recovery
from resight import Library, MediaError, UsageError
from resight.indexing import watcher
from resight.networks.weights import MOBILENET, get_graph_path
from resight.runtime import worker_process

CRASH_SIGNAL = signal.SIGTERM if sys.platform == "win32" else signal.SIGSEGV
DECODER_FAULTS = [
    pytest.param(lambda process: process.send_signal(CRASH_SIGNAL), "crashed", id="crash"),
    pytest.param(psutil.Process.suspend, "hung", id="hang"),
]


def make_limit_setter(resource_name, max_bytes):
    """Return a `preexec_fn` that sets the resource limit `resource_name` to `max_bytes`."""
    resource = pytest.importorskip("resource", reason="requires POSIX resource limits")
    return partial(resource.setrlimit, getattr(resource, resource_name), (max_bytes, max_bytes))


def test_indexing_retries_after_one_worker_crash(empty_library, long_video):
    with signal_readers(psutil.Process(), long_video, psutil.Process.kill, once=True):
        assert empty_library.index(long_video, workers=1).added == 1
    assert empty_library.info().frames == 330


@pytest.mark.parametrize(("inject_fault", "cause"), DECODER_FAULTS)
def test_decoder_failure_skips_the_file_until_the_next_run(
    empty_library, long_video, photo_directory, inject_fault, cause, monkeypatch
):
    video = shutil.copyfile(long_video, photo_directory / "00.mp4")

    with monkeypatch.context() as patch, signal_readers(psutil.Process(), video, inject_fault):
        patch.setattr(worker_process, "WORKER_TIMEOUT_SECONDS", 3)
        report = empty_library.index(photo_directory, workers=1)

    assert report.added == 3
    assert cause in report.skipped[0].cause
    assert empty_library.index(photo_directory).added == 1


@pytest.mark.parametrize(("inject_fault", "cause"), DECODER_FAULTS)
@pytest.mark.slow
def test_decoder_failure_in_a_query_does_not_affect_later_searches(
    library, long_video, archive, inject_fault, cause, monkeypatch
):
    library.search(archive / "photos/1.jpg")
    monkeypatch.setattr(worker_process, "WORKER_TIMEOUT_SECONDS", 2)

    with (
        signal_readers(psutil.Process(), long_video, inject_fault),
        pytest.raises(MediaError, match=f"the decoder {cause}"),
    ):
        library.search(long_video)

    assert library.search(archive / "photos/1.jpg")[0].score == 1


@pytest.mark.posix
@pytest.mark.slow
def test_forked_process_searches_with_separate_decoder_workers(library, archive):
    script = f"""
import multiprocessing, resight
def find_best_match(name):
    matches = resight.Library({str(library.path)!r}).search(f"{archive}/photos/{{name}}.jpg")
    return matches[0].path.stem
find_best_match("0")
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(find_best_match, "1234") == list("1234")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.parametrize("command", ["index", "merge"])
@pytest.mark.slow
def test_full_disk_is_reported_and_loses_no_data(run_cli, library, archive, tmp_path, command):
    source = archive if command == "index" else library.path
    arguments = command, source, "--library", "new"
    run_cli("index", archive / "photos/1.jpg", "--library", "new")

    result = run_cli(*arguments, status=1, preexec_fn=make_limit_setter("RLIMIT_FSIZE", 200_000))
    assert "disk" in result.stderr.splitlines()[-1]
    assert run_cli("info", "--library", "new", "--json").json[0]["images"] >= 1

    run_cli(*arguments)
    assert fetch_stored_frames(Library(tmp_path / "new")) == fetch_stored_frames(library)


def test_full_disk_leaves_no_partial_export(run_cli, library, tmp_path):
    arguments = "export", "a.parquet", "--library", library.path

    result = run_cli(*arguments, status=1, preexec_fn=make_limit_setter("RLIMIT_FSIZE", 99_000))

    assert "Cannot write" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_image_that_exceeds_the_memory_limit_is_skipped(run_cli, photo_directory):
    Image.new("1", (17_000, 17_000)).convert("P").save(
        photo_directory / "large.png", transparency=0, compress_level=1
    )
    set_memory_limit = make_limit_setter("RLIMIT_DATA", 1_000_000_000)

    result = run_cli("index", photo_directory, "--workers", 1, preexec_fn=set_memory_limit)

    assert result.stdout == "3 files added, 1 skipped\n"
    assert "large.png: there is not enough memory" in result.stderr


def test_truncated_cached_graph_is_rebuilt(run_cli, library, archive, tmp_path):
    valid_graph = get_graph_path(MOBILENET)
    truncated_graph = tmp_path / "cache" / "graphs" / valid_graph.name
    truncated_graph.parent.mkdir(parents=True)
    truncated_graph.write_bytes(valid_graph.read_bytes()[:5000])
    environment = os.environ | {"RESIGHT_CACHE": str(tmp_path / "cache")}
    query = archive / "photos/1.jpg"

    result = run_cli("search", query, "--library", library.path, "--json", env=environment)

    assert result.json[0]["matches"][0]["score"] == 1


def test_truncated_or_corrupt_download_is_reported_and_no_token_is_sent(
    run_cli, photo_directory, tmp_path
):
    weights_path = hf_hub_download(
        MOBILENET.repository, "model.safetensors", revision=MOBILENET.revision
    )
    weights = Path(weights_path).read_bytes()
    authorization_headers = set()

    class HubHandler(BaseHTTPRequestHandler):
        body = weights

        def do_HEAD(self):
            authorization_headers.add(self.headers["Authorization"])
            self.send_response(200)
            self.send_header("X-Repo-Commit", MOBILENET.revision)
            self.send_header("ETag", MOBILENET.sha256)
            if self.command == "HEAD":
                self.send_header("Content-Length", len(weights))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "RESIGHT_CACHE": str(tmp_path / "cache"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_TOKEN": "hf_private",
            "HF_HUB_ETAG_TIMEOUT": "1500000000",  # more than `poll` accepts
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        }
        for body, message in (
            (weights[:9999], "Could not download"),
            (weights[::-1], "is corrupt"),
        ):
            HubHandler.body = body
            assert message in run_cli("index", photo_directory, env=environment, status=1).stderr
        HubHandler.body = weights
        assert run_cli("index", photo_directory, env=environment).stdout == "3 files added\n"
        server.shutdown()
    assert authorization_headers == {None}


@pytest.mark.xdist_group("shards")
@pytest.mark.parametrize("command", ["index", "merge", "adapt"])
@pytest.mark.slow
def test_command_resumes_after_a_kill_at_a_random_time(
    command, writable_library, sharded_media, archive, tmp_path
):
    writable_library.close()
    operands = {
        "index": [archive],
        "merge": [shard.path for shard in sharded_media.shards],
        "adapt": [],
    }
    verify_kill_recovery(
        [command, *operands[command]],
        initial_library=writable_library.path if command == "adapt" else None,
        query=archive / "photos/1.jpg",
        directory=tmp_path,
        kill_count=3,
        rng=np.random.default_rng(0),
    )


def test_unreadable_paths_are_reported_and_stay_indexed(run_cli_unprivileged, photo_directory):
    save_image(photo_directory / "no access" / "a.jpg", generate_image(5))
    save_image(photo_directory / "list only" / "a.jpg", generate_image(6))
    run_cli_unprivileged("index", photo_directory)
    modes = {"no access": 0, "list only": 0o444, "0.jpg": 0}

    for name, mode in modes.items():
        (photo_directory / name).chmod(mode)
    [report] = run_cli_unprivileged("index", photo_directory, "--json").json
    assert [problem["cause"] for problem in report["skipped"]] == ["Permission denied"] * 3
    assert run_cli_unprivileged("info", "--json").json[0]["images"] == 5

    for name in modes:
        (photo_directory / name).chmod(0o755)
    assert run_cli_unprivileged("index", photo_directory).stdout == "0 files added, 5 unchanged\n"


def test_read_only_library_can_be_searched_and_merged(
    run_cli_unprivileged, writable_library, archive
):
    writable_library.close()
    for path in (writable_library.path, *writable_library.path.rglob("*")):
        path.chmod(0o555)
    library_option = "--library", writable_library.path

    assert (
        "copy" in run_cli_unprivileged("search", archive / "photos/1.jpg", *library_option).stdout
    )
    assert "15 files added" in run_cli_unprivileged("merge", writable_library.path).stdout
    assert (
        "Permission denied"
        in run_cli_unprivileged("index", archive, *library_option, status=1).stderr
    )


def test_simulated_io_error_is_not_recorded_as_permanent(run_cli, photo_directory, tmp_path):
    save_video(photo_directory / "video.mp4", make_frame_renderer(1), 2)
    (tmp_path / "sitecustomize.py").write_text("""
import av, errno, PIL.Image
def raise_io_error(*args, **kwargs):
    raise OSError(errno.EIO, "Input/output error")
PIL.Image.Image.load = raise_io_error
av.open = lambda *args, **kwargs: av.error.err_check(-errno.EIO)
""")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}

    result = run_cli("index", photo_directory, env=environment, status=1)

    assert result.stderr.count("Input/output error") == 4
    assert run_cli("index", photo_directory).stdout == "4 files added\n"


@pytest.mark.parametrize("fault", ["non-UTF-8 file name", "simulated watch limit"])
def test_watch_continues_after_a_fault(fault, empty_library, photo_directory, monkeypatch):
    def raise_watch_limit(*args, **kwargs):
        raise OSError("OS file watch limit reached")

    if fault == "simulated watch limit":
        monkeypatch.setattr(watcher.watchfiles, "watch", raise_watch_limit)
        monkeypatch.setattr(watcher, "RESCAN_INTERVAL_LIMITS_SECONDS", (0.1, 0.1))
        first_name = "a"
    elif sys.platform == "linux":
        first_name = os.fsdecode(b"caf\xe9")
    else:
        pytest.skip("requires a file system that accepts any bytes in a name")
    stop_event = threading.Event()
    timeout_timer = threading.Timer(30, stop_event.set)
    timeout_timer.start()

    reports = empty_library.watch(photo_directory, stop=stop_event)

    assert next(reports).added == 3
    for name, seed in ((first_name, 4), ("later", 5)):
        save_image(photo_directory / f"{name}.jpg", generate_image(seed))
        assert any(report.added for report in reports)
    timeout_timer.cancel()


def test_remove_rejects_an_empty_path(run_cli, empty_library, photo_directory):
    # `Path("")` is the working directory, which contains the indexed files.
    empty_library.index(photo_directory)

    assert "empty" in run_cli("remove", "", "--library", empty_library.path, status=2).stderr
    with pytest.raises(UsageError, match="empty"):
        empty_library.remove("")

    assert empty_library.info().images == 3


def test_vocabulary_refit_requires_the_original_files(empty_library, photo_directory, tmp_path):
    empty_library.index(photo_directory)
    initial_frames = fetch_stored_frames(empty_library)
    photo_directory.rename(tmp_path / "moved")

    with pytest.raises(UsageError, match="unavailable"):
        empty_library.adapt(start="refit")

    assert fetch_stored_frames(empty_library) == initial_frames


def test_search_does_not_repair_a_segment_while_the_writer_lock_is_held(
    writable_library, long_video, archive
):
    writable_library.index(long_video)
    writable_library.close()
    segment_path = next((writable_library.path / "index").glob("frames-*"))
    segment_path.write_bytes(b"lost")

    with FileLock(writable_library.path / "writer.lock"):
        assert writable_library.search(archive / "photos/1.jpg")[0].score == 1

    assert segment_path.read_bytes() == b"lost"


def test_top_is_limited_by_the_library_size(library, archive):
    assert len(library.search(archive / "photos/1.jpg", top=10**9, verify=False)) == 15


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_output_to_a_full_device_prints_an_error(library):
    command = [sys.executable, "-m", "resight", "info", "--library", library.path]

    with Path("/dev/full").open("w") as full_device:
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)

    assert result.returncode == 1
    assert result.stderr == "System error: No space left on device.\n"


def test_sigint_during_imports_exits_silently(run_cli, tmp_path):
    # This module shadows the real `typer`, since the working directory is first in `sys.path`.
    (tmp_path / "typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")

    assert run_cli("info", status=130).stderr == ""


@pytest.mark.posix
def test_terminated_compare_deletes_its_temporary_library(long_video, tmp_path):
    command = [sys.executable, "-m", "resight", "compare", long_video, long_video]

    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while process.poll() is None and not any(tmp_path.glob("*/library.sqlite")):
            time.sleep(0.01)
        process.terminate()

    assert process.returncode == 143
    assert list(tmp_path.iterdir()) == []
