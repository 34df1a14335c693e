"""Behaviour on macOS, Windows, containers and network drives, most of it simulated."""

import ast
import csv
import io
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import packages_distributions
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import psutil
import pytest
from http_client import create_client
from manual import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.inspection import fetch_rows
from resight import Library, LibraryError
from resight.cli import run_cli
from resight.files.file_types import is_media_file
from resight.runtime import system, threads
from resight.store import database

pytestmark = pytest.mark.usefixtures("single_core")

# It contains a narrow no-break space, a no-break space and an ideographic space.
UNICODE_FILE_NAME = "Screenshot at 9.41\u202fAM\u00a0東京\u3000é.png"
FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS = 0x400000


def run_python(script, *arguments):
    """Run `script` in a new interpreter, and return its standard output."""
    return subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], text=True)


def clear_inode(stat_result):
    """Return a copy of `stat_result` whose `st_ino` is 0."""
    _, (sequence_fields, named_fields) = stat_result.__reduce__()
    mode, _, *remaining_fields = sequence_fields
    return os.stat_result((mode, 0, *remaining_fields), named_fields)


def iter_imported_packages(source_path):
    for node in ast.walk(ast.parse(source_path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


class WindowsDirEntry:
    """An `os.DirEntry` whose `stat` has no inode number, as on Windows."""

    def __init__(self, entry):
        self._entry = entry

    def __getattr__(self, name):
        return getattr(self._entry, name)

    def __fspath__(self):
        return self._entry.path

    def stat(self):
        return clear_inode(self._entry.stat())


@pytest.fixture
def no_inodes(monkeypatch):
    """Simulate a file system on which every inode number is 0."""

    def wrap_stat(stat_function):
        return lambda *args, **kwargs: clear_inode(stat_function(*args, **kwargs))

    monkeypatch.setattr(os, "stat", wrap_stat(os.stat))
    monkeypatch.setattr(os, "lstat", wrap_stat(os.lstat))


@pytest.fixture
def network_drive(tmp_path, monkeypatch):
    """Return a path, not yet created, that the mount table lists as an SMB share."""
    if sys.platform == "win32":
        pytest.skip("simulates the mount table of Linux and macOS")
    mount_point = tmp_path / "nas"
    smb_partition = SimpleNamespace(mountpoint=str(mount_point), fstype="smbfs")
    partitions = [*psutil.disk_partitions(all=True), smb_partition]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)
    return mount_point


def test_index_and_clean_work_on_a_simulated_drive_without_inodes(
    empty_library, photo_directory, tmp_path, no_inodes
):
    for seed in (4, 5):
        save_image(photo_directory / str(seed) / "deep" / "a.jpg", generate_image(seed))
    duplicate = shutil.copyfile(photo_directory / "0.jpg", photo_directory / "4" / "twin of 0.jpg")

    assert empty_library.index(photo_directory).added == 6
    assert fetch_rows(empty_library, "SELECT DISTINCT inode FROM files") == [("0",)]

    report = empty_library.clean(tmp_path / "spare", move=True)
    assert [move.file.path for move in report.moves] == [duplicate]
    assert not duplicate.exists()


def test_inodes_are_stored_when_simulated_windows_scandir_omits_them(
    empty_library, photo_directory, monkeypatch
):
    original_scandir = os.scandir

    def scan_without_inodes(path):
        return closing(WindowsDirEntry(entry) for entry in original_scandir(path))

    monkeypatch.setattr(os, "scandir", scan_without_inodes)

    empty_library.index(photo_directory)

    expected = sorted(str(path.stat().st_ino) for path in photo_directory.iterdir())
    assert (
        sorted(inode for (inode,) in fetch_rows(empty_library, "SELECT inode FROM files"))
        == expected
    )


def test_rebuild_succeeds_when_simulated_windows_cannot_delete_mapped_segments(
    writable_library, archive, long_video, monkeypatch
):
    writable_library.index(long_video)
    old_segments = set((writable_library.path / "index").iterdir())
    original_unlink = Path.unlink

    def unlink_unless_mapped(path, **options):
        if path in old_segments:
            raise PermissionError(13, "Access is denied", str(path))
        original_unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_unless_mapped)
        writable_library.index([], rebuild=True)
        assert writable_library.search(archive / "photos/1.jpg")[0].score == 1

    writable_library.index([], rebuild=True)
    assert old_segments
    assert not any(path.exists() for path in old_segments)


def test_closed_library_has_no_open_or_mapped_files(writable_library, long_video):
    # Windows cannot delete such files.
    writable_library.index(long_video)
    writable_library.search(long_video, end=2, verify=False)

    writable_library.close()

    process = psutil.Process()
    paths = [file.path for file in process.open_files()]
    if hasattr(process, "memory_maps"):  # not on macOS
        paths += [mapping.path for mapping in process.memory_maps()]
    assert [path for path in paths if path.startswith(str(writable_library.path))] == []


