"""The documentation's examples run, and the options and extras that it names exist."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from itertools import product

import pytest
import torch
from manual import ROOT, create_example_files, parse_shell_commands, read_code_blocks, run_example
from synthetic import generate_image, save_image, save_video

pytestmark = pytest.mark.usefixtures("single_core")

DOCS_DIRECTORY = ROOT / "docs"
EVENT_COUNT = 8

# Each pattern captures one or more names. They are lower case, unlike the placeholder NAME.
NAME_LIST_PATTERN = r"(`[a-z-]+`(?:(?:,\s+|,?\s+(?:or|and)\s+)`[a-z-]+`)*)"
EXTRA_PATTERNS = (
    r"--extra[\s=]([a-z-]+)",  # --extra test
    r"(?:\.|resight)\[([a-z, -]+)\]",  # ".[gpu,ray]"
    rf"\b[Ee]xtras?\s+{NAME_LIST_PATTERN}",  # the extra `gpu`
    rf"optional\s+dependencies:\s+{NAME_LIST_PATTERN}",  # the guide's list
)


def create_advanced_example_files(home):
    """Create the inputs for comparison, batch search, evaluation and training in `home`."""
    for name in ("suspect.mp4", "original.mp4"):
        shutil.copyfile(home / "clip.mp4", home / name)
    seeds = {"a": 0, "b": 1, "reposts/a": 1, "images/q": 3, "images/p": 4, "flickr/a": 5}
    for name, seed in seeds.items():
        save_image(home / f"{name}.jpg", generate_image(seed))

    (home / "gt").mkdir()
    ground_truth = {"query": "q 9 9 200 200", "good": "p", "ok": "", "junk": ""}
    for category, text in ground_truth.items():
        (home / f"gt/a_{category}.txt").write_text(text)

    for event, recording in product(range(EVENT_COUNT), range(2)):
        save_event_recording(home / f"events/{event}/{event}-{recording}.mp4", event, recording)
    related_pairs = [f"{event}-0,{event}-1\n" for event in range(EVENT_COUNT)]
    (home / "related.csv").write_text("".join(related_pairs))


def save_event_recording(path, event, recording):
    """Write 3 seconds that other events also contain, then 1 second that identifies `event`."""
    frames = [generate_image(50 + recording, 96, 64)] * 3 + [generate_image(60 + event, 96, 64)]
    save_video(path, lambda time: frames[int(time)], 4, fps=1)


def find_extra_names(text):
    names = set()
    for pattern in EXTRA_PATTERNS:
        for name_list in re.findall(pattern, text):
            names.update(re.findall(r"[a-z-]+", name_list))
    return names - {"and", "or"}


@pytest.mark.parametrize(
    "code", read_code_blocks("docs/python.md", "python"), ids=["library", "memory", "vlad"]
)
def test_python_examples_run(code, archive, tmp_path):
    create_example_files(tmp_path, archive)
    (tmp_path / "example.py").write_text(code)
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        pytest.param("docs/guide.md", marks=pytest.mark.slow),
        pytest.param("docs/research.md", marks=pytest.mark.slow),
        pytest.param("docs/duplicates.md", marks=pytest.mark.slow),
        pytest.param("docs/scale.md", marks=pytest.mark.slow),
    ],
)
def test_shell_examples_run(page, run_cli, archive, semantic_model, tmp_path):
    create_example_files(tmp_path, archive)
    if page in ("docs/guide.md", "docs/research.md"):
        create_advanced_example_files(tmp_path)
    if page == "docs/duplicates.md":
        for name, seed in {"a": 1, "b": 2, "Pictures/twin": 1}.items():
            shutil.copyfile(archive / f"photos/{seed}.jpg", tmp_path / f"{name}.jpg")
    device = "cuda" if torch.cuda.is_available() else "cpu:0"
    # test_cluster.py runs the Ray examples, and `test_http_example_runs` starts the server.
    excluded_arguments = {"--ray", "serve"}
    if not find_spec("opentimelineio"):
        excluded_arguments.add("--timeline")

    results = [
        run_example(run_cli, command, tmp_path, cuda=device)
        for command in parse_shell_commands(page)
        if command[0] == "resight" and excluded_arguments.isdisjoint(command)
    ]

    assert results, f"no command in {page} was run"


@pytest.mark.posix
def test_http_example_runs(start_server, library, archive, tmp_path, monkeypatch):
    if not shutil.which("curl"):
        pytest.skip("requires curl")
    create_example_files(tmp_path, archive)
    _, start_script, request_script = read_code_blocks("docs/http.md", "sh")
    export_command, serve_command = start_script.splitlines()
    token = subprocess.check_output(
        f'{export_command}; printf %s "$RESIGHT_TOKEN"', shell=True, text=True
    )
    monkeypatch.setenv("RESIGHT_TOKEN", token)
    monkeypatch.setenv("no_proxy", "*")
    serve_options = serve_command.replace("8765", "0").split()[2:]
    base_url, _, _ = start_server(library, *serve_options).partition("?")
    request_script = request_script.replace("http://127.0.0.1:8765/", base_url)

    output = subprocess.check_output(request_script, shell=True, cwd=tmp_path)

    assert json.loads(output)["matches"][0]["path"] == str(archive / "films/2.mp4")


def test_every_documented_extra_exists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pages = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS_DIRECTORY.glob("*.md")]

    documented_extras = find_extra_names("\n".join(page.read_text("utf-8") for page in pages))

    assert documented_extras
    assert documented_extras <= set(project["optional-dependencies"])


def test_every_documented_option_exists(run_cli):
    command_table, _, _ = (DOCS_DIRECTORY / "cli.md").read_text("utf-8").partition("## ")
    table_rows = re.findall(r"^\| `([a-z]+)[ `](.*)", command_table, re.MULTILINE)
    assert len(table_rows) == 17
    for command, description in table_rows:
        help_text = run_cli(command, "--help").stdout
        options = re.findall(r"--[a-z-]+", description)
        assert [option for option in options if option not in help_text] == []
