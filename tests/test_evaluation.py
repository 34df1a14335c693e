"""Tests of the retrieval metrics, the scoring rules of each benchmark, and `evaluate`."""

import json
import os
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from resight import Library, Segment, Span, UsageError, evaluate
from resight.evaluation.benchmark import RetrievedFile, compute_average_precision
from resight.evaluation.copy_detection import (
    Prediction,
    compute_pair_micro_ap,
    compute_segment_micro_ap,
)
from resight.evaluation.runner import BENCHMARK_LOADERS

pytestmark = pytest.mark.usefixtures("single_core")


def score_ranking(benchmark_name, truth_path, ranking, media_paths=()):
    """Return the benchmark's scores when every query retrieves `ranking`.

    `ranking` holds file names; a string stands for one name per character. Every file that the
    ground truth names is present, except the one named "missing".
    """
    benchmark = BENCHMARK_LOADERS[benchmark_name](truth_path, list(media_paths))
    retrieved_files = [RetrievedFile(name, 1 / rank) for rank, name in enumerate(ranking, 1)]
    present_names = benchmark.names - {"missing"}
    scores, _ = benchmark.score_search(lambda query, box: retrieved_files, present_names)
    return scores


def write_files(directory, texts_by_name):
    for name, text in texts_by_name.items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


@pytest.mark.parametrize(
    ("ranking", "relevant", "expected_trapezoid", "expected_plain"),
    [("nP", "P", 0.25, 0.5), ("jPknQ", "PQ", 19 / 24, 5 / 6), ("Pn", "PQ", 0.5, 0.5)],
)
def test_average_precision_matches_worked_examples(
    ranking, relevant, expected_trapezoid, expected_plain
):
    ignored = "jk"

    trapezoid_precision = compute_average_precision(ranking, relevant, ignored, "trapezoid")
    plain_precision = compute_average_precision(ranking, relevant, ignored)

    assert trapezoid_precision == pytest.approx(expected_trapezoid)
    assert plain_precision == pytest.approx(expected_plain)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4)), min_size=1))
def test_pair_micro_ap_matches_scikit_learn_on_tied_scores(labelled_scores):
    # The metric is undefined without a positive pair.
    labels, scores = zip(*labelled_scores, (True, 2), strict=True)
    scores_by_pair = {("q", index): score for index, score in enumerate(scores)}
    true_pairs = {("q", index) for index, label in enumerate(labels) if label}

    micro_ap = compute_pair_micro_ap(scores_by_pair, true_pairs)

    assert micro_ap == pytest.approx(average_precision_score(labels, scores))


def test_segment_micro_ap_matches_worked_example():
    predictions = [
        Prediction(0.9, ("q", "r"), Segment(Span(0, 5), Span(20, 25))),  # precision 1, recall 1/2
        Prediction(0.8, ("q", "other"), Segment(Span(0, 10), Span(0, 10))),
        Prediction(0.7, ("q", "r"), Segment(Span(5, 10), Span(25, 30))),  # precision 1/2, recall 1
    ]
    true_segments = {("q", "r"): [Segment(Span(0, 10), Span(20, 30))]}

    assert compute_segment_micro_ap(predictions, true_segments) == pytest.approx(0.75)


def test_oxford_ignores_junk_and_uses_trapezoid_rule(tmp_path):
    truth_files = {
        "a_query.txt": "oxc1_q 1 2 30 40\n",
        "a_good.txt": "q\r\nP\r\n",
        "a_ok.txt": "",
        "a_junk.txt": "j\n",
    }
    write_files(tmp_path, truth_files)

    assert score_ranking("oxford", tmp_path, "jqnP") == {"mAP": pytest.approx(19 / 24)}


def test_revisited_scores_each_difficulty(tmp_path):
    entry = {"bbx": np.array([0.0, 0, 9, 9]), "easy": [0], "hard": np.array([1]), "junk": [2]}
    truth = {"imlist": list("ehjn"), "qimlist": ["q", "r"], "gnd": [entry, entry | {"hard": []}]}
    (tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps(truth, protocol=2))

    expected = {"Easy": (0.25 + 1 / 6) / 2, "Medium": (19 / 24 + 1 / 6) / 2, "Hard": 1}
    assert score_ranking("revisited", tmp_path, "jhne") == pytest.approx(expected)


