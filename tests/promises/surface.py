"""The public surface as a list of facts: what the product has, and the part that the manual shows."""

import dataclasses
import importlib
import inspect
import re
import tempfile
from pathlib import Path

import typer.main

import smartcal
from smartcal.cli._app import build_app
from smartcal_kb import Store

#: The modules that the manual imports from. None is the whole ``__all__``.
MODULES = {
    "smartcal": None,
    "smartcal.assessment": ["compare", "plot_calibration_curve", "plot_decision_curve"],
    "smartcal.calibrators": ["Calibrator", "Real", "maps"],
    "smartcal.conformal": None,
    "smartcal.decisions": None,
    "smartcal.doubts": ["DoubtWarning", "find_doubts"],
    "smartcal.files": ["read_table"],
    "smartcal.metrics": None,
    "smartcal.report": None,
    "smartcal.service": None,
    "smartcal_kb": ["Store"],
    "smartcal_workers.build": ["Recipe", "connect_ray", "read_recipe", "run_build"],
    "smartcal_workers.classifiers": ["Trainer"],
    "smartcal_workers.sources": ["load_dataset"],
}
VIEWS = ("results", "winners", "meta_features", "leaderboard", "failures", "best_settings")


def manual_words(root):
    """For each page of the manual, every word, flag and route that it sets as code."""
    pages = []
    for page in [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*.md")]:
        code = " ".join(re.findall(r"```.*?```|`[^`]+`", page.read_text(encoding="utf-8"), re.DOTALL))
        pages.append({word for form in (r"\w+", r"[\w-]+", r"/[\w/{}-]+") for word in re.findall(form, code)})
    return pages


def _call_facts(name, function):
    """Each fact, with the words that must be in the manual for it to be promised."""
    yield name, ()
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            yield f"{name}(_) at {position}", ()
        else:
            yield f"{name}({parameter.name}=)", (parameter.name,)


def _members(cls):
    if dataclasses.is_dataclass(cls):
        yield from ((field.name, None) for field in dataclasses.fields(cls))
    yield from ((field, None) for field in (*getattr(cls, "model_fields", ()), *getattr(cls, "_fields", ())))
    for owner in cls.__mro__:
        for member, value in vars(owner).items() if owner.__module__.startswith("smartcal") else ():
            value = getattr(value, "fn", value)  # a method under available_if
            if inspect.isfunction(value) or hasattr(value, "__get__"):
                yield member, value if inspect.isfunction(value) else None


def _object_facts(name, thing, seen):
    """The arguments of whatever is in ``seen`` were listed under another name."""
    is_result = inspect.isclass(thing) and not (hasattr(thing, "fit") or name.startswith("smartcal_"))
    if thing in seen:
        yield name, ()
        return
    seen.add(thing)
    if inspect.ismodule(thing) or (is_result and thing.__name__ not in ("Client", "CPAC", "Real")):
        yield name, ()
    else:
        yield from _call_facts(name, thing)
    for member, function in _members(thing) if inspect.isclass(thing) else ():
        facts = (
            _call_facts(f"{name}.{member}", function) if function not in seen else [(f"{name}.{member}", ())]
        )
        seen.add(function)
        if not member.startswith("_"):
            yield from ((fact, (member, *words)) for fact, words in facts)


def _command_facts(name, command):
    path = tuple(name.split()[2:])
    yield name, path
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (
                (f"{name} {flag}", (*path, flag)) for flag in parameter.opts + parameter.secondary_opts
            )
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from _command_facts(f"{name} {child}", subcommand)


def _route_facts():
    from tests.support.service import Server

    with tempfile.TemporaryDirectory() as folder, Server(str(Path(folder) / "kb.db")) as server:
        paths = server.http.get("/openapi.json").json()["paths"]
    return [(f"{method.upper()} {path}", (path,)) for path in paths for method in paths[path]]


def surface():
    """Each fact that is true of the product, and the words by which the manual would show it."""
    facts = [*_command_facts("$ smartcal", typer.main.get_command(build_app())), *_route_facts()]
    seen = {None}
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in names or module.__all__:
            thing = getattr(module, name)
            # The manual shows a result's attributes, and seldom the name of its class.
            own = () if dataclasses.is_dataclass(thing) or hasattr(thing, "model_fields") else (name,)
            for fact, words in _object_facts(f"{module_name}.{name}", thing, seen):
                facts.append((fact, (*own, *words) or (name,)))
    for name in smartcal.list_calibrators():
        facts += ((f"calibrator {name}({key}=)", (name, key)) for key in smartcal.make_calibrator(name).space)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder) / "kb.db") as store:
        for view in VIEWS:
            facts += (
                (f"view {view}.{column}", ()) for column in store.query(f"SELECT * FROM {view}").columns
            )
    return dict(facts)


def shown(facts, root):
    """Those of the facts whose words stand together on one page of the manual under ``root``."""
    pages = manual_words(root)
    return {fact for fact, needed in facts.items() if any(words.issuperset(needed) for words in pages)}
