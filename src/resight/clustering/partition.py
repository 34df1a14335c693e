"""Cluster a library: group by scene, add the verified copies, then optionally group by topic."""

import os
from dataclasses import replace

import numpy as np

from resight.clustering.representatives import find_most_typical, find_sharpest
from resight.clustering.scenes import group_by_scene
from resight.clustering.topics import TopicSettings, compute_group_vectors, group_by_topic
from resight.duplicates.content_rows import load_content_rows
from resight.duplicates.finder import list_contents, open_pair_verifier
from resight.duplicates.links import ContentRef
from resight.duplicates.neighbour_join import NeighbourJoin
from resight.duplicates.self_join import link_families
from resight.numerics.arrays import l2_normalise
from resight.numerics.disjoint_set import list_sets
from resight.records import Cluster, ClusterBasis, Clustering, Progress, ProgressCallback
from resight.store.sharded_store import ShardedStore
from resight.verification.scene_model import load_scene_model


def cluster_library(
    store: ShardedStore, recipe_name: str, basis: ClusterBasis, progress: ProgressCallback
) -> Clustering:
    """Partition all files of `store`. A topic is a union of scenes."""
    with store.open_snapshot():
        if basis == "topic":
            store.require_semantic_vectors()
        contents = list_contents(store, lambda _: True, is_external=False)
        scenes = _group_scenes_and_copies(contents, recipe_name, progress) if contents else []
        scene_indices_by_cluster = [[index] for index in range(len(scenes))]
        pending_count = 0
        if basis == "topic":
            vectors = compute_group_vectors(scenes, store)
            scene_indices_by_cluster = group_by_topic(vectors, TopicSettings())
            pending_count = store.count_pending_semantic_files()
        clusters = []
        for indices in scene_indices_by_cluster:
            members = [content for index in indices for content in scenes[index]]
            clusters.append(_build_cluster(members, _choose_representative(scenes[indices[0]])))
            progress(Progress(len(clusters), len(scene_indices_by_cluster), unit="clusters"))
    # This order depends on neither the order of indexing nor the sharding.
    clusters.sort(key=lambda cluster: (-len(cluster.files), cluster.files[0]))
    numbered_clusters = [replace(cluster, id=id) for id, cluster in enumerate(clusters, 1)]
    return Clustering(numbered_clusters, pending_count)


def _group_scenes_and_copies(
    contents: list[ContentRef], recipe_name: str, progress: ProgressCallback
) -> list[list[ContentRef]]:
    """Group by scene, then verify the possible copies that lie in different groups.

    The scene model misses copies of graphics, and copies whose colours or framing were changed.
    """
    rows = load_content_rows(contents)
    join = NeighbourJoin(rows.vectors, limits_comparisons=True)
    with open_pair_verifier(recipe_name) as verifier:
        sets = group_by_scene(rows, join, load_scene_model(verifier.thresholds), progress)
        links = link_families(rows, join, sets, verifier, progress)
    index_by_content = {content: index for index, content in enumerate(contents)}
    for link in links:
        if link.result.is_copy:  # including those that share only a part
            sets.merge_sets(index_by_content[link.first], index_by_content[link.second])
    return [[contents[index] for index in members] for members in list_sets(sets, len(contents))]


def _choose_representative(group: list[ContentRef]) -> ContentRef:
    """Return the sharpest image or, if there is no image, the most typical video."""
    if len(group) == 1:
        return group[0]
    if images := [content for content in group if content.metadata.kind == "image"]:
        return find_sharpest(images)
    mean_vectors = [
        video.store.get_frames(video.content_id).vectors.mean(axis=0) for video in group
    ]
    return group[find_most_typical(l2_normalise(np.array(mean_vectors)))]


def _build_cluster(members: list[ContentRef], representative: ContentRef) -> Cluster:
    """Return a cluster without an id. Of identical files, one that exists represents it."""
    files = sorted(
        (file for content in members for file in content.files), key=lambda file: file.path
    )
    paths = [file.path for file in representative.files]
    if len(paths) > 1:
        paths = sorted(filter(os.path.exists, paths)) or sorted(paths)
    return Cluster(0, [file.path for file in files], paths[0], [file.id for file in files])
