"""What the tests of docs/limits.md share: caps on memory, and ways to send a great deal."""

import http.client
import json
import subprocess
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from socket import SO_RCVBUF, SOL_SOCKET
from typing import Any

import httpx
import pytest
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from support.clients import Json, bodies
from support.server import BINARY, ENVIRONMENT, MIB, Server, problem
from support.waiting import PATIENCE_S

MEMORY_MIB = 512
HANG_S = 10 * PATIENCE_S


def covers(*rows: str) -> pytest.MarkDecorator:
    """Says that a test, or one `pytest.param`, passes the limits in these rows of docs/limits.md.

    A row is named by its first cell, without the targets of its links and without any ` *`."""
    return pytest.mark.covers(*rows)


def capped(memory_mib: int) -> list[str]:
    """A wrapper under which a process aborts if it needs more than so much writable memory."""
    return ["prlimit", "--core=0", f"--data={memory_mib * MIB}"]


class CappedServer(Server):
    """It has its cap in every run, and unless a test has ended it, must still serve at the end."""

    def __init__(
        self, folder: Path, *flags: str, memory_mib: int = MEMORY_MIB, **options: Any
    ) -> None:
        self.memory_mib = memory_mib
        super().__init__(folder, *flags, **options)

    def start(self, wrapper: Sequence[str | Path] = ()) -> None:
        super().start([*capped(self.memory_mib), *wrapper])

    def __exit__(self, failure: type[BaseException] | None, *rest: object) -> None:
        try:
            if failure is None and self.process.returncode is None:
                self.check_that_it_serves()
        except BaseException as fault:
            failure = type(fault)
            raise
        finally:
            super().__exit__(failure, *rest)

    def check_that_it_serves(self) -> None:
        assert self.http.get("/healthz").status_code == 200
        stream = self.stream(topic="still/serving", limit=1)
        self.publish("still/serving", {"well": True})
        assert bodies(stream.rest()) == [{"well": True}]


def capped_tidings(
    *arguments: str | Path, memory_mib: int = MEMORY_MIB
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end."""
    return subprocess.run(
        [*capped(memory_mib), BINARY, *arguments],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=HANG_S,
    )


def refused(response: httpx.Response, status: int, code: str, words: str) -> None:
    """Checks that the response is this problem, and names the limit in these words."""
    assert words in problem(response, status, code)["detail"]


def refusal_of_length(server: Server, path: str, length: int) -> str:
    """The detail of the 413 for a POST that states this length, and sends no body."""
    connection = server.socket()
    head = f"POST {path} HTTP/1.1\r\nHost: {server.address}\r\nContent-Length: {length}"
    connection.sendall(f"{head}\r\n\r\n".encode())
    response = http.client.HTTPResponse(connection)
    response.begin()
    document = json.load(response)
    assert (response.status, document["code"]) == (413, "too_large")
    return document["detail"]


class Pipeline:
    """A WebSocket that sends all its requests without waiting, and reads only when it is asked to.

    The usual client can't read while one of its writes is held up."""

    def __init__(self, server: Server, requests: Iterable[Json]) -> None:
        self._socket = server.socket()
        # So that what is unread stays with the server.
        self._socket.setsockopt(SOL_SOCKET, SO_RCVBUF, MIB // 4)
        self._protocol = ClientProtocol(parse_uri(f"ws://{server.address}/v1/ws"))
        self._protocol.send_request(self._protocol.connect())
        self._socket.sendall(b"".join(self._protocol.data_to_send()))
        self._texts: deque[bytes] = deque()
        while not self._receive():
            pass
        self.send(requests)

    def send(self, requests: Iterable[Json]) -> None:
        """The earlier requests must have been answered."""
        frames = (Frame(Opcode.TEXT, json.dumps(request).encode()) for request in requests)
        data = b"".join(frame.serialize(mask=True) for frame in frames)
        threading.Thread(target=self._write, args=[data], daemon=True).start()

    def _write(self, data: bytes) -> None:
        # The reader reports a broken connection.
        with suppress(OSError):
            # Unlike `sendall`, this has its time limit for each piece.
            rest = memoryview(data)
            while rest:
                rest = rest[self._socket.send(rest) :]

    def _receive(self) -> bool:
        """Reads once, and gives whether anything was whole."""
        data = self._socket.recv(MIB)
        assert data, "the server hung up"
        self._protocol.receive_data(data)
        assert self._protocol.handshake_exc is None
        events = self._protocol.events_received()
        frames = (event for event in events if isinstance(event, Frame))
        self._texts.extend(frame.data for frame in frames if frame.opcode == Opcode.TEXT)
        return bool(events)

    def answers(self, count: int) -> list[Json]:
        while len(self._texts) < count:
            self._receive()
        return [json.loads(self._texts.popleft()) for _ in range(count)]
