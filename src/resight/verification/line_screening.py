"""Decide at little cost whether a line between two videos is worth aligning and measuring.

Another moment of one scene often has a good line, because people repeat their movements. It fails
at a finer scale, which three transitions show (`motion_features` defines them).
"""

import numpy as np

from resight.media.letterbox import Picture
from resight.records import Span
from resight.verification.canvas import Canvas, Registration, normalise_contrast
from resight.verification.clip import Clip
from resight.verification.motion_features import measure_transitions
from resight.verification.spatial_features import PairFeatures, measure_geometry
from resight.verification.synchronisation import Synchronisation

LINE_FEATURE_PREFIXES = "anchor ", "run ", "line "

_CANVAS_AREA_PIXELS = 112 * 84
_PAIRING_AREA_PIXELS = 64 * 48
_GAP_SECONDS = 0.2  # of a transition
_PAIRING_RADIUS_SECONDS = 0.075  # at speed 1; a line is less exact than one frame
_RUN_POSITIONS = 0.25, 0.75
_MAX_STATIC_MOTION_GREY_LEVELS = 0.1
_MIN_STATIC_CORRELATION = 0.8


def is_static_line(line_features: PairFeatures) -> bool:
    """Return whether the frames look alike and nothing moves, so that the screen cannot judge."""
    motion = max(line_features.get(name, 0) for name in ("anchor motion", "run motion"))
    is_alike = line_features["anchor correlation"] > _MIN_STATIC_CORRELATION
    return is_alike and motion < _MAX_STATIC_MOTION_GREY_LEVELS


def measure_line(synchronisation: Synchronisation, clips: tuple[Clip, Clip]) -> PairFeatures:
    """Return the features of `synchronisation`, whose names are keys in the models.

    Those that start with "anchor" are of a transition from its registered pair, where even a
    drifting transform holds. Those that start with "run" are of two more along its run.
    """
    line, anchor = synchronisation.line, synchronisation.pair
    run = line.run if line.run.length else line.run.expand_by(_GAP_SECONDS)
    gap = _GAP_SECONDS if anchor.query.time <= run.middle else -_GAP_SECONDS
    times = [anchor.query.time, anchor.query.time + gap]
    for position in _RUN_POSITIONS:
        start = run.start + position * (run.length - _GAP_SECONDS)
        times += [start, start + _GAP_SECONDS]
    pairing_canvas = Canvas(anchor, _PAIRING_AREA_PIXELS)
    pairs = [_pair_frame(time, synchronisation, pairing_canvas, clips) for time in times]
    transitions = {"anchor": [(0, 1)], "run": [(2, 3), (4, 5)]}
    geometry = measure_geometry(anchor)
    return measure_transitions(Canvas(anchor, _CANVAS_AREA_PIXELS), pairs, transitions) | {
        "anchor correlation": synchronisation.correlation,
        "anchor coverage": min(geometry["query shown"], geometry["target shown"]),
        "anchor perspective": geometry["perspective"],
        # `Line` explains these two.
        "line score": line.score,
        "line correlation": line.correlation,
        # The absolute log of the speed, plus 1 if the line is reversed.
        "line retiming": float(abs(np.log(abs(line.speed)))) + (line.speed < 0),
    }


def _pair_frame(
    time: float, synchronisation: Synchronisation, canvas: Canvas, clips: tuple[Clip, Clip]
) -> Registration:
    """Pair the query's frame at `time` seconds with the most similar target frame near the line."""
    query, target = clips
    line = synchronisation.line
    query_frame = query.read_frame(time)
    target_time = line.to_match_time(query_frame.time)
    radius = _PAIRING_RADIUS_SECONDS * max(1, abs(line.speed))
    query_image = normalise_contrast(canvas.warp_query(query_frame), 9)

    def measure_distance(frame: Picture) -> float:
        target_image = normalise_contrast(canvas.warp_target(frame), 9)
        return float(np.square(target_image - query_image).sum())

    nearest_time = target.read_frame(target_time).time
    candidates = target.read_frames(Span(nearest_time, nearest_time).expand_by(radius))
    return Registration(canvas.matrix, query_frame, min(candidates, key=measure_distance))