def test_ground_truth_pickle_cannot_execute_code(tmp_path):
    marker_directory = tmp_path / "executed"

    class MkdirPayload:
        def __reduce__(self):
            return os.mkdir, (str(marker_directory),)

    (tmp_path / "gnd_x.pkl").write_bytes(pickle.dumps(MkdirPayload()))

    with pytest.raises(UsageError, match="mkdir"):
        score_ranking("revisited", tmp_path, "")
    assert not marker_directory.exists()


def test_ground_truth_pickle_cannot_create_array_of_pointers(tmp_path):
    class ObjectArrayPayload:
        def __reduce__(self):
            return np.ndarray, ((1,), np.dtype(object), b"\x41" * 8)

    (tmp_path / "gnd_x.pkl").write_bytes(pickle.dumps({"imlist": ObjectArrayPayload()}))

    with pytest.raises(UsageError, match="array of type"):
        score_ranking("revisited", tmp_path, "")


def test_holidays_and_ukbench_derive_ground_truth_from_file_names(tmp_path):
    holidays_names = ["100000", "100100", "100001"]
    holidays_paths = [tmp_path / f"{name}.jpg" for name in holidays_names]
    assert score_ranking("holidays", tmp_path, holidays_names, holidays_paths) == {"mAP": 0.25}

    ukbench_names = [f"ukbench{index:05}" for index in (0, 1, 2, 4, 3)]
    ukbench_paths = [tmp_path / f"{name}.jpg" for name in ukbench_names]
    expected = {"Top-4 count": (4 * 3 + 1) / 5}
    assert score_ranking("ukbench", tmp_path, ukbench_names, ukbench_paths) == expected


def test_fivr_scores_each_task_without_missing_videos(tmp_path):
    annotation = {"q": {"ND": ["-a", "missing"], "IS": ["b"]}}
    write_files(tmp_path, {"annotation.json": json.dumps(annotation)})

    expected = {"DSVR": 0.5, "CSVR": 0.5, "ISVR": 1}
    assert score_ranking("fivr", tmp_path, ["q", "b", "-a"]) == expected


def test_cc_web_video_scores_query_set_and_whole_collection(tmp_path):
    video_rows = [
        f"{video_id}\t1\tYouTube\t{name}.flv\thttp://x\n"
        for video_id, name in enumerate("qPnmo", 1)
    ]
    truth_files = {
        "Video_List.txt": "".join(video_rows),
        "Seed.txt": "1\t1\n",
        "GT/GT1.rst": "1\tE\n2\tS\n3\tx\n4\t-1\n",
    }
    write_files(tmp_path, truth_files)

    expected = {"Own set": 5 / 6, "Whole collection": 0.75}
    assert score_ranking("cc-web-video", tmp_path, "qmonP") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("seed_text", "message"),
    [("n/a\t1\n", "line 1: 'n/a' is not a whole"), ("", "no row begins")],
)
def test_cc_web_video_rejects_malformed_seed_file(tmp_path, seed_text, message):
    truth_files = {
        "Video_List.txt": "1.0\t1\tYouTube\tq.flv\n",
        "GT1.rst": "1\tE\n",
        "Seed.txt": seed_text,
    }
    write_files(tmp_path, truth_files)
    with pytest.raises(UsageError, match=message):
        score_ranking("cc-web-video", tmp_path, "q")

    # A header, asterisks and scientific notation are valid.
    write_files(tmp_path, {"Seed.txt": "Query\tSeed\n*1*\t1.00E+00\n"})
    assert score_ranking("cc-web-video", tmp_path, "q")["Own set"] == 1


def test_evve_averages_over_queries_and_over_events(tmp_path):
    truth_files = {
        "storm.dat": "q 1 query\nP 1 database\nj 0 database\nn -1 database\n",
        "fire.dat": "r 1 query\ns 1 query\nj 1 database\n",
    }
    write_files(tmp_path, truth_files)

    expected = {"Overall": 0.75, "Mean over events": 0.625, "fire": 1, "storm": 0.25}
    assert score_ranking("evve", tmp_path, "jnP") == expected


def test_classes_counts_only_other_sources_as_relevant(tmp_path):
    paths = [tmp_path / name for name in ("run/a/1.mp4", "run/a/2.mp4", "sit/c.mp4", "run/b.mp4")]
    ranking = [str(path) for path in paths]

    # The class "sit" has one source, and therefore no relevant file.
    expected = (0.5 + 0.5 + 1) / 3
    assert score_ranking("classes", tmp_path, ranking, paths)["run"] == expected


