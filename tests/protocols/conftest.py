import pytest

from support.server import OPERATOR, PROTOCOLS, Server


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, *PROTOCOLS) as started:
        yield started


@pytest.fixture
def operator(tmp_path):
    with Server(tmp_path, *PROTOCOLS, token=OPERATOR) as started:
        yield started
