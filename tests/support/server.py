"""A `tidings serve` process, and the usual ways to talk to it."""

import json
import os
import re
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
from websockets.sync.client import connect

from support import compact
from support.clients import PATIENCE_S, Connection, Stream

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


class Server:
    def __init__(self, folder, *flags):
        self.process = subprocess.Popen(
            [BINARY, "serve", "--listen", "127.0.0.1:0", *flags],
            cwd=folder,
            env=ENVIRONMENT,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.log = []
        self.port = None
        self._started = threading.Event()
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        self._started.wait(PATIENCE_S)
        if self.port is None:
            self.process.kill()
            raise AssertionError(f"the server did not start:\n{''.join(self.log)}")
        self.address = f"127.0.0.1:{self.port}"
        self._clients = ExitStack()
        self.http = self._clients.enter_context(
            httpx.Client(
                base_url=f"http://{self.address}",
                timeout=PATIENCE_S,
                trust_env=False,
                verify=False,
                limits=httpx.Limits(max_connections=None),
            )
        )

    def _read_log(self):
        for line in self.process.stderr:
            self.log.append(line)
            if not self.port and (found := re.search(r"http://127\.0\.0\.1:(\d+)", line)):
                self.port = int(found[1])
                self._started.set()
        self._started.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._clients.close()
            self.stop()
        finally:
            self.process.kill()

    def stop(self):
        self.process.terminate()
        self.wait_for_clean_exit()

    def wait_for_clean_exit(self):
        status = self.process.wait(PATIENCE_S)
        self._log_reader.join(PATIENCE_S)
        log = "".join(self.log)
        assert status == 0, log
        assert "panicked" not in log

    def post(self, topic, body, content_type=None, headers=None):
        """Sends text or bytes as they are, and anything else as JSON."""
        headers = dict(headers or {})
        if content_type:
            headers["content-type"] = content_type
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        return self.http.post(f"/v1/events/{topic}", content=content, headers=headers)

    def publish(self, *args, **kwargs):
        response = self.post(*args, **kwargs)
        assert response.status_code == 200, response.text
        return response.json()

    def publish_lines(self, topic, values, headers=None):
        lines = "".join(json.dumps(value) + "\n" for value in values)
        return self.publish(topic, lines, "application/x-ndjson", headers)

    def stream(self, *, sse=False, start=None, headers=None, **params):
        """Subscribes over HTTP. `start` is the parameter `from`."""
        if start is not None:
            params["from"] = start
        headers = dict(headers or {}, **({"accept": "text/event-stream"} if sse else {}))
        request = self.http.stream("GET", "/v1/events", params=params, headers=headers)
        return Stream(self._clients.enter_context(request), sse)

    def stored(self, **params):
        """Every event in the log."""
        return self.stream(**{"start": "earliest", "follow": "false", **params}).rest()

    def websocket(self, *, compact_framing=False, **options):
        opening = connect(
            f"ws://{self.address}/v1/ws",
            subprotocols=[compact.SUBPROTOCOL] if compact_framing else None,
            proxy=None,
            max_size=None,
            ping_interval=None,
            close_timeout=1,
            **options,
        )
        return Connection(self._clients.enter_context(opening))

    def subscribe(self, transport, *, start=None, **params):
        """One subscription, on any of `TRANSPORTS`."""
        if transport in ("lines", "sse"):
            return self.stream(sse=transport == "sse", start=start, **params)
        connection = self.websocket(compact_framing=transport == "compact")
        connection.ask("subscribe", id=1, **params, **({"from": start} if start else {}))
        return connection

    def socket(self):
        """A bare connection, for requests that no library would send."""
        opened = socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)
        return self._clients.enter_context(opened)

    def curl(self, path, *arguments, stdin=None):
        command = ["curl", "-q", "-sS", "--fail-with-body", *arguments, self.address + path]
        done = subprocess.run(
            command, input=stdin, env=ENVIRONMENT, capture_output=True, timeout=PATIENCE_S
        )
        assert done.returncode == 0, done
        return done.stdout


def cloud_event(id, **members):
    return {"specversion": "1.0", "id": id, "source": "/shop", "type": "order.created", **members}


def problem(response, status, code):
    """Checks that the response is this RFC 9457 problem, and gives it."""
    assert response.status_code == status, response.text[:500]
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert (document["status"], document["code"]) == (status, code)
    assert document["detail"]
    return document
