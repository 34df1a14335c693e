"""Shared fixtures: generated media, indexed libraries, the command line and a browser."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from semantic_media import build_semantic_library, link_semantic_model
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.inspection import to_comparable_json
from resight import Library
from resight.networks.hub_download import limit_hub_timeouts
from resight.runtime.threads import map_in_threads

RESIGHT_COMMAND = (sys.executable, "-m", "resight")
BROWSER_TIMEOUT_MILLISECONDS = 60_000

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Tests run in parallel on all cores, so threads that busy-wait only slow the other tests.
    os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
    # A shell's background job ignores SIGINT, and subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    limit_hub_timeouts()  # some tests download weights through timm and transformers


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("requires POSIX")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Isolate the tests from the user's cache, libraries and token."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RESIGHT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RESIGHT_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("PYTHONIOENCODING", "utf-8")
        patch.delenv("RESIGHT_LIBRARY", raising=False)
        patch.delenv("RESIGHT_TOKEN", raising=False)
        yield


@pytest.fixture
def single_core(monkeypatch):
    """Report a CPU count of 1, which saves the start-up time of a second worker."""
    list(map_in_threads(str, "a"))  # create the shared thread pool with the real CPU count
    monkeypatch.setenv("PYTHON_CPU_COUNT", "1")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)


@pytest.fixture(scope="session")
def real_data_directory():
    """Return the directory of real media, or skip the test if it is missing."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("requires the real media in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """Return a directory of 12 images and three 18-second videos. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("archive")
    for seed in range(12):
        save_image(directory / "photos" / f"{seed}.jpg", generate_image(seed), quality=90)
    for seed in (1, 2, 3):
        save_video(directory / "films" / f"{seed}.mp4", make_frame_renderer(seed), 18)
    return directory


@pytest.fixture(scope="session")
def library(archive, tmp_path_factory):
    """Yield a library that has indexed `archive`. Tests must not modify it."""
    with Library(tmp_path_factory.mktemp("library")) as indexed_library:
        indexed_library.index(archive)
        yield indexed_library


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """Return a temporary directory that all test processes of this run share."""
    directory = tmp_path_factory.getbasetemp()
    return directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory


@pytest.fixture(scope="session")
def semantic_model(isolated_environment, shared_directory):
    """Put the semantic model in the cache. Request this before computing any semantic vector."""
    link_semantic_model(shared_directory)


@pytest.fixture(scope="session")
def semantic_library(semantic_model, shared_directory):
    """Yield a library of `semantic_media` with semantic vectors. Tests must not modify it."""
    with Library(build_semantic_library(shared_directory)) as indexed_library:
        yield indexed_library


@pytest.fixture(scope="session")
def semantic_media(semantic_library, shared_directory):
    """Return the directory of `create_semantic_media`. Tests must not modify it."""
    return shared_directory / "semantic-media"


@pytest.fixture
def writable_semantic_library(semantic_library, tmp_path):
    """Yield a copy of `semantic_library` that the test may modify."""
    # Another test process can have the library open, and so create or remove these files.
    ignore_log = shutil.ignore_patterns("*-wal", "*-shm")
    path = shutil.copytree(semantic_library.path, tmp_path / "semantic-library", ignore=ignore_log)
    with Library(path) as copied_library:
        yield copied_library


@pytest.fixture
def photo_directory(tmp_path):
    """Return a writable directory that contains 0.jpg, 1.jpg and 2.jpg."""
    directory = tmp_path / "photos"
    for seed in range(3):
        save_image(directory / f"{seed}.jpg", generate_image(seed))
    return directory


@pytest.fixture(scope="session")
def long_video(tmp_path_factory):
    """Return the path of a 330-second video of 96 x 54 pixels."""
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    return save_video(
        path,
        make_frame_renderer(7, shot_seconds=30, size=(96, 54)),
        330,
        fps=3,
        options={"g": "25"},
    )


@pytest.fixture(scope="session")
def sharded_media(archive, tmp_path_factory):
    """Index media that contain copies twice: into one library, and across three shards.

    The attributes of the result are:
        directory: The media directory.
        full_library: The library of all files.
        shards: The three shard libraries. One file is in two of them.
        searches: A list of (query path, search options).
        expected_matches: The results of `searches` in `full_library`.
        duplicates: The duplicates in `full_library`.
    """
    root = tmp_path_factory.mktemp("shards")
    media_directory = shutil.copytree(archive, root / "media")
    (media_directory / "films/3.mp4").unlink()
    save_image(media_directory / "photos/1-cut.jpg", generate_image(1)[30:, 20:])
    shutil.copyfile(media_directory / "photos/2.jpg", media_directory / "photos/2-again.jpg")
    save_video(media_directory / "films/1-small.mkv", make_frame_renderer(1, size=(160, 90)), 18)
    save_video(
        media_directory / "films/2-cut.mp4", lambda time: make_frame_renderer(2)(time + 6), 5
    )

    full_library = Library(root / "full")
    full_library.index(media_directory)

    paths = sorted(media_directory.glob("*/*"))
    paths_by_shard = [paths[0::3], [*paths[1::3], paths[0]], paths[2::3]]
    shards = [Library(root / name) for name in ("a", "b", "c")]
    for shard, shard_paths in zip(shards, paths_by_shard, strict=True):
        shard.index(shard_paths)

    video_query = save_video(
        root / "q.mp4", lambda time: make_frame_renderer(1)(time + 3)[:, ::-1], 4
    )
    searches = [
        (save_image(root / "q.png", generate_image(2)[20:, :400]), {}),
        (video_query, {}),
        (video_query, {"similarity": "cosine", "kind": "video", "top": 3}),
        (media_directory / "photos/1.jpg", {"box": (150, 100, 200, 160), "top": 2}),
    ]
    return SimpleNamespace(
        directory=media_directory,
        full_library=full_library,
        shards=shards,
        searches=searches,
        expected_matches=[
            to_comparable_json(full_library.search(query, **options)) for query, options in searches
        ],
        duplicates=to_comparable_json(full_library.duplicates()),
    )


@pytest.fixture
def writable_library(library, tmp_path):
    """Yield a copy of `library` that the test may modify."""
    library.close()
    with Library(shutil.copytree(library.path, tmp_path / "own-library")) as copied_library:
        yield copied_library


@pytest.fixture
def empty_library(tmp_path):
    """Yield a library that does not exist on disk yet."""
    with Library(tmp_path / "library") as unindexed_library:
        yield unindexed_library


@pytest.fixture
def other_drive(tmp_path):
    """Yield a directory on another file system than `tmp_path`."""
    shared_memory = Path("/dev/shm")
    is_writable = os.access(shared_memory, os.W_OK)
    if not is_writable or shared_memory.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("requires a second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir=shared_memory) as directory:
        yield Path(directory)


@pytest.fixture
def start_server():
    """Yield a function that starts `resight serve` on a free loopback port.

    The function returns the login URL. Its `process` attribute is the latest server process.
    """
    with ExitStack() as stack:

        def start_server_process(library, *arguments):
            command = [*RESIGHT_COMMAND, "serve", "--port", "0", "--library", library.path]
            process = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            start_server_process.process = process
            return process.stdout.readline().split()[-1]

        yield start_server_process


@pytest.fixture
def run_cli(tmp_path):
    """Return a function that runs the command line in `tmp_path` and returns the process result.

    The function asserts that the exit status equals `status` and that no traceback is printed.
    With `--json`, the result's `json` attribute is the list of parsed output lines.
    """

    def run_command(*arguments, status=0, command_prefix=(), **options):
        command = [*command_prefix, *RESIGHT_COMMAND, *map(str, arguments)]
        options.setdefault("encoding", "utf-8")
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        if "--json" in arguments:
            result.json = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run_command


@pytest.fixture
def run_cli_unprivileged(run_cli):
    """Return a command runner that is subject to file permissions, even if the user is root."""
    if sys.platform == "win32":
        pytest.skip("requires POSIX permissions")
    if os.geteuid() != 0:
        return run_cli
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("requires a user other than root, or setpriv")
    return partial(run_cli, command_prefix=prefix)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("requires Chromium on the PATH")
    expect.set_options(timeout=BROWSER_TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser):
    """Yield a function that opens a URL in a new page. Its keywords are options of a new context.

    A script error, or a request to any host but 127.0.0.1, fails the test.
    """
    violations = []

    def record_script_error(error):
        violations.append(error)

    def record_external_request(request):
        if "//127.0.0.1:" not in request.url:
            violations.append(request.url)

    with ExitStack() as stack:

        @cache
        def get_default_context():
            return stack.enter_context(browser.new_context(viewport={"width": 1200, "height": 800}))

        def open_url(url, **options):
            if options:
                context = stack.enter_context(browser.new_context(**options))
            else:
                context = get_default_context()
            page = context.new_page()
            page.on("pageerror", record_script_error)
            page.on("request", record_external_request)
            page.goto(url)
            return page

        yield open_url
    assert violations == []
