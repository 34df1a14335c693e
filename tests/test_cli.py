"""The command line's basic commands and errors, and its parsing of times and dates."""

import os
import shutil
import subprocess
import sys
from datetime import date

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from synthetic import generate_image, save_image

from resight import UsageError
from resight.networks.weights import MOBILENET
from resight.text import format_time, parse_date_range, parse_time

pytestmark = pytest.mark.usefixtures("single_core")


def test_search_in_directory_indexes_it_without_writing_to_it(run_cli, archive, tmp_path):
    initial_paths = sorted(archive.rglob("*"))
    query = archive / "films/3.mp4"

    result = run_cli("search", query, "--in", archive, "--from", "0:03", "--to", "9", "--json")

    [output] = result.json
    best_match = output["matches"][0]
    assert output["query"] == str(query)
    assert (best_match["path"], best_match["kind"]) == (str(query), "video")
    span = pytest.approx([3, 9], abs=0.5)
    timing = {"query": span, "match": span, "speed": 1, "reversed": False}
    assert best_match["segments"] == [timing | {"changes": [], "overlay": None, "transform": None}]
    assert "15/15 files" in result.stderr
    assert sorted(archive.rglob("*")) == initial_paths
    assert list(tmp_path.iterdir()) == []


def test_index_info_search_and_remove_use_the_default_library(run_cli, tmp_path):
    save_image(tmp_path / "media" / "a\x1b[2J[red].jpg", generate_image(1))
    (tmp_path / "media" / "bad.jpg").write_text("?")

    result = run_cli("index", "media")
    assert result.stdout == "1 file added, 1 skipped\n"
    assert "media/bad.jpg: not an image or a video" in result.stderr
    assert run_cli("info", "--json").json[0]["images"] == 1

    query = save_image(tmp_path / "q.png", generate_image(1))
    assert r"media/a\x1b[2J[red].jpg" in run_cli("search", query).stdout

    assert run_cli("remove", "media").stdout == "2 files removed from the library\n"
    assert run_cli("search", "q.png", "--json").json[0]["matches"] == []


def test_failed_query_in_a_batch_has_its_own_json_line(run_cli, library, archive):
    queries = "no.jpg", archive / "photos/1.jpg"

    result = run_cli("search", *queries, "--library", library.path, "--json")

    assert [len(output["matches"]) for output in result.json] == [0, 10]
    assert result.json[0]["error"] == "No such file or directory"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["info"], 1, "No library at"),
        (["serve"], 1, "resight serve DIR"),
        (["index", "nowhere"], 2, "no such file or directory"),
        (["index", ".", "--recipe", "best"], 2, "no recipe 'best'"),
        (["search", "q.jpg", "--from", "soon"], 2, "not a time"),
        (["search", "q.jpg", "--in", ".", "--library", "x"], 2, "mutually exclusive"),
    ],
)
def test_invalid_command_prints_an_error_and_creates_no_files(
    run_cli, tmp_path, arguments, status, message
):
    assert message in run_cli(*arguments, status=status).stderr
    assert list(tmp_path.iterdir()) == []


def test_weights_load_from_a_directory_when_offline(run_cli, archive, tmp_path):
    downloaded_weights = hf_hub_download(
        MOBILENET.repository, "model.safetensors", revision=MOBILENET.revision
    )
    environment = os.environ | {
        "RESIGHT_CACHE": str(tmp_path / "cache"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
    }
    arguments = ["index", archive / "photos/1.jpg"]
    assert "Could not download" in run_cli(*arguments, env=environment, status=1).stderr

    arguments += ["--weights", "weights"]
    local_weights = tmp_path / "weights/model.safetensors"
    local_weights.parent.mkdir()
    local_weights.write_bytes(b"cut off")
    assert "SHA-256" in run_cli(*arguments, env=environment, status=1).stderr

    shutil.copyfile(downloaded_weights, local_weights)
    assert run_cli(*arguments, env=environment).stdout == "1 file added\n"


def test_large_dependencies_are_imported_lazily(library, archive):
    script = f"""
import sys, resight.cli
library = resight.Library({str(library.path)!r})
library.index({str(archive)!r})
assert not {{"numpy", "rich", "faiss"}} & set(sys.modules)
library.search({str(archive / "photos/1.jpg")!r})
assert not {{"torch", "av", "onnx", "huggingface_hub"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "text",
    ["75.5", " 75,5 ", "1:15.5", "00:01:15,500", "1m15.5s", "1 min 15.5 sec", "75.5S", "7.55E+01"],
)
def test_parse_time_accepts_common_notations(text):
    assert parse_time(text) == 75.5


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1\N{NO-BREAK SPACE}200,5"])
def test_parse_time_accepts_thousands_separators(text):
    assert parse_time(text) == 1200.5


def test_parse_date_range_expands_a_year_or_month():
    assert parse_date_range("2024-2") == (date(2024, 2, 1), date(2024, 2, 29))
    assert parse_date_range("2024") == (date(2024, 1, 1), date(2024, 12, 31))
    with pytest.raises(UsageError, match="year first"):
        parse_date_range("01/02/2024")


@pytest.mark.parametrize("text", ["", "-1", "1:75", "1,500", "1 15", "nan", "1:2:3:4"])
def test_parse_time_rejects_invalid_or_ambiguous_text(text):
    with pytest.raises(UsageError):
        parse_time(text)


@given(st.floats(0, 1e5))
def test_parse_time_inverts_format_time(seconds):
    assert parse_time(format_time(seconds)) == pytest.approx(seconds, abs=0.0501)
