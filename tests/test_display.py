"""Results show themselves as text and as HTML, from one description."""

import importlib
import inspect
import re
import sys
from html.parser import HTMLParser

from smartcal.display import Cell, Heading, Headline, Paragraph, Plot, Plots, Shown, Table
from tests.promises.surface import MODULES

HOSTILE = '<script>alert("x")</script><img src=x onerror=y>&amp;'
#: Returned by something public, but not there to be read: inputs, parts of a fit, and single records.
NOT_RESULTS = {
    *("Recipe", "Source", "Sample", "Schema", "Goals", "FittedMap", "TaskScores"),
    *("Figure", "TaskKey", "TaskProgress", "ListedDataset", "SimilarTask", "Recommendation"),
}


class Read(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())


class Result(Shown):
    def _blocks(self):
        return [
            Headline(HOSTILE, HOSTILE, [HOSTILE]),
            Heading("only on a page"),
            Paragraph("only on a page", look="help"),
            Plots([Plot("only on a page", print)]),
            Paragraph(HOSTILE),
            Table([HOSTILE, HOSTILE], [[HOSTILE, Cell(HOSTILE, HOSTILE)]], meanings=["only on a page"]),
        ]


def test_html_holds_what_the_text_holds_and_names_stay_text():
    shown = Read(Result()._repr_html_())
    assert shown.texts == [*[HOSTILE] * 8, f"({HOSTILE})"] and str(Result()).count(HOSTILE) == 9
    assert not shown.tags & {"script", "img", "style"}


def public_things():
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        yield from (getattr(module, name) for name in names or module.__all__)


def result_classes():
    """SmartCal's classes that a public function, or a public class's method or property, returns."""
    things, found = list(public_things()), []
    # For names that a module imports only for type checking.
    exported = {
        name: thing
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("smartcal") and "._" not in module_name
        for name, thing in vars(module).items()
    }
    for thing in things:
        members = inspect.getmembers_static(thing) if inspect.isclass(thing) else [("call", thing)]
        for name, member in members:
            # A property, a cached property, or a method under available_if.
            member = next((getattr(member, k) for k in ("fget", "func", "fn") if hasattr(member, k)), member)
            if inspect.isfunction(member) and name[0] != "_":
                words = re.findall(r"\w+", str(member.__annotations__.get("return", "")))
                found += [member.__globals__.get(word, exported.get(word)) for word in words]
    return {each for each in found if inspect.isclass(each) and each.__module__.startswith("smartcal")}


def test_every_public_result_shows_itself_in_a_notebook():
    results = result_classes()
    assert {"Assessment", "Gain", "Drift", "Rate", "Doubt", "Calibration"} <= {r.__name__ for r in results}
    lacking = {r.__name__ for r in results if not hasattr(r, "_repr_html_")} - NOT_RESULTS
    assert not lacking, f"derive these from smartcal.display.Shown: {sorted(lacking)}"
