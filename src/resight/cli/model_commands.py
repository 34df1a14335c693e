"""The commands that fit and inspect the models of a library: adapt, train and attention."""

from pathlib import Path
from typing import Annotated

import typer

from resight.cli.library_selection import open_library
from resight.cli.options import JsonOption, LibraryOption, WeightsOption
from resight.cli.output import open_output_file, print_json, print_line, print_table
from resight.cli.progress import show_progress
from resight.errors import UsageError
from resight.records import TrainingReport, VocabularyInit
from resight.text import format_count, parse_time
from resight.training.settings import Aggregator, Loss, Training

_DEFAULTS = Training()
_UNDO_HINT = "To switch back, run: resight train --undo"


def adapt_vocabulary(
    library_paths: LibraryOption = None,
    refit: Annotated[
        bool,
        typer.Option(
            "--refit", description="First learn a new vocabulary from the library's files."
        ),
    ] = False,
    random: Annotated[
        bool,
        typer.Option(
            "--random", description="First sample a new vocabulary from the files' descriptors."
        ),
    ] = False,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Adapt object search to the library's images.

    This moves the centres of the visual vocabulary to the means of the library's descriptors.
    """
    if refit and random:
        raise UsageError("--refit and --random are mutually exclusive. Use only one.")
    initialisation: VocabularyInit | None = None
    if refit:
        initialisation = "refit"
    elif random:
        initialisation = "random"
    with open_library(library_paths) as library:
        adaptation = library.adapt(start=initialisation)
    if as_json:
        print_json(adaptation)
    else:
        print_line(
            f"Adapted to {format_count(adaptation.pictures, 'image')}: "
            f"the {adaptation.words} centres moved by {adaptation.moved:.3f} on average"
        )


def train_encoder(
    library_paths: LibraryOption = None,
    pairs_path: Annotated[
        Path | None,
        typer.Option(
            "--pairs",
            metavar="CSV",
            description="Train on a CSV file with two related videos per row.",
        ),
    ] = None,
    events_directory: Annotated[
        Path | None,
        typer.Option(
            "--events",
            metavar="DIR",
            description="Train on a directory with one subdirectory of videos per event.",
        ),
    ] = None,
    undo: Annotated[
        bool,
        typer.Option(
            "--undo", description="Switch back to the previous encoder instead of training."
        ),
    ] = False,
    use_shipped: Annotated[
        bool,
        typer.Option(
            "--shipped", description="Switch to the recipe's bundled encoder instead of training."
        ),
    ] = False,
    aggregator: Annotated[
        Aggregator,
        typer.Option("--aggregator", description="Architecture that aggregates the frame vectors."),
    ] = _DEFAULTS.aggregator,
    loss: Annotated[
        Loss, typer.Option("--loss", description="Loss function to minimise.")
    ] = _DEFAULTS.loss,
    bank_size: Annotated[
        int, typer.Option("--bank", description="Number of negative examples in the memory bank.")
    ] = _DEFAULTS.bank,
    momentum: Annotated[
        float,
        typer.Option(
            "--momentum",
            description="Momentum of the key encoder's moving average, from 0 to below 1.",
        ),
    ] = _DEFAULTS.momentum,
    negative_count: Annotated[
        int,
        typer.Option(
            "--negatives", description="Number of newly encoded negative examples per pair."
        ),
    ] = _DEFAULTS.negatives,
    batch_size: Annotated[
        int, typer.Option("--batch", description="Number of pairs per training step.")
    ] = _DEFAULTS.batch,
    step_count: Annotated[
        int, typer.Option("--steps", description="Number of training steps.")
    ] = _DEFAULTS.steps,
    learning_rate: Annotated[
        float, typer.Option("--learning-rate", description="Initial learning rate.")
    ] = _DEFAULTS.learning_rate,
    seed: Annotated[
        int,
        typer.Option(
            "--seed", description="Random seed for augmentation, batches and initial weights."
        ),
    ] = _DEFAULTS.seed,
    device: Annotated[
        str | None,
        typer.Option(
            "--device",
            description="Train on this device, such as cpu or cuda. [default: a GPU if available]",
        ),
    ] = None,
    weights_directory: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the temporal encoder that ranks related videos.

    Without --pairs or --events, it learns from edits of the library's videos, and needs no labels.
    The library switches to the new encoder only if it is better on held-out videos.
    """
    settings = Training(
        aggregator=aggregator,
        loss=loss,
        bank=bank_size,
        momentum=momentum,
        negatives=negative_count,
        batch=batch_size,
        steps=step_count,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
    )
    with open_library(library_paths) as library:
        if undo:
            library.undo_training()
            print_line("Switched back to the previous encoder.")
            return
        if use_shipped:
            library.use_shipped_encoder()
            print_line(f"The library uses the recipe's bundled encoder. {_UNDO_HINT}")
            return
        with show_progress("Training") as progress:
            report = library.train(
                pairs=pairs_path, events=events_directory, settings=settings, progress=progress
            )
    if as_json:
        print_json(report)
    else:
        _print_training_report(report)


def _print_training_report(report: TrainingReport) -> None:
    print_line(f"mAP on {report.held_out:,} held-out clips of {report.clips:,}:")
    rows = [("", "Cosine", "Chamfer")]
    for label, scores in (("Before", report.before), ("After", report.after)):
        rows.append((label, f"{scores.cosine:.3f}", f"{scores.chamfer:.3f}"))
    print_table(rows)
    if report.switched:
        print_line(f"Switched to the new encoder, trained on all clips. {_UNDO_HINT}")
    else:
        print_line("The new encoder is no better, so the library is unchanged.")


def draw_attention(
    video_path: Annotated[
        Path, typer.Argument(metavar="VIDEO", description="The video to encode.")
    ],
    picture_path: Annotated[
        Path,
        typer.Option("--picture", metavar="FILE", description="Write the plot to FILE as a PNG."),
    ],
    start: Annotated[
        str,
        typer.Option(
            "--from", metavar="TIME", description="Plot up to four minutes, starting at TIME."
        ),
    ] = "0",
    library_paths: LibraryOption = None,
) -> None:
    """Plot the temporal encoder's attention over a video."""
    with open_library(library_paths) as library, open_output_file(picture_path) as picture_file:
        assert picture_file
        library.attention(video_path, start=parse_time(start)).save(picture_file, "PNG")
