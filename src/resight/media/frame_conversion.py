"""Convert a decoded video frame to the upright RGB or grayscale image that a player shows."""

import threading
from typing import SupportsFloat

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from resight.media.chroma import CHROMA_AREA_PIXELS
from resight.media.scaling import compute_working_size, fit_size_within_area, resize_pixels
from resight.media.source import Frame, split_frame_colour
from resight.numerics.arrays import Pixels

# All HDR frames of the process share one reformatter, because its setup takes seconds.
_TONE_MAPPER = VideoReformatter()
_TONE_MAPPER_LOCK = threading.Lock()

# H.273 codes of colour matrices. FFmpeg cannot convert some matrices, such as YCgCo and ICtCp.
# Their first plane is luma too, so the closest supported matrix replaces them.
_BT709_MATRIX = 1
_BT2020_MATRIX = 9
_SUBSTITUTE_MATRICES = {
    **dict.fromkeys((3, 8, 16, 17), _BT709_MATRIX),
    **dict.fromkeys(range(10, 16), _BT2020_MATRIX),
}

# Formats with three 8-bit planes, of which the first holds the grey levels.
_FULL_RANGE_FORMATS = {"yuvj420p", "yuvj422p", "yuvj444p"}
_PLANAR_FORMATS = {"yuv420p", "yuv422p", "yuv444p", *_FULL_RANGE_FORMATS}
# The limited range of video has black at 16 and white at 235.
_LIMITED_RANGE_BLACK = 16
_LIMITED_RANGE_GAIN = 255 / 219
_MAX_UNSCALED_AREA_RATIO = 1.2  # a smaller reduction of a grayscale frame is not worth its time


class FrameConverter:
    """Applies the pixel aspect ratio, colour conversion and display matrix of one stream."""

    def __init__(self, pixel_aspect_ratio: SupportsFloat | None) -> None:
        self._pixel_aspect_ratio = float(pixel_aspect_ratio or 1)
        self._reformatter = VideoReformatter()
        # (a, b, c, d) maps a stored pixel (x, y) to (ax + cy, bx + dy). It stays in effect for
        # later frames that carry no matrix.
        self._display_matrix = (1, 0, 0, 1)

    def convert_frame(self, time: float, frame: av.VideoFrame, area: int) -> Frame:
        """Return `frame`, shown at `time` seconds, as upright RGB of about `area` pixels."""
        size = self._get_unrotated_size(frame)
        pixels = self._convert_to_rgb(frame, compute_working_size(size, area))
        self._update_display_matrix(frame)
        return Frame(time, self._orient_pixels(pixels), self._orient_size(size))

    def convert_to_grayscale(self, time: float, frame: av.VideoFrame, area: int) -> Frame:
        """Return `frame` as upright grayscale of about `area` pixels, with its chroma.

        The planes of common formats are resized directly, without a conversion to RGB.
        """
        format_name = frame.format.name
        is_hdr = frame.color_trc == ColorTrc.SMPTE2084
        if format_name not in _PLANAR_FORMATS or frame.interlaced_frame or is_hdr:
            return split_frame_colour(self.convert_frame(time, frame, area), area)
        size = self._get_unrotated_size(frame)
        luma_plane, *chroma_planes = (
            np.frombuffer(memoryview(plane), np.uint8, plane.height * plane.line_size).reshape(
                plane.height, -1
            )[:, : plane.width]
            for plane in frame.planes
        )
        is_small = size[0] * size[1] <= _MAX_UNSCALED_AREA_RATIO * area
        luma = resize_pixels(luma_plane, size if is_small else fit_size_within_area(size, area))
        if format_name in _FULL_RANGE_FORMATS or frame.color_range == ColorRange.JPEG:
            luma = luma.copy()  # so that it does not retain the decoder's buffer
        else:
            gain = _LIMITED_RANGE_GAIN
            luma = cv2.addWeighted(luma, gain, luma, 0, -gain * _LIMITED_RANGE_BLACK)
        chroma_size = fit_size_within_area(size, CHROMA_AREA_PIXELS)
        chroma = cv2.merge(
            [
                cv2.resize(plane, chroma_size, interpolation=cv2.INTER_NEAREST_EXACT)
                for plane in chroma_planes
            ]
        )
        self._update_display_matrix(frame)
        return Frame(
            time, self._orient_pixels(luma), self._orient_size(size), self._orient_pixels(chroma)
        )

    def _get_unrotated_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        return max(1, round(frame.width * self._pixel_aspect_ratio)), frame.height

    def _orient_size(self, size: tuple[int, int]) -> tuple[int, int]:
        a, b, _, _ = self._display_matrix
        return size[::-1] if abs(b) > abs(a) else size

    def _orient_pixels(self, pixels: Pixels) -> Pixels:
        a, b, c, d = self._display_matrix
        scale_x, scale_y = a, d
        if abs(b) > abs(a):  # the matrix swaps the axes
            pixels = pixels.swapaxes(0, 1)
            scale_x, scale_y = c, b
        if scale_x < 0:
            pixels = pixels[:, ::-1]
        if scale_y < 0:
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels)

    def _update_display_matrix(self, frame: av.VideoFrame) -> None:
        side_data = frame.side_data.get("DISPLAYMATRIX")
        if side_data is not None:  # a 3 x 3 matrix in row-major order
            a, b, _, c, d = map(int, np.frombuffer(bytes(side_data), np.int32)[:5])
            self._display_matrix = a, b, c, d

    def _convert_to_rgb(self, frame: av.VideoFrame, size: tuple[int, int]) -> Pixels:
        frame.colorspace = _SUBSTITUTE_MATRICES.get(frame.colorspace, frame.colorspace)
        width, height = size
        if frame.interlaced_frame:
            # FFmpeg scales the two fields separately, which preserves the combing. Keep the
            # height here, and drop one field below.
            height = frame.height
        if frame.color_trc == ColorTrc.SMPTE2084:
            rgb_frame = _apply_tone_mapping(
                self._reformatter.reformat(frame, width, height, threads=1)
            )
        else:
            rgb_frame = self._reformatter.reformat(
                frame, width, height, "rgb24", interpolation="AREA", threads=1
            )
        pixels: Pixels = rgb_frame.to_ndarray()
        return resize_pixels(pixels[::2] if frame.interlaced_frame else pixels, size)


def _apply_tone_mapping(hdr_frame: av.VideoFrame) -> av.VideoFrame:
    with _TONE_MAPPER_LOCK:
        return _TONE_MAPPER.reformat(
            hdr_frame,
            format="rgb24",
            dst_color_trc=ColorTrc.BT709,
            dst_color_primaries=ColorPrimaries.BT709,
            threads=1,
        )
