"""Tests of ranking, training and evaluation in a library with semantic vectors.

Most tests replace the model's vectors by synthetic ones, in which the events are known. The pixels
of the files are unrelated, so only the semantic vectors can explain a ranking.
"""

import shutil
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import scipy.linalg
from semantic_media import draw_shape
from synthetic import generate_image, make_frame_renderer, save_video

from resight import Library, Shards, Training, UsageError, evaluate
from resight.features import semantic_frames
from resight.features.semantic import SEMANTIC_DIMENSIONS
from resight.numerics.arrays import l2_normalise, pack_vectors
from resight.retrieval.semantic_ranking import SemanticRanker
from resight.store.catalogue import Catalogue
from resight.store.database import Database
from resight.store.file_queries import SearchScope
from resight.store.frames import FrameTable
from resight.store.index_maintenance import update_indexes
from resight.store.semantic_vectors import enable_semantic_vectors, insert_semantic_vectors
from resight.temporal import reranking
from resight.training.sources import ExampleBuilder

pytestmark = pytest.mark.usefixtures("single_core")

EVENT_COUNT = 4
CLIPS_PER_EVENT = 6
QUERY_NAME = "0/0.mp4"
LINEAR_SETTINGS = Training("linear", steps=2, batch=8)
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(SEMANTIC_DIMENSIONS, 64)))[0].T


def create_event_vector(path, time, nuisance_gain=0.0):
    """Return a vector with a common offset, the event of `path`, and noise.

    A nuisance direction is shared by the clips of the same name in all events.
    """
    event_index, clip_index = int(path.parent.name), int(path.stem)
    noise = np.random.default_rng([event_index, clip_index]).normal(0, 0.02, SEMANTIC_DIMENSIONS)
    nuisance = nuisance_gain * BASIS[20 + clip_index % 2]
    return 2 * BASIS[0] + BASIS[1 + event_index] + nuisance + noise


def store_semantic_vectors(library, create_vector, update=True):
    """Give every frame `create_vector(path, time)`, unless that is None."""
    with closing(Database(library.path)) as database, database.open_writer():
        enable_semantic_vectors(database)
        for file in Catalogue(database).list_indexed_files():
            for frame_id, time in FrameTable(database).get_frame_times(file.content_id):
                if (vector := create_vector(file.path, time)) is not None:
                    insert_semantic_vectors(database, [(frame_id, *pack_vectors(vector[None]))])
        if update:
            update_indexes(database)


def list_events(matches):
    return [int(match.path.parent.name) for match in matches]


def list_scores(matches):
    return [(match.path, round(match.score, 3)) for match in matches]


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """Create `EVENT/CLIP.mp4` of unrelated pixels, and index it into a sibling `library`."""
    directory = tmp_path_factory.mktemp("semantic-events") / "media"
    for event_index, clip_index in np.ndindex(EVENT_COUNT, CLIPS_PER_EVENT):
        render_frame = make_frame_renderer(100 + 10 * event_index + clip_index)
        save_video(directory / f"{event_index}/{clip_index}.mp4", render_frame, 1, fps=2)
    with Library(directory.parent / "library") as library:
        library.index(directory)
    return directory


@pytest.fixture
def base_library(media, tmp_path):
    with Library(shutil.copytree(media.parent / "library", tmp_path / "events")) as library:
        yield library


@pytest.fixture
def events_library(base_library):
    store_semantic_vectors(base_library, create_event_vector)
    return base_library


@pytest.fixture
def embedded_counts(monkeypatch):
    """Return a list of the number of images in each call of the model for a query."""
    counts = []

    def embed_images(images, device):
        counts.append(len(images))
        return original_function(images, device)

    original_function = semantic_frames.embed_images
    monkeypatch.setattr(semantic_frames, "embed_images", embed_images)
    return counts


def test_background_matches_inverse_square_root_of_regularised_covariance():
    sample = l2_normalise(np.random.default_rng(0).normal(0.3, 1, (200, 24)) * np.arange(24))
    centred = sample - sample.sum(axis=0) / (200 + reranking.MEAN_PRIOR_COUNT)
    variances = np.diag(centred.T @ centred)
    centred /= np.sqrt(variances + variances.mean() * reranking.SCALE_PRIOR_COUNT / 200)
    centred = l2_normalise(centred)
    covariance = centred.T @ centred / reranking.BACKGROUND_SAMPLE_SIZE
    matrix = np.linalg.inv(
        scipy.linalg.sqrtm(np.eye(24) + covariance / reranking.WHITENING_VARIANCE)
    )

    background = reranking.Background.fit(sample, whiten=True)

    expected = l2_normalise(centred @ matrix)
    assert background.transform_vectors(sample) == pytest.approx(expected, abs=1e-5)
    assert not np.allclose(expected, centred, atol=0.01)


