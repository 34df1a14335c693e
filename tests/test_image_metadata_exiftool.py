"""A differential test: a tag that ExifTool writes, from any group, retains an image."""

import shutil
import subprocess
from collections import defaultdict
from xml.etree import ElementTree

import pytest
from image_samples import (
    P3_PRIMARIES,
    build_icc_profile,
    find_exclusive_names,
    is_spare,
    save_sample,
)

pytestmark = [
    pytest.mark.usefixtures("single_core"),
    pytest.mark.skipif(not shutil.which("exiftool"), reason="ExifTool is not installed"),
    pytest.mark.xdist_group("image_exiftool"),
]

# These groups are file system attributes and ExifTool's own commands, not parts of a file.
EXTERNAL_GROUPS = {"System", "MacOS", "ExifTool", "Composite"}
# The minimum number of groups that ExifTool must write. It cannot write BMP, ICO, PCX, QOI or TGA.
MIN_GROUP_COUNTS = {
    **dict.fromkeys(("jpg", "mpo", "png", "tif", "webp", "avif", "heic", "jp2", "jxl", "psd"), 65),
    **{"gif": 60, "ppm": 1},
}


def run_exiftool(*arguments):
    return subprocess.run(["exiftool", *arguments], capture_output=True, check=False).stdout


@pytest.fixture(scope="module")
def assignments(tmp_path_factory):
    """Return an ExifTool argument that writes one tag, for each writable group of family 1."""
    candidates = defaultdict(list)
    for table in ElementTree.fromstring(run_exiftool("-listx", "-s", "-f")):
        for tag in table.iter("tag"):
            if tag.get("writable") == "true" and "Struct" not in tag.get("flags", ""):
                is_text = tag.get("type") in ("string", "lang-alt")
                rank = "Unsafe" in tag.get("flags", ""), not is_text, tag.get("type") == "undef"
                name = tag.get("name")
                value = "2001:02:03 04:05:06" if "Date" in name else "7"
                candidates[tag.get("g1", table.get("g1"))].append((rank, f"{name}#={value}"))
    tags = {group: min(ranked)[1] for group, ranked in candidates.items()}
    # The listing has each EXIF tag under one directory, though any directory can hold it.
    directories = [name for name in run_exiftool("-listg1").decode().split() if "IFD" in name]
    tags |= dict.fromkeys(directories, "Artist=7")
    profile_path = tmp_path_factory.mktemp("profile") / "p3.icc"
    profile_path.write_bytes(build_icc_profile("Not sRGB", P3_PRIMARIES))
    tags |= {"File": "Comment=7", "ICC_Profile": f"ICC_Profile<={profile_path}"}
    return {
        group: f"-{group}:{tag}"
        for group, tag in tags.items()
        if group not in EXTERNAL_GROUPS and group != "*"
    }


@pytest.mark.parametrize("suffix", MIN_GROUP_COUNTS)
def test_tag_from_any_writable_group_retains_the_file(assignments, tmp_path, suffix):
    plain_path = save_sample(tmp_path / f"plain.{suffix}")
    assert is_spare(shutil.copyfile(plain_path, tmp_path / f"control.{suffix}"), plain_path)
    output_paths = {
        group: shutil.copyfile(plain_path, tmp_path / f"{group}.{suffix}") for group in assignments
    }
    argument_path = tmp_path / "arguments.txt"
    argument_path.write_text(
        "-execute\n".join(
            f"{assignments[group]}\n-overwrite_original\n{output_path}\n"
            for group, output_path in output_paths.items()
        ),
        encoding="utf-8",
    )
    run_exiftool("-@", argument_path)
    # ExifTool leaves the file unchanged if its format cannot hold the group.
    tagged_paths = [
        path for path in output_paths.values() if path.read_bytes() != plain_path.read_bytes()
    ]
    print(f"{suffix}: {len(tagged_paths)} of {len(assignments)} groups written")
    assert len(tagged_paths) >= MIN_GROUP_COUNTS[suffix]
    # One exclusive name retains a file, so the pixel comparison runs for only one of them.
    missed_paths = [path for path in tagged_paths if not find_exclusive_names(path, plain_path)]
    assert [assignments[path.stem] for path in missed_paths] == []
    assert not is_spare(tagged_paths[0], plain_path)
