"""NATS clients: nats-py on a thread of its own, and a bare one."""

import asyncio
import json
import threading
from collections.abc import Coroutine
from queue import Queue
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from support.server import Server
from support.waiting import PATIENCE_S, T

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


def run(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, LOOP).result(PATIENCE_S)


class Nats:
    def __init__(self, server: Server, **options: Any) -> None:
        self.client = Client()
        self.messages: Queue[Msg] = Queue()
        self.errors: Queue[Exception] = Queue()
        usual = {"token": server.token, "tls": server.tls, "connect_timeout": PATIENCE_S}
        url = f"nats://127.0.0.1:{server.port_of('nats')}"
        run(self.client.connect(url, self._fail, allow_reconnect=False, **usual | options))
        server.closing(self)

    async def _fail(self, error: Exception) -> None:
        self.errors.put(error)

    async def _keep(self, message: Msg) -> None:
        self.messages.put(message)

    def flush(self) -> None:
        async def flush() -> None:
            # Its PING would otherwise overtake what is in the library's buffer.
            await self.client._flush_pending(force_flush=True)
            await self.client.flush(PATIENCE_S)

        run(flush())

    def publish(self, subject: str, body: str | bytes = b"", **options: Any) -> None:
        body = body.encode() if isinstance(body, str) else body
        run(self.client.publish(subject, body, **options))
        self.flush()

    def subscribe(self, subject: str, **options: Any) -> Subscription:
        made = run(self.client.subscribe(subject, **{"cb": self._keep} | options))
        self.flush()
        return made

    def request(self, subject: str, body: bytes = b"", **options: Any) -> Msg:
        return run(self.client.request(subject, body, PATIENCE_S, **options))

    def take(self, count: int = 1) -> list[Msg]:
        return [self.messages.get(timeout=PATIENCE_S) for _ in range(count)]

    def texts(self, count: int = 1) -> list[str]:
        return [message.data.decode() for message in self.take(count)]

    def close(self) -> None:
        try:
            run(self.client.close())
        except OSError:
            assert self.client.is_closed


class Bare:
    def __init__(self, server: Server, **options: Any) -> None:
        self.socket = server.socket("nats")
        self._file = server.closing(self.socket.makefile("rb"))
        self.info = json.loads(self._file.readline().removeprefix(b"INFO "))
        self.socket.sendall(f"CONNECT {json.dumps({'verbose': False} | options)}\r\n".encode())

    def ask(self, operations: str) -> str:
        """What comes before the answer to a PING that follows them, or before the end."""
        self.socket.sendall(f"{operations}PING\r\n".encode())
        lines = []
        while (line := self._file.readline()) not in (b"PONG\r\n", b""):
            lines.append(line.decode())
        return "".join(lines)