def test_expansion_joins_the_ends_of_a_chain_and_ignores_rows_after_the_pool():
    angles = np.radians([0, 30, 60, 90])
    chain = np.outer(np.cos(angles), BASIS[0]) + np.outer(np.sin(angles), BASIS[1])
    vectors = np.vstack([chain, BASIS[2], chain[0]])

    expanded = reranking.expand_neighbours(vectors, pool_size=5)

    assert expanded[0] @ expanded[3] > 0.5
    assert expanded[0] @ expanded[4] == pytest.approx(0, abs=1e-6)
    assert expanded[:5] == pytest.approx(reranking.expand_neighbours(vectors[:5], 5))


def test_stored_vectors_rank_the_event_and_leave_the_copy_unchanged(
    base_library, media, embedded_counts
):
    base_matches = base_library.search(media / QUERY_NAME, top=24)
    store_semantic_vectors(base_library, create_event_vector)

    matches = base_library.search(media / QUERY_NAME, top=24)

    # Some of the synthetic pictures are `related` by chance, which ranks above `similar`.
    events, base_events = (
        list_events(match for match in ranking if match.verdict == "similar")
        for ranking in (matches, base_matches)
    )
    count = events.count(0)
    assert count >= 3 and events[:count] == [0] * count != base_events[:count]
    assert {(match.path, match.verdict) for match in matches} == {
        (match.path, match.verdict) for match in base_matches
    }
    assert matches[0] == base_matches[0] and matches[0].verdict == "copy"
    assert [match.score for match in matches] == sorted(match.score for match in matches)[::-1]
    assert embedded_counts == []


@pytest.mark.parametrize("similarity", [None, "cosine", "chamfer", "symmetric"])
def test_unrelated_events_score_near_zero(events_library, media, similarity):
    matches = events_library.search(media / QUERY_NAME, top=24, similarity=similarity, verify=False)

    assert list_events(matches[:CLIPS_PER_EVENT]) == [0] * CLIPS_PER_EVENT
    assert matches[CLIPS_PER_EVENT - 1].score > 0.5 > 0.1 > matches[CLIPS_PER_EVENT].score


def test_shortlist_finds_the_event_within_a_scope_and_past_vanished_files(
    events_library, media, monkeypatch
):
    monkeypatch.setattr("resight.retrieval.semantic_ranking.SHORTLIST_SIZE", 2)
    monkeypatch.setattr("resight.retrieval.semantic_ranking.find_nearest_frames", lambda *_: [])
    store = events_library.pipeline.store

    with closing(Database(events_library.path)) as database, database.open_writer():
        catalogue = Catalogue(database)
        files = catalogue.list_indexed_files()
        catalogue.mark_vanished(file.id for file in files if file.path.parent.name == "0")

    with store.open_snapshot():
        ranker = SemanticRanker(store)
        query = ranker.encode_query(l2_normalise(2 * BASIS[[0]] + BASIS[1] + 0.5 * BASIS[2]))
        matches = ranker.rank_contents(query, 2, SearchScope())
        scoped_matches = ranker.rank_contents(query, 2, SearchScope(media / "3"))

    assert [match.files[0].path.parent.name for match in matches] == ["1", "1"]
    assert [match.files[0].path.parent.name for match in scoped_matches] == ["3", "3"]


def test_event_within_a_long_video_is_found(base_library, media, tmp_path):
    long_path = tmp_path / "long.mp4"
    save_video(long_path, make_frame_renderer(7, shot_seconds=30), 30, fps=1)
    base_library.index(long_path)

    def create_vector(path, time):
        if path != long_path:
            return create_event_vector(path, time)
        return 2 * BASIS[0] + BASIS[1 if round(time) == 13 else 30 + round(time)]

    store_semantic_vectors(base_library, create_vector)
    matches = base_library.search(media / QUERY_NAME, top=CLIPS_PER_EVENT + 1, verify=False)

    assert long_path in [match.path for match in matches]
    assert matches[-1].score > 0.5


def test_interrupted_indexing_leaves_every_file_searchable(base_library, media):
    def create_vector(path, time):
        return create_event_vector(path, time) if int(path.stem) < 3 else None

    store_semantic_vectors(base_library, create_vector, update=False)

    matches = base_library.search(media / QUERY_NAME, top=24, verify=False)

    assert len(matches) == 24
    assert {match.path for match in matches[:3]} == {media / f"0/{n}.mp4" for n in range(3)}
    with pytest.raises(UsageError, match=r"semantic vectors of 12 files.*index --semantic"):
        base_library.train(events=media)


def test_shards_and_their_merge_rank_like_one_library(events_library, media, tmp_path):
    search_options = {"top": 24, "verify": False}
    expected = list_scores(events_library.search(media / QUERY_NAME, **search_options))
    shard_paths = [shutil.copytree(events_library.path, tmp_path / name) for name in "ab"]
    for parity, shard_path in enumerate(shard_paths):
        with Library(shard_path) as shard:
            shard.remove([path for path in media.glob("*/*") if int(path.stem) % 2 == parity])

    with Shards(shard_paths) as shards, Library(tmp_path / "merged") as merged:
        merged.merge(shard_paths)
        for searchable in (shards, merged):
            assert list_scores(searchable.search(media / QUERY_NAME, **search_options)) == expected


