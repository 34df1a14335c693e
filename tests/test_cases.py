"""Directories that reproduce public bug reports on other duplicate finders."""

import pytest

from resight import Library, compare

LOOK_ALIKE_CASES = [
    "meme-template",
    "exposure-bracket",
    "cctv-quiet",
    "dubbed",
    "stereo-sbs",
    "keep-watermarked",
    "keep-cutoff-jpeg",
]


def find_duplicates(directory, library_directory):
    with Library(library_directory) as library:
        library.index(directory)
        return library.duplicates()


@pytest.fixture
def run_case(real_data_directory, tmp_path):
    """Return a function that finds the duplicates in one named case directory."""
    return lambda name: find_duplicates(real_data_directory / "cases" / name, tmp_path / "library")


def get_keeper_names(duplicates):
    """Map the name of each spare file to the name of its keeper."""
    return {path.name: group.keep.name for group in duplicates.groups for path in group.files[1:]}


def list_families(duplicates):
    """Return the file names of each family of versions, with the files that are spare for them."""
    groups = {group.keep: group.files for group in duplicates.groups}
    families = [
        [member for path in family.files for member in groups.pop(path, [path])]
        for family in duplicates.versions
    ]
    return sorted(sorted(path.name for path in paths) for paths in (*families, *groups.values()))


@pytest.mark.parametrize("name", LOOK_ALIKE_CASES)
def test_look_alikes_are_retained(run_case, name):
    duplicates = run_case(name)
    assert duplicates.groups == [] != duplicates.versions + duplicates.partial


def test_invoices_on_one_template_are_neither_spare_nor_versions(run_case):
    duplicates = run_case("invoice-scans")
    assert duplicates.groups == duplicates.versions == duplicates.partial == []


def test_burst_photos_differ_and_are_retained(run_case, real_data_directory):
    comparison = compare(*(real_data_directory / "cases/burst-blink").iterdir())
    assert comparison.verdict == "related" or "altered" in comparison.changes
    assert run_case("burst-blink").groups == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("chat-screens", {"a_resaved.jpg": "a.png"}),
        ("keep-upscaled", {"upscaled.jpg": "original.jpg"}),
        ("keep-sound", {"muted.mp4": "original.mp4"}),
        ("episodes", {"ep1_small.mp4": "ep1.mp4"}),
    ],
)
def test_only_the_re_encode_is_spare(run_case, name, expected):
    duplicates = run_case(name)
    assert (get_keeper_names(duplicates), duplicates.partial) == (expected, [])


def test_transparent_png_is_retained_beside_its_flattened_copy(run_case):
    duplicates = run_case("transparent-lineart")
    assert not any(name.endswith(".png") for name in get_keeper_names(duplicates))
    assert list_families(duplicates) == [
        ["art0.png", "art0_on_white.jpg"],
        ["cutout.png", "cutout_on_black.jpg"],
    ]


def test_live_photo_is_a_partial_match_and_motion_photo_is_retained(run_case):
    duplicates = run_case("live-photo")
    assert [[path.name for path in match.files] for match in duplicates.partial] == [
        ["IMG_1.JPG", "IMG_1.MOV"]
    ]
    assert get_keeper_names(duplicates) == {"MVIMG_still.jpg": "MVIMG.jpg"}


def test_twenty_edits_form_one_family_and_original_is_retained(run_case):
    duplicates = run_case("turned-family")
    assert list(map(len, list_families(duplicates))) == [20]
    assert set(get_keeper_names(duplicates)) <= {"small1.jpg", "small2.jpg", "square2.jpg"}
