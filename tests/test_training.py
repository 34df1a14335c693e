"""Tests of the temporal encoders, their losses and training loop, and `Library.train`."""

import io
import math
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from synthetic import make_frame_renderer, save_video
from torch.nn.functional import linear, normalize

from resight import Library, Training, UsageError
from resight.numerics.arrays import l2_normalise
from resight.store.database import Database
from resight.temporal.aggregators import AggregatorNetwork, ClipBatch
from resight.temporal.encoder import TemporalEncoder
from resight.training.examples import TrainingExamples
from resight.training.initialisation import create_initial_weights
from resight.training.losses import LOSSES
from resight.training.memory_bank import MemoryBank
from resight.training.sources import ExampleBuilder
from resight.training.trainer import Trainer
from resight.training.validation import select_whitening
from resight.training.whitening import Whitening, create_linear_encoder, fit_whitening
from resight.vlad import Projection

pytestmark = pytest.mark.usefixtures("single_core")

AGGREGATORS = ["transformer", "lstm", "gru", "netvlad", "linear"]
# Every aggregator with the default loss, and every loss with the cheapest aggregator.
AGGREGATOR_LOSS_PAIRS = sorted(
    {(aggregator, "circle") for aggregator in AGGREGATORS} | {("linear", loss) for loss in LOSSES}
)
FAST_SETTINGS = Training(steps=25, batch=16, learning_rate=1e-3)
DIMENSIONS = 32


def create_clips(*frame_counts):
    """Return one (frame_count, DIMENSIONS) array of random unit vectors per frame count."""
    rng = np.random.default_rng(0)
    return [
        l2_normalise(rng.normal(size=(frame_count, DIMENSIONS)).astype(np.float32))
        for frame_count in frame_counts
    ]


def create_perturbed_weights(aggregator):
    """Return the initial weights of `aggregator` with noise added, so that none is zero."""
    torch.manual_seed(0)
    identity = Projection(np.zeros(DIMENSIONS), np.eye(DIMENSIONS))
    weights = create_initial_weights(aggregator, identity)
    return {name: weight + 0.1 * torch.randn_like(weight) for name, weight in weights.items()}


def create_encoder(aggregator, weights):
    return TemporalEncoder(aggregator, {name: weight.numpy() for name, weight in weights.items()})


def load_reference_layer(layer, weights):
    """Load `weights` into the torch.nn module `layer`, and return it in inference mode."""
    layer.load_state_dict({name: weights[name] for name in layer.state_dict()})
    return layer.eval().requires_grad_(False)


def apply_input_layer(clip, weights):
    """Return the tensor that the encoder passes to its aggregator for `clip`."""
    frames = torch.from_numpy(clip)
    residual = linear(frames, weights["start.weight"], weights["start.bias"])
    return normalize(frames + residual) * DIMENSIONS**0.5


