import pytest

pytest_plugins = ["tests.support.commands", "tests.support.postgres"]

SLOWEST_FILES = (
    "test_everything_combines.py",
    "test_cluster.py",
    "test_manual.py",
    "test_site.py",
    "test_wheel.py",
    "test_faults.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "postgres" in item.fixturenames or any(
            isinstance(p, str) and p == "postgresql" for p in parameters
        ):
            item.add_marker(pytest.mark.slow)
    # Started last, one of these would run alone while the other core idles.
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)
