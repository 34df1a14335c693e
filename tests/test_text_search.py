"""Search by a description, alone or with examples, in Python, on the command line and by HTTP."""

import csv
import html
import io
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from http_client import create_client
from semantic_media import IMAGE_DESCRIPTIONS, draw_shape
from synthetic import save_image
from typer.testing import CliRunner

from resight import Library, Shards, UsageError
from resight.cli import build_app
from resight.records import to_json_value
from resight.store.database import Database
from resight.store.semantic_video_index import SemanticVideoIndex
from resight.store.video_index import switch_encoder
from resight.temporal.encoder import TemporalEncoder


def get_names(matches):
    return [match.path.name for match in matches]


def invoke_search(*arguments, status=0):
    """Run `resight search` in this process, which has the model loaded."""
    result = CliRunner().invoke(build_app(), ["search", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result


def test_a_description_finds_its_image(semantic_library):
    for description in IMAGE_DESCRIPTIONS:
        matches = semantic_library.search(text=f"a {description}")
        assert matches[0].path.stem == description.replace(" ", "-")
        assert [match.verdict for match in matches] == ["similar"] * 5
        assert 0.5 >= matches[0].score > matches[1].score >= 0


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        ("ein roter Kreis", "red-circle.png"),
        ("КРАСНЫЙ КРУГ", "red-circle.png"),
        ("绿色三角形", "green-triangle.png"),
    ],
)
def test_a_description_need_not_be_english(semantic_library, text, expected_name):
    assert get_names(semantic_library.search(text=text, top=1)) == [expected_name]


@pytest.mark.parametrize(
    ("text", "expected_span"), [("a yellow star", (0, 5)), ("a blue circle", (5, 10))]
)
def test_a_video_match_has_the_seconds_of_its_best_shot(semantic_library, text, expected_span):
    [match] = semantic_library.search(text=text, top=1)
    assert match.path.name == "shapes.mp4"
    [segment] = match.segments
    assert segment.match == pytest.approx(expected_span, abs=0.6)


def test_filters_apply_before_the_ranking_is_cut(semantic_library, semantic_media):
    def search_names(**options):
        return get_names(semantic_library.search(text="a yellow star", top=1, **options))

    assert search_names(kind="image") == ["black-star.png"]
    assert search_names(folder=semantic_media / "images/blue-square.png") == ["blue-square.png"]


@pytest.mark.parametrize(
    "text", ["", " \n", "word " * 70, "x" * 1_000_000, "a\0b", "\udc80"], ids=range(6)
)
def test_an_unusable_text_is_refused_briefly(semantic_library, text):
    with pytest.raises(UsageError, match="`text`") as error:
        semantic_library.search(text=text)
    assert len(str(error.value)) < 300


def test_without_semantic_vectors_the_error_gives_the_command(library, semantic_library):
    with Shards([semantic_library.path, library.path]) as shards:
        for searchable in (library, shards):
            with pytest.raises(UsageError, match="resight index --semantic --library") as error:
                searchable.search(text="a red circle")
            assert str(library.path) in str(error.value)


def test_files_without_vectors_are_counted_in_every_output(writable_semantic_library, tmp_path):
    library = writable_semantic_library
    assert library.search(text="a yellow star").unsearched == 0
    [database_path] = library.path.glob("*.sqlite")
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute(
            "DELETE FROM semantic_vectors WHERE content IN "
            "(SELECT content FROM items WHERE kind = 'video')"
        )
    expected_note = "omits 1 file without semantic vectors"
    report_path = tmp_path / "report.html"

    with pytest.warns(UserWarning, match=expected_note) as warnings:
        matches = library.search(text="a yellow star")
    result = invoke_search(
        "--text", "a yellow star", "--library", library.path, "--json", "--html", report_path
    )

    assert warnings[0].filename == __file__
    assert (len(matches), matches.unsearched) == (4, 1)
    assert json.loads(result.stdout)["unsearched"] == 1
    for output in (result.stderr, report_path.read_text("utf-8"), matches._repr_html_()):
        assert expected_note in output


def test_text_stays_text_in_every_output(semantic_library, semantic_media, tmp_path):
    text = '=1+1, "a red circle" <script>/etc/x</script> \x1b[2J {{7*7}}'
    printable_text = text.replace("\x1b", r"\x1b")
    report_path = tmp_path / "report.html"
    arguments = "--text", text, "--library", semantic_library.path

    table = invoke_search(*arguments, "--html", report_path).stdout
    answer = json.loads(invoke_search(*arguments, "--json").stdout)
    csv_rows = list(csv.DictReader(io.StringIO(invoke_search(*arguments, "--csv").stdout)))

    assert table.splitlines()[0] == f"{printable_text}:"
    assert table.count("  similar  ") == 5
    assert answer["query"] == answer["text"] == text
    assert answer["matches"] == to_json_value(semantic_library.search(text=text))
    assert {row["query"] for row in csv_rows} == {f"'{printable_text}"}
    assert len({row["file"] for row in csv_rows}) == 5
    report = report_path.read_text("utf-8")
    assert "<script>" not in report
    assert f"<h2>{printable_text}</h2>" in html.unescape(report)
    assert report.count("data:image/jpeg") == 5
    assert str(semantic_media) not in report