def create_examples(seed=0):
    """Return 60 events of three clips each.

    Half of the dimensions identify the event. The other half are noise of a larger variance, which
    differs between the clips.
    """
    rng = np.random.default_rng(seed)
    examples = TrainingExamples()
    for event_id in range(60):
        event_vector = rng.normal(size=DIMENSIONS // 2)
        clips = []
        for _ in range(3):
            clip_noise = rng.normal(0, 2, DIMENSIONS // 2)
            frame_noise = rng.normal(0, 0.3, (5, DIMENSIONS))
            frames = np.concatenate([event_vector, clip_noise]) + frame_noise
            clips.append(l2_normalise(frames.astype(np.float32)))
        examples.add_event(clips, event_id)
    return examples


def compute_reference_loss(loss, positive, negatives):
    """Return one anchor's `loss`, by its definition, from the similarities to the anchor."""
    if "triplet" in loss:
        hinges = [max(0, negative - positive + 0.2) for negative in negatives]
        return max(hinges) if loss == "hard-triplet" else sum(hinges) / len(hinges)
    if loss == "infonce":
        logits = [(negative - positive) / 0.07 for negative in negatives]
        return math.log(1 + sum(map(math.exp, logits)))
    negative_logits = [256 * max(0, negative + 0.25) * (negative - 0.25) for negative in negatives]
    positive_logit = -256 * max(0, 1.25 - positive) * (positive - 0.75)
    return math.log(1 + sum(map(math.exp, negative_logits)) * math.exp(positive_logit))


@pytest.mark.parametrize("learning_rate", [math.nan, math.inf, 0.0, -1e-3])
def test_settings_reject_non_finite_or_non_positive_learning_rate(learning_rate):
    message = f"`learning_rate` must be positive and finite, got {learning_rate}"
    with pytest.raises(UsageError, match=message):
        Training(learning_rate=learning_rate)


@pytest.mark.parametrize("loss", LOSSES)
def test_loss_matches_definition_and_ignores_masked_entries(loss):
    rng = np.random.default_rng(0)
    positives = rng.uniform(0.3, 0.9, 4)
    negatives = rng.uniform(-0.5, 0.7, (4, 9))
    is_valid = rng.random((4, 9)) < 0.7
    expected_losses = [
        compute_reference_loss(loss, positives[row], negatives[row, is_valid[row]])
        for row in range(4)
    ]

    result = LOSSES[loss](*map(torch.from_numpy, (positives, negatives, is_valid)))

    assert result.item() == pytest.approx(np.mean(expected_losses))


def test_circle_loss_does_not_backpropagate_through_its_weights():
    positive = torch.tensor([0.2], requires_grad=True)
    negative = torch.tensor([[0.8]], requires_grad=True)

    LOSSES["circle"](positive, negative, torch.tensor([[True]])).backward()

    assert (positive.grad.item(), negative.grad.item()) == pytest.approx((-256 * 1.05, 256 * 1.05))


def test_memory_bank_evicts_oldest_vector_and_masks_anchor_event():
    bank = MemoryBank(3, torch.device("cpu"))
    vectors = torch.eye(5)
    bank.add_vectors(vectors[:2], torch.tensor([10, 11]))
    bank.add_vectors(vectors[2:4], torch.tensor([12, 11]))

    similarities, is_valid = bank.compute_similarities(torch.arange(5.0)[None], torch.tensor([11]))

    assert (similarities.tolist(), is_valid.tolist()) == ([[1, 2, 3]], [[False, True, False]])


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_padded_torch_batch_matches_numpy_encoding_of_each_clip(aggregator):
    frame_counts = [1, 9, 4]
    clips = create_clips(*frame_counts)
    network = AggregatorNetwork(aggregator, create_perturbed_weights(aggregator), torch)
    encoder = TemporalEncoder.from_bytes(create_encoder(aggregator, network.weights).to_bytes())
    batch = ClipBatch(frame_counts, torch)

    frame_vectors = network.encode_frames(torch.from_numpy(np.vstack(clips)), batch)
    video_vectors = network.pool_videos(frame_vectors, batch)

    expected = np.stack([encoder.encode_video(clip) for clip in clips])
    assert video_vectors.numpy() == pytest.approx(expected, abs=0.02)


def test_transformer_frames_and_attention_match_torch_layer():
    weights = create_perturbed_weights("transformer")
    [clip] = create_clips(7)
    inputs = apply_input_layer(clip, weights)
    layer = load_reference_layer(torch.nn.TransformerEncoderLayer(DIMENSIONS, 8, 64), weights)
    expected_frames = normalize(layer(inputs)).numpy()
    _, attention_matrix = layer.self_attn(inputs, inputs, inputs)
    expected_attention = attention_matrix.sum(dim=0).numpy()

    encoder = create_encoder("transformer", weights)

    assert encoder.encode_frames(clip) == pytest.approx(expected_frames, abs=1e-5)
    assert encoder.compute_attention(clip) == pytest.approx(expected_attention, abs=1e-4)


@pytest.mark.parametrize(
    ("aggregator", "layer_class"), [("lstm", torch.nn.LSTM), ("gru", torch.nn.GRU)]
)
def test_recurrent_frames_match_torch_layer(aggregator, layer_class):
    weights = create_perturbed_weights(aggregator)
    [clip] = create_clips(7)
    inputs = apply_input_layer(clip, weights)
    layer = load_reference_layer(layer_class(DIMENSIONS, DIMENSIONS, num_layers=2), weights)
    hidden_states, _ = layer(inputs)
    residual = linear(hidden_states, weights["output.weight"], weights["output.bias"])
    expected = normalize(inputs + residual).numpy()

    frame_vectors = create_encoder(aggregator, weights).encode_frames(clip)

    assert frame_vectors == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("aggregator", "create_layer"),
    [
        ("transformer", partial(torch.nn.TransformerEncoderLayer, DIMENSIONS, 8, 64)),
        ("lstm", partial(torch.nn.LSTM, DIMENSIONS, DIMENSIONS, 2)),
        ("gru", partial(torch.nn.GRU, DIMENSIONS, DIMENSIONS, 2)),
    ],
)
def test_format_1_encoder_encodes_in_windows_of_64_frames(aggregator, create_layer):
    layer = create_layer().eval().requires_grad_(False)
    stream = io.BytesIO()
    np.savez(stream, kind=aggregator, **layer.state_dict())
    [clip] = create_clips(128)
    windows = (torch.from_numpy(clip) * DIMENSIONS**0.5).split(64)
    outputs = [layer(window) for window in windows]
    if aggregator != "transformer":
        outputs = [hidden_states for hidden_states, _ in outputs]
    expected = normalize(torch.vstack(outputs)).numpy()

    frame_vectors = TemporalEncoder.from_bytes(stream.getvalue()).encode_frames(clip)

    assert frame_vectors == pytest.approx(expected, abs=1e-5)


def test_frame_context_is_bounded_and_spans_three_minutes_on_each_side():
    encoder = create_encoder("transformer", create_perturbed_weights("transformer"))
    [clip] = create_clips(3600)
    modified_clip = clip.copy()
    modified_clip[1799] *= -1

    is_different = encoder.encode_frames(clip) != encoder.encode_frames(modified_clip)

    affected_indices = set(np.flatnonzero(is_different.any(axis=1)).tolist())
    assert set(range(1799 - 180, 1800 + 180)) <= affected_indices
    assert len(affected_indices) <= 720


def test_key_network_is_moving_average_of_trained_network():
    trainer = Trainer(create_examples(), replace(FAST_SETTINGS, momentum=0.9))
    initial_weight = trainer.key_network.weights["linear2.weight"].clone()

    trainer.run_step()

    expected = 0.9 * initial_weight + 0.1 * trainer.network.weights["linear2.weight"]
    assert torch.allclose(trainer.key_network.weights["linear2.weight"], expected)
    assert not torch.allclose(expected, initial_weight)


@pytest.mark.parametrize(("aggregator", "loss"), AGGREGATOR_LOSS_PAIRS)
def test_training_improves_on_initialisation_for_held_out_events(aggregator, loss):
    settings = replace(
        FAST_SETTINGS, aggregator=aggregator, loss=loss, steps=60, learning_rate=1e-2
    )
    trainer = Trainer(create_examples(), settings)
    held_out_examples = create_examples(seed=1)

    baseline_score = held_out_examples.score_encoder(TemporalEncoder()).cosine
    initial_score = held_out_examples.score_encoder(trainer.export_encoder()).cosine
    trained_score = held_out_examples.score_encoder(trainer.run_training()).cosine

    assert baseline_score < initial_score < trained_score - 0.04


def test_cross_validation_amplifies_event_directions_that_recur_in_unseen_sources():
    def create_classes(seed):
        rng = np.random.default_rng(seed)
        examples = TrainingExamples()
        for event_id in range(4):
            vectors = 2.5 * np.eye(DIMENSIONS)[event_id] + rng.normal(size=(40, 1, DIMENSIONS))
            sources = range(100 * event_id, 100 * event_id + 40)
            examples.add_event(list(l2_normalise(vectors)), event_id, sources)
        return examples

    def score_whitening(whitening):
        encoder = create_linear_encoder(fit_whitening(create_classes(0), whitening))
        return create_classes(1).score_encoder(encoder).cosine

    selected = select_whitening(create_classes(0))

    assert selected == Whitening(shrinkage=3, event_gain=2)
    assert score_whitening(selected) > score_whitening(Whitening()) + 0.1


def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch):
    monkeypatch.setattr("resight.training.trainer._CHECKPOINT_INTERVAL_SECONDS", 0)
    checkpoint_path = tmp_path / "checkpoint"
    for step in Trainer(create_examples(), FAST_SETTINGS).run_steps(checkpoint_path):
        if step == 10:
            break

    resumed_trainer = Trainer(create_examples(), FAST_SETTINGS)
    resumed_steps = list(resumed_trainer.run_steps(checkpoint_path))

    assert resumed_steps[0] == 11
    expected_encoder = Trainer(create_examples(), FAST_SETTINGS).run_training()
    assert resumed_trainer.export_encoder().to_bytes() == expected_encoder.to_bytes()


