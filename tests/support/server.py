"""A `tidings serve` process, and the usual ways to talk to it."""

import copy
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from httpx_sse import connect_sse
from websockets.sync.client import connect

from support import compact
from support.clients import Connection, Json, ServerSentEvents, Stream, Subscriber
from support.waiting import PATIENCE_S, T, wait_for

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BINARY = Path(os.environ.get("TIDINGS_BINARY", TARGET / "debug" / "tidings")).resolve()
# Nothing in the caller's environment may send a client to another server.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("TIDINGS_") and not name.lower().endswith("_proxy")
}
MIB = 1 << 20
PROTOCOLS = [part for name in ("mqtt", "nats", "stomp") for part in (f"--{name}", "127.0.0.1:0")]
STANDARDS = [
    f"--gateway={name}" for name in ("ws-eventing", "ws-notification", "gena", "ipp", "swap")
]
OPERATOR = "the-operators-own-token"
Reader = TypeVar("Reader", Stream, ServerSentEvents)

Headers = dict[str, str] | None


class Server:
    """Keeps its data in `folder`/data, or a `--store`. The command `wrapper` becomes the server.

    With `token`, that is the operator's, and the server's clients sign in by it. With `tls`, they
    connect by that."""

    def __init__(
        self,
        folder: Path,
        *flags: str | Path,
        wrapper: Sequence[str | Path] = (),
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        listen: str = "127.0.0.1:0",
    ) -> None:
        self.data = folder / "data"
        self.token, self.tls, self.listen = token, tls, listen
        self._flags = flags
        self._clients = ExitStack()
        self.start(wrapper)

    def _spawn(self, wrapper: Sequence[str | Path]) -> subprocess.Popen[str]:
        store = [] if "--store" in self._flags else ["--data", self.data]
        serve = [BINARY, "serve", "--listen", self.listen, *store, *self._flags]
        return subprocess.Popen(
            [*wrapper, *serve],
            env=ENVIRONMENT | ({"TIDINGS_ADMIN_TOKEN": self.token} if self.token else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def start(self, wrapper: Sequence[str | Path] = ()) -> None:
        """Starts it on its folder and a free port. The clients of its last run are closed."""
        self._clients.close()
        self.process = self._spawn(wrapper)
        self.log: list[str] = []
        self.port: int | None = None
        self._started = threading.Event()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        self._started.wait(PATIENCE_S)
        if self.port is None:
            self.process.kill()
            raise AssertionError(f"the server did not start:\n{''.join(self.log)}")
        self.address = f"127.0.0.1:{self.port}"
        self._connect()

    def _connect(self, **options: Any) -> None:
        self.url = f"{'https' if self.tls else 'http'}://{self.address}"
        self.headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = self._clients.enter_context(
            httpx.Client(
                base_url=self.url,
                headers=self.headers,
                timeout=PATIENCE_S,
                trust_env=False,
                verify=self.tls or False,
                limits=httpx.Limits(max_connections=None),
                **options,
            )
        )

    def signed_in(
        self, token: str | None = None, tls: ssl.SSLContext | None = None, **options: Any
    ) -> Self:
        """The same run of the server, for a client with another token or none."""
        other = copy.copy(self)
        other.token, other.tls = token, tls or self.tls
        other._connect(**options)
        return other

    def tenant(self, name: str, **fields: Any) -> Self:
        """Makes a token, and signs in by it. A grant may be just its topic."""
        made = ok(self.http.post("/v1/tokens", json={"name": name, **rights(**fields)}))
        return self.signed_in(made["token"])

    def port_of(self, protocol: str) -> int:
        """That of `--mqtt`, `--nats` or `--stomp`."""
        pattern = rf"{protocol.upper()} clients connect to [\d.]+:(\d+)"
        return int(wait_for(lambda: re.search(pattern, "".join(self.log)))[1])

    def closing(self, client: T) -> T:
        """Has a client closed with the others of this run."""
        self._clients.callback(client.close)
        return client

    def _read_log(self) -> None:
        for line in self.process.stderr:
            self.log.append(line)
            if not self.port and (found := re.search(r"https?://[\d.]+:(\d+)", line)):
                self.port = int(found[1])
                self._started.set()
        self._started.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            self._clients.close()
            if failure is None:
                self.stop()
        finally:
            self.process.kill()
            print("".join(self.log))

    def stop(self) -> None:
        self.process.terminate()
        self.wait_for_clean_exit()

    def kill(self) -> None:
        self.process.kill()
        self._wait_for_exit(-signal.SIGKILL)

    def pause(self) -> None:
        """Its threads run on for a while after the signal, so this waits until all have stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def restart(self, ending: str = "stop") -> None:
        """Ends it by `stop` or by `kill`, and starts it again."""
        {"stop": self.stop, "kill": self.kill}[ending]()
        self.start()

    def wait_for_clean_exit(self) -> None:
        self._wait_for_exit(0)

    def _wait_for_exit(self, expected: int) -> None:
        status = self.process.wait(PATIENCE_S)
        self._log_reader.join(PATIENCE_S)
        log = "".join(self.log)
        assert status == expected, log
        assert "panicked" not in log

    def get(self, path: str, **params: Any) -> Json:
        return ok(self.http.get(path, params=params))

    def put(self, path: str, **fields: Any) -> Json:
        return ok(self.http.put(path, json=fields))

    def delete(self, path: str) -> Json:
        return ok(self.http.delete(path))

    def pages(self, path: str, member: str, **params: Any) -> list[list[Json]]:
        """Every page of a list."""
        pages = [self.get(path, **params)]
        while pages[-1].get("next"):
            pages.append(self.get(path, after=pages[-1]["next"], **params))
        return [page[member] for page in pages]

    def post(
        self,
        topic: str,
        body: Any,
        content_type: str | None = None,
        headers: Headers = None,
        **params: Any,
    ) -> httpx.Response:
        """Sends text or bytes as they are, and anything else as JSON."""
        headers = dict(headers or {})
        if content_type:
            headers["content-type"] = content_type
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        path = f"/v1/events/{topic}"
        return self.http.post(path, content=content, headers=headers, params=params or None)

    def publish(self, *args: Any, **kwargs: Any) -> Json:
        return ok(self.post(*args, **kwargs))

    def publish_lines(
        self, topic: str, values: Iterable[Any], headers: Headers = None, **params: Any
    ) -> Json:
        return self.publish(topic, lines(values), "application/x-ndjson", headers, **params)

    def set_state(self, topic: str, value: Any, headers: Headers = None, **params: Any) -> Json:
        return ok(self.http.put(f"/v1/state/{topic}", json=value, headers=headers, params=params))

    def stream(
        self,
        path: str = "/v1/events",
        *,
        sse: bool = False,
        start: str | None = None,
        headers: Headers = None,
        **params: Any,
    ) -> Stream:
        """Subscribes over HTTP. `start` is the parameter `from`."""
        if start is not None:
            params["from"] = start
        headers = dict(headers or {}, **({"accept": "text/event-stream"} if sse else {}))
        request = self.http.stream("GET", path, params=params, headers=headers)
        return self._hold(Stream(self._clients.enter_context(request), sse))

    def event_source(self, path: str, **params: Any) -> ServerSentEvents:
        source = connect_sse(self.http, "GET", path, params=params)
        return self._hold(ServerSentEvents(self._clients.enter_context(source)))

    def _hold(self, reader: Reader) -> Reader:
        """Keeps a half-read response from the garbage collector, which would close it at any
        moment. That takes the lock of httpx's pool, and hangs if this thread already has it."""
        self._clients.callback(reader.close)
        return reader

    def stored(self, **params: Any) -> list[Json]:
        """Every event in the log."""
        return self.stream(**{"start": "earliest", "follow": "false", **params}).rest()

    def websocket(self, *, compact_framing: bool = False, **options: Any) -> Connection:
        if self.tls:
            # This client reads on one thread while it writes on another, and now and then loses its
            # request to the tickets that TLS 1.3 sends after the handshake.
            self.tls.maximum_version = ssl.TLSVersion.TLSv1_2
        opening = connect(
            f"ws{self.url.removeprefix('http')}/v1/ws",
            ssl=self.tls,
            additional_headers=self.headers | dict(options.pop("additional_headers", {})),
            subprotocols=[compact.SUBPROTOCOL] if compact_framing else None,
            proxy=None,
            max_size=None,
            ping_interval=None,
            close_timeout=1,
            **options,
        )
        connection = Connection(self._clients.enter_context(opening))
        if self.tls:
            self.tls.maximum_version = ssl.TLSVersion.MAXIMUM_SUPPORTED
        return connection

    def subscribe(self, transport: str, *, start: str | None = None, **params: Any) -> Subscriber:
        """One subscription, on any of `TRANSPORTS`."""
        if transport in ("lines", "sse"):
            return self.stream(sse=transport == "sse", start=start, **params)
        connection = self.websocket(compact_framing=transport == "compact")
        connection.ask("subscribe", id=1, **params, **({"from": start} if start else {}))
        return connection

    def socket(self, protocol: str | None = None) -> socket.socket:
        """A bare connection, for requests that no library would send."""
        port = self.port_of(protocol) if protocol else self.port
        opened = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        return self._clients.enter_context(opened)

    def curl(self, path: str, *arguments: str, stdin: bytes | None = None) -> bytes:
        command = ["curl", "-q", "-sS", "--fail-with-body", *arguments, self.address + path]
        done = subprocess.run(
            command, input=stdin, env=ENVIRONMENT, capture_output=True, timeout=PATIENCE_S
        )
        assert done.returncode == 0, done
        return done.stdout


def tidings(*arguments: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end."""
    return subprocess.run(
        [BINARY, *arguments],
        env=ENVIRONMENT | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


def refusal_to_serve(
    data: Path, address: str = "127.0.0.1:0", *flags: str | Path, **variables: str
) -> str:
    """What a server says when it fails to start."""
    done = tidings("serve", "--listen", address, "--data", data, *flags, **variables)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert "panicked" not in done.stderr
    return done.stderr


def rights(**fields: Any) -> Json:
    """The fields of a token or a role, where one grant needs no list, and may be just a topic."""
    for verb in {"publish", "subscribe", "observe", "administer"} & fields.keys():
        grants = fields[verb] if isinstance(fields[verb], list) else [fields[verb]]
        fields[verb] = [{"topic": it} if isinstance(it, str) else it for it in grants]
    return fields


def config(folder: Path, text: str) -> tuple[str, Path]:
    """The flags for a server with these settings."""
    path = folder / "tidings.toml"
    path.write_text(text)
    return "--config", path


def lines(values: Iterable[Any]) -> str:
    return "".join(json.dumps(value) + "\n" for value in values)


def cloud_event(id: str, **members: Any) -> Json:
    return {"specversion": "1.0", "id": id, "source": "/shop", "type": "order.created", **members}


def ok(response: httpx.Response) -> Json:
    assert response.status_code == 200, response.text[:500]
    return response.json()


def problem(response: httpx.Response, status: int, code: str) -> Json:
    """Checks that the response is this RFC 9457 problem, and gives it."""
    assert response.status_code == status, response.text[:500]
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert (document["status"], document["code"]) == (status, code)
    assert document["detail"]
    assert status not in (429, 503, 507) or "retry-after" in response.headers
    return document
