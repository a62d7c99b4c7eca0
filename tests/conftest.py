pytest_plugins = ["tests.support.commands", "tests.support.postgres"]

SLOWEST_FILES = ("test_cluster.py", "test_manual.py", "test_wheel.py", "test_faults.py")


def pytest_collection_modifyitems(items):
    # Started last, one of these would run alone while the other core idles.
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)
