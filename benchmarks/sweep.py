"""Time every command through the CLI, Python and HTTP, on a small input and a 10 times larger one.

Usage: python benchmarks/sweep.py DATA
"""

import itertools
import shutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import corpora
import httpx
from common import (
    RESIGHT,
    Rows,
    clear_comparison_cache,
    measure_seconds,
    parse_arguments,
    print_report,
    run_command,
)
from serving import run_server

import resight
from resight import Library, Training

_QUERY_BOX = 60, 60, 240, 180


def create_inputs(options: Namespace, scale: int) -> tuple[Path, Path]:
    """Create photos, clips and queries in proportion to `scale`.

    Return the working directory and its media subdirectory. Each query copies one media file.
    """
    test_directory = options.data / "test"
    directory = options.work / f"sweep-{scale}"
    shutil.rmtree(directory, ignore_errors=True)
    media = directory / "media"
    media.mkdir(parents=True)
    photos = sorted(test_directory.glob("holidays/*"))
    clips = sorted(test_directory.glob("cctv/*/*"))
    for path in photos[: 40 * scale] + clips[: 10 * scale]:
        shutil.copyfile(path, media / path.name)
    corpora.loop_video(test_directory / "hd/wind-turbine.mp4", media / "film.mp4", 10 * scale)
    corpora.write_distinct_copy(media / "film.mp4", directory / "query.mp4", 1)
    corpora.write_distinct_copy(photos[0], directory / "query.jpg", 1)
    return directory, media


def make_jobs(
    directory: Path, media: Path, scale: int
) -> dict[str, tuple[list[object], Callable, str]]:
    """Map each job to its CLI arguments, its Python equivalent and its HTTP route (or "")."""
    image, clip, reference = directory / "query.jpg", directory / "query.mp4", media / "film.mp4"
    box = ",".join(map(str, _QUERY_BOX))
    end_seconds = 10 * scale
    export_paths = (directory / f"made-{index}" for index in itertools.count())
    return {
        "index": (["index", media], lambda library: library.index(media), ""),
        "index, unchanged": (["index", media], lambda library: library.index(media), ""),
        "info": (["info"], Library.info, "info"),
        "search, image": (["search", image], lambda library: library.search(image), "search"),
        "search, box": (
            ["search", image, "--box", box],
            lambda library: library.search(image, box=_QUERY_BOX),
            f"search?box={box}",
        ),
        "search, video": (
            ["search", clip, "--to", end_seconds],
            lambda library: library.search(clip, end=end_seconds),
            f"search?to={end_seconds}",
        ),
        "duplicates": (["duplicates"], Library.duplicates, "duplicates"),
        "compare": (["compare", clip, reference], lambda _: resight.compare(clip, reference), ""),
        "export": (
            ["export", next(export_paths)],
            lambda library: library.export(next(export_paths)),
            "",
        ),
        "adapt": (["adapt"], Library.adapt, ""),
        "train": (
            ["train", "--steps", 20],
            lambda library: library.train(settings=Training(steps=20)),
            "",
        ),
        "evaluate": (
            ["evaluate", "holidays", media],
            lambda library: resight.evaluate("holidays", media, library=library.path),
            "",
        ),
        "remove": (["remove", media], lambda library: library.remove(media), ""),
        "merge": (
            ["merge", directory / "kept"],
            lambda library: library.merge(directory / "kept"),
            "",
        ),
    }


def send_request(client: httpx.Client, route: str, command: list[object]) -> None:
    if command[0] == "search":
        client.post(f"/api/{route}", files={"file": command[1].read_bytes()}).raise_for_status()
    else:
        client.get(f"/api/{route}").raise_for_status()


def time_cold_run(action: Callable[[], object]) -> str:
    """Time `action` with an empty comparison cache, and format the seconds."""
    clear_comparison_cache()
    return f"{measure_seconds(action):.2f}"


def time_jobs(options: Namespace, scale: int) -> dict[str, str]:
    """Time each job. Python and the server are warmed up by a search; the CLI starts cold."""
    directory, media = create_inputs(options, scale)
    Library(directory / "kept").index(media)
    times_by_job = {}
    with run_server(directory / "kept") as (client, _, _), Library(directory / "python") as library:
        Library(directory / "kept").search(directory / "query.mp4", end=10)
        send_request(client, "search?to=10", ["search", directory / "query.mp4"])
        for name, (command, call, route) in make_jobs(directory, media, scale).items():
            library_options = [] if name == "compare" else ["--library", directory / "command"]
            actions = [
                partial(run_command, RESIGHT, *command, *library_options),
                partial(call, library),
            ]
            if route:
                actions.append(partial(send_request, client, route, command))
            times_by_job[name] = " / ".join(map(time_cold_run, actions))
    return times_by_job


def measure_commands(options: Namespace) -> Rows:
    small, large = time_jobs(options, 1), time_jobs(options, 10)
    yield from ((name, small[name], large[name]) for name in small)


PARTS = {
    "sweep": (
        measure_commands,
        ("Seconds: command / Python / HTTP", "Small input", "10 times larger"),
    )
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
