"""Clusters by scene and by topic, in Python, on the command line and over HTTP."""

import csv
import io
import shutil
from itertools import combinations

import cv2
import numpy as np
import pytest
from http_client import create_client
from numpy.random import default_rng
from sklearn.cluster import AgglomerativeClustering
from synthetic import generate_image, generate_view, save_image, save_video

from devtools.cluster_scores import compute_pairwise_scores
from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight import Library, Shards, UsageError, rows
from resight.clustering.average_linkage import AverageLinkage, cluster_owners
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.numerics.arrays import l2_normalise, quantise_vectors
from resight.numerics.disjoint_set import compute_labels
from resight.records import to_json_value

pytestmark = pytest.mark.usefixtures("single_core")

EXPECTED_CLUSTERS = [
    ["burst-0.jpg", "burst-1.jpg", "burst-2.jpg", "burst-3.jpg"],
    ["photo-grey.jpg", "photo-twin.jpg", "photo.jpg"],
    ["clip-0.mp4", "clip-1.mp4"],
    ["page-0-small.jpg", "page-0.png"],
    ["=other.jpg"],
    ["page-1.png"],
    ["page-2.png"],
]


def get_names(clustering):
    return [[path.name for path in cluster.files] for cluster in clustering.clusters]


def create_media(directory):
    """Write the files of `EXPECTED_CLUSTERS`. Of the burst, burst-2.jpg is the sharpest."""
    scene = generate_image(30, 560, 420)
    for index, blur_sigma in enumerate([1.5, 3, 0.1, 2]):
        shot = cv2.GaussianBlur(scene[10 * index :, 12 * index :][:360, :480], (0, 0), blur_sigma)
        save_image(directory / f"burst-{index}.jpg", shot)
    photo = generate_image(31)
    shutil.copyfile(save_image(directory / "photo.jpg", photo), directory / "photo-twin.jpg")
    save_image(directory / "photo-grey.jpg", cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY))
    save_image(directory / "=other.jpg", generate_image(32))
    for index in range(2):
        frame = generate_view(20, index)
        save_video(directory / f"clip-{index}.mp4", lambda _, frame=frame: frame, 2, fps=2)
    render_page = HARD_NEGATIVE_GENERATORS["pages"](default_rng(0), photo)
    pages = [render_page(photo) for _ in range(3)]
    for index, page in enumerate(pages):
        save_image(directory / f"page-{index}.png", page)
    small_page = cv2.resize(pages[0], None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)
    save_image(directory / "page-0-small.jpg", small_page, quality=90)
    return directory


@pytest.fixture(scope="module")
def scene_library(tmp_path_factory):
    """Yield a library of `create_media`, whose files are in `media` beside it."""
    directory = tmp_path_factory.mktemp("scenes")
    with Library(directory / "library") as library:
        library.index(create_media(directory / "media"), workers=1)
        yield library


def test_scenes_and_copies_are_clustered_but_similar_pages_are_not(scene_library):
    clustering = scene_library.cluster()

    assert get_names(clustering) == EXPECTED_CLUSTERS
    assert [cluster.id for cluster in clustering.clusters] == list(range(1, 8))
    assert clustering.clusters[0].representative.name == "burst-2.jpg"
    for cluster in clustering.clusters:
        assert cluster.representative in cluster.files
        assert [scene_library.file(id).path for id in cluster.ids] == cluster.files


def test_shards_give_the_same_clusters_without_their_files(tmp_path):
    paths = sorted(create_media(tmp_path / "media").iterdir())
    for name, shard_paths in (("a", paths[::2]), ("b", [paths[0], *paths[1::2]])):
        with Library(tmp_path / name) as shard:
            shard.index(shard_paths)
    (tmp_path / "media").rename(tmp_path / "unplugged")

    with Shards([tmp_path / "a", tmp_path / "b"]) as shards:
        clustering = shards.cluster()

    assert get_names(clustering) == EXPECTED_CLUSTERS
    assert clustering.clusters[0].representative.name == "burst-2.jpg"


@pytest.mark.parametrize("sharp_index", range(3))
def test_originals_reveal_blur_that_thumbnails_hide(empty_library, tmp_path, sharp_index):
    scene = generate_image(33, 1700, 1300)
    for index in range(3):
        shot = scene[20 * index :, 25 * index :][:1200, :1600]
        if index != sharp_index:
            shot = cv2.blur(shot, (3, 1))  # camera shake of less than one thumbnail pixel
        empty_library.index(save_image(tmp_path / f"{index}.jpg", shot, quality=92))

    [cluster] = empty_library.cluster().clusters

    assert cluster.representative.name == f"{sharp_index}.jpg"


