"""Measure verdicts and segment boundaries on synthetic reposts and on real similar files.

    python benchmarks/reposts.py DATA [--split fit] [--only reposts look-alikes steadiness]

`steadiness` checks that verdicts are deterministic. It needs the library that `reposts` builds.
"""

import json
import os
import pickle
import statistics
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from accuracy import create_library, search_in_parallel
from common import RESIGHT, Rows, parse_arguments, print_report, run_command
from PIL import Image
from repost_sets import PATCHED_SIZE, REPOSTS, Case, make_reposts

from resight import Match, Span, compare
from resight.numerics.geometry import overlap

_TOLERANCE_SECONDS = 0.5
# Files of one group show one scene or one form, and none is a copy of another.
GROUP_KEYS: dict[str, Callable[[Path], object]] = {
    "actions": lambda path: path.parent,
    "cctv": lambda path: path.parent,
    "holidays": lambda path: path.stem[:4],
    "receipts": lambda path: None,
}
verdict_counts = Counter()  # `copy` verdicts of all parts, keyed by correctness


def prepare_cases(options: Namespace) -> tuple[Path, dict[str, Case]]:
    """Generate or load the repost set. Return its directory and its cases by query name."""
    directory = options.work / f"{options.split}-reposts"
    if not (directory / "cases").exists():
        for name in ("library", "queries"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        cases = dict(make_reposts(options.data, options.split, directory))
        (directory / "cases").write_bytes(pickle.dumps(cases))
    return directory, pickle.loads((directory / "cases").read_bytes())


def is_localised(match: Match, query: Span, source: Span) -> bool:
    """Check the start and end on both sides. A still image must lie within the `source` span."""
    if not match.segments:
        return False
    if not query.length:
        reported = match.segments[0].match
        return (
            source.start - _TOLERANCE_SECONDS <= reported.start
            and reported.end <= source.end + _TOLERANCE_SECONDS
        )
    sides = (
        [segment.query for segment in match.segments],
        [segment.match for segment in match.segments],
    )
    return all(
        abs(min(span.start for span in spans) - expected.start) <= _TOLERANCE_SECONDS
        and abs(max(span.end for span in spans) - expected.end) <= _TOLERANCE_SECONDS
        for spans, expected in zip(sides, (query, source), strict=True)
    )


def has_patch(case: Case, match: Match) -> bool:
    span, box = case.patch
    return any(
        max(map(abs, np.subtract(alteration.span, span))) <= _TOLERANCE_SECONDS
        and overlap(alteration.box, box.scale_by(*PATCHED_SIZE)) > 0.4
        for alteration in match.alterations
    )


def measure_reposts(options: Namespace) -> Rows:
    """Measure recall and localisation by kind of repost, then the accuracy of reported changes."""
    directory, cases = prepare_cases(options)
    with create_library(directory / "index", directory / "library") as library:
        results = search_in_parallel(library, (directory / "queries" / name for name in cases))
    matches_by_name = {query.name: matches for query, matches in results.items()}
    (directory / "answers").write_bytes(pickle.dumps(matches_by_name))
    trials: dict[str, list[tuple[Case, Match | None, bool]]] = {}
    for name, case in cases.items():
        copies = {
            match.path.name: match for match in matches_by_name[name] if match.verdict == "copy"
        }
        verdict_counts.update(source in case.copies for source in copies)
        for source, spans in case.copies.items():
            match = copies.get(source)
            trial = case, match, bool(match and is_localised(match, *spans))
            trials.setdefault(case.kind, []).append(trial)
    trials["**All reposts**"] = [trial for kind in REPOSTS for trial in trials[kind]]
    for kind in dict.fromkeys((*REPOSTS, "**All reposts**", *trials)):
        _, matches, localised = zip(*trials[kind], strict=True)
        yield (
            kind,
            len(localised),
            statistics.fmean(map(bool, matches)),
            statistics.fmean(localised),
        )
    checks = {
        "a crop lists `cropped` alone": ("crop", lambda _, match: match.changes == ("cropped",)),
        "a patch is reported": ("patch", lambda _, match: "altered" in match.changes),
        "a patch is reported with its span and box": ("patch", has_patch),
        "`sound` is `same`": ("sound kept", lambda _, match: match.sound == "same"),
        "`sound` is `missing`": ("muted", lambda _, match: match.sound == "missing"),
        "`sound` is `different`": ("dubbed", lambda _, match: match.sound == "different"),
    }
    for title, (kind, check) in checks.items():
        passed = [bool(match and check(case, match)) for case, match, _ in trials[kind]]
        yield title, len(passed), statistics.fmean(passed), ""
    yield "false `copy`", len(cases), verdict_counts[False], ""


def measure_similar_files(options: Namespace) -> Rows:
    """Count false `copy` verdicts among real files that show the same scene or form."""
    for name, get_group in GROUP_KEYS.items():
        files = sorted(options.data.glob(f"{options.split}/{name}/**/*.*"))
        if not files:
            continue
        with create_library(options.work / f"{options.split}-{name}", *files) as library:
            false_pairs = [
                (query, match.path)
                for query, matches in search_in_parallel(library, files).items()
                for match in matches
                if match.verdict == "copy" and match.path != query
            ]
        (options.work / f"{options.split}-{name}.wrong").write_bytes(pickle.dumps(false_pairs))
        verdict_counts[False] += len(false_pairs)
        pair_count = sum(count * (count - 1) for count in Counter(map(get_group, files)).values())
        yield name, pair_count, len(false_pairs), len(false_pairs) / pair_count
    if verdict_counts[True]:
        total = verdict_counts.total()
        yield (
            "Precision, including reposts",
            total,
            verdict_counts[False],
            verdict_counts[True] / total,
        )


def measure_determinism(options: Namespace) -> Rows:
    """Check that a verdict depends on neither the other library files nor the system load.

    Two photos of one scene at 200 pixels are a borderline case, so randomness would change it.
    """
    directory = options.work / "steadiness"
    (directory / "crops").mkdir(parents=True, exist_ok=True)
    photo_paths = sorted(options.data.glob("test/holidays/*"))[:2]
    for name, path in zip(("first.jpg", "second.jpg"), photo_paths, strict=True):
        photo = Image.open(path)
        photo.resize((200, 200 * photo.height // photo.width)).save(directory / name)
    for index in range(300):
        left, top = divmod(index, 20)
        crop = photo.crop((left + 1, top, photo.width, photo.height))
        crop.save(directory / "crops" / f"{index}.jpg")
    with create_library(
        directory / "crowd", directory / "crops", directory / "first.jpg"
    ) as library:
        verdict_by_path = {
            match.path: match.verdict for match in library.search(photo_paths[1], top=301)
        }
    agreement_count = sum(
        compare(photo_paths[1], path).verdict == verdict
        for path, verdict in verdict_by_path.items()
    )
    yield (
        "301 files: `copy` verdicts; verdicts equal to `compare`",
        list(verdict_by_path.values()).count("copy"),
        agreement_count,
    )
    repost_directory, _ = prepare_cases(options)
    for title, query, library_path in (
        ("two photos", directory / "second.jpg", directory / "crowd"),
        ("a repost", repost_directory / "queries" / "20.mp4", repost_directory / "index"),
    ):
        command = RESIGHT, "search", query, "--library", library_path, "--json", "--top", 1
        if library_path.name == "crowd":
            command += "--folder", directory / "first.jpg"
        with ThreadPoolExecutor(3 * os.cpu_count()) as pool:
            outputs = set(pool.map(lambda command: run_command(*command), [command] * 50))
        verdicts = {json.loads(output)["matches"][0]["verdict"] for output in outputs}
        label = f"50 concurrent processes, {title}: distinct verdicts; distinct outputs"
        yield label, len(verdicts), len(outputs)


PARTS = {
    "reposts": (measure_reposts, ("Query", "Trials", "`copy`", "`copy` with correct times")),
    "look-alikes": (measure_similar_files, ("Look-alikes", "Pairs", "`copy` verdicts", "Fraction")),
    "steadiness": (measure_determinism, ("Determinism", "", "")),
}

if __name__ == "__main__":
    print_report(parse_arguments(__doc__, PARTS), PARTS)
