"""Web pages of other sites can do nothing, unless they are allowed."""

import json
import os
import shutil
import subprocess
from urllib.parse import unquote

import pytest
from websockets.exceptions import InvalidStatus

from support.identity import site
from support.server import ENVIRONMENT, OPERATOR, Server, ok, problem
from support.subscriptions import Subscription
from support.waiting import wait_for

PAGE = """<!doctype html><script type="module">
const base = "http://ADDRESS/v1", token = "TOKEN";
const headers = token ? {authorization: `Bearer ${token}`} : {};
const query = `?access_token=${token}`.repeat(token ? 1 : 0);
const tried = promise => promise.then(() => true, () => false);
const loaded = (it, event) => new Promise((yes, no) => { it[event] = yes; it.onerror = no; });
const src = `${base}/subscriptions/work/events?ack=auto&limit=1`;
const image = Object.assign(new Image(), {src});
await tried(loaded(image, "onload"));
await tried(fetch(`${base}/events/simple${query}`, {method: "POST", mode: "no-cors", body: "{}"}));
const told = {
  put: await tried(fetch(`${base}/state/put`, {method: "PUT", headers, body: "{}"})),
  stream: await tried(loaded(new EventSource(`${base}/events${query}`), "onopen")),
  socket: await tried(loaded(new WebSocket(`ws${base.slice(4)}/ws${query}`), "onopen")),
};
fetch(`/told?${JSON.stringify(told)}`);
</script>"""


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_real_browser_gets_in_only_from_an_allowed_site(tmp_path, is_allowed):
    page, told = [], []

    def answer(path):
        told.extend(json.loads(unquote(it)) for it in path.split("/told?")[1:])
        return 200, "text/html", page[0].encode()

    with site(answer) as origin:
        flags, token = (["--origin", f"{origin}/"], OPERATOR) if is_allowed else ([], "")
        with Server(tmp_path, *flags, token=token) as server:
            work = Subscription(server, topic="waiting")
            server.publish("waiting", {})
            page.append(PAGE.replace("ADDRESS", server.address).replace("TOKEN", token))
            command = [
                shutil.which("chromium") or shutil.which("chromium-browser"),
                *["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"],
                *[
                    "--disable-background-networking",
                    "--disable-component-update",
                    "--disable-sync",
                ],
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                *(["--no-sandbox"] if os.geteuid() == 0 else []),
                *[f"--user-data-dir={tmp_path / 'browser'}", "--remote-debugging-port=0", origin],
            ]
            with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as browser:
                try:
                    wait_for(lambda: told)
                finally:
                    browser.terminate()
            assert told == [dict.fromkeys(["put", "stream", "socket"], is_allowed)]
            topics = [event["topic"] for event in server.stored()]
            assert topics == ["waiting", *["simple", "put"] * is_allowed]
            assert work.status("pending") == (1,)


@pytest.mark.parametrize("who", ["server", "operator"])
def test_a_foreign_origin_is_refused_on_every_kind_of_request(request, who):
    server = request.getfixturevalue(who)
    for origin in [
        "https://evil.example",
        "null",
        "http://127.0.0.1:1",
        f"{server.url}.evil.example",
    ]:
        for method, path in [
            ("POST", "/v1/events/a"),
            ("OPTIONS", "/v1/state/a"),
            ("GET", "/healthz"),
        ]:
            response = server.http.request(method, path, headers={"origin": origin})
            problem(response, 403, "foreign_origin")
            assert "access-control-allow-origin" not in response.headers
        with pytest.raises(InvalidStatus, match="403"):
            server.websocket(origin=origin)
    server.publish("a", {}, headers={"origin": server.url})
    server.websocket(origin=server.url).ask("publish", topic="a", data={})
    assert len(server.stored()) == 2


def test_a_name_that_was_pointed_at_an_open_server_is_refused(tmp_path):
    with Server(tmp_path, "--host", "Events.Example.com") as server:
        for host in ["evil.example", "localhost.evil.example:7410", "127.0.0.1.evil.example"]:
            headers = {"host": host, "origin": f"http://{host}"}
            problem(server.post("a", {}, headers=headers), 403, "foreign_host")
            problem(server.http.get("/v1/ws", headers={"host": host}), 403, "foreign_host")
        for host in ["localhost:7410", "[::1]:80", "app.localhost", "events.example.com."]:
            server.publish("a", {}, headers={"host": host})


def test_with_a_token_any_name_will_do_and_any_origin_can_be_allowed(tmp_path):
    with Server(tmp_path, "--origin", "*", token=OPERATOR) as operator:
        operator.tenant("alice", password="a long password")
        page = {"host": "behind.a.proxy.example", "origin": "https://any.example"}
        response = operator.http.get("/v1/me", headers=page)
        assert response.headers["access-control-allow-origin"] == "https://any.example"
        assert "access-control-allow-credentials" not in response.headers
        # A browser would add a password to any site's request by itself.
        alice = operator.signed_in(auth=("alice", "a long password"))
        ok(alice.http.get("/v1/me"))
        problem(alice.http.get("/v1/me", headers=page), 401, "unauthenticated")
        operator.put("/v1/roles/anonymous")
        problem(operator.signed_in().http.get("/v1/me", headers=page), 403, "foreign_host")
