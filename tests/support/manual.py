"""Runs the examples on a page of the manual.

A ``python`` block runs in this process. A ``toml`` block is saved as ``build.toml``. In a ``sh`` block, a
``smartcal`` line goes through the real entry point and must exit with 0, or with N if it ends in
``# exits N``. An ``export`` holds, and a line that ends in ``&`` runs, until the page ends. Any other line
goes to the shell. ``smartcal serve &`` listens on a free port, which later blocks use in place of 8000.
A block in another language, such as ``bash``, is only shown.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
PAGES += sorted(ROOT.glob("benchmarks/results/**/*.md"))
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
DEFAULT_URL = "http://127.0.0.1:8000"


def blocks(page, *languages):
    """The page's (language, code) blocks in these languages, in order."""
    found = BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    return [(language, code) for language, code in found if language in languages]


@contextmanager
def block_runner(names, command):
    """A function that runs one block and returns what its shell lines print. Leaving undoes the exports."""
    from matplotlib import pyplot

    service_url = DEFAULT_URL

    def serve(words):
        """Start the service, and return its URL once it listens."""
        log = Path("serve.log")
        server = subprocess.Popen([*words, "--port", "0"], stderr=undo.enter_context(log.open("w")))
        undo.enter_context(server)
        undo.callback(server.terminate)
        while not (serving := re.search(r"Serving on (\S+)\n", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        return serving[1]

    def run_line(line):
        nonlocal service_url
        words = shlex.split(line, comments=True)
        if not words:
            return ""
        if words[0] == "export":
            os.environ.update(word.split("=", 1) for word in words[1:])
            return ""
        if words[:2] == ["smartcal", "serve"] and words[-1] == "&":
            service_url = serve(words[:-1])
            return ""
        if words[-1] == "&":
            background = undo.enter_context(subprocess.Popen(words[:-1], stdout=subprocess.DEVNULL))
            undo.callback(background.terminate)
            return ""
        # A build starts Ray, which must be set up before anything in the process imports it.
        if words[0] != "smartcal" or words[1] in ("build", "demo"):
            return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
        expected = re.search(r"# exits (\d+)", line)
        return (command(*words[1:], code=int(expected[1])) if expected else command(*words[1:])).out

    def run_block(language, code):
        code = code.replace(DEFAULT_URL, service_url)
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("build.toml").write_text(code)
        elif command:
            return "".join(map(run_line, code.replace("\\\n", "").splitlines()))
        return ""

    pyplot.switch_backend("agg")
    with ExitStack() as undo:
        undo.callback(pyplot.close, "all")
        undo.enter_context(mock.patch.dict(os.environ))
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield run_block


def run_page(page, command=None):
    """The names that its Python defines, and what its shell lines print if ``command`` runs them."""
    names = {}
    with block_runner(names, command) as run_block:
        return names, "".join(run_block(*block) for block in blocks(page, "python", "toml", "sh"))
