import signal

import pytest

from support.limits import HANG_S, CappedServer
from support.server import OPERATOR


def pytest_configure(config):
    config.addinivalue_line("markers", "covers(*rows): the rows of docs/limits.md that it passes")


@pytest.fixture
def server(tmp_path):
    with CappedServer(tmp_path) as started:
        yield started


@pytest.fixture
def operator(tmp_path):
    with CappedServer(tmp_path, token=OPERATOR) as started:
        yield started


@pytest.fixture(autouse=True)
def time_cap():
    """Turns a hang into a failure."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"no end after {HANG_S} s"))
    signal.alarm(HANG_S)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)