def save_event_videos(directory, event_index):
    """Save a sharp video of an event, and a blurred grayscale one that starts a second later."""
    render_sharp_frame = make_frame_renderer(20 + event_index, shot_seconds=6)
    render_blurred_frame = make_frame_renderer(20 + event_index, shot_seconds=6, size=(40, 24))

    def render_degraded_frame(time):
        return render_blurred_frame(time + 1)[..., [1, 1, 1]]

    save_video(directory / f"{event_index}a.mp4", render_sharp_frame, 3, fps=2)
    save_video(directory / f"{event_index}b.mp4", render_degraded_frame, 3, fps=2)


@pytest.fixture(scope="module")
def events_directory(tmp_path_factory):
    """Create and index twelve events, whose common degradation an encoder can learn to ignore."""
    directory = tmp_path_factory.mktemp("recordings")
    for event_index in range(12):
        save_event_videos(directory / f"event {event_index}", event_index)
    with Library(directory / "library") as library:
        library.index(directory)
    return directory


@pytest.fixture
def events_library(events_directory, tmp_path):
    """Open a copy of the library of `events_directory`, which the test may modify."""
    library_path = shutil.copytree(events_directory / "library", tmp_path / "events-library")
    with Library(library_path) as library:
        yield library


def test_better_encoder_is_activated_runs_without_torch_and_can_be_undone(
    events_library, events_directory
):
    query = events_directory / "event 3/3a.mp4"
    initial_matches = events_library.search(query, similarity="cosine")

    report = events_library.train(events=events_directory, settings=FAST_SETTINGS)

    assert (report.clips, report.held_out, report.switched) == (24, 6, True)
    assert report.after.cosine > report.before.cosine
    assert events_library.search(query, similarity="cosine") != initial_matches
    assert events_library.attention(query).size[0] > 300

    script = f"""
import sys, resight
match = resight.Library({str(events_library.path)!r}).search({str(query)!r})[0]
assert (match.verdict, match.path.name, "torch" in sys.modules) == ("copy", "3a.mp4", False)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

    events_library.undo_training()
    assert events_library.search(query, similarity="cosine") == initial_matches


def test_activated_encoder_learns_from_all_clips_but_is_validated_without_held_out_ones(
    events_library, events_directory
):
    settings = Training("linear", steps=1, learning_rate=1e-9)

    report = events_library.train(events=events_directory, settings=settings)
    repeated_report = events_library.train(events=events_directory, settings=settings)

    # The initial map subtracts the mean of the clips that it was fitted on.
    with closing(Database(events_library.path)) as database, database.open_snapshot():
        clips = ExampleBuilder(database).build_from_events(events_directory).clips
        weights = TemporalEncoder.from_bytes(database.get_setting("encoder")).weights
    mean = np.mean([l2_normalise(clip.mean(axis=0)) for clip in clips], axis=0)
    mapped_mean = mean + weights["start.weight"] @ mean + weights["start.bias"]
    assert np.linalg.norm(mapped_mean) < 0.01
    assert report.switched and not repeated_report.switched
    assert repeated_report.before == report.after


@pytest.mark.parametrize("aggregator", ["mean", *AGGREGATORS])
def test_batched_encoding_matches_encoding_of_each_clip(aggregator):
    weights = {} if aggregator == "mean" else create_perturbed_weights(aggregator)
    encoder = create_encoder(aggregator, weights)
    clips = create_clips(1, 9, 400, 4, 64)

    frame_vectors, video_vectors = encoder.encode_clips(clips)

    for clip, frames, vector in zip(clips, frame_vectors, video_vectors, strict=True):
        assert frames == pytest.approx(encoder.encode_frames(clip), abs=1e-4)
        assert vector == pytest.approx(encoder.encode_video(clip), abs=1e-4)


def test_training_does_not_import_torch_in_calling_process(events_library, events_directory):
    # On macOS, torch and FAISS cannot be loaded into one process.
    script = f"""
