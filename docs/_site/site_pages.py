"""Adds to the Markdown what only a site has: the menu, the gallery, the reference and links to it."""

import re
import shutil
import textwrap
from pathlib import Path

import site_reference as reference
from docutils import nodes
from sphinx.util.nodes import make_refnode

from smartcal_kb.reference import schema_page
from smartcal_workers.reference import builds_page, environment_page

ROOT = Path(__file__).parents[2]
API = "docs/reference/api"
WALK_THROUGHS = ("credit", "judge", "clinical", "network", "platform")
MENU = {
    "Start here": "quick-start which-tool /examples/README errors glossary",
    "Check and calibrate": "checking calibrating evidence files-and-reports populations large-data "
    "language-models combining rates",
    "Use a calibrator": "decisions prediction-sets exporting monitoring calibrator-file",
    "The platform": "knowledge-base builds data-sources clusters meta-models service deployment",
    "Reference": "reference/python reference/commands reference/http reference/calibrators "
    "reference/formulas reference/schema reference/builds reference/environment",
    "About": "Overview</README> methods benchmarks architecture /CHANGELOG",
}
GENERATED = {
    "python": reference.python_page,
    "commands": reference.commands_page,
    "http": reference.http_page,
    "calibrators": reference.calibrators_page,
    "formulas": reference.formulas_page,
    "schema": schema_page,
    "builds": builds_page,
    "environment": environment_page,
}


def toctree(pages, caption=""):
    entries = "\n".join(pages).replace("<", " <")
    return f"\n```{{toctree}}\n:hidden:\n{f':caption: {caption}' * bool(caption)}\n\n{entries}\n```\n"


def gallery(folder):
    """A card for each walk-through: its first picture, its title and its first sentence."""
    cards = ""
    for name in WALK_THROUGHS:
        text = (ROOT / f"examples/{name}.md").read_text(encoding="utf-8")
        title, sentence = re.match(r"# (.*?)\n+(.*?[.?])\s", text, re.DOTALL).groups()
        page, picture = f"{folder}{name}.md", re.search(r"\]\((images/.*?)\)", text)[1]
        cards += f"- [![{title}]({folder}{picture})]({page})\n\n  **[{title}]({page})**\n\n"
        cards += f"  {' '.join(sentence.split())}\n"
    return f"\n```{{container}} gallery\n{cards}```\n"


def write_api_pages(app):
    shutil.rmtree(ROOT / API, ignore_errors=True)
    (ROOT / API).mkdir()
    for name, thing in reference.public_names().items():
        (ROOT / API / f"{name}.rst").write_text(reference.api_page(name, thing), encoding="utf-8")


def complete_page(app, page, source):
    folder, _, name = page.rpartition("/")
    if folder == "docs/reference":
        source[0] = GENERATED[name]()
    elif page == "docs/index":
        source[0] += "\n## Walk-throughs\n" + gallery("../examples/")
        source[0] += "".join(toctree(pages.split(), caption) for caption, pages in MENU.items())
    elif page == "examples/README":
        source[0] = source[0].partition("\n- ")[0] + gallery("") + toctree(WALK_THROUGHS)
    elif page.startswith("benchmarks/"):  # reached from docs/benchmarks.md, and too many for the menu
        source[0] = f"---\norphan: true\n---\n{source[0]}"


def link_names(app, tree, page):
    """Links each public name or command that is set as code to its entry in the reference."""
    entries, labels = app.env.domains["py"].objects, app.env.domains["std"].anonlabels
    places = {name: (entry.docname, entry.node_id) for name, entry in entries.items()}
    places |= {name.removeprefix("module-"): labels[name] for name in labels if "module-smartcal." in name}
    for name in reference.public_names():
        module = name.rpartition(".")[0]
        for full in [full for full in entries if f"{full}.".startswith(f"{name}.")]:
            places.setdefault(full.removeprefix(f"{module}."), places[full])
    # These are also figures and values of metric=, and the figure "brier" is half of the function's value.
    for name in ("brier", "log_loss", "ece", "confidence_ece", "mce", "coverage"):
        places.pop(name, None)
    for literal in list(tree.findall(nodes.literal)):
        text = literal.astext().partition("(")[0]
        command = re.match(r"smartcal( kb| models)? [a-z]+", text)
        place = labels.get(command[0].replace(" ", "-")) if command else places.get(text)
        is_elsewhere = place and (command or place[0] != page)
        if is_elsewhere and not isinstance(literal.parent, nodes.reference | nodes.title):
            literal.replace_self(make_refnode(app.builder, page, *place, literal.deepcopy()))


def wrap_sentences(app, tree):
    """Breaks the long sentences of a block of output. The lines of a table have runs of spaces, and stay."""
    for block in list(tree.findall(nodes.literal_block)):
        if block.get("language") == "text":
            text = "\n".join(
                line
                if "  " in line
                else textwrap.fill(line, 100, subsequent_indent="  " * (line[:2] == "- "))
                for line in block.astext().splitlines()
            )
            block.replace_self(nodes.literal_block(text, text, language="text"))


def setup(app):
    app.connect("doctree-read", wrap_sentences)
    app.connect("builder-inited", write_api_pages)
    app.connect("source-read", complete_page)
    app.connect("doctree-resolved", link_names)