def test_training_removes_a_nuisance_and_survives_merge_check_and_undo(
    base_library, media, tmp_path
):
    library = base_library
    store_semantic_vectors(library, partial(create_event_vector, nuisance_gain=2))
    search_options = {"top": CLIPS_PER_EVENT, "verify": False}
    initial_matches = library.search(media / QUERY_NAME, **search_options)
    untrained_path = shutil.copytree(library.path, tmp_path / "untrained")
    score = partial(evaluate, "classes", media, library=library.path, semantic=True, verify=False)
    initial_score = score().scores["Overall"]

    report = library.train(events=media, settings=LINEAR_SETTINGS)

    matches = library.search(media / QUERY_NAME, **search_options)
    assert report.switched and library.info().encoder == "trained"
    assert list_events(matches) == [0] * CLIPS_PER_EVENT != list_events(initial_matches)
    assert initial_score < 0.8 < score().scores["Overall"]
    assert score(encoder=False).scores["Overall"] == pytest.approx(initial_score, abs=0.02)
    assert not library.check().mended

    with Library(tmp_path / "merged") as merged:
        merged.merge(library.path)
        merged_matches = merged.search(media / QUERY_NAME, **search_options)
        assert list_scores(merged_matches) == list_scores(matches)
        merged.remove([media / "1", media / "2"])
    with Shards([merged.path, untrained_path]) as shards:
        other_matches = shards.search(media / "1/0.mp4", **search_options)
        assert list_events(other_matches) == [1] * CLIPS_PER_EVENT

    library.undo_training()
    assert library.info().encoder == "none"
    assert library.search(media / QUERY_NAME, **search_options) == initial_matches


@pytest.mark.parametrize("verify", [True, False])
def test_evaluate_uses_semantic_vectors_only_with_the_flag(events_library, media, tmp_path, verify):
    truth_path = tmp_path / "truth.csv"
    truth_path.write_text("".join(f"{QUERY_NAME},0/{index}.mp4\n" for index in range(1, 6)))
    score = partial(
        evaluate, "csv", media, truth=truth_path, library=events_library.path, verify=verify
    )

    assert score(semantic=True).scores["mAP"] > score().scores["mAP"] + 0.2
    with pytest.raises(UsageError, match="not to --semantic"):
        score(semantic=True, verify=False, tiles=True)


def test_evaluate_command_takes_the_semantic_flag(run_cli, events_library, media):
    options = "--library", events_library.path, "--semantic", "--no-verify", "--json"

    [evaluation] = run_cli("evaluate", "classes", media, *options).json

    assert evaluation["scores"]["Overall"] == 1


def test_model_ranks_an_unseen_image_in_a_small_library(semantic_library, embedded_counts):
    # A small shape elsewhere in the frame is no copy of the stored one.
    canvas = generate_image(1, 640, 480) // 8 + 220
    canvas[200:440, 280:600] = draw_shape("black triangle")

    matches = semantic_library.search(canvas, verify=False)

    assert matches[0].path.name in ("green-triangle.png", "black-star.png")
    assert len(matches) == 5 and embedded_counts == [1]


def test_long_query_embeds_a_bounded_number_of_frames(semantic_library, embedded_counts, tmp_path):
    save_video(tmp_path / "long.mp4", make_frame_renderer(3, shot_seconds=1), 70, fps=1)

    matches = semantic_library.search(tmp_path / "long.mp4", verify=False)

    assert len(matches) == 5 and embedded_counts == [8]


@pytest.mark.slow
@pytest.mark.usefixtures("semantic_model")
def test_training_without_labels_embeds_edited_frames(base_library, media):
    base_library.remove([media / name for name in "123"])
    base_library.index(semantic=True, workers=1)

    with closing(Database(base_library.path)) as database, database.open_snapshot():
        recipe = base_library.pipeline.recipe
        examples = ExampleBuilder(database).build_from_edits(recipe, 0, lambda _: None)

    assert examples.is_semantic and len(examples.clips) == 3 * CLIPS_PER_EVENT
    # Vectors of different models would be nearly orthogonal.
    assert all(examples.clips[a][0] @ examples.clips[b][0] > 0.4 for a, b in examples.pairs)


@pytest.mark.slow
@pytest.mark.usefixtures("semantic_model")
def test_attention_uses_the_semantic_encoder(base_library, media, embedded_counts):
    store_semantic_vectors(base_library, partial(create_event_vector, nuisance_gain=2))
    base_library.train(events=media, settings=Training(steps=1, batch=4))

    chart = base_library.attention(media / QUERY_NAME)

    assert chart.width > 100 and embedded_counts == [1]
