"""Make the README's screenshot and the docs' picture of attention, from openly licensed clips.

python scripts/make_pictures.py DATA [--only screenshot attention]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from resight import Library

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def write_cut(source: Path, target: Path, start: int, seconds: int, *options: str) -> Path:
    """Encode `seconds` of `source` from `start`, with further FFmpeg `options`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    cut = ["-ss", str(start), "-t", str(seconds), "-i", source]
    subprocess.run(["ffmpeg", "-v", "error", *cut, *options, target], check=True)
    return target


def make_screenshot(data_directory: Path, work_directory: Path) -> None:
    """Show a mirrored, cropped and partly muted repost, whose source and copy are in a library."""
    [film] = (data_directory / "test/film").iterdir()
    videos = work_directory / "Videos"
    original = write_cut(film, videos / "big-buck-bunny.mp4", 40, 30)
    write_cut(original, videos / "forwarded.mp4", 2, 14, "-vf", "crop=iw*0.9:ih*0.9", "-crf", "30")
    edits = "-vf", "crop=iw*0.8:ih*0.8,hflip", "-af", "volume=0:enable='between(t,4,6)'"
    query = write_cut(original, work_directory / "repost.mp4", 5, 7, *edits)
    with Library(work_directory / "videos-library") as library:
        library.index(videos)
    command = [sys.executable, "-m", "resight", "serve", "--port", "0", "--library", library.path]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1240, "height": 920})
            page.goto(server.stdout.readline().split()[-1])
            page.set_input_files("#file-input", query)
            page.locator(".result .card").first.click()
            loaded_viewports = page.locator("#match-viewer [aria-busy=false]")
            expect(loaded_viewports).to_have_count(2, timeout=60_000)
            page.get_by_text(str(work_directory)).evaluate(
                "(text, prefix) => text.textContent = text.textContent.replace(prefix, '')",
                str(work_directory),
            )
            page.screenshot(path=IMAGE_DIRECTORY / "screenshot.jpg", quality=85)
        finally:
            server.terminate()


def make_attention_picture(data_directory: Path, work_directory: Path) -> None:
    with Library(work_directory / "trained") as library:
        library.index(data_directory / "fit/clips")
        print(library.train())
        picture = library.attention(data_directory / "test/open/car-detection.mp4")
    picture.quantize().save(IMAGE_DIRECTORY / "attention.png")


PICTURES = {"screenshot": make_screenshot, "attention": make_attention_picture}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PICTURES, default=PICTURES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.only:
            PICTURES[name](arguments.data, Path(directory))
