"""Print the error rates of the thresholds of cut detection and of the line search.

    python scripts/report_video_thresholds.py FIT_DIRECTORY [--work DIRECTORY] [--sources COUNT]

These thresholds only order and limit the search, and are round numbers that no model fits. The
lines are the examples of `fit_classifier.py`, from its cache if --work is the same.
"""

import argparse
from pathlib import Path

import numpy as np
from fit_classifier import create_argument_parser, load_examples
from video_pairs import generate_video_examples

from resight import Span
from resight.media.frame_access import read_dense_frames
from resight.media.letterbox import remove_letterbox
from resight.verification import synchronisation
from resight.verification.shot_detection import MAX_CUT_CORRELATION, correlate_consecutive_frames

_SHOT_SPAN = Span(0, 1)
_CUT_THRESHOLDS = 0.4, 0.5, MAX_CUT_CORRELATION, 0.7, 0.8
_FEATURE_BY_THRESHOLD = {
    "CONCLUSIVE_CHANGE_CORRELATION": "line correlation",
    "MIN_SUPPORTED_LINE_SCORE": "line score",
    "CONCLUSIVE_CORRELATION": "anchor correlation",
    "MIN_SAME_SCENE_CORRELATION": "anchor correlation",
}


def print_cut_error_rates(fit_directory: Path) -> None:
    """Join the first second of each clip to that of the next, and classify all frame pairs."""
    shots = [
        list(map(remove_letterbox, read_dense_frames(path, _SHOT_SPAN)))
        for path in sorted(fit_directory.glob("*/*.mp4"))
    ]
    within_shots = np.concatenate([correlate_consecutive_frames(shot) for shot in shots])
    across_cuts = correlate_consecutive_frames([shot[-1] for shot in shots])
    for threshold in _CUT_THRESHOLDS:
        print(
            f"cut below {threshold}: "
            f"{np.mean(across_cuts >= threshold):.3f} of {len(across_cuts)} cuts missed, "
            f"{np.mean(within_shots < threshold):.3f} of {len(within_shots)} other pairs reported"
        )


def print_line_pass_rates(options: argparse.Namespace) -> None:
    examples = load_examples(generate_video_examples, options)
    is_copy = np.array([example.is_copy for example in examples])
    for name, feature in _FEATURE_BY_THRESHOLD.items():
        threshold = getattr(synchronisation, name)
        is_above = np.array([example.features[feature] > threshold for example in examples])
        print(
            f"{name} {threshold}: exceeded by {is_above[is_copy].mean():.2f} of copies "
            f"and {is_above[~is_copy].mean():.2f} of other footage"
        )


def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    print_cut_error_rates(options.fit_directory)
    print_line_pass_rates(options)


if __name__ == "__main__":
    main()
