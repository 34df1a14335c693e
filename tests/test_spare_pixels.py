"""The pixel and generation checks: small images, filtered exports, dates and the memory budget."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from synthetic import generate_image, save_image

from resight.duplicates.memory_budget import MemoryBudget
from resight.duplicates.redundancy_scheduler import RedundancyChecker, estimate_peak_bytes
from resight.duplicates.result_cache import ResultCache
from resight.redundancy.check import check_redundancy
from resight.redundancy.frame_comparison import compare_frames
from resight.redundancy.model import load_model
from resight.redundancy.result import RedundancyResult
from resight.redundancy.source_file import read_source_file

pytestmark = pytest.mark.usefixtures("single_core")


def check_paths(first, second):
    return check_redundancy(read_source_file(first), read_source_file(second))


def get_spare_flags(first, second):
    finding = check_paths(first, second)
    return finding.is_spare(0), finding.is_spare(1)


@pytest.fixture
def original(tmp_path):
    """A photo with sensor noise, which a denoiser can remove."""
    noise = np.random.default_rng(0).normal(0, 4, (360, 480, 1))
    pixels = (generate_image(1) + noise).round().clip(0, 255).astype(np.uint8)
    return save_image(tmp_path / "original.jpg", pixels, quality=92)


@pytest.mark.parametrize("size", [16, 32, 96, 128])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_distinct_icons_are_retained(tmp_path, size, suffix):
    paths = []
    for letter in "EFOQ":
        icon = Image.fromarray(generate_image(1)).resize((size, size))
        ImageDraw.Draw(icon).text((size / 2, size / 2), letter, "white", anchor="mm")
        paths.append(save_image(tmp_path / f"{letter}.{suffix}", np.asarray(icon)))
    for pair in itertools.combinations(paths, 2):
        assert check_paths(*pair).differences


def test_small_image_is_spare_only_with_identical_pixels(tmp_path):
    pixels = cv2.resize(generate_image(1), (64, 48))
    icon = save_image(tmp_path / "icon.png", pixels)
    assert get_spare_flags(icon, save_image(tmp_path / "icon.bmp", pixels)) == (True, True)
    re_encode = save_image(tmp_path / "icon.jpg", pixels, quality=95)
    assert get_spare_flags(icon, re_encode) == (False, False)


@pytest.mark.parametrize(("size", "is_spare"), [((100, 75), True), ((96, 72), False)])
def test_thumbnail_is_spare_only_above_96_pixels(original, tmp_path, size, is_spare):
    pixels = cv2.resize(np.asarray(Image.open(original)), size, interpolation=cv2.INTER_AREA)
    thumbnail = save_image(tmp_path / "thumbnail.jpg", pixels, quality=85)
    assert get_spare_flags(original, thumbnail) == (False, is_spare)
    cv2.putText(pixels, "7", (40, 40), 0, 0.3, (255, 255, 255), 1)
    assert check_paths(original, save_image(tmp_path / "marked.jpg", pixels)).differences


def test_one_level_of_one_pixel_retains_a_lossless_image(tmp_path):
    edited = generate_image(1).copy()
    edited[100, 100, 0] ^= 1
    paths = (
        save_image(tmp_path / "a.png", generate_image(1)),
        save_image(tmp_path / "b.png", edited),
    )
    assert check_paths(*paths).differences == ["altered"]


def test_differences_everywhere_are_not_taken_for_noise(tmp_path):
    """Different text on every line raises the noise estimate, so only an absolute limit holds."""
    rng, paths = np.random.default_rng(0), []
    for name in "ab":
        pixels = np.full((300, 400, 3), 255, np.uint8)
        for y in range(14, 300, 14):
            line = "".join(rng.choice(list("0689"), 50))
            cv2.putText(pixels, line, (0, y), 0, 0.45, (0, 0, 0), 1)
        paths.append(save_image(tmp_path / f"{name}.jpg", pixels, quality=90))
    side = compare_frames(tuple(map(read_source_file, paths)), {})[0]
    exceeded_limits = side.find_exceeded_limits(load_model("image").limits)
    assert "luma error" in exceeded_limits and "luma outlier" not in exceeded_limits


def test_unknown_measure_name_raises(original):
    side = compare_frames((read_source_file(original),) * 2, {})[0]
    with pytest.raises(KeyError, match="luma eror"):
        side.find_exceeded_limits({"luma eror": 1.0})


@pytest.mark.parametrize("scale", [0.7, 1, 2])
@pytest.mark.parametrize(("denoise", "sharpen"), [(True, False), (False, True), (True, True)])
def test_filtered_export_is_a_version(original, tmp_path, scale, denoise, sharpen):
    image = Image.open(original)
    if denoise:
        image = Image.fromarray(cv2.bilateralFilter(np.asarray(image), 5, 20, 3))
    image = image.resize([round(length * scale) for length in image.size], Image.LANCZOS)
    if sharpen:
        image = image.filter(ImageFilter.UnsharpMask(2, 60, 0))
    export = save_image(tmp_path / "export.jpg", np.asarray(image), quality=95)
    finding = check_paths(original, export)
    assert finding.differences and not finding.is_spare(0) and not finding.is_spare(1)


@pytest.mark.parametrize("quality", [60, 90, 91, 93])
def test_modification_times_do_not_change_the_result(original, tmp_path, quality):
    """Two direct encodings of one image are the closest calls."""
    other = save_image(tmp_path / "other.webp", np.asarray(Image.open(original)), quality=quality)
    sibling = save_image(
        tmp_path / "sibling.jpg", np.asarray(Image.open(original)), quality=quality - 10
    )
    findings = []
    for timestamp in (1e9, 4e9):
        os.utime(other, (timestamp, timestamp))
        findings.append((check_paths(original, other), check_paths(sibling, other)))
    assert findings[0] == findings[1]


class RecordingPool:
    """A process pool that records how many calls run at the same time."""

    def __init__(self):
        self.active_count = self.peak_count = 0
        self._lock = threading.Lock()

    def call(self, function, *paths):
        with self._lock:
            self.active_count += 1
            self.peak_count = max(self.peak_count, self.active_count)
        time.sleep(0.2)
        with self._lock:
            self.active_count -= 1
        return RedundancyResult([], [[], []])


@pytest.mark.parametrize(("capacity_in_pairs", "expected_peak"), [(0.5, 1), (2.5, 2), (4, 4)])
def test_concurrent_checks_share_the_memory_budget(tmp_path, capacity_in_pairs, expected_peak):
    metadata = SimpleNamespace(kind="image", width=11_600, height=8_700)
    indexed_file = SimpleNamespace(path=tmp_path / "a.jpg", sha256="0" * 64, metadata=metadata)
    file, pool = SimpleNamespace(indexed_file=indexed_file, mtime_ns=0), RecordingPool()
    budget = MemoryBudget(int(capacity_in_pairs * estimate_peak_bytes(file)))
    with closing(ResultCache()) as cache, ThreadPoolExecutor(4) as threads:
        list(threads.map(RedundancyChecker(pool, cache, budget), [file] * 4, [file] * 4))
    assert pool.peak_count == expected_peak


def test_budget_is_released_after_an_error():
    budget = MemoryBudget(10)
    with pytest.raises(RuntimeError), budget.reserve(10):
        raise RuntimeError
    thread = threading.Thread(target=budget.reserve(10).__enter__, daemon=True)
    thread.start()
    thread.join(timeout=5)
    assert not thread.is_alive()
