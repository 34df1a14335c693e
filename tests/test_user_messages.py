"""Text that users see: help, argument errors, explanations of "no match", and progress."""

import importlib.metadata
import re
from datetime import date

import numpy as np
import pytest
import typer.main
from PIL import Image
from synthetic import generate_image, save_image
from typer.testing import CliRunner

import resight
from resight.cli import build_app
from resight.cli.progress import show_progress
from resight.reports.html import render_comparison_report

EXIF_IFD = 0x8769
DATE_TIME_ORIGINAL = 0x9003
FILTER_FLAGS = "--folder", "--kind", "--since", "--until", "--verdict"


@pytest.fixture(scope="module")
def dated_library(tmp_path_factory):
    """A library of photos/2010/0.jpg and photos/2020/1.jpg, captured in those years."""
    root = tmp_path_factory.mktemp("dated")
    for seed, year in enumerate((2010, 2020)):
        exif = Image.Exif()
        exif.get_ifd(EXIF_IFD)[DATE_TIME_ORIGINAL] = f"{year}:06:15 12:00:00"
        save_image(root / f"photos/{year}/{seed}.jpg", generate_image(seed), exif=exif)
    with resight.Library(root / "library") as library:
        library.index(root / "photos", workers=1)
        yield library


@pytest.fixture
def search_unrelated_image(dated_library, tmp_path, monkeypatch):
    """Return a function that runs `resight search`, and returns its output and HTML report."""
    gradient = np.indices((200, 300, 3)).sum(axis=0).astype(np.uint8)
    query_path = save_image(tmp_path / "query.png", gradient)
    report_path = tmp_path / "report.html"
    monkeypatch.chdir(dated_library.path.parent)

    def run_search(*options):
        arguments = [query_path, "--library", dated_library.path, "--html", report_path, *options]
        result = CliRunner().invoke(
            build_app(), ["search", *map(str, arguments)], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.stdout, report_path.read_text("utf-8")

    return run_search


@pytest.mark.parametrize(
    ("options", "expected_flags"),
    [
        ("", []),
        ("--folder photos/2010", ["--folder"]),
        ("--kind video", ["--kind"]),
        ("--since 2015", ["--since"]),
        ("--until 2015", ["--until"]),
        ("--verdict copy", ["--verdict"]),
        ("--folder photos --kind image --since 2010 --until 2020", []),
        ("--folder photos/2010 --kind image --since 2015", ["--folder", "--since"]),
        ("--kind video --verdict copy", ["--kind"]),
    ],
)
def test_no_match_names_only_the_filters_that_excluded_files(
    search_unrelated_image, options, expected_flags
):
    for text in search_unrelated_image(*options.split()):
        assert "no match" in text.lower()
        assert [flag for flag in FILTER_FLAGS if flag in text] == expected_flags


@pytest.mark.parametrize(
    ("options", "is_ranking"),
    [
        ("", False),
        ("--verdict similar", True),
        ("--no-verify", True),
        ("--similarity cosine", True),
    ],
)
def test_all_formats_agree_on_whether_similar_files_are_matches(
    search_unrelated_image, options, is_ranking
):
    table, report = search_unrelated_image(*options.split())
    csv_text, _ = search_unrelated_image(*options.split(), "--csv")
    for text in (table, report, csv_text):
        assert ("no match" not in text.lower()) == is_ranking
    for text in (table, report):
        assert "0.jpg" in text
        assert ("Most similar files" not in text) == is_ranking


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("top", 0),
        ("top", 2.5),
        ("top", "3"),
        ("start", "1:15"),
        ("start", -1),
        ("end", float("nan")),
        ("box", (1, 2, 3)),
        ("box", "1234"),
        ("box", 5),
        ("folder", 5),
        ("kind", "photo"),
        ("since", "2021"),
        ("until", 2021),
        ("similarity", "euclidean"),
        ("verify", "no"),
        ("verdict", "same"),
    ],
)
def test_an_invalid_search_option_is_named_with_its_value(dated_library, parameter, value):
    expected_pattern = f"`{parameter}` must .* got {re.escape(repr(value))}"
    with pytest.raises(resight.UsageError, match=expected_pattern):
        dated_library.search(generate_image(0), **{parameter: value})
    with pytest.raises(resight.UsageError, match=expected_pattern):
        dated_library.search_many([generate_image(0)], **{parameter: value})


def test_numpy_scalars_are_valid_search_options(dated_library):
    [match] = dated_library.search(
        generate_image(1), top=np.int64(1), start=np.float32(0), since=date(2020, 1, 1)
    )
    assert match.path.name == "1.jpg"


def test_arguments_of_the_wrong_type_are_usage_errors(dated_library):
    with pytest.raises(resight.UsageError, match=r"`paths` must be a path.*ndarray"):
        dated_library.index([generate_image(0)])
    with pytest.raises(resight.UsageError, match=r"`results` must .*Page"):
        resight.rows(dated_library.files())
    with pytest.raises(resight.UsageError, match=r"`results` must .*File"):
        resight.rows(dated_library.files().files)


def test_every_option_and_argument_has_help():
    commands = typer.main.get_command(build_app()).commands
    assert commands
    for name, command in commands.items():
        for parameter in command.params:
            assert parameter.help, (name, parameter.name)
            assert "folder" not in parameter.help.lower(), (name, parameter.name)


def test_the_rate_is_not_negative_when_a_count_restarts(capsys):
    with show_progress("Checking") as report_progress:
        for done, total in ((50, 100), (1, 2), (2, 2)):
            report_progress(resight.Progress(done, total))
    output = capsys.readouterr().err
    assert "2/2 files" in output
    assert "-" not in output


def test_a_report_needs_neither_onnxruntime_nor_file_paths(monkeypatch):
    def get_version(package):
        if package == "onnxruntime":
            raise importlib.metadata.PackageNotFoundError(package)
        return importlib.metadata.version(package)

    comparison = resight.compare(generate_image(0), generate_image(0))
    monkeypatch.setattr("resight.reports.html.version", get_version)
    report = render_comparison_report(comparison, None).decode()
    assert "pillow " in report
    assert "onnxruntime" not in report
    assert report.count("in-memory input") == 2


def test_reversed_date_range_is_refused(dated_library):
    with pytest.raises(resight.UsageError, match=r"`since` \(2021-01-01\) must not be later"):
        dated_library.search(generate_image(0), since=date(2021, 1, 1), until=date(2020, 1, 1))


def test_comparison_of_unrelated_files_says_so_and_names_them_in_its_picture(tmp_path):
    first, renamed = (save_image(tmp_path / name, generate_image(0)) for name in ("a.png", "b.png"))
    second = save_image(tmp_path / "c.png", np.indices((200, 300, 3)).sum(axis=0).astype(np.uint8))

    comparison = resight.compare(first, second)

    report = render_comparison_report(comparison, None).decode()
    assert "No match: the files have nothing verified in common." in report
    assert "The score is the strength of a match" in report
    assert resight.compare(renamed, second).picture != comparison.picture
