"""The pages of the reference, written from docstrings, help texts, the routes and the registry."""

import contextlib
import functools
import importlib
import inspect
import itertools
import json
import re
from unittest import mock

import typer.main
from numpydoc.docscrape_sphinx import get_doc_object

from smartcal import maps
from smartcal.calibrators import REGISTRY, Choice
from smartcal.cli._app import build_app
from smartcal.service.server import _create_app
from tests.promises.surface import MODULES
from tests.support.manual import PAGES, ROOT

#: Names that several modules have, under the one where the manual sends its readers.
FIRST = {"smartcal.assessment": ["Assessment", "Comparison", "plot_forest"]}
#: What the public functions return or raise, and programs seldom import.
RESULTS = {
    "smartcal.assessment": ["RowsNeeded"],
    "smartcal.calibration": ["BaseRateEstimate", "Calibration", "FitSummary", "Population", "ShiftError"],
    "smartcal.doubts": ["Doubt"],
    "smartcal.estimator": ["LoadedCalibrator"],
    "smartcal.export._torch": ["TorchCalibrator"],
    "smartcal.files": ["ScoredRows"],
    "smartcal.rates": ["Rate"],
    "smartcal.stats": ["Figure"],
    "smartcal_kb": ["TrainingTables"],
    "smartcal_workers.build": ["BuildSummary"],
    "smartcal_workers.sources": ["Dataset"],
}


def rst(text):
    return f"````{{eval-rst}}\n{text}\n````"


def plain(text):
    """Help text as Markdown. Only its backticks are markup."""
    return re.sub(r"(`.*?`)|([*<\[\\])", lambda found: found[1] or f"\\{found[2]}", text or "")


def definitions(pairs):
    return "\n\n".join(f"{term}\n: {' '.join(meaning.split()) or '&nbsp;'}" for term, meaning in pairs)


def page(parts):
    return functools.wraps(parts)(lambda: "\n\n".join(parts()) + "\n")


@functools.cache
def _manual():
    return "\n".join(path.read_text(encoding="utf-8") for path in PAGES if path.name != "CHANGELOG.md")


@functools.cache
def _members_in_use():
    return set(re.findall(r"[.`](\w+)", _manual() + (ROOT / "tests/promises/surface.txt").read_text()))


@functools.cache
def public_names():
    """Each promised name, result, and name that the manual imports, under the first module that has it."""
    imported = re.findall(r"^from (smartcal[\w.]*) import ([\w, ]+)$", _manual(), re.MULTILINE)
    found = {}
    for module_name, names in [
        *FIRST.items(),
        *MODULES.items(),
        *RESULTS.items(),
        *((m, n.split(", ")) for m, n in imported),
    ]:
        module = importlib.import_module(module_name)
        for name in names or module.__all__:
            if callable(thing := getattr(module, name)):
                found.setdefault(thing, f"{module_name}.{name}")
    return {name: thing for thing, name in found.items()}


def api_page(name, thing):
    module, _, short = name.rpartition(".")
    head = f":orphan:\n\n{short}\n{'=' * len(short)}\n\n.. currentmodule:: {module}\n\n"
    if not inspect.isclass(thing):
        return f"{head}.. autofunction:: {short}\n"
    # A class also has methods that only other packages call. Those that programs use are promised or shown,
    # or have a docstring with sections.
    members = {
        member
        for owner in thing.__mro__
        if owner.__module__.startswith("smartcal")
        for member, value in vars(owner).items()
        if hasattr(value, "__get__") and member[0] != "_" and "Alias for field" not in (value.__doc__ or "")
        if member in _members_in_use()
        or re.search(r"\n +(Parameters|Returns|Examples)\n", value.__doc__ or "")
        if not re.fullmatch(r"set_\w+_request", member)
    }
    listed = f"   :members: {', '.join(sorted(members))}\n" * bool(members)
    # Nobody constructs a result, so its signature is left empty.
    is_result = "Attributes\n" in (thing.__doc__ or "") and "Parameters\n" not in thing.__doc__
    return f"{head}.. autoclass:: {short}{'()' * is_result}\n{listed}"


@page
def python_page():
    yield "# Python API"
    for module, names in itertools.groupby(sorted(public_names(), key=_module), _module):
        listed = "".join(f"   ~{name}\n" for name in names)
        yield from (
            f"(module-{module})=\n## {module}",
            rst(f".. autosummary::\n   :nosignatures:\n\n{listed}"),
        )


def _module(name):
    return name.rpartition(".")[0].removesuffix("._torch")


class HelpAsMarkdown(list):
    """Takes the place of the formatter of ``--help``. ``terms`` are written in place of the help's own."""

    def __init__(self, terms):
        self.terms = terms

    @contextlib.contextmanager
    def section(self, heading):
        self.append(f"```{{rubric}} {heading}\n```")
        yield

    def write_dl(self, rows):
        self.append(definitions((f"`{self.terms.get(term, term)}`", plain(text)) for term, text in rows))


