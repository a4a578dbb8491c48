"""Answers and deliveries follow a sync, as `strace` sees it, and a sync that fails is no sync."""

import json
import re

from support.clients import bodies
from support.metrics import metrics
from support.server import Server, ok, problem
from support.subscriptions import Subscription
from support.waiting import wait_for

CALLS = "recvfrom,sendto,write,writev,pwrite64,fdatasync"
# A sync is made slow, so that whatever does not wait for it comes before it.
SLOW = "delay_enter=30ms"


def traced(folder, injection):
    """A server whose calls are listed in `folder`/trace, in the order in which they succeeded."""
    strace = ["strace", "-D", "-f", "--seccomp-bpf", "-z", "-y", "-s4096", "-o", folder / "trace"]
    return Server(folder, wrapper=[*strace, f"-etrace={CALLS}", f"-einject=fdatasync:{injection}"])


def steps(folder):
    """Each step as a letter and its line: `r` a request, `w` a write, `s` a sync, `a` an answer."""
    kinds = {
        "r": r"recvfrom\(\d+<socket:",
        "w": r"pwrite64\(\d+<[^>]*\.log>",
        "s": r"fdatasync\(\d+<[^>]*\.log>",
        "a": r"(sendto|writev?)\(\d+<socket:",
    }
    lines = (folder / "trace").read_text().splitlines()
    return [(kind, line) for line in lines for kind, call in kinds.items() if re.search(call, line)]


def test_each_kind_of_change_is_written_and_synced_before_it_is_answered(tmp_path):
    with traced(tmp_path, SLOW) as server:
        server.put("/v1/channels/t", retention="1h")
        work = Subscription(server)
        server.publish_lines("t", range(3))
        events = work.take(3)
        work.ack(events[:1])
        work.ack(events[1:2], publish=[{"topic": "out", "data": 1}])
        work.nack(events[2:], give_up=True)
        work.do("pause")
        server.set_state("alarm", {}, lease="1h")
        ok(server.http.post("/v1/state/alarm"))
        server.delete("/v1/state/alarm")
        server.delete(f"/v1/scheduled/{server.publish('t', {}, delay='1h')['id']}")
        server.delete(work.path)
    exchanges, request = [], None
    for kind, line in steps(tmp_path):
        if kind == "r" and (found := re.search(r'"([A-Z]+ /\S+)', line)):
            request, between = found[1], ""
        elif kind == "a" and "HTTP/1.1 200" in line:
            exchanges.append((request, between))
        elif request:
            between += kind
    changes = [exchange for exchange in exchanges if not exchange[0].endswith("/pull")]
    assert len(changes) == 13
    assert [exchange for exchange in changes if "ws" not in exchange[1]] == []


def test_an_event_is_delivered_and_answered_on_a_websocket_only_after_its_sync(tmp_path):
    with traced(tmp_path, SLOW) as server:
        subscribers = [server.stream(), Subscription(server).stream(), server.subscribe("compact")]
        publisher = server.websocket(compression=None)
        marks = [f"mark-{n}" for n in range(5)]
        for mark in marks:
            publisher.ask("publish", topic="t", data=1, attributes={"id": mark})
            assert [subscriber.next()["id"] for subscriber in subscribers] == [mark] * 3
    for mark in marks:
        seen = "".join(kind for kind, line in steps(tmp_path) if kind == "s" or mark in line)
        assert re.fullmatch("s*ws+(as*){4}", seen), mark


def test_publishes_in_flight_together_share_a_sync_and_volatile_ones_need_none(tmp_path):
    with traced(tmp_path, SLOW) as server:
        server.put("/v1/channels/fleeting", template="volatile")
        for n in range(50):
            server.publish("fleeting", {"n": n})
        connection = server.websocket(max_queue=None)
        for n in range(500):
            connection.socket.send(json.dumps({"op": "publish", "topic": "t", "data": n}))
        assert {connection.answer()["op"] for _ in range(500)} == {"published"}
    order = "".join(kind for kind, _ in steps(tmp_path))
    assert order.count("s") < 250
    assert re.search("(r+a){10}", order)


def test_a_publish_whose_sync_fails_is_refused_and_delivered_to_nobody(tmp_path):
    with traced(tmp_path, "error=EIO:when=20..22") as server:
        live, work = server.stream(), Subscription(server)
        answered = []
        while (response := server.post("t", [len(answered)])).status_code == 200:
            answered.append([len(answered)])
            assert len(answered) < 100
        problem(response, 503, "storage_failed")
        wait_for(lambda: server.post("t", ["after"]).status_code == 200)
        answered.append(["after"])
        assert metrics(server)["tidings_write_failures_total"] >= 1
        assert live.bodies(len(answered)) == bodies(server.stored()) == answered
        server.restart("kill")
        assert bodies(work.drain()) == bodies(server.stored()) == answered