def test_command_prints_the_clusters_as_json_csv_and_text(scene_library, run_cli):
    clustering = scene_library.cluster()
    command = "cluster", "--library", scene_library.path

    [printed] = run_cli(*command, "--json").json
    table = list(csv.DictReader(io.StringIO(run_cli(*command, "--csv").stdout)))
    text = run_cli(*command).stdout

    assert printed == to_json_value(clustering)
    assert list(printed) == ["clusters"]
    assert list(printed["clusters"][0]) == ["id", "files", "representative", "ids"]
    assert table == [{key: str(value) for key, value in row.items()} for row in rows(clustering)]
    assert sorted(row["file"] for row in table) == sorted(map(str, scene_library.list_file_paths()))
    assert sum(row["representative"] == "True" for row in table) == len(EXPECTED_CLUSTERS)
    assert f"* {clustering.clusters[0].representative}" in text
    assert text.endswith("14 files in 7 clusters, 3 with a single file\n")


def test_route_returns_the_clusters(scene_library, start_server):
    with create_client(start_server(scene_library)) as client:
        assert client.get("/api/clusters").json() == to_json_value(scene_library.cluster())
        assert client.get("/api/clusters", params={"by": "topic"}).status_code == 400


def test_library_without_files_has_no_clusters(empty_library, tmp_path):
    (tmp_path / "empty").mkdir()
    empty_library.index(tmp_path / "empty")

    assert empty_library.cluster().clusters == []


def test_topics_need_semantic_vectors(scene_library):
    with pytest.raises(UsageError, match="resight index --semantic"):
        scene_library.cluster(by="topic")


def test_topics_join_pictures_of_one_meaning(writable_semantic_library, tmp_path):
    # These show no common scene and are not copies: they are only both pages of text.
    create_renderer = HARD_NEGATIVE_GENERATORS["pages"]
    pages = [
        save_image(tmp_path / f"page-{seed}.png", create_renderer(default_rng(seed), None)(None))
        for seed in range(2)
    ]
    writable_semantic_library.index(pages)

    scenes = writable_semantic_library.cluster().clusters
    topics = writable_semantic_library.cluster(by="topic").clusters

    assert [cluster.files for cluster in scenes if pages[0] in cluster.files] == [pages[:1]]
    assert [cluster.files for cluster in topics if pages[0] in cluster.files] == [pages]
    assert all(any(set(scene.ids) <= set(topic.ids) for topic in topics) for scene in scenes)


@pytest.mark.parametrize("seed", range(3))
def test_average_linkage_agrees_with_scikit_learn(seed):
    rng = default_rng(seed)
    descriptors = l2_normalise(rng.normal(size=(60, 6))).astype(np.float32)
    offsets = rng.uniform(-0.2, 0, 60)
    distances = 1 - (descriptors @ descriptors.T + offsets + offsets[:, None])
    reference = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=0.7
    )
    linkage = AverageLinkage(descriptors, offsets, min_score=0.3)

    linkage.merge_along_edges(list(combinations(range(60), 2)))

    labels = compute_labels(linkage.clusters, 60)
    assert 2 < len(set(labels)) < 30
    assert compute_pairwise_scores(reference.fit_predict(distances), labels).f1 == 1


def test_dense_groups_that_fill_their_neighbour_lists_are_still_merged():
    rng = default_rng(0)
    scenes = np.repeat(rng.normal(size=(2, 64)), 3, axis=0)
    bursts = np.repeat(scenes + 0.4 * rng.normal(size=(6, 64)), 40, axis=0)
    vectors = l2_normalise(bursts + 0.05 * rng.normal(size=(240, 64))).astype(np.float32)
    packed_vectors, _ = quantise_vectors(vectors)
    linkage = AverageLinkage(vectors, np.zeros(240), min_score=0.6)

    sets = cluster_owners(
        packed_vectors, np.arange(240), NeighbourJoin(packed_vectors), 0.6, linkage
    )

    assert compute_pairwise_scores(np.arange(240) // 120, compute_labels(sets, 240)).f1 == 1
