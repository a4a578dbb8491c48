"""A client of stomp.py whose every frame asks for a receipt, and waits for it."""

import itertools
from contextlib import suppress
from queue import Queue
from typing import Any, Self

import stomp
from stomp.adapter.ws import WSStompConnection
from stomp.exception import NotConnectedException
from stomp.utils import Frame

from support.server import Server
from support.waiting import PATIENCE_S


class Refused(Exception):
    """Has the `code` and `message` of an ERROR frame."""


class Stomp(stomp.ConnectionListener):
    def __init__(
        self,
        server: Server,
        version: str = "1.2",
        *,
        websocket: bool = False,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        kinds = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}
        address = [("127.0.0.1", server.port if websocket else server.port_of("stomp"))]
        options |= {"auto_decode": False, "reconnect_attempts_max": 1}
        if websocket:
            self.client = WSStompConnection(address, ws_path="/stomp", **options)
        else:
            self.client = kinds[version](address, **options)
        self.version, self._numbers = version, itertools.count()
        self.messages: Queue[Frame] = Queue()
        self.beats: Queue[None] = Queue()
        self._answers: Queue[Frame] = Queue()
        self.client.set_listener("", self)
        self.client.connect(passcode=server.token, headers=headers)
        server.closing(self)
        self.terms = self.answer().headers

    def on_message(self, frame: Frame) -> None:
        self.messages.put(frame)

    def on_heartbeat(self) -> None:
        self.beats.put(None)

    def on_receipt(self, frame: Frame) -> None:
        self._answers.put(frame)

    on_connected = on_error = on_receipt

    def answer(self) -> Frame:
        frame = self._answers.get(timeout=PATIENCE_S)
        if frame.cmd == "ERROR":
            raise Refused(frame.headers["code"], frame.headers["message"])
        return frame

    def do(self, method: str, *arguments: Any, **headers: Any) -> Self:
        receipt = str(next(self._numbers))
        getattr(self.client, method)(*arguments, receipt=receipt, **headers)
        assert self.answer().headers["receipt-id"] == receipt
        return self

    def send(self, destination: str, body: str | bytes = "", **headers: Any) -> Self:
        return self.do("send", destination, body, **headers)

    def subscribe(self, destination: str, id: str = "s", **headers: Any) -> Self:
        return self.do("subscribe", destination, id, **headers)

    def settle(self, message: Frame, method: str = "ack", **headers: Any) -> Self:
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        return self.do(method, *(message.headers[name] for name in names[self.version]), **headers)

    def take(self, count: int = 1) -> list[Frame]:
        return [self.messages.get(timeout=PATIENCE_S) for _ in range(count)]

    def texts(self, count: int = 1) -> list[str]:
        return texts(self.take(count))

    def close(self) -> None:
        with suppress(NotConnectedException, OSError):
            self.client.transport.disconnect_socket()


def texts(messages: list[Frame]) -> list[str]:
    return [message.body.decode() for message in messages]
