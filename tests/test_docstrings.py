"""Every public name is documented, and every example in the source runs."""

import doctest
import importlib
import inspect
import pkgutil

import pytest

from tests.promises.surface import MODULES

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


@pytest.mark.parametrize("module_name", MODULES)
def test_public_names_describe_their_parameters_and_give_an_example(module_name):
    module, lacking = importlib.import_module(module_name), []
    for name in MODULES[module_name] or module.__all__:
        thing = getattr(module, name)
        is_record = inspect.isclass(thing) and (
            issubclass(thing, Exception) or hasattr(thing, "model_fields")
        )
        if callable(thing) and not is_record:
            text = inspect.getdoc(thing) or ""
            wanted = [
                ">>>",
                *(name for name in inspect.signature(thing).parameters if not name.startswith("_")),
            ]
            lacking += [f"{name}: {word}" for word in wanted if word not in text]
    assert lacking == []
