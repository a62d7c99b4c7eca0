"""The public surface as a list of facts, one a line."""

import importlib
import inspect
import tempfile
from pathlib import Path

import typer.main

import smartcal
from smartcal.cli._app import build_app
from smartcal_kb import Store

#: None is the module's whole ``__all__``.
MODULES = {
    "smartcal": None,
    "smartcal.metrics": None,
    "smartcal.conformal": None,
    "smartcal.report": None,
    "smartcal.decisions": None,
    "smartcal.doubts": ["DoubtWarning"],
    "smartcal.calibrators": ["calibration_table", "order_breaks"],
    "smartcal.service": None,
    "smartcal_kb": ["Store"],
    "smartcal_workers.build": ["BuildSummary", "Recipe", "read_recipe", "run_build"],
    "smartcal_workers.classifiers": ["Trainer"],
    "smartcal_workers.sources": ["load_dataset"],
}
VIEWS = ("results", "winners", "meta_features", "leaderboard", "failures", "best_settings")
# Other parts of SmartCal call these; users are not told of them.
INTERNAL = {
    "fit_map",
    "checked_params",
    "check_params",
    "suits",
    "keeps_order",
    "to_document",
    "from_document",
}
STORE_METHODS = {"query", "status", "training_tables", "export_snapshot", "import_snapshot", "close"}


def _call_facts(name, function):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        place = f" at {position}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({parameter.name}{'' if parameter.default is parameter.empty else '='}){place}"


def _object_facts(name, thing):
    if inspect.ismodule(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        yield name
    elif hasattr(thing, "model_fields"):
        yield from (f"{name}({field}=)" for field in thing.model_fields)
    else:
        yield from _call_facts(name, thing)
    for owner in thing.__mro__ if inspect.isclass(thing) else ():
        for member, value in vars(owner).items() if owner.__module__.startswith("smartcal") else ():
            hidden = member.startswith(("_", "set_")) or member in INTERNAL
            if hidden or (thing is Store and member not in STORE_METHODS):
                continue
            if inspect.isfunction(value):
                yield from _call_facts(f"{name}.{member}", value)
            elif isinstance(value, property):
                yield f"{name}.{member}"


def _command_facts(name, command):
    yield name
    for position, parameter in enumerate(p for p in command.params if p.param_type_name == "argument"):
        yield f"{name} <{parameter.name}> at {position}"
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from _command_facts(f"{name} {child}", subcommand)


def _route_facts():
    from tests.support.service import Server

    with tempfile.TemporaryDirectory() as folder, Server(str(Path(folder) / "kb.db")) as server:
        paths = server.http.get("/openapi.json").json()["paths"]
    return [f"{method.upper()} {path}" for path in paths for method in paths[path]]


def surface():
    facts = [*_command_facts("$ smartcal", typer.main.get_command(build_app())), *_route_facts()]
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in names or module.__all__:
            facts += _object_facts(f"{module_name}.{name}", getattr(module, name))
    for name in smartcal.list_calibrators():
        facts += (f"calibrator {name}({key}=)" for key in smartcal.make_calibrator(name).get_params())
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder) / "kb.db") as store:
        for view in VIEWS:
            facts += (f"view {view}.{column}" for column in store.query(f"SELECT * FROM {view}").columns)
    return set(facts)