def _command_parts(command, name, parent=None):
    context = command.context_class(command, parent, info_name=name)
    path, children = context.command_path, getattr(command, "commands", {})
    # Written in full, a command links to its own section, and not to a function of the same name.
    parts = HelpAsMarkdown({child: f"{path} {child}" for child in children})
    yield f"({path.replace(' ', '-')})=\n#{'#' * path.count(' ')} {path if parent else 'Commands'}"
    yield plain(inspect.cleandoc(command.help))
    yield f"```none\n{path} {' '.join(command.collect_usage_pieces(context))}\n```"
    command.format_options(context, parts)
    yield from parts
    for child, subcommand in children.items():
        yield from _command_parts(subcommand, child, context)


@page
def commands_page():
    return _command_parts(typer.main.get_command(build_app()), "smartcal")


def _type(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        kinds = dict.fromkeys(_type(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(kinds).replace("string or boolean or integer or number", "label")
    if "enum" in schema:
        return " or ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    inner = schema.get("items") or schema.get("additionalProperties")
    if isinstance(inner, dict):
        text = _type(inner)
        return rf"\[{text}\]" if "items" in schema else f"{{name: {text}}}"
    return schema.get("type", "any")


def _fields(schema):
    def term(name, field):
        default = f", default `{json.dumps(field.get('default'))}`" * (field.get("default") is not None)
        return f"`{name}`: {_type(field)}{default}{', required' * (name in schema.get('required', ()))}"

    fields = schema.get("properties", {}).items()
    return "\n".join(
        f"- {term(name, each)}. {plain(' '.join(each.get('description', '').split()))}"
        for name, each in fields
    )


@page
def http_page():
    document = _create_app(mock.Mock(), "", False, mock.Mock()).openapi()
    yield "# HTTP API"
    yield (
        "These are the routes of `smartcal serve`. Those under `/v1` need the header "
        "`Authorization: Bearer TOKEN`. [The service](../service.md) shows how to use them. Below, a *label* "
        r"is a string, a boolean or a number, \[number\] is an array of numbers, "
        "and {name: number} is an object."
    )
    yield from (document["info"]["description"], "## Routes")
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from (f"### {method.upper()} {path}", plain(operation.get("description")))
            if parameters := operation.get("parameters"):
                schemas = {each["name"]: each["schema"] for each in parameters}
                required = [each["name"] for each in parameters if each["required"]]
                yield from ("**In the URL**", _fields({"properties": schemas, "required": required}))
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                schema = body.get("schema", {})
                yield f"**Body as `{media_type}`.** {plain(schema.get('description'))}"
                yield _fields(schema)
            yield "**Answers**"
            for status, answer in sorted(operation["responses"].items()):
                kinds = [
                    _type(each["schema"]) for each in answer.get("content", {}).values() if each.get("schema")
                ]
                meaning = plain(answer["description"].rstrip("."))
                yield f"- {status}: {meaning}. {', '.join(dict.fromkeys(kinds))}"
    yield "## Answers"
    for name, schema in document["components"]["schemas"].items():
        summary = schema.get("description", "").partition("\n\n")[0]
        yield from (f"### {name}", plain(summary), _fields(schema))


def _setting(kind, default):
    if isinstance(kind, Choice):
        text = f"One of {', '.join(f'`{option}`' for option in kind.options)}. The default is `{default}`."
    else:
        text = (
            f"The default is {default:g}. The search tries {kind.low:g} to {kind.high:g}, and you may give "
        )
        text += f"{kind.legal[0]:g} to {kind.legal[1]:g}."
    for other, values in kind.when.items():
        text += f" It matters only if `{other}` is {' or '.join(f'`{value}`' for value in values)}."
    return text


def _docstring(thing):
    """Rendered without its signature."""
    return rst(
        str(get_doc_object(thing, doc=inspect.cleandoc(thing.__doc__), config={"show_class_members": False}))
    )


@page
def calibrators_page():
    yield "# Calibrators"
    yield (
        "`SmartCal` chooses among these methods and tunes their settings. To narrow its choice, pass their "
        "names as `calibrators=`. To fit one with settings of your own, use `make_calibrator`. "
        "[Methods](../methods.md) explains the search."
    )
    yield (
        "Here p is a row's raw probabilities, z is log p, and K is the number of classes. n is the number of "
        "rows, or with weights the number of unweighted rows that would tell as much. A penalty multiplies "
        "the squared coefficients, and is added to the log loss summed over the rows. The twelve calibrators "
        "after `identity` are those of the SmartCal paper."
    )
    for name, cls in REGISTRY.items():
        yield from (f"## {name}", _docstring(cls))
        yield definitions(
            (f"`{key}`", _setting(kind, getattr(cls(), key))) for key, kind in cls.space.items()
        )


@page
def formulas_page():
    yield from ("# Formulas and files", "## Maps", _docstring(maps.FittedMap))
    things = (getattr(maps, name) for name in maps.__all__)
    classes = {cls.kind: cls for cls in things if inspect.isclass(cls) and maps.FittedMap in cls.__mro__[1:]}
    for kind, cls in sorted(classes.items()):
        yield from (f"### {kind}", _docstring(cls))
    modules = {"The file": "serialisation", "Sets and rules": "guarantees", "Exports": "export"}
    for title, module in modules.items():
        yield from (f"## {title}", rst(f".. automodule:: smartcal.{module}"))