def test_in_adds_semantic_vectors_only_on_request(run_cli, semantic_model, tmp_path):
    for description in ("red circle", "green star"):
        save_image(tmp_path / "shapes" / f"{description}.png", draw_shape(description))
    arguments = "--in", tmp_path / "shapes", "--text", "a green star", "--json"

    assert "resight search --semantic --in" in run_cli("search", *arguments, status=2).stderr
    first_output = invoke_search(*arguments, "--semantic").stdout

    assert json.loads(first_output)["matches"][0]["path"].endswith("green star.png")
    assert invoke_search(*arguments).stdout == first_output


def test_shards_rank_a_text_like_one_library(semantic_library, semantic_media, tmp_path):
    shard_paths = [tmp_path / "images", tmp_path / "videos"]
    for path, removed_name in zip(shard_paths, ("shapes.mp4", "images"), strict=True):
        shutil.copytree(
            semantic_library.path, path, ignore=shutil.ignore_patterns("*-wal", "*-shm")
        )
        with Library(path) as shard:
            shard.remove(semantic_media / removed_name)

    with Shards(shard_paths) as shards:
        matches = shards.search(text="a blue circle")

    expected_matches = semantic_library.search(text="a blue circle")
    assert [(match.path, match.score, match.segments) for match in matches] == [
        (match.path, match.score, match.segments) for match in expected_matches
    ]


def test_http_searches_by_text(start_server, semantic_library, semantic_media):
    example_path = semantic_media / "images/black-star.png"
    files = {"file": ("star.png", example_path.read_bytes())}
    with create_client(start_server(semantic_library)) as client:
        answer = client.post("/api/search", params={"text": "a blue circle", "top": 2}).json()
        combined_answer = client.post("/api/search?text=yellow", files=files).json()
        blank_response = client.post("/api/search?text=%20")
        operation = client.get("/openapi.json").json()["paths"]["/api/search"]["post"]

    assert answer["matches"] == to_json_value(semantic_library.search(text="a blue circle", top=2))
    assert combined_answer["query"] == "star.png + yellow"
    assert combined_answer["matches"] == to_json_value(
        semantic_library.search(example_path, text="yellow")
    )
    assert (blank_response.status_code, "`text`" in blank_response.text) == (400, True)
    assert "text" in [parameter["name"] for parameter in operation["parameters"]]


def test_text_and_an_example_each_decide_one_attribute(semantic_library):
    example = draw_shape("green circle")
    assert get_names(semantic_library.search(example, text="red", top=1)) == ["red-circle.png"]
    assert get_names(semantic_library.search([example], text="blue", top=1)) == ["shapes.mp4"]


def test_several_examples_are_compared_by_meaning(semantic_library):
    examples = [draw_shape("red triangle", offset_x=-50), draw_shape("blue triangle", offset_x=50)]
    matches = semantic_library.search(examples)
    assert matches[0].path.name == "green-triangle.png"
    assert matches != semantic_library.search(examples, semantic=False)


@pytest.mark.parametrize("semantic", [False, True])
def test_the_model_of_a_vector_is_recognised(semantic_library, semantic_media, semantic):
    paths = [semantic_media / "images/blue-square.png", semantic_media / "shapes.mp4"]
    for path, vector in zip(paths, semantic_library.embed(paths, semantic=semantic), strict=True):
        matches = semantic_library.search(vector)
        assert matches == semantic_library.search(vector, semantic=semantic)
        assert matches != semantic_library.search(vector, semantic=not semantic)
        assert (matches[0].path, matches[0].score) == (path, pytest.approx(0.5, abs=0.01))


def test_the_vector_of_a_trained_encoder_is_recognised(writable_semantic_library, semantic_media):
    library, path = writable_semantic_library, semantic_media / "shapes.mp4"
    [untrained_vector] = library.embed([path], semantic=True)
    matrix = np.random.default_rng(0).standard_normal((768, 768), np.float32)
    encoder = TemporalEncoder("linear", {"start.weight": matrix, "start.bias": matrix[0] * 0})
    with closing(Database(library.path)) as database, database.open_writer():
        switch_encoder(database, encoder.to_bytes(), SemanticVideoIndex)

    [vector] = library.embed([path], semantic=True)
    [match] = library.search(vector, top=1)

    assert vector @ untrained_vector < 0.3
    assert (match.path, match.score) == (path, pytest.approx(0.5, abs=0.01))


def test_semantic_vectors_cannot_be_demanded_of_a_library_without_them(library, archive):
    for function in (library.search, library.embed):
        with pytest.raises(UsageError, match="resight index --semantic"):
            function(archive / "photos/1.jpg", semantic=True)
