"""The limits on channels, durable subscriptions and state."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.clients import bodies
from support.limits import CappedServer, covers, refusal_of_length, refused
from support.server import MIB, lines, ok
from support.subscriptions import Subscription, receipts
from support.waiting import PATIENCE_S, from_now

PATH = "/v1/subscriptions/work"
MANY = "/v1/subscriptions"
NAME = "A name; a `description` or a `managed_by`"
DURATION = "A duration, and how far ahead an event can be published"
BODY = "The JSON body of a request"
CLASS = {"priority": "high"}


@covers("Channels; templates; classes")
@pytest.mark.parametrize("kind", ["channels", "templates", "classes"])
def test_the_directory_is_bounded(server, kind):
    fields = CLASS if kind == "classes" else {}

    def put_each(names):
        # This client takes a fraction of the usual one's time.
        with closing(http.client.HTTPConnection(server.address, timeout=PATIENCE_S)) as connection:
            for name in names:
                connection.request("PUT", f"/v1/{kind}/n{name}", json.dumps(fields).encode())
                response = connection.getresponse()
                assert response.status == 200, (name, response.read())
                response.read()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put_each, [range(first, 10_000, 8) for first in range(8)]))
    over = server.http.put(f"/v1/{kind}/more", json=fields)
    refused(over, 409, "conflict", f"limit of 10000 {kind}")
    server.put(f"/v1/{kind}/n1", **fields)
    server.delete(f"/v1/{kind}/n0")
    server.put(f"/v1/{kind}/more", **fields)


def put(path, **fields):
    return {"method": "PUT", "url": path, "json": fields}


def publish(headers=None, **params):
    return {"method": "POST", "url": "/v1/events/t", "headers": headers, "params": params}


def padded(method, path, text, size):
    return {"method": method, "url": path, "content": text.ljust(size)}


def get(path, **params):
    return {"method": "GET", "url": path, "params": params}


def pull(**fields):
    return {"method": "POST", "url": f"{PATH}/pull", "json": fields}


# By row and case: the limit, the words that name it, and the request of some size.
INVALID = {
    NAME: {
        "subscription": (256, "256 bytes", lambda n: put(f"{MANY}/{'n' * n}")),
        "template": (256, "256 bytes", lambda n: put(f"/v1/templates/{'n' * n}")),
        "class": (256, "256 bytes", lambda n: put(f"/v1/classes/{'n' * n}", **CLASS)),
        "description": (4096, "4096 bytes", lambda n: put(PATH, description="x" * n)),
        "managed_by": (4096, "4096 bytes", lambda n: put("/v1/channels/c", managed_by="x" * n)),
    },
    DURATION: {
        "retention": (36_500, "36500d", lambda n: put("/v1/channels/c", retention=f"{n}d")),
        "delay": (36_500, "36500d", lambda n: publish(delay=f"{n}d")),
        "at": (36_500, "36500d", lambda n: publish(at=from_now(days=n))),
    },
    "A pull": {
        "max": (10_000, "10000", lambda n: pull(max=n)),
        "wait": (300, "5m", lambda n: pull(wait=f"{n}s")),
    },
    "A stream's `window`": {
        "window": (100_000, "100000", lambda n: get(f"{PATH}/events", limit=1, window=n)),
    },
    "A page of a list": {
        "subscriptions": (10_000, "10000", lambda n: get(MANY, limit=n)),
        "scheduled": (10_000, "10000", lambda n: get("/v1/scheduled", limit=n)),
    },
}
TOO_LARGE = {
    "The id of an event for later": {
        "id": (1024, "1024 bytes", lambda n: publish({"ce-id": "i" * n}, delay="1h")),
    },
    BODY: {"fields": (4 * MIB, "4 MiB", lambda n: padded("PUT", PATH, "{}", n))},
    "`POST /v1/subscriptions`": {
        "line": (4 * MIB, "4 MiB", lambda n: padded("POST", MANY, '{"name":"s"}', n)),
    },
}


@pytest.mark.parametrize(
    ("status", "code", "limit", "words", "request_of"),
    [
        pytest.param(status, code, *values, id=name, marks=covers(row))
        for status, code, table in [
            (400, "invalid_request", INVALID),
            (413, "too_large", TOO_LARGE),
        ]
        for row, cases in table.items()
        for name, values in cases.items()
    ],
)
def test_a_request_is_bounded(server, status, code, limit, words, request_of):
    Subscription(server)
    server.publish("t", {})
    refused(server.http.request(**request_of(limit + 1)), status, code, words)
    fitting = server.http.request(**request_of(limit))
    assert fitting.status_code == 200, fitting.text


@covers(BODY)
def test_an_acknowledgement_may_be_larger_than_other_requests(server):
    work = Subscription(server)
    server.publish("t", {})
    assert "64 MiB" in refusal_of_length(server, f"{PATH}/ack", 64 * MIB + 1)
    output = {"topic": "out", "data": "x" * 5 * MIB}
    assert work.ack(work.take(1), publish=[output]) == {"acknowledged": 1, "published": 1}


@covers("`POST /v1/subscriptions`")
def test_the_bytes_of_a_list_of_subscriptions_are_bounded(server):
    assert "512 MiB" in refusal_of_length(server, MANY, 512 * MIB + 1)


@covers("`POST /v1/subscriptions`")
def test_the_lines_of_a_list_of_subscriptions_are_bounded(tmp_path):
    with CappedServer(tmp_path, memory_mib=2048) as server:
        content = "".join(f'{{"name":"{n}"}}\n' for n in range(1_000_001))
        over = server.http.post(MANY, content=content, timeout=None)
        refused(over, 413, "too_large", "limit of 1000000 subscriptions")
        assert server.get(MANY)["subscriptions"] == []


@covers("A pull")
def test_a_pull_stops_early_at_16_mib(server):
    work = Subscription(server)
    for _ in range(5):
        server.publish("t", "x" * 4 * MIB, "text/plain")
    assert [len(work.pull()), len(work.pull())] == [4, 1]


@covers("A subscription's events in flight", "Receipts in one request")
def test_the_events_in_flight_and_the_receipts_that_settle_them_are_bounded(server):
    work = Subscription(server)
    server.publish_lines("t", range(100_002))
    taken = []
    while pulled := work.pull(max=10_000):
        taken += receipts(pulled)
    assert len(taken) == 100_000
    assert work.status("in_flight", "pending") == (100_000, 100_002)
    work.do("ack", receipts=[taken.pop()])
    assert bodies(work.pull()) == [100_000]

    for action in ("ack", "nack"):
        over = work.post(action, receipts=taken[:10_001])
        refused(over, 413, "too_large", "limit of 10000 receipts")
    assert work.do("ack", receipts=taken[:10_000]) == {"acknowledged": 10_000}


@covers("Waiting events of one priority that are searched for a free `key`")
def test_an_event_with_a_free_key_waits_if_it_is_too_far_back(server):
    work = Subscription(server, key="k")
    busy = {"k": "busy"}
    server.publish("t", busy)
    held = work.take(1)
    server.publish_lines("t", [busy] * 9_999 + [{"k": "near"}])
    assert bodies(work.pull()) == [{"k": "near"}]
    server.publish("t", busy)
    assert work.pull() == []
    server.publish("t", {"k": "far"})
    assert work.pull() == []
    work.ack(held)
    assert bodies(work.pull(max=1)) == [busy]
    assert bodies(work.pull()) == [{"k": "far"}]


@covers("The same, for the earliest deadline")
def test_the_earliest_deadline_waits_if_it_is_too_far_back(server):
    work = Subscription(server, order="deadline")
    server.publish_lines("t", range(99_999))
    server.publish_lines("t", ["near"], ttl="2h")
    assert bodies(work.take(1)) == ["near"]
    server.publish_lines("t", [99_999])
    assert bodies(work.take(1)) == [0]
    server.publish_lines("t", range(5000))
    server.publish_lines("t", ["far"], ttl="1h")
    assert bodies(work.take(1)) == [1]


@covers("One publish's matches of durable subscriptions")
def test_the_matches_of_one_publish_are_bounded(tmp_path):
    with CappedServer(tmp_path, memory_mib=3072) as server:
        rules = lines({"name": f"s{n}", "where": "@body = 1"} for n in range(4096))
        ok(server.http.post(MANY, content=rules))
        headers = {"Content-Type": "application/x-ndjson"}
        over = server.http.post(
            "/v1/events/t", content="1\n0\n" * 4097, headers=headers, timeout=None
        )
        refused(over, 413, "too_large", "limit of 16777216 matches")
        assert server.stored() == []


@covers("Times that one event becomes a dead letter")
def test_an_event_becomes_a_dead_letter_only_four_times(server):
    chain = [
        Subscription(server, f"s{n}", topic=f"t/{n}", dead_letter=f"t/{n + 1}") for n in range(5)
    ]
    server.publish("t/0", {})
    for work in chain:
        work.nack(work.take(1), give_up=True)
    assert chain[4].status("given_up") == (1,)
    assert [event.get("deadcount") for event in server.stored()] == [None, 1, 2, 3, 4]


@covers("Deliveries of one event that are counted exactly across a restart")
@pytest.mark.parametrize(("before", "after"), [(32, 33), (40, 33), (70, 65)])
def test_a_restart_rounds_a_high_count_of_deliveries_down(server, before, after):
    work = Subscription(server)
    server.publish("t", {})
    for _ in range(before):
        work.nack(work.take(1))
    server.restart()
    assert work.take(1)[0]["deliveries"] == after


@covers("A value's history")
def test_a_history_is_bounded_and_a_replay_has_the_rest(server):
    for n in range(65):
        server.set_state("t", n)
    over = server.http.get("/v1/state/t", params={"history": 65})
    refused(over, 400, "invalid_request", "1 to 64")
    assert bodies(server.get("/v1/state/t", history=64)["events"]) == list(range(64, 0, -1))
    assert bodies(server.stored()) == list(range(65))
