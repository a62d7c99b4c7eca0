"""Every public name is documented, and every example in the source runs."""

import doctest
import importlib
import inspect
import pkgutil

import pytest
from numpydoc.validate import validate

from tests.promises.surface import MODULES, manual_words
from tests.support.manual import ROOT

PACKAGES = ("smartcal", "smartcal_workers", "smartcal_kb")


def modules_with_examples():
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            spec = module.module_finder.find_spec(module.name)
            if ">>>" in spec.loader.get_source(module.name):
                yield module.name


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(
        importlib.import_module(name), optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    assert result.failed == 0


def shown_names():
    """The functions, classes and methods that the manual shows, each once."""
    words, found = set().union(*manual_words(ROOT)), {}
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in words.intersection(names or module.__all__):
            thing = getattr(module, name)
            if inspect.isfunction(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
                found.setdefault(thing, f"{module_name}.{name}")
            for member in words.intersection(dir(thing)) if inspect.isclass(thing) else ():
                method = getattr(thing, member)
                if (
                    inspect.isfunction(method)
                    and member[0] != "_"
                    and method.__module__.startswith("smartcal")
                ):
                    found.setdefault(inspect.unwrap(method), f"{module_name}.{name}.{member}")
    return sorted(found.items(), key=lambda item: item[1])


def test_public_names_describe_exactly_their_parameters_and_give_an_example():
    lacking = []
    for thing, name in shown_names():
        is_method = inspect.isfunction(thing) and "." in thing.__qualname__
        is_result = hasattr(thing, "model_fields") or "Attributes" in (thing.__doc__ or "")
        is_result &= "Parameters" not in (thing.__doc__ or "")
        # No docstring; parameters that are left out; parameters that do not exist; no example.
        wanted = {"GL08", *["PR01", "PR02"] * (not is_result), *["EX01"] * (not is_method)}
        lacking += [f"{name}: {text}" for code, text in validate(name)["errors"] if code in wanted]
    assert lacking == []
