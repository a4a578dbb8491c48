"""Making, changing, listing, pausing, rewinding and removing durable subscriptions."""

from datetime import datetime

import pytest

from support.clients import bodies
from support.load import meanwhile
from support.server import lines, ok, problem
from support.subscriptions import Subscription
from support.waiting import wait_for

PATH = "/v1/subscriptions"
COUNTS = ["pending", "in_flight", "consumers", "acknowledged", "given_up", "expired", "missed"]
IDLE = dict.fromkeys(COUNTS, 0) | {"paused": False}


def names(server):
    return [item["name"] for page in server.pages(PATH, "subscriptions") for item in page]


def test_an_empty_body_makes_one_with_the_defaults(server):
    made = ok(server.http.put(f"{PATH}/work"))
    assert server.get(f"{PATH}/work") == made
    assert datetime.fromisoformat(made.pop("created")).tzinfo
    assert made == {"name": "work", "topic": "**", "ack_timeout": "30s"} | IDLE


def test_an_answer_has_the_fields_that_were_given_except_from(server, ending):
    fields = {"topic": "a/**", "where": "n  >  1", "dialect": "tidings", "ack_timeout": "1m"}
    fields |= {"max_deliveries": 3, "dead_letter": "dead", "key": "customer.id", "lease": "1d"}
    fields |= {"order": "deadline", "description": "Größe", "managed_by": "me"}
    made = server.put(f"{PATH}/Z%C3%BCrich%201", **fields, **{"from": "earliest"})
    assert made == {"name": "Zürich 1", "created": made["created"]} | fields | IDLE
    server.restart(ending)
    assert server.get(PATH)["subscriptions"] == [made]


def test_a_null_field_is_left_out_and_a_body_may_repeat_the_name(server):
    made = server.put(f"{PATH}/work", name="work", topic=None, lease=None)
    assert (made["topic"], "lease" in made) == ("**", False)
    problem(server.http.put(f"{PATH}/work", json={"name": "other"}), 400, "invalid_request")


def test_a_bad_field_is_named_and_changes_nothing(server):
    before = server.put(f"{PATH}/work", topic="a")
    for fields, code, named in [
        ({"filter": "n = 1"}, "invalid_request", "filter"),
        ({"topic": "a//b"}, "invalid_topic", "level"),
        ({"where": "n LIEK 'x'"}, "invalid_filter", "LIKE"),
        ({"dialect": "klingon"}, "invalid_request", "klingon"),
        ({"ack_timeout": "0s"}, "invalid_request", "ack_timeout"),
        ({"ack_timeout": 30}, "invalid_request", "ack_timeout"),
        ({"max_deliveries": 0}, "invalid_request", "max_deliveries"),
        ({"dead_letter": "$dead"}, "invalid_topic", "$"),
        ({"dead_letter": "dead/*"}, "invalid_topic", "*"),
        ({"key": "a + 1"}, "invalid_request", "key"),
        ({"order": "random"}, "invalid_request", "deadline"),
        ({"lease": "long"}, "invalid_request", "lease"),
    ]:
        for name in ("work", "new"):
            response = server.http.put(f"{PATH}/{name}", json=fields)
            assert named in problem(response, 400, code)["detail"]
    problem(server.http.put(f"{PATH}/new", json={"from": "soon"}), 400, "invalid_request")
    problem(server.http.put(f"{PATH}/new", content="{"), 400, "invalid_json")
    assert server.get(PATH)["subscriptions"] == [before]


def test_a_name_is_one_plain_level(server):
    for name in ["$work", "a%2Fb", "*", "**", "%2E", "%2E%2E", "a%0A", "n" * 257]:
        problem(server.http.put(f"{PATH}/{name}"), 400, "invalid_request")
    assert names(server) == []


def test_every_request_about_an_absent_one_is_not_found(server):
    for method, action, body in [
        ("GET", "", None),
        ("DELETE", "", None),
        ("GET", "/events", None),
        ("GET", "/why?id=1", None),
        ("POST", "/pull", None),
        ("POST", "/pause", None),
        ("POST", "/resume", None),
        ("POST", "/rewind", {"from": "1h"}),
        ("POST", "/ack", {"receipts": []}),
        ("POST", "/nack", {"receipts": []}),
    ]:
        response = server.http.request(method, f"{PATH}/absent{action}", json=body)
        assert "absent" in problem(response, 404, "not_found")["detail"]


def test_from_chooses_the_first_event_of_a_new_one_and_is_ignored_in_a_change(server):
    for n in range(4):
        server.publish_lines("t", [n])
    events = server.stored()
    starts = {
        "now": [4],
        "earliest": [0, 1, 3, 4],
        "10m": [0, 1, 3, 4],
        events[1]["time"]: [1, 3, 4],
        events[1]["position"]: [3, 4],
    }
    made = [
        Subscription(server, f"s{n}", start=s, where="@body != 2") for n, s in enumerate(starts)
    ]
    server.publish_lines("t", [4])
    for work, expected in zip(made, starts.values(), strict=True):
        work.put(where="@body != 2", **{"from": "earliest"})
        assert bodies(work.drain()) == expected


