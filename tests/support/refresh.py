"""``python -m tests.support.refresh PAGE...`` runs each page, and rewrites its outputs and pictures.

A ``text`` block straight after a ``python`` or ``sh`` block gets that block's standard output. A picture
shown as ``images/PAGE/x.png`` is copied from the ``x.png`` that the page saves, or else is the first
screen of its ``x.html``.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from PIL import Image

from smartcal.cli import main
from tests.support.browser import chromium
from tests.support.commands import Result
from tests.support.manual import block_runner

BLOCK_AND_OUTPUT = re.compile(r"(```(python|sh|toml)\n(.*?)```\n)(\s*```text\n.*?```\n)?", re.DOTALL)
MAX_PIXELS = 1400
MAX_BYTES = 80_000


def command(*arguments, code=0):
    with mock.patch("sys.argv", ["smartcal", *arguments]), contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            main()
        except SystemExit as stop:
            if stop.code != code:
                raise RuntimeError(f"smartcal {' '.join(arguments)} exited with {stop.code}") from None
    return Result(code, out.getvalue(), "")


def screenshot(html, target):
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1100, "height": 900})
        tab.goto(html.resolve(strict=True).as_uri())
        tab.screenshot(path=target)


def shrink(source, target):
    """Saves with a palette and no metadata, so that the same picture always gives the same few bytes."""
    with Image.open(source) as drawn:
        picture = Image.alpha_composite(Image.new("RGBA", drawn.size, "white"), drawn.convert("RGBA"))
    picture.thumbnail((MAX_PIXELS, MAX_PIXELS), Image.Resampling.LANCZOS)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Unlike the default method, this one keeps the colours of thin lines.
    picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1).save(target, optimize=True)
    if target.stat().st_size > MAX_BYTES:
        raise ValueError(f"{target} has {target.stat().st_size:,} bytes; the limit is {MAX_BYTES:,}")


def refresh(page):
    page = Path(page).resolve()

    def run(match):
        block, language, code, old_output = match.groups()
        with contextlib.redirect_stdout(io.StringIO()) as out:
            print(run_block(language, code), end="")
        lines = out.getvalue().replace(f"{Path.cwd()}{os.sep}", "").strip("\n").splitlines()
        output = "".join(f"{line.rstrip()}\n" for line in lines)
        return f"{block}\n```text\n{output}```\n" if old_output else block

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        block_runner({}, command) as run_block,
    ):
        text = BLOCK_AND_OUTPUT.sub(run, page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
        shown = re.findall(rf"\]\(images/{page.stem}/([^)]+\.png)\)", text)
        pictures = page.parent / "images" / page.stem
        for name in shown:
            if not Path(name).exists():
                screenshot(Path(name).with_suffix(".html"), name)
            shrink(name, pictures / name)
        for old in pictures.glob("*.png"):
            if old.name not in shown:
                old.unlink()


if __name__ == "__main__":
    os.environ["COLUMNS"] = "100"
    for argument in sys.argv[1:]:
        refresh(argument)
