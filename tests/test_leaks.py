"""Finding leaks between a training set and a test set with `duplicates --against`."""

import csv

import numpy as np
import pytest
from PIL import Image
from synthetic import generate_image, save_image

from resight.training.augmentations import paste_pixels

pytestmark = pytest.mark.usefixtures("single_core")


def resize_to_square(pixels, side_length):
    size = side_length, side_length
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def test_downscaled_rotated_and_occluded_leaks_are_found_in_either_set(empty_library, tmp_path):
    edits = [
        lambda pixels: resize_to_square(pixels, 32),
        lambda pixels: np.rot90(resize_to_square(pixels, 64)),
        lambda pixels: pixels[60:, 120:][:, ::-1],
        lambda pixels: paste_pixels(pixels, np.full((70, 480, 3), 30, np.uint8), 0, 290),
    ]
    for seed, edit in enumerate(edits * 2):
        original_set, edited_set = ("train", "test") if seed < len(edits) else ("test", "train")
        save_image(tmp_path / original_set / f"{seed}.png", generate_image(seed))
        save_image(tmp_path / edited_set / f"{seed}.png", edit(generate_image(seed)))
    for seed in range(20, 26):  # distractors, which have no copy
        set_name = "test" if seed % 2 else "train"
        save_image(tmp_path / set_name / f"{seed}.png", resize_to_square(generate_image(seed), 32))
    empty_library.index(tmp_path / "train")

    pairs = empty_library.duplicates(against=tmp_path / "test").pairs

    assert sorted((pair.folder, pair.library) for pair in pairs) == [
        (tmp_path / f"test/{seed}.png", tmp_path / f"train/{seed}.png") for seed in range(8)
    ]
    assert all(0.8 <= pair.score <= 1 for pair in pairs)


@pytest.mark.slow
def test_output_lists_every_copy_with_its_side_and_unreadable_files(run_cli, tmp_path):
    for index in range(12):
        save_image(tmp_path / f"all/train/{index}.jpg", generate_image(1)[3 * index :])
    leaked_path = save_image(tmp_path / "all/test/a.png", generate_image(1)[:, ::-1])
    save_image(tmp_path / "all/test/b.png", generate_image(2))
    save_image(tmp_path / "all/test/c.jpg", generate_image(2))
    unreadable_path = tmp_path / "all/test/bad.jpg"
    unreadable_path.write_text("?")
    run_cli("index", "all")

    [result] = run_cli("duplicates", "--against", "all/test", "--json").json
    assert [pair["folder"] for pair in result["pairs"]] == [str(leaked_path)] * 12
    assert [problem["path"] for problem in result["skipped"]] == [str(unreadable_path)]

    csv_text = run_cli("duplicates", "--against", "all/test", "--csv").stdout
    rows = list(csv.DictReader(csv_text.splitlines()))
    assert sorted(row["side"] for row in rows) == ["folder"] + ["library"] * 12
    for row in rows:
        assert ("/test/" in row["copy_of"]) == (row["side"] == "library")