def test_one_that_starts_in_the_past_under_load_gets_each_event_once_and_in_order(server):
    watcher, made = server.stream(), []
    with meanwhile(lambda n: server.publish_lines("t", range(10 * n, 10 * n + 10))):
        for n in range(5):
            watcher.take(100)
            made.append(Subscription(server, f"s{n}", start="earliest"))
    expected = bodies(server.stored())
    for work in made:
        assert bodies(work.drain()) == expected


def test_a_change_replaces_the_fields_and_keeps_what_is_pending_and_a_pause(server, ending):
    work = Subscription(server, topic="a", description="first")
    [created] = work.status("created")
    server.publish_lines("a", [1, 2])
    work.do("pause")
    changed = work.put(topic="b")
    assert (changed["pending"], changed["paused"], changed["created"]) == (2, True, created)
    assert "description" not in changed
    server.restart(ending)
    server.publish_lines("a", [3])
    server.publish_lines("b", [4])
    work.do("resume")
    assert bodies(work.drain()) == [1, 2, 4]


def test_under_load_each_event_is_tested_by_exactly_one_filter(server):
    """Of each pair, either filter takes one."""
    work, watcher = Subscription(server, where="side = 0"), server.stream()

    def publish_pair(n):
        server.publish_lines("t", [{"n": n, "side": side} for side in (0, 1)])

    with meanwhile(publish_pair):
        for turn in range(1, 30):
            work.put(where=f"side = {turn % 2}")
            watcher.take(4)
    received = bodies(work.drain())
    assert [body["n"] for body in received] == list(range(len(server.stored()) // 2))


def test_many_are_put_at_once_and_listed_in_pages(server):
    Subscription(server, "s0007", topic="other")
    many = [{"name": f"s{n:04}", "where": f"n = {n}"} for n in reversed(range(1200))]
    assert ok(server.http.post(PATH, content=lines(many))) == {"count": 1200}
    server.restart("kill")
    assert [len(page) for page in server.pages(PATH, "subscriptions")] == [1000, 200]
    assert [len(page) for page in server.pages(PATH, "subscriptions", limit=500)] == [500, 500, 200]
    assert names(server) == sorted(item["name"] for item in many)
    server.publish("t", {"n": 7})
    listed = server.get(PATH, limit=10_000)["subscriptions"]
    assert [item["name"] for item in listed if item["pending"]] == ["s0007"]
    problem(server.http.get(PATH, params={"limit": 10_001}), 400, "invalid_request")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ('{"name":"b","where":"n ="}', "invalid_filter"),
        ('{"topic":"t"}', "invalid_request"),
        ('{"name":"b","colour":1}', "invalid_request"),
        ('{"name":', "invalid_json"),
    ],
)
def test_one_bad_line_refuses_them_all(server, line, code):
    problem(server.http.post(PATH, content=f'{{"name":"a"}}\n{line}\n'), 400, code)
    assert names(server) == []


def test_while_it_is_paused_events_are_kept_and_none_is_handed_out(server):
    work = Subscription(server)
    stream = work.stream()
    assert work.do("pause")["paused"] is True
    server.publish_lines("t", [1, 2])
    assert work.pull(wait="100ms") == []
    assert work.status("pending", "in_flight") == (2, 0)
    assert work.do("resume")["paused"] is False
    assert stream.bodies(2) == [1, 2]


def test_a_rewind_makes_matching_events_pending_again_and_none_twice(server, ending):
    server.publish_lines("t", [0])
    work = Subscription(server, where="@body != 3")
    server.publish_lines("t", [1, 2, 3, 4])
    first, *_ = work.drain()
    server.publish_lines("t", [5])
    assert work.do("rewind", **{"from": first["position"]})["pending"] == 3
    server.restart(ending)
    assert bodies(work.drain()) == [2, 4, 5]
    work.do("rewind", **{"from": "1h"})
    assert bodies(work.drain()) == [0, 1, 2, 4, 5]
    for fields in ({}, {"from": "soon"}):
        problem(work.post("rewind", **fields), 400, "invalid_request")


def test_a_removed_one_leaves_nothing_to_a_new_one_of_its_name(server, ending):
    work = Subscription(server)
    server.publish_lines("t", [1, 2])
    old = work.take(1)
    assert server.delete(work.path) == {}
    server.restart(ending)
    assert names(server) == []
    work.put()
    server.publish_lines("t", [3])
    problem(work.post("ack", receipts=[old[0]["receipt"]]), 400, "invalid_receipt")
    assert bodies(work.drain()) == [3]


def test_a_lease_removes_it_only_once_it_has_no_consumer(server):
    work = Subscription(server, lease="1h")
    Subscription(server, "lasting", lease="1h")
    stream = work.stream()
    work.put(lease="100ms")
    Subscription(server, "idle", lease="400ms")
    assert wait_for(lambda: names(server), lambda now: "idle" not in now) == ["lasting", "work"]
    stream.close()
    wait_for(lambda: names(server) == ["lasting"])


def test_a_lease_runs_again_after_a_restart(server):
    work = Subscription(server, lease="1h")
    work.stream()
    work.put(lease="200ms")
    server.restart("kill")
    wait_for(lambda: names(server) == [])