@pytest.mark.parametrize(
    ("path", "expected"),
    [(r"\\nas\media\library", True), (r"C:\library", False), (r"\\?\C:\library", False)],
)
def test_windows_unc_path_is_detected_as_a_network_path(path, expected):
    assert system.is_on_network(PureWindowsPath(path)) == expected


def test_library_path_may_contain_uri_metacharacters(tmp_path, photo_directory):
    with Library(tmp_path / "100% #1 é&mode=ro") as library:
        assert library.index(photo_directory).added == 3
        assert (library.path / "library.sqlite").stat().st_size > 0


def test_simulated_network_drive_allows_media_and_library_reads_but_no_library_writes(
    network_drive, photo_directory, empty_library
):
    with pytest.raises(LibraryError, match=r"on a network drive.*--library"):
        Library(network_drive / "new").index(photo_directory)
    assert not network_drive.exists()

    remote_media = shutil.copytree(photo_directory, network_drive / "photos")
    assert empty_library.index(remote_media).added == 3
    empty_library.close()

    library_directory = shutil.copytree(empty_library.path, network_drive / "finished")
    initial_paths = sorted(library_directory.rglob("*"))
    with Library(library_directory) as remote_library:
        assert remote_library.search(photo_directory / "1.jpg")[0].path == remote_media / "1.jpg"
        assert sorted(library_directory.rglob("*")) == initial_paths
        with pytest.raises(LibraryError, match="on a network drive"):
            remote_library.keep(remote_media / "1.jpg")


def test_library_on_a_simulated_network_drive_is_not_read_during_a_write(network_drive, library):
    library.close()
    library_directory = shutil.copytree(library.path, network_drive / "library")
    database_path = library_directory / "library.sqlite"

    with closing(sqlite3.connect(database_path, autocommit=True)) as other_writer:
        other_writer.execute("DELETE FROM files")
        with pytest.raises(LibraryError, match="on a network drive"):
            Library(library_directory).info()


@pytest.mark.parametrize(
    "stat_fields",
    [{"st_file_attributes": FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS}, {"st_flags": stat.SF_DATALESS}],
    ids=["windows", "macos"],
)
def test_type_detection_does_not_open_a_simulated_cloud_placeholder(
    tmp_path, stat_fields, monkeypatch
):
    path = save_image(tmp_path / "unknown", generate_image(1), format="JPEG")
    assert is_media_file(path)

    monkeypatch.setattr(Path, "stat", lambda _: SimpleNamespace(**stat_fields))
    assert not is_media_file(path)


@pytest.mark.parametrize(
    ("cgroup_files", "expected_count"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_core_count_respects_a_simulated_cgroup_quota(
    tmp_path, monkeypatch, cgroup_files, expected_count
):
    (tmp_path / "cpu").mkdir()
    for name, text in cgroup_files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "get_cpu_quota", system.get_cpu_quota.__wrapped__)  # uncached

    assert threads.count_usable_cores() == expected_count


def test_search_creates_no_files_on_a_simulated_full_disk(writable_library, archive, monkeypatch):
    writable_library.close()
    initial_paths = sorted(writable_library.path.rglob("*"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))

    assert writable_library.search(archive / "photos/1.jpg")[0].score == 1
    assert sorted(writable_library.path.rglob("*")) == initial_paths


def test_statements_use_no_keywords_newer_than_sqlite_3_34(
    empty_library, photo_directory, monkeypatch
):
    statements = []
    original_connect = sqlite3.connect

    def connect_with_tracing(*args, **kwargs):
        connection = original_connect(*args, **kwargs)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(database.sqlite3, "connect", connect_with_tracing)

    empty_library.index(photo_directory)
    empty_library.keep(photo_directory / "1.jpg")

    assert statements
    for keyword in ("RETURNING", "MATERIALIZED", "DROP COLUMN", "STRICT", "->>"):
        assert [statement for statement in statements if keyword in statement] == []


def test_output_preserves_unicode_spaces_and_csv_is_utf8_under_a_simulated_code_page(
    run_cli, photo_directory
):
    first_path = save_image(photo_directory / UNICODE_FILE_NAME, generate_image(7))
    second_path = save_image(photo_directory / f"2 {UNICODE_FILE_NAME}", generate_image(7))
    cp1252_environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    arguments = "duplicates", "--in", photo_directory

    csv_text = run_cli(*arguments, "--csv", env=cp1252_environment).stdout

    cells = {cell for row in csv.reader(io.StringIO(csv_text)) for cell in row}
    assert {str(first_path), str(second_path)} <= cells
    assert UNICODE_FILE_NAME in run_cli(*arguments).stdout
    assert "Screenshot" in run_cli(*arguments, env=cp1252_environment, encoding="cp1252").stdout


def test_brackets_are_not_expanded_as_a_glob_on_simulated_windows(tmp_path, monkeypatch):
    save_image(tmp_path / "Trip [2020]/a.jpg", generate_image(1))
    save_image(tmp_path / "Trip 2/b.jpg", generate_image(2))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["resight", "index", "Trip [2020]"])
    windows_os_module = SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr("typer.core.os", windows_os_module)

    with pytest.raises(SystemExit, match="0"):
        run_cli()

    with Library() as library:
        assert [file.path.name for file in library.files().files] == ["a.jpg"]


