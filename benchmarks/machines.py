"""Compare indexing on a GPU, and on a Ray cluster, with indexing on the same machine's CPUs.

Usage: python benchmarks/machines.py DATA [--only gpu ray]
"""

import shutil
import statistics
import sys
import threading
from argparse import Namespace
from functools import partial
from pathlib import Path

import corpora
import numpy as np
from common import Rows, measure_seconds, parse_arguments, print_report, run_command
from PIL import Image

from devtools.inspection import fetch_stored_frames
from devtools.loopback_cluster import kill_node, start_loopback_cluster
from resight import Library
from resight.runtime.threads import count_usable_cores
from resight.training.augmentations import make_random_edit

_COPIES_PER_RECIPE = {"fast": 40, "accurate": 6}


def time_indexing(directory: Path, library: Path, *index_options: object) -> float:
    """Index `directory` into a new library, and return the process's wall time in seconds."""
    shutil.rmtree(library, ignore_errors=True)
    command = sys.executable, "-m", "resight", "index", directory, "--library", library
    return measure_seconds(partial(run_command, *command, *index_options))


def measure_gpu(options: Namespace) -> Rows:
    """Compare the indexing time and the search results of the CPU and CUDA devices."""
    rng = np.random.default_rng(0)
    query = options.work / "query.png"
    photos = sorted(options.data.glob("test/photos/*"))
    for recipe in options.recipes:
        library_paths = {device: options.work / device for device in ("cpu", "cuda")}
        for device, library_path in library_paths.items():  # warms the graph and file caches
            time_indexing(photos[0], library_path, "--recipe", recipe, "--device", device)
        for name in ("clips", "photos"):
            directory = options.work / f"{name}-{_COPIES_PER_RECIPE[recipe]}"
            if not directory.exists():
                directory.mkdir()
                sources = sorted(options.data.glob(f"test/{name}/*"))
                corpora.write_distinct_copies(sources, directory, _COPIES_PER_RECIPE[recipe])
            cpu_seconds, cuda_seconds = (
                time_indexing(directory, library_path, "--recipe", recipe, "--device", device)
                for device, library_path in library_paths.items()
            )
            frame_count = Library(library_paths["cpu"]).info().frames
            yield (
                recipe,
                f"{frame_count:,} frames of {name}",
                f"{cpu_seconds:.1f}",
                f"{cuda_seconds:.1f}",
                f"{cpu_seconds / cuda_seconds:.2f}x",
            )
        for device, library_path in library_paths.items():
            time_indexing(photos[0].parent, library_path, "--recipe", recipe, "--device", device)
        libraries = [Library(library_path) for library_path in library_paths.values()]
        identical_count = 0
        score_differences = []
        for path in photos[:20]:
            Image.fromarray(make_random_edit(rng)(corpora.read_rgb(path))).save(query)
            cpu_matches, cuda_matches = (library.search(query) for library in libraries)
            cpu_verdicts = [(match.path, match.verdict) for match in cpu_matches]
            cuda_verdicts = [(match.path, match.verdict) for match in cuda_matches]
            if cpu_verdicts == cuda_verdicts:
                identical_count += 1
            score_differences += [
                abs(cpu_match.score - cuda_match.score)
                for cpu_match, cuda_match in zip(cpu_matches, cuda_matches, strict=True)
            ]
        agreement = f"{identical_count} of 20 top-10 lists identical"
        yield recipe, f"{agreement}; scores within {max(score_differences):.4f}"


def measure_ray_cluster(options: Namespace) -> Rows:
    """Compare local indexing with two Ray nodes that share the cores and are stopped otherwise."""
    local_library = options.work / "local"
    ray_library = options.work / "spread"

    def time_median_indexing(directory: Path, library: Path, *index_options: object) -> float:
        return statistics.median(
            time_indexing(directory, library, *index_options) for _ in range(options.repeats)
        )

    def compare_libraries() -> bool:
        return fetch_stored_frames(Library(ray_library)) == fetch_stored_frames(
            Library(local_library)
        )

    for get_corpus in (
        corpora.get_videos_360p,
        corpora.get_ten_thousand_files,
        corpora.get_half_hour_video,
    ):
        directory = get_corpus(options.data, options.work)
        local_seconds = time_median_indexing(directory, local_library)
        with start_loopback_cluster(count_usable_cores() // 2) as ray_cluster:
            ray_seconds = time_median_indexing(directory, ray_library, "--ray", ray_cluster.address)
            is_equal_without_kill = compare_libraries()
            threading.Timer(ray_seconds / 2, kill_node, [ray_cluster.worker]).start()
            time_indexing(directory, ray_library, "--ray", ray_cluster.address)
            assert ray_cluster.worker.poll() is not None
        speed = f"{local_seconds / ray_seconds:.0%}"
        yield (
            directory.name,
            f"{local_seconds:.1f}",
            f"{ray_seconds:.1f}",
            speed,
            is_equal_without_kill,
            compare_libraries(),
        )


PARTS = {
    "gpu": (measure_gpu, ("Recipe", "Collection", "CPUs, s", "With the GPU, s", "Ratio")),
    "ray": (
        measure_ray_cluster,
        (
            "Collection",
            "Local, s",
            "Ray, s",
            "Relative speed",
            "Identical library",
            "Identical after a node is killed",
        ),
    ),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
