import pytest

from support.server import OPERATOR, Server


@pytest.fixture
def sender(tmp_path, mailbox):
    """The operator of a server that has mail, and lets tenants reach the test's endpoint."""
    flags = "--smtp", f"smtp://{mailbox.address}", "--allow-target", "127.0.0.1/32"
    with Server(tmp_path, *flags, token=OPERATOR) as started:
        yield started