def test_onnx_runtime_telemetry_is_disabled_on_import():
    # On Windows, the environment variable alone does not disable it.
    pytest.importorskip("onnxruntime")
    script = """
import onnxruntime
onnxruntime.disable_telemetry_events = lambda: print("off")
import resight.networks.onnxruntime_backend
"""
    assert run_python(script) == "off\n"


def test_simulated_intel_mac_searches_without_onnx_runtime_and_reports_unsupported_raw(
    run_cli, photo_directory, tmp_path
):
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text(
        "import sys; sys.modules.update(onnxruntime=None, rawpy=None)"
    )
    mac_environment = os.environ | {"PYTHONPATH": str(site_directory)}
    (photo_directory / "a.cr2").write_bytes(b"II*\0\x10\0\0\0CR\2\0")
    assert (
        "no build for this machine" in run_cli("index", photo_directory, env=mac_environment).stderr
    )

    query = save_image(tmp_path / "crop.png", generate_image(1)[30:, 40:])
    default_match = run_cli("search", query, "--json").json[0]["matches"][0]
    mac_match = run_cli("search", query, "--json", env=mac_environment).json[0]["matches"][0]
    assert default_match["verdict"] == mac_match["verdict"] == "copy"
    assert mac_match["path"] == str(photo_directory / "1.jpg")


def test_simulated_mac_does_not_import_torch_together_with_faiss(library, archive):
    script = """
import sys, types, resight
from resight.features import registry
registry.sys = types.SimpleNamespace(platform="darwin")
resight.Library(sys.argv[1], device="mps").search(sys.argv[2])
print("faiss" in sys.modules, "torch" in sys.modules)
"""
    assert run_python(script, library.path, archive / "photos/1.jpg") == "True False\n"


def test_every_imported_package_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra in ("export", "gpu", "ray"):
        requirements += project["optional-dependencies"][extra]
    declared = {canonicalize_name(Requirement(requirement).name) for requirement in requirements}

    imported = set()
    for source_path in (ROOT / "src/resight").rglob("*.py"):
        imported.update(iter_imported_packages(source_path))
    third_party = imported - sys.stdlib_module_names - {"resight", "opentimelineio"}

    distributions_by_package = packages_distributions()
    undeclared = set()
    for package in third_party:
        # A dependency of another platform is not installed, so match it by its import name.
        distributions = distributions_by_package.get(package, [package])
        if declared.isdisjoint(map(canonicalize_name, distributions)):
            undeclared.add(package)
    assert third_party
    assert undeclared == set()


def test_main_commands_support_non_ascii_paths(run_cli, start_server, long_video, tmp_path):
    directory = tmp_path / "Фото [2020] 東京"
    library_path = tmp_path / "bücherei"
    library_option = "--library", library_path
    image = save_image(directory / UNICODE_FILE_NAME, generate_image(1))
    duplicate = shutil.copyfile(image, directory / "ζωή, a second copy of the first picture.png")
    video = shutil.copyfile(long_video, directory / "фильм.mp4")
    assert run_cli("index", directory, *library_option).stdout == "3 files added\n"

    render_frame = make_frame_renderer(7, shot_seconds=30, size=(96, 54))
    query = save_video(tmp_path / "é.mp4", lambda time: render_frame(time + 100), 4)
    [output] = run_cli("search", query, *library_option, "--json").json
    best_match = output["matches"][0]
    assert (best_match["path"], best_match["verdict"]) == (str(video), "copy")
    assert run_cli("compare", query, video, "--json").json[0]["verdict"] == "copy"

    csv_text = run_cli("duplicates", *library_option, "--csv").stdout
    assert str(image) in csv_text
    assert str(duplicate) in csv_text
    run_cli("clean", *library_option, "--to", "övrigt", "--yes")
    assert image.exists() != duplicate.exists()
    assert len(list(tmp_path.glob("övrigt/**/*.png"))) == 1

    with create_client(start_server(Library(library_path))) as client:

        def fetch_best_path():
            response = client.post("/api/search?verify=false", files={"file": query.read_bytes()})
            return response.raise_for_status().json()["matches"][0]["path"]

        assert fetch_best_path() == str(video)  # the server has now mapped the index segments
        save_image(directory / "новое.jpg", generate_image(2))
        with ThreadPoolExecutor() as executor:
            rebuild = executor.submit(run_cli, "index", directory, *library_option, "--rebuild")
            while not rebuild.done():
                assert fetch_best_path() == str(video)
        assert rebuild.result().stdout.startswith("1 file added")
        assert client.get("/api/files").json()["total"] == 3