import sys, resight
library = resight.Library({str(events_library.path)!r})
library.train(events={str(events_directory)!r}, settings=resight.Training("linear", steps=1))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_worse_encoder_is_not_activated(events_library, events_directory):
    events_library.train(events=events_directory, settings=FAST_SETTINGS)
    divergent_settings = Training("lstm", steps=3, learning_rate=10)

    report = events_library.train(events=events_directory, settings=divergent_settings)

    assert not report.switched
    # Only the transformer has attention, so it is still the active encoder.
    assert events_library.attention(events_directory / "event 3/3a.mp4")


def test_validation_holds_out_sources_of_each_large_event(
    events_library, events_directory, tmp_path
):
    classes_directory = tmp_path / "classes"
    for index in range(12):
        source_directory = classes_directory / f"{index % 3}/{index}"
        shutil.copytree(events_directory / f"event {index}", source_directory)
    events_library.index(classes_directory)
    settings = replace(FAST_SETTINGS, aggregator="linear")

    report = events_library.train(events=classes_directory, settings=settings)

    # One source directory of each of the three classes is held out.
    assert (report.clips, report.held_out) == (24, 6)


def test_shipped_encoder_of_tca_library_can_be_removed_and_restored(
    run_cli, events_directory, tmp_path
):
    query = events_directory / "event 3/3a.mp4"
    with Library(tmp_path / "tca", recipe="tca") as library:
        library.index(query.parent)
        assert library.info().encoder == "shipped"
        initial_matches = library.search(query, similarity="cosine", verify=False)

        library.undo_training()
        assert library.info().encoder == "none"
        assert library.search(query, similarity="cosine", verify=False) != initial_matches

        run_cli("train", "--shipped", "--library", library.path)
        assert library.search(query, similarity="cosine", verify=False) == initial_matches


