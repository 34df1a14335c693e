"""Decide whether one clip is a copy of another.

`photo_verifier` handles two images. For all other pairs, `verifier` runs these stages for each
proposal, which is a pair of samples with similar vectors:

1. Estimate rough transforms between the proposed frames (`frame_matching`, `registration`).
2. Find the time. For two videos, correlate their changes and register one pair of frames on the
   best line (`synchronisation`). An image has no changes, so search for its frame (`frame_search`).
3. Screen the line (`line_screening`), and extend it to a segment (`temporal_alignment`).
4. Measure named features of the registered frames (`spatial_features`, `motion_features`), and
   turn them into a probability (`classifier`). `segment_verification` joins stages 3 and 4.
5. Describe the edits of a copy (`edit_detection`, `colour_alterations`).

The *query* is the clip that is searched for, and the *target* is the candidate that it is compared
with. Results call the target the *match*. Times are in seconds, sizes are (width, height), and
areas are in pixels. There are three coordinate systems, each with x to the right and y downwards:

- *Frame coordinates* are pixels of the upright original at its full resolution. The frame's top
  left corner is (0, 0). `Picture.region` and all reported boxes use them.
- *Pixel coordinates* index an array such as `Picture.pixels`, which shows `Picture.region` at a
  lower resolution. The centre of the top left pixel is (0, 0).
- *Canvas coordinates* are the pixel coordinates of a `Canvas`, the grid on which two pictures are
  compared.

A *transform* is a (3, 3) homography that multiplies column vectors (x, y, 1), so `b_to_c @ a_to_b`
maps from a to c. Unless its name says otherwise, it maps the query's frame coordinates to the
target's.
"""
