"""Check that resight installs without a compiler on each platform, by downloading its wheels.

    python scripts/check_wheels.py [OUTPUT_DIRECTORY]

Prints "resolves" or pip's error for each platform, and exits with status 1 if any fails. If
OUTPUT_DIRECTORY is given, the wheels are kept in it, in one subdirectory per platform.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement


class Platform(NamedTuple):
    sys_platform: str
    machine: str
    wheel_tags: list[str]


PROJECT_ROOT = Path(__file__).parents[1]
_GLIBC_TAGS = [*(f"manylinux_2_{minor}" for minor in range(28, 16, -1)), "manylinux2014"]
PLATFORMS = {
    "Linux, x86-64": Platform("linux", "x86_64", [f"{tag}_x86_64" for tag in _GLIBC_TAGS]),
    "Linux, Arm": Platform("linux", "aarch64", [f"{tag}_aarch64" for tag in _GLIBC_TAGS]),
    "Windows, x86-64": Platform("win32", "AMD64", ["win_amd64"]),
    "macOS 14, Apple silicon": Platform("darwin", "arm64", ["macosx_14_0_arm64"]),
    "macOS 15, Intel": Platform("darwin", "x86_64", ["macosx_15_0_x86_64"]),
}


def list_requirements(platform: Platform) -> list[str]:
    """Return the dependencies on `platform`, without markers, which pip evaluates for the host."""
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    environment = {"sys_platform": platform.sys_platform, "platform_machine": platform.machine}
    return [
        f"{requirement.name}{requirement.specifier}"
        for requirement in map(Requirement, project["dependencies"])
        if not requirement.marker or requirement.marker.evaluate(environment)
    ]


def download_wheels(platform: Platform, output_directory: Path) -> str | None:
    """Download the wheels for `platform`. Return the last line of pip's error, or None."""
    command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:"]
    command += ["--dest", str(output_directory)]
    command += ["--python-version", (PROJECT_ROOT / ".python-version").read_text().strip()]
    command += [f"--platform={tag}" for tag in platform.wheel_tags]
    command += list_requirements(platform)
    process = subprocess.run(command, capture_output=True, text=True)
    return process.stderr.strip().splitlines()[-1] if process.returncode else None


def main() -> None:
    errors = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory)
        for name, platform in PLATFORMS.items():
            error = download_wheels(platform, output_directory / name)
            print(f"{name}: {error or 'resolves'}", flush=True)
            errors.append(error)
    sys.exit(any(errors))


if __name__ == "__main__":
    main()