def test_use_shipped_encoder_rejects_recipe_without_one(events_library):
    with pytest.raises(UsageError, match="comes with no encoder"):
        events_library.use_shipped_encoder()


@pytest.mark.slow
def test_train_command_runs_without_labels(run_cli, events_library):
    process = run_cli("train", "--library", events_library.path, "--steps", "3", "--batch", "8")

    assert "Before" in process.stdout and "After" in process.stdout
    assert "24/24 clips edited" in process.stderr


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("1a.mp4,1b.mp4\n1b.mp4,2a.mp4\n3a.mp4,3b.mp4\n", "utf-8"),
        (
            "Liées\r\n\r\nfirst;second\r\n1A.MP4;1b\r\n;\r\n1b; 2a\r\nevent 3\\3a.mp4;3b\r\n",
            "cp1252",
        ),
        ('a\tb\n"1a.mp4"\t1b.mp4\n1b.mp4\t2a.mp4\n3a.mp4\t3b.mp4', "utf-16"),
    ],
)
def test_pair_table_accepts_common_encodings_and_delimiters(
    events_library, tmp_path, text, encoding
):
    table_path = tmp_path / "pairs.csv"
    table_path.write_bytes(text.encode(encoding))

    examples = ExampleBuilder(Database(events_library.path)).build_from_pairs(table_path)

    assert examples.pairs == [(0, 1), (1, 2), (3, 4)]
    assert [examples.sources.count(source) for source in examples.sources] == [3, 3, 3, 2, 2]


def test_vcdb_time_columns_trim_clips(events_library, tmp_path):
    table_path = tmp_path / "t.txt"
    table_path.write_text("1a.mp4,1b.mp4,00:00:00,00:00:01,00:00:00,00:00:02\n")

    examples = ExampleBuilder(Database(events_library.path)).build_from_pairs(table_path)

    assert [len(clip) for clip in examples.clips] == [2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1a.mp4,1b.mp4\n2a.mp4,gone.mp4\n", "line 2: the library has no video 'gone.mp4'"),
        ("1a,1b\n", "needs 6"),
    ],
)
def test_train_rejects_unknown_video_or_too_few_pairs(events_library, tmp_path, text, message):
    table_path = tmp_path / "pairs.csv"
    table_path.write_text(text)

    with pytest.raises(UsageError, match=message):
        events_library.train(pairs=table_path)


def test_chamfer_scores_excerpt_higher_than_symmetric_and_cosine(library, archive):
    query = archive / "films/1.mp4"

    def get_best_score(similarity):
        best_match = library.search(query, end=3, similarity=similarity, verify=False)[0]
        assert best_match.path.name == "1.mp4"
        return best_match.score

    assert get_best_score("chamfer") > get_best_score("symmetric") + 0.05
    assert get_best_score("chamfer") > get_best_score("cosine")