@pytest.fixture(scope="module")
def holidays_directory(tmp_path_factory):
    """Create four Holidays queries, each with a crop. The last crop is of an unrelated image."""
    directory = tmp_path_factory.mktemp("scenes")
    for index, crop_seed in enumerate((0, 1, 2, 4)):
        save_image(directory / f"10{index}000.jpg", generate_image(index))
        save_image(directory / f"10{index}001.jpg", generate_image(crop_seed)[40:, 60:])
    return directory


@pytest.mark.parametrize("recipe", ["fast", "vlad-128"])
def test_unverified_score_matches_ranking_of_embedded_vectors(holidays_directory, tmp_path, recipe):
    with Library(tmp_path, recipe=recipe) as library:
        vectors = library.embed(sorted(holidays_directory.iterdir()))
    assert vectors.shape[1] == (128 if recipe == "vlad-128" else 768)

    evaluation = evaluate("holidays", holidays_directory, recipe=recipe, verify=False)

    query_results = sorted(evaluation.results, key=lambda result: result.query)
    for group_index, query_result in enumerate(query_results):
        query_index = 2 * group_index
        ranking = np.argsort(-vectors @ vectors[query_index]).tolist()
        expected = compute_average_precision(ranking, {query_index + 1}, {query_index}, "trapezoid")
        assert query_result.score == pytest.approx(expected)
    assert 0.75 < evaluation.scores["mAP"] < 1


def test_search_rankings_hold_every_file_unless_depth_is_given(tmp_path):
    query_path = tmp_path / "100000.jpg"
    save_image(query_path, generate_image(0, 160, 120))
    save_image(tmp_path / "100001.jpg", generate_image(1, 160, 120))
    copy_count = 1050
    for index in range(copy_count):
        (tmp_path / f"2{index:04}1.jpg").hardlink_to(query_path)

    [result] = evaluate("holidays", tmp_path).results
    [truncated_result] = evaluate("holidays", tmp_path, depth=1000).results

    assert result.score == pytest.approx(0.5 / (copy_count + 1))
    assert truncated_result.score == 0


def test_tiles_retrieve_collage_that_global_vector_misses(tmp_path):
    images = [generate_image(seed, 213, 160) for seed in range(10)]
    collage = np.vstack([np.hstack(images[start : start + 3]) for start in (0, 3, 6)])
    distractor = np.hstack([images[0][:, :80], images[9][:, 80:]])
    save_image(tmp_path / "100000.jpg", images[0])
    save_image(tmp_path / "100001.jpg", collage)
    save_image(tmp_path / "100101.jpg", distractor)
    run_evaluation = partial(evaluate, "holidays", tmp_path, recipe="vlad", verify=False)

    global_score = run_evaluation().scores["mAP"]
    tile_score = run_evaluation(tiles=True, adapt=True).scores["mAP"]

    assert global_score < tile_score == 1
    with pytest.raises(UsageError, match="--no-verify"):
        run_evaluation(tiles=True, verify=True)


def test_vsc_scores_pairs_and_segments_end_to_end(tmp_path):
    for seed in (1, 2):
        save_video(tmp_path / f"refs/R{seed}.mp4", make_frame_renderer(seed), 9)
    save_video(tmp_path / "queries/Q1.mp4", lambda time: make_frame_renderer(2)(time + 3), 4)
    save_video(tmp_path / "queries/Q2.mp4", make_frame_renderer(3), 2)
    truth_path = tmp_path / "gt.csv"
    truth_path.write_text(
        "ref_id;query_id;ref_start;ref_end;query_start;query_end\nR2;Q1;3,0;7;0;4\n"
    )

    evaluation = evaluate("vsc", tmp_path, truth=truth_path)

    assert evaluation.queries == 2
    assert evaluation.scores == pytest.approx({"Pair micro-AP": 1, "Segment micro-AP": 1}, abs=0.1)


def test_evaluate_command_scores_csv_and_lists_missing_files(run_cli, tmp_path, archive):
    save_image(tmp_path / "set/a.jpg", generate_image(70))
    save_image(tmp_path / "set/b.jpg", generate_image(70)[40:])
    (tmp_path / "truth.csv").write_text("match,,query\nb.jpg,,a.jpg\nlost.jpg,,a.jpg\n")

    process = run_cli(
        "evaluate", "csv", "set", "--truth", "truth.csv", "--distractors", archive, "--json"
    )

    [evaluation] = process.json
    query_results = evaluation.pop("results")
    assert [result["score"] for result in query_results] == [0.5]
    assert evaluation == {"scores": {"mAP": 0.5}, "queries": 1, "missing": ["lost.jpg"]}
    assert "1 file missing" in process.stderr
