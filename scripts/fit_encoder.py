"""Train the temporal encoder of the `tca` recipe, and write it into the package.

    python scripts/fit_encoder.py FIT_DIRECTORY

Selects the learning rate on a validation split of the source videos, prints the selected training
settings, and then trains on all sources.
"""

import argparse
from pathlib import Path

from devtools.embedded_footage import load_embedded_clips
from devtools.encoder_tuning import build_training_examples, tune_learning_rate
from resight.features.registry import get_encoder_path
from resight.training.settings import Training
from resight.training.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit_directory", type=Path)
    clips = load_embedded_clips(parser.parse_args().fit_directory, "tca")
    settings = tune_learning_rate(clips, Training())
    print(settings)
    encoder = Trainer(build_training_examples(clips), settings).run_training()
    get_encoder_path("tca").write_bytes(encoder.to_bytes())


if __name__ == "__main__":
    main()
