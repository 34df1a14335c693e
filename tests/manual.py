"""Helpers that parse the shell examples of the documentation and run them on generated media."""

import os
import re
import shlex
import shutil
from pathlib import Path

from synthetic import generate_image, make_frame_renderer, save_image, save_video

ROOT = Path(__file__).parents[1]
_UV_OPTIONS_WITH_VALUE = {"--extra", "--group", "--project", "--python", "--with"}


def read_code_blocks(page, language):
    """Return the text of each fenced `language` block in `page`, a path relative to `ROOT`."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def parse_shell_commands(page):
    """Return the argument list of each command in the `sh` blocks of `page`, without `uv run`."""
    argument_lists = []
    for block in read_code_blocks(page, "sh"):
        for line in re.split("&&|\n", block):
            arguments = shlex.split(line, comments=True)
            if arguments:
                argument_lists.append(_strip_uv_run(arguments))
    return argument_lists


def _strip_uv_run(arguments):
    if arguments[:2] != ["uv", "run"]:
        return arguments
    index = 2
    while arguments[index].startswith("-"):
        index += 2 if arguments[index] in _UV_OPTIONS_WITH_VALUE else 1
    return arguments[index:]


def run_example(run_command, command, home, **replacements):
    """Run the `resight` example `command` with `run_command`, and return the process result.

    `home` substitutes for both `~` and `/mnt`. `replacements` maps arguments, such as a device or
    an address, to their substitutes. An output redirection is dropped, and training runs 2 steps.
    """
    if ">" in command:
        command = command[: command.index(">")]
    arguments = [replacements.get(argument, argument) for argument in command[1:]]
    arguments = [re.sub("^~|^/mnt", lambda _: str(home), argument) for argument in arguments]
    if arguments[0] == "train" and "--undo" not in arguments:
        arguments += ["--steps", "2"]
    return run_command(*arguments, env=os.environ | {"HOME": str(home)})


def create_example_files(home, source_directory):
    """Create the files that most examples use in `home`, with images from `source_directory`."""
    shutil.copytree(
        source_directory / "photos", home / "Pictures", ignore=shutil.ignore_patterns("[4-9]*")
    )
    video = save_video(home / "Videos/2.mp4", lambda time: make_frame_renderer(2)(time + 3), 7)
    shutil.copytree(video.parent, home / "archive/films")
    save_video(home / "clip.mp4", lambda time: make_frame_renderer(2)(time + 4), 5)
    save_image(home / "photo.jpg", generate_image(3))
