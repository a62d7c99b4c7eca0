import pytest

from smartcal_kb import Store


@pytest.fixture
def store(kb_url):
    with Store(kb_url) as opened:
        yield opened
