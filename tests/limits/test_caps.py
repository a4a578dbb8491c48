"""The cap on memory, on which the other tests rely, ends a process that passes it."""

import signal

import httpx
import pytest

from support.limits import CappedServer, capped_tidings
from support.server import MIB
from support.waiting import PATIENCE_S, wait_for


def test_a_server_that_keeps_more_than_its_cap_is_ended_even_after_a_restart(tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text('volatile_memory = "1GiB"')
    server = CappedServer(tmp_path, "--config", str(settings), memory_mib=256)

    def fill():
        with server:
            server.restart()
            server.put("/v1/channels/t", template="volatile")
            try:
                for _ in range(32):
                    server.publish("t", bytes(8 * MIB), "image/png")
            except httpx.TransportError:
                server.process.wait(PATIENCE_S)
                raise

    with pytest.raises(httpx.TransportError):
        fill()
    assert server.process.returncode == -signal.SIGABRT
    wait_for(lambda: "".join(server.log), lambda log: "memory allocation of" in log)


def test_a_command_that_reads_more_than_its_cap_fails(tmp_path):
    path = tmp_path / "rules.toml"
    with path.open("wb") as file:
        file.truncate(64 * MIB)
    done = capped_tidings("apply", path, memory_mib=64)
    assert (done.returncode != 0, "memory" in done.stderr) == (True, True), done.stderr
