"""Runs the examples on a page of the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    """The page's (language, code) blocks in these languages, in order."""
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def run_page(page, command=None):
    """The names that its Python defines, and what its shell lines print if ``command`` runs them."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    names, printed = {}, ""
    for language, code in blocks(page, "python", "toml", *["sh"] * bool(command)):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path("build.toml").write_text(code)
        else:
            for line in code.replace("\\\n", "").splitlines():
                printed += command(*shlex.split(line, comments=True)[1:]).out
    pyplot.close("all")
    return names, printed
