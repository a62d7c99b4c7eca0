from contextlib import closing

import pytest

from tests.support.exports import Targets


@pytest.fixture(scope="session")
def targets(postgres, tmp_path_factory):
    with closing(Targets(tmp_path_factory.mktemp("exports"), postgres.create_database())) as opened:
        yield opened


def pytest_itemcollected(item):
    if "targets" in item.fixturenames:
        item.add_marker(pytest.mark.slow)
