"""Duplicate groups, versions and partial copies: keeper selection, decisions, output, caching."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from synthetic import generate_image, make_frame_renderer, save_image, save_video

from devtools.inspection import signal_readers
from resight import Duplicates, UsageError
from resight.duplicates import result_cache
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.media.scaling import resize_pixels
from resight.numerics.arrays import l2_normalise, quantise_vectors
from resight.runtime.process_pool import ProcessPool

NO_DUPLICATES = Duplicates([], [], [], [], [], 0)


def get_file_names(families):
    return [[path.name for path in family.files] for family in families]


def get_group_paths(result):
    return [group.files for group in result.groups]


def index_and_find_duplicates(library, paths, **options):
    library.index(paths)
    return library.duplicates(**options)


@pytest.fixture
def image_copies(tmp_path):
    """Return the paths of an original, an identical copy and a re-encode of lower quality."""
    original = save_image(tmp_path / "m/2019/a.jpg", generate_image(1), quality=92)
    (tmp_path / "m/backup").mkdir()
    identical = shutil.copyfile(original, tmp_path / "m/backup/a-copy.jpg")
    reencoded = tmp_path / "m/low.jpg"
    Image.open(original).save(reencoded, quality=50)
    return original, identical, reencoded


def test_library_without_copies_has_no_duplicates(library):
    assert library.duplicates() == NO_DUPLICATES


def test_groups_versions_and_partial_copies_are_separate(writable_library, archive, tmp_path):
    directory = tmp_path / "more"
    pixels = np.asarray(Image.open(archive / "photos/1.jpg"))
    small_image = save_image(directory / "small.jpg", resize_pixels(pixels, (240, 180)))
    save_image(directory / "mirrored.jpg", pixels[:, ::-1])
    small_video = save_video(directory / "small.mkv", make_frame_renderer(1, size=(160, 90)), 18)
    save_video(directory / "clip.mp4", lambda time: make_frame_renderer(2)(time + 6), 5)

    result = index_and_find_duplicates(writable_library, directory)

    assert sorted(get_file_names(result.groups)) == [["1.jpg", "small.jpg"], ["1.mp4", "small.mkv"]]
    assert result.freed == small_image.stat().st_size + small_video.stat().st_size
    [versions] = result.versions
    assert [(member.path.name, member.differences) for member in versions.members] == [
        ("1.jpg", ()),
        ("mirrored.jpg", ("mirrored",)),
    ]
    [partial_copy] = result.partial
    assert get_file_names([partial_copy]) == [["clip.mp4", "2.mp4"]]
    assert partial_copy.segments[0].query == pytest.approx((0, 5), abs=0.6)
    assert partial_copy.segments[0].match == pytest.approx((6, 11), abs=0.6)


def test_video_that_is_ten_percent_shorter_is_a_partial_copy(empty_library, tmp_path):
    for name, seconds in {"a-long.mp4": 20, "b-short.mp4": 18}.items():
        save_video(tmp_path / "m" / name, make_frame_renderer(4), seconds)
    result = index_and_find_duplicates(empty_library, tmp_path / "m")
    assert (result.groups, result.versions) == ([], [])
    assert get_file_names(result.partial) == [["b-short.mp4", "a-long.mp4"]]


def test_versions_are_linked_when_reencodes_fill_the_neighbour_lists(empty_library, tmp_path):
    for name, pixels in {"whole": generate_image(1), "crop": generate_image(1)[20:, 25:]}.items():
        save_image(tmp_path / f"m/{name}.png", pixels)
        for quality in range(70, 95, 3):
            save_image(tmp_path / f"m/{name}-{quality}.jpg", pixels, quality=quality)

    result = index_and_find_duplicates(empty_library, tmp_path / "m")

    group_sizes = {group.keep.name: len(group.files) for group in result.groups}
    assert group_sizes == {"whole.png": 10, "crop.png": 10}
    assert get_file_names(result.versions) == [["whole.png", "crop.png"]]
    assert result.versions[0].members[1].differences == ("cropped",)


def test_ends_of_a_chain_of_crops_are_not_versions_of_each_other(empty_library, tmp_path):
    # Each crop with an odd index is the intersection of its two neighbours.
    panorama = generate_image(1, 1200, 300)
    for index in range(9):
        left = 100 * ((index + 1) // 2)
        width = 320 if index % 2 else 420
        save_image(tmp_path / f"chain/{index}.png", panorama[:, left : left + width])

    result = index_and_find_duplicates(empty_library, tmp_path / "chain")

    assert result.groups == []
    version_names = get_file_names(result.versions)
    assert len({name for names in version_names for name in names}) == 9
    assert not any({"0.png", "8.png"} <= set(names) for names in version_names)


def test_parts_of_a_collage_are_not_copies_of_each_other(empty_library, tmp_path):
    images = {
        "a": generate_image(1),
        "b": generate_image(2),
        "both": np.hstack([generate_image(1), generate_image(2)]),
    }
    for name, pixels in images.items():
        save_image(tmp_path / "set" / f"{name}.png", pixels)
    result = index_and_find_duplicates(empty_library, tmp_path / "set")
    assert (result.groups, result.versions) == ([], [])
    assert get_file_names(result.partial) == [["a.png", "both.png"], ["b.png", "both.png"]]


def test_links_count_as_one_file_and_their_target_is_kept(empty_library, tmp_path):
    target = save_image(tmp_path / "set" / "linked.jpg", generate_image(1))
    os.link(target, target.with_name("linked-hard.jpg"))
    target.with_name("s.jpg").symlink_to(target)
    assert index_and_find_duplicates(empty_library, target.parent) == NO_DUPLICATES

    shutil.copyfile(target, target.with_name("b.jpg"))
    result = index_and_find_duplicates(empty_library, target.parent)
    assert get_file_names(result.groups) == [["linked.jpg", "b.jpg"]]


@pytest.mark.parametrize("cause", ["gone", "changed"])
def test_file_deleted_or_modified_after_indexing_is_not_the_keeper(
    empty_library, image_copies, tmp_path, cause
):
    original, identical, reencoded = image_copies
    # An empty directory would count as an unmounted drive.
    original.with_name("notes.txt").touch()
    assert index_and_find_duplicates(empty_library, tmp_path / "m").groups[0].files == image_copies

    if cause == "gone":
        original.unlink()
    else:
        save_image(original, generate_image(2))
    result = empty_library.duplicates()
    assert get_group_paths(result) == [(identical, reencoded)]
    assert [problem.path for problem in result.skipped] == [original]
    assert cause in result.skipped[0].cause

    identical.write_bytes(b"")
    assert empty_library.duplicates().groups == []


def test_file_with_only_a_new_modification_time_stays_in_its_group(
    empty_library, image_copies, tmp_path
):
    original, _, _ = image_copies
    empty_library.index(tmp_path / "m")
    original.touch()
    assert empty_library.duplicates().groups[0].files == image_copies


def test_group_with_an_inaccessible_file_is_unchecked(empty_library, image_copies, tmp_path):
    original, identical, reencoded = image_copies
    empty_library.index(tmp_path / "m")
    identical.parent.rename(tmp_path / "unmounted")

    result = empty_library.duplicates()

    assert (result.groups, result.versions, result.freed) == ([], [], 0)
    [family] = result.unchecked
    has_differences = {member.path: bool(member.differences) for member in family.members}
    assert has_differences == {original: False, identical: True, reencoded: False}
    assert empty_library.clean(tmp_path / "output", move=True).moves == []


def test_damaged_file_is_not_the_keeper_of_its_identical_copy(
    empty_library, image_copies, tmp_path
):
    original, identical, _ = image_copies
    for path in (original, identical):
        path.write_bytes(path.read_bytes()[:-900])
    result = index_and_find_duplicates(empty_library, tmp_path / "m")
    assert result.groups == []
    assert [problem.path for problem in result.skipped] == [original, identical]


@pytest.mark.parametrize("trash_name", ["#recycle", ".Trashes/501", "$RECYCLE.BIN", "@eaDir"])
def test_file_in_a_trash_directory_is_not_the_keeper(empty_library, tmp_path, trash_name):
    trashed_path = save_image(tmp_path / trash_name / "a.jpg", generate_image(1), quality=95)
    album_path = tmp_path / "2019/Our wedding in May/a.jpg"
    album_path.parent.mkdir(parents=True)
    Image.open(trashed_path).save(album_path, quality=60)
    result = index_and_find_duplicates(empty_library, [trashed_path.parent, album_path.parent])
    assert result.groups == []

    shutil.copyfile(trashed_path, album_path)
    result = index_and_find_duplicates(empty_library, album_path)
    assert result.groups[0].files == (album_path, trashed_path)


@pytest.mark.parametrize("directory_name", [".git/lfs", "Photos Library.photoslibrary/originals"])
def test_file_managed_by_another_program_is_not_spare(
    empty_library, image_copies, tmp_path, directory_name
):
    _, identical, reencoded = image_copies
    (tmp_path / directory_name).mkdir(parents=True)
    managed_path = shutil.copy(reencoded, tmp_path / directory_name)

    result = index_and_find_duplicates(empty_library, [tmp_path / "m", managed_path])

    spare_paths = {path for group in result.groups for path in group.files[1:]}
    assert identical in spare_paths
    assert Path(managed_path) not in spare_paths


def test_files_in_a_preferred_directory_are_kept(empty_library, image_copies, tmp_path):
    original, identical, reencoded = image_copies
    result = index_and_find_duplicates(empty_library, tmp_path / "m", prefer=identical.parent)
    assert get_group_paths(result) == [(identical, original, reencoded)]
    assert empty_library.duplicates(prefer=[tmp_path / "m"]).groups == []
    with pytest.raises(UsageError, match="no such directory"):
        empty_library.duplicates(prefer=tmp_path / "bakcup")


def test_decisions_survive_renames_and_can_be_undone(empty_library, image_copies, tmp_path):
    original, identical, reencoded = image_copies

    def find_groups():
        return get_group_paths(index_and_find_duplicates(empty_library, tmp_path / "m"))

    assert find_groups() == [image_copies]
    empty_library.keep(original)
    keep_decision = empty_library.keep(identical)
    assert find_groups() == [(identical, original, reencoded)]

    renamed = identical.rename(identical.with_name("renamed.jpg"))
    assert find_groups() == [(renamed, original, reencoded)]

    keep_both_decision = empty_library.keep_both(renamed, reencoded)
    assert find_groups() == [(renamed, original)]
    assert [(decision.id, decision.kind) for decision in empty_library.decisions()] == [
        (keep_decision.id, "keep"),
        (keep_both_decision.id, "keep both"),
    ]

    empty_library.undo_decision(keep_decision.id)
    empty_library.undo_decision(keep_both_decision.id)
    assert find_groups() == [(original, renamed, reencoded)]

    empty_library.mark_distinct(reencoded, original)
    assert find_groups() == [(original, renamed)]
    with pytest.raises(UsageError, match="no decision"):
        empty_library.undo_decision(keep_decision.id)


def test_keeping_a_reencode_does_not_make_its_original_spare(empty_library, image_copies, tmp_path):
    original, identical, reencoded = image_copies
    empty_library.index(tmp_path / "m")
    empty_library.keep(reencoded)

    result = empty_library.duplicates()

    assert get_group_paths(result) == [(original, identical)]
    expected_differences = "a later encoding", "you chose to keep it"
    assert result.versions[0].members[1].differences == expected_differences


@pytest.mark.slow
def test_against_lists_only_copies_across_the_two_sets(writable_library, archive, tmp_path):
    writable_library.remove([archive / "films/2.mp4", archive / "films/3.mp4"])
    writable_library.index(save_image(tmp_path / "copy-of-7.jpg", generate_image(7)))
    test_directory = tmp_path / "test"
    save_image(test_directory / "leak.jpg", generate_image(3)[20:, 30:])
    shutil.copyfile(archive / "films/1.mp4", test_directory / "same.mp4")
    save_image(test_directory / "test-only.jpg", generate_image(80))
    save_image(test_directory / "test-only-copy.png", generate_image(80))

    result = writable_library.duplicates(against=test_directory)

    assert get_file_names(result.groups) == [["1.mp4", "same.mp4"]]
    assert [member.role for member in result.groups[0].members] == ["keep", "identical"]
    assert get_file_names(result.versions) == [["3.jpg", "leak.jpg"]]
    assert writable_library.info().images == 13


def test_against_a_symlink_target_of_the_library_reports_no_spare_file(empty_library, tmp_path):
    target_directory = save_image(tmp_path / "test/a.jpg", generate_image(1)).parent
    (tmp_path / "m").mkdir()
    (tmp_path / "m/link").symlink_to(target_directory)
    result = index_and_find_duplicates(empty_library, tmp_path / "m", against=target_directory)
    assert result.groups == []
    assert get_file_names(result.versions) == [["a.jpg", "a.jpg"]]


def test_every_output_format_has_file_metadata_and_total_size(run_cli, image_copies, tmp_path):
    original, identical, reencoded = image_copies
    reencoded = reencoded.rename(reencoded.with_name("=a,1.jpg"))
    os.utime(reencoded, (1.5e9, 1.5e9))
    sizes = [path.stat().st_size for path in (original, identical, reencoded)]
    expected_total = f"{sum(sizes[1:]) / 1e3:.1f} KB to free"
    expected_metadata = f"{sizes[2] / 1e3:.1f} KB, 480 x 360, modified 2017-07-1"

    terminal_text = run_cli("duplicates", "--in", "m", "--html", "r.html").stdout
    assert not (tmp_path / ".resight").exists()
    html_text = (tmp_path / "r.html").read_text()
    for text in (terminal_text, html_text):
        for expected in (expected_total, expected_metadata, "identical", "re-encode"):
            assert expected.lower() in text.lower()

    csv_result = run_cli("duplicates", "--in", "m", "--csv")
    rows = csv.DictReader(csv_result.stdout.splitlines())
    columns = "role", "file", "relation", "bytes", "width", "freed"
    assert [[row[column] for column in columns] for row in rows] == [
        ["keep", str(original), "keep", str(sizes[0]), "480", "0"],
        ["copy", str(identical), "identical", str(sizes[1]), "480", str(sizes[1])],
        ["copy", str(reencoded), "re-encode", str(sizes[2]), "480", str(sizes[2])],
    ]
    assert expected_total in csv_result.stderr

    [json_result] = run_cli("duplicates", "--in", "m", "--json").json
    assert json_result["freed"] == sum(sizes[1:])
    assert [member["bytes"] for member in json_result["groups"][0]["members"]] == sizes


@pytest.mark.slow
def test_commands_record_list_and_undo_decisions(run_cli, image_copies):
    original, identical, _ = image_copies
    run_cli("index", "m")
    run_cli("duplicates", "--not-duplicate", "m/low.jpg", "m/2019/a.jpg")
    run_cli("duplicates", "--keep-both", "m/2019/a.jpg", "m/backup/a-copy.jpg")
    assert run_cli("duplicates", "--json").json[0]["groups"] == []
    assert "2  keep both" in run_cli("decisions").stdout

    [remaining_decisions] = run_cli("decisions", "--undo", 2, "--json").json
    assert [decision["kind"] for decision in remaining_decisions] == ["not a duplicate"]

    run_cli("duplicates", "--keep", "m/backup")
    [group] = run_cli("duplicates", "--json").json[0]["groups"]
    assert group["files"] == [str(identical), str(original)]


@pytest.fixture
def worker_calls(monkeypatch, tmp_path):
    """Start with an empty result cache, and record the arguments of each `ProcessPool.call`."""
    recorded_arguments = []
    original_call = ProcessPool.call

    def record_call(pool, function, *arguments):
        recorded_arguments.append(arguments)
        return original_call(pool, function, *arguments)

    monkeypatch.setattr(ProcessPool, "call", record_call)
    monkeypatch.setattr(result_cache, "get_cache_directory", lambda: tmp_path / "cache")
    return recorded_arguments


def get_verified_pairs(worker_calls):
    """Return the path pairs of the verification calls, whose first argument is a list of pairs."""
    batches = [batch for batch, _ in worker_calls if isinstance(batch, list)]
    return {
        (first.indexed_file.path, second.indexed_file.path)
        for batch in batches
        for first, second in batch
    }


@pytest.fixture
def video_with_clip(tmp_path):
    """Return the path of m/video.mp4, of which m/clip.mp4 is a partial copy."""
    save_video(tmp_path / "m/clip.mp4", lambda time: make_frame_renderer(2)(time + 3), 3)
    return save_video(tmp_path / "m/video.mp4", make_frame_renderer(2), 9)


def test_second_run_compares_only_new_files(
    empty_library, image_copies, video_with_clip, worker_calls, tmp_path
):
    save_image(tmp_path / "m/crop.png", generate_image(1)[30:, 40:, ::-1])
    first_result = index_and_find_duplicates(empty_library, tmp_path / "m")
    assert worker_calls
    assert first_result.groups and first_result.versions and first_result.partial

    worker_calls.clear()
    assert empty_library.duplicates() == first_result
    assert worker_calls == []

    new_paths = {
        save_image(tmp_path / f"m/new.{suffix}", generate_image(5)) for suffix in ("png", "jpg")
    }
    assert len(index_and_find_duplicates(empty_library, tmp_path / "m").groups) == 2
    assert worker_calls
    redundancy_pairs = [arguments for arguments in worker_calls if isinstance(arguments[0], Path)]
    for pair in [*get_verified_pairs(worker_calls), *redundancy_pairs]:
        assert set(pair) & new_paths


@pytest.mark.slow
def test_interrupted_run_resumes_from_cached_results(empty_library, worker_calls, tmp_path):
    for seed in range(30):
        save_image(tmp_path / f"m/{seed}.png", generate_image(seed, 240, 180))
        save_image(tmp_path / f"m/{seed}-crop.png", generate_image(seed, 240, 180)[20:, 20:])

    def raise_interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index_and_find_duplicates(empty_library, tmp_path / "m", progress=raise_interrupt)
    first_run_pairs = get_verified_pairs(worker_calls)
    worker_calls.clear()

    assert len(empty_library.duplicates().versions) == 30
    assert first_run_pairs - get_verified_pairs(worker_calls)


def test_pair_verified_on_thumbnails_is_verified_again_on_originals(
    empty_library, video_with_clip, worker_calls
):
    directory = video_with_clip.parent
    empty_library.index(directory)
    unmounted_directory = directory.rename(directory.with_name("unmounted"))
    empty_library.duplicates()
    unmounted_directory.rename(directory)
    worker_calls.clear()

    result = empty_library.duplicates()

    assert get_file_names(result.partial) == [["clip.mp4", "video.mp4"]]
    [(batch, _)] = worker_calls
    [pair] = batch
    assert all(content.original_path for content in pair)


def test_pair_that_crashes_its_decoder_is_verified_on_thumbnails(
    empty_library, video_with_clip, worker_calls
):
    empty_library.index(video_with_clip.parent)

    with signal_readers(psutil.Process(), video_with_clip, psutil.Process.kill):
        result = empty_library.duplicates()

    assert get_file_names(result.partial) == [["clip.mp4", "video.mp4"]]
    last_batch = worker_calls[-1][0]
    assert not any(content.original_path for content in last_batch[0])


def test_corrupt_result_cache_does_not_change_the_result(
    empty_library, image_copies, worker_calls, tmp_path
):
    expected = index_and_find_duplicates(empty_library, tmp_path / "m")
    (tmp_path / "cache" / result_cache.CACHE_FILE_NAME).write_bytes(b"not a database" * 400)
    assert empty_library.duplicates() == expected


@pytest.mark.parametrize("target_count", [500, 6000])
def test_neighbour_join_agrees_with_exhaustive_search(target_count):
    rng = np.random.default_rng(0)
    targets = l2_normalise(rng.normal(size=(target_count, 64)).astype(np.float32))
    noise = rng.normal(0, 0.06, (200, 64)).astype(np.float32)
    queries = l2_normalise(targets[:200] + noise)
    exact_similarities = queries @ targets.T
    join = NeighbourJoin(quantise_vectors(targets)[0])
    query_codes = quantise_vectors(queries)[0]
    target_labels = np.arange(target_count)

    similarities, indices = join.find_nearest(query_codes, 3, np.full(200, -1), target_labels)
    assert np.mean(indices[:, 0] == exact_similarities.argmax(axis=1)) >= 0.95
    expected_similarities = np.take_along_axis(exact_similarities, indices, 1)
    assert similarities == pytest.approx(expected_similarities, abs=0.01)

    # A target with the label of the query is excluded, so the second nearest becomes the first.
    _, remaining_indices = join.find_nearest(query_codes, 3, indices[:, 0], target_labels)
    assert (remaining_indices[:, :2] == indices[:, 1:]).all()
