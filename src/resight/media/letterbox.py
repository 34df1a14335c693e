"""Crop the letterbox off a frame, keeping the position of the content in the full frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from resight.media.letterbox_detection import find_content_region
from resight.media.scaling import get_size, resize_pixels, to_grayscale
from resight.media.source import Frame
from resight.numerics.arrays import Pixels
from resight.records import Box

_MAX_BLANK_DEVIATION = 2.0  # the standard deviation of each channel, in 8-bit levels
_MIN_CROP_SIDE_PIXELS = 8


@dataclass(frozen=True, slots=True)
class Picture:
    """A rectangular part of a frame, usually the content inside its letterbox."""

    time: float  # as in `Frame`
    pixels: Pixels
    region: Box  # the part that `pixels` shows, in pixels of the upright full-resolution frame

    def resize_grayscale(self, size: tuple[int, int]) -> Pixels:
        """Return the (height, width) grey levels, resized to `size`."""
        return resize_pixels(to_grayscale(self.pixels), size)

    def crop_to(self, box: Box) -> Picture:
        """Return the part of this picture inside `box`, which has the coordinates of `region`.

        If that part is only a few pixels wide or high, return the whole picture.
        """
        width, height = get_size(self.pixels)
        scale_x = self.region.width / width
        scale_y = self.region.height / height
        x = (box.x - self.region.x) / scale_x
        y = (box.y - self.region.y) / scale_y
        left = max(0, round(x))
        top = max(0, round(y))
        right = min(width, round(x + box.width / scale_x))
        bottom = min(height, round(y + box.height / scale_y))
        crop_size = right - left, bottom - top
        if min(crop_size) < _MIN_CROP_SIDE_PIXELS or crop_size == (width, height):
            return self
        crop = Box(left, top, *crop_size).scale_by(scale_x, scale_y)
        region = Box(self.region.x + crop.x, self.region.y + crop.y, crop.width, crop.height)
        return Picture(self.time, self.pixels[top:bottom, left:right], region)


def remove_letterbox(frame: Frame) -> Picture:
    """Return the content of `frame` inside its letterbox, or all of it if it has none."""
    rows, columns = find_content_region(frame.pixels)
    content = Box(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
    width, height = get_size(frame.pixels)
    full_width, full_height = frame.size
    region = content.scale_by(full_width / width, full_height / height)
    return Picture(frame.time, frame.pixels[rows, columns], region)


def is_blank(pixels: Pixels) -> bool:
    """Return whether `pixels` has a single colour, apart from noise."""
    _, channel_deviations = cv2.meanStdDev(pixels)
    return bool(np.max(channel_deviations) <= _MAX_BLANK_DEVIATION)
