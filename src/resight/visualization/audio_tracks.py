"""Draw the spectrogram peaks of two audio tracks, with the time ranges that they share."""

import io

import numpy as np
from PIL import Image, ImageDraw

from resight.fingerprints.peaks import Peaks
from resight.fingerprints.spectrogram import BIN_COUNT
from resight.records import Span
from resight.text import format_time

_PLOT_WIDTH_PIXELS = 960
_MARGIN_PIXELS = 32
_MAX_DRAWN_PEAKS = 3000
_BACKGROUND_COLOUR = 240, 240, 240
_SHARED_COLOUR = 250, 200, 190

type TrackWithSpans = tuple[Peaks, list[Span]]


def render_track_comparison(first: TrackWithSpans, second: TrackWithSpans) -> bytes:
    """Return a PNG with one plot per track. Time runs to the right, and frequency upwards."""
    row_height = BIN_COUNT + _MARGIN_PIXELS
    size = _PLOT_WIDTH_PIXELS + 2 * _MARGIN_PIXELS, 2 * row_height + _MARGIN_PIXELS
    sheet = Image.new("RGB", size, "white")
    for row, (name, (peaks, spans)) in enumerate((("First", first), ("Second", second))):
        top = _MARGIN_PIXELS + row * row_height
        title = f"{name}: {format_time(peaks.span.end)} of audio, with the shared ranges shaded"
        ImageDraw.Draw(sheet).text((_MARGIN_PIXELS, top - 4), title, "black", anchor="ld")
        sheet.paste(_plot_track(peaks, spans), (_MARGIN_PIXELS, top))
    png = io.BytesIO()
    sheet.save(png, "PNG")
    return png.getvalue()


def _plot_track(peaks: Peaks, shared_spans: list[Span]) -> Image.Image:
    plot = Image.new("RGB", (_PLOT_WIDTH_PIXELS, BIN_COUNT), _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(plot)
    pixels_per_second = _PLOT_WIDTH_PIXELS / (peaks.span.end or 1)
    for start, end in shared_spans:
        box = start * pixels_per_second, 0, end * pixels_per_second, BIN_COUNT
        draw.rectangle(box, _SHARED_COLOUR)
    for index in np.argsort(peaks.ranks, kind="stable")[:_MAX_DRAWN_PEAKS]:
        centre = peaks.times[index] * pixels_per_second, BIN_COUNT - peaks.frequencies[index]
        draw.circle(centre, 1, "black")
    return plot
