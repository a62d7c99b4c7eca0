from pathlib import Path

import pytest

from smartcal_kb import Store
from tests.support.service import Server, overconfident


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.slow)  # each starts a server


LIMITS = {"max_body_mb": 8, "max_rows": 20_000, "max_classes": 50, "max_budget": 200, "max_queue": 3}


@pytest.fixture(scope="package")
def sqlite_server(tmp_path_factory):
    with Server(f"sqlite:///{tmp_path_factory.mktemp('service') / 'kb.db'}", **LIMITS) as server:
        yield server


@pytest.fixture(scope="package")
def postgresql_server(postgres):
    with Server(postgres.create_database(), **LIMITS) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def server(request):
    """Shared between tests, which leave no job unfinished."""
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def store(server):
    with Store(server.kb) as opened:
        yield opened


@pytest.fixture
def submit_long():
    """Starts a job that takes about a minute, for a test to cancel."""
    return lambda server: server.client.submit(*overconfident(20_000, 40), budget=200, blend=False)
