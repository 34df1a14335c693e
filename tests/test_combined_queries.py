"""Queries that are not one file: vectors and several examples. `embed` of a video."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from http_client import create_client
from synthetic import generate_image, make_frame_renderer

from resight import Library, MediaError, Shards, UsageError
from resight.records import to_json_value
from resight.store.database import Database
from resight.store.video_index import switch_encoder
from resight.temporal.encoder import TemporalEncoder


def get_names(matches):
    return [match.path.name for match in matches]


def install_encoder(library, kind):
    """Give `library` a temporal encoder with random weights, whose outputs differ from frames."""
    rng = np.random.default_rng(0)
    shapes = {"start.weight": (768, 768), "start.bias": (768,)}
    if kind == "netvlad":
        shapes |= {"assign.weight": (2, 768), "assign.bias": (2,), "centres": (2, 768)}
    weights = {
        name: rng.normal(0, 0.01 if "start.w" not in name else 1, shape)
        for name, shape in shapes.items()
    }
    encoder = TemporalEncoder(
        kind, {name: array.astype(np.float32) for name, array in weights.items()}
    )
    with closing(Database(library.path)) as database, database.open_writer():
        switch_encoder(database, encoder.to_bytes())


@pytest.mark.parametrize(
    ("kind", "dimensions"), [("mean", 768), ("linear", 768), ("netvlad", 1536)]
)
def test_the_vector_of_a_video_is_the_stored_one_and_finds_it(
    writable_library, archive, kind, dimensions
):
    if kind != "mean":
        install_encoder(writable_library, kind)
    path = archive / "films/2.mp4"

    vectors = writable_library.embed([path])
    matches = writable_library.search(vectors, top=3)

    assert vectors.shape == (1, dimensions)
    assert np.linalg.norm(vectors) == pytest.approx(1, abs=1e-4)
    [database_path] = writable_library.path.glob("*.sqlite")
    with closing(sqlite3.connect(database_path)) as connection:
        rows = connection.execute("SELECT vector FROM videos").fetchall()
    stored_vectors = np.array([np.frombuffer(blob, np.int8) for (blob,) in rows], float)
    cosines = stored_vectors @ vectors[0] / np.linalg.norm(stored_vectors, axis=1)
    assert cosines.max() > 0.995
    assert matches[0].path == path
    assert matches[0].score == pytest.approx(cosines.max() / 2, abs=1e-3)
    assert {match.verdict for match in matches} == {"similar"}
    assert get_names(writable_library.search(vectors, folder=archive / "films/3.mp4")) == ["3.mp4"]


def test_embed_takes_images_and_videos_together_without_a_library(library, archive, tmp_path):
    paths = [archive / "photos/1.jpg", archive / "films/1.mp4"]
    vectors = Library(tmp_path / "absent").embed(paths)
    answers = list(library.search_many(vectors, top=1))
    assert [(answer.query, answer.matches[0].path) for answer in answers] == list(enumerate(paths))


def test_vector_scores_equal_brute_force_cosines(library, archive):
    paths = sorted((archive / "photos").iterdir())
    vectors = library.embed(paths)
    query = vectors[3] + 0.5 * vectors[7]
    cosines = vectors @ query / np.linalg.norm(query)
    order = np.argsort(-cosines)[:5]

    for equivalent_query in (query, query.tolist(), 1e30 * query.astype(float), query[None]):
        matches = library.search(equivalent_query, kind="image", top=5)
        assert [match.path for match in matches] == [paths[index] for index in order]
        assert [2 * match.score for match in matches] == pytest.approx(cosines[order], abs=1e-4)


def test_the_vector_of_a_frame_gives_its_seconds(library):
    match = library.search(library.embed([make_frame_renderer(2)(10)])[0])[0]
    assert match.path.name == "2.mp4"
    assert match.segments[0].match.contains_time(10)
    assert match.segments[0].match.length < 8


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (np.ones(100), "must have 768 dimensions.* got 100"),
        (np.ones((1, 100)), "must have 768 dimensions.* got 100"),
        (np.zeros(768), "other than zero"),
        ([np.nan] + [1.0] * 767, "NaN"),
        ([10**400] * 768, "infinity"),
        ([], "from 1 to 100 examples, got none"),
        ([np.ones(768)] * 101, "from 1 to 100 examples, got more"),
    ],
)
def test_an_invalid_vector_or_example_list_is_refused(library, query, message):
    with pytest.raises(UsageError, match=f"`query` .*{message}"):
        library.search(query)


@pytest.mark.parametrize(
    "options", [{"box": (0, 0, 50, 50)}, {"verdict": "copy"}, {"similarity": "cosine"}]
)
def test_an_option_for_single_files_is_refused(library, options):
    [parameter] = options
    with pytest.raises(UsageError, match=f"`{parameter}` .* one file"):
        library.search(np.ones(768), **options)


def test_several_examples_rank_by_their_mean_similarity(library, archive):
    paths = sorted((archive / "photos").iterdir())
    vectors = library.embed(paths)
    cosines = (vectors @ vectors[[3, 5, 7]].T).mean(axis=1)
    expected_scores = dict(zip(paths, cosines / 2, strict=True))

    matches = library.search([paths[3], paths[5].read_bytes(), vectors[7]], kind="image", top=12)

    assert [match.path for match in matches] == [paths[index] for index in np.argsort(-cosines)]
    assert {match.path: match.score for match in matches} == pytest.approx(
        expected_scores, abs=1e-3
    )
    assert {match.verdict for match in matches} == {"similar"}
    assert "No verified match" not in matches._repr_html_()
    with pytest.raises(MediaError, match=r"absent\.jpg"):
        library.search([archive / "photos/3.jpg", archive / "absent.jpg"])


def test_shards_rank_like_one_library(sharded_media):
    examples = [sharded_media.directory / name for name in ("photos/2.jpg", "films/2-cut.mp4")]
    vectors = sharded_media.full_library.embed(examples)
    with Shards([shard.path for shard in sharded_media.shards]) as shards:
        for query in (examples, vectors):
            matches = shards.search(query, top=6)
            expected_matches = sharded_media.full_library.search(query, top=6)
            assert get_names(matches) == get_names(expected_matches)
            assert [m.segments for m in matches] == [m.segments for m in expected_matches]


def test_combine_gives_one_full_ranking_in_every_format(run_cli, library, archive, tmp_path):
    paths = [archive / "photos/3.jpg", archive / "photos/5.jpg"]
    command = "search", *paths, "--combine", "--library", library.path
    expected_matches = library.search(paths)

    [answer] = run_cli(*command, "--json", "--html", "report.html").json
    csv_rows = list(csv.DictReader(io.StringIO(run_cli(*command, "--csv").stdout)))
    table = run_cli(*command).stdout

    assert answer["matches"] == to_json_value(expected_matches)
    assert answer["examples"] == list(map(str, paths))
    assert {row["query"] for row in csv_rows} == {f"{paths[0]} + {paths[1]}"}
    assert {row["file"] for row in csv_rows} == {str(match.path) for match in expected_matches}
    assert table.count("  similar  ") == 10
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "<h2>3.jpg + 5.jpg</h2>" in report
    assert report.count("data:image/jpeg") == 10
    assert str(archive) not in report


def test_http_combines_files_media_and_vectors(start_server, library, archive):
    paths = [archive / f"photos/{seed}.jpg" for seed in (3, 4, 5)]
    [vector] = library.embed([generate_image(7)])
    [indexed_file] = library.files(name="5.jpg").files
    files = [("file", (path.name, path.read_bytes())) for path in paths[:2]]
    form = {"vector": json.dumps(vector.tolist())}

    with create_client(start_server(library)) as client:
        parameters = {"media": indexed_file.id}
        answer = client.post("/api/search", params=parameters, files=files, data=form).json()
        for invalid_vector in ("[1, 2]", "[]", '["/etc"]', "[NaN]", "{"):
            response = client.post("/api/search", data={"vector": invalid_vector})
            assert response.status_code == 400
            assert "vector" in response.json()["detail"]

    assert answer["matches"] == to_json_value(library.search([*paths, vector]))
    assert answer["examples"] == ["3.jpg", "4.jpg", str(indexed_file.id), 3]
