"""The requests and answers of docs/websocket.md."""

import json

import pytest

from support import compact
from support.server import cloud_event


def test_a_connection_publishes_and_gets_each_event_once_for_all_its_subscriptions(server):
    connection = server.websocket()
    before = server.publish("orders/old", {"total": 500})["position"]
    answer = connection.ask("subscribe", ref=7, id=1, topic="orders/**", where="total > 100")
    assert answer == {"op": "subscribed", "ref": 7, "id": 1, "position": before}
    connection.ask("subscribe", id=2**32 - 1, topic="orders/new")
    answers = [connection.ask("publish", topic="orders/new", data={"total": n}) for n in (250, 40)]
    for answer, expected in zip(answers, ([1, 2**32 - 1], [2**32 - 1]), strict=True):
        subscriptions, event = connection.delivery()
        assert subscriptions == expected
        assert answer == {"op": "published", "count": 1} | {k: event[k] for k in ("id", "position")}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"data": "5"}, {"data": "5", "datacontenttype": "application/json"}),
        ({"data": None}, {"data": None}),
        ({"data": "<a/>", "attributes": {"datacontenttype": "text/xml"}}, {"data": "<a/>"}),
        ({"data_base64": "/wA="}, {"data_base64": "/wA="}),
        ({"data": 1, "attributes": {"type": "x", "n": 5}}, {"type": "x", "n": 5}),
        ({"event": cloud_event("9", topic="other", data=[1])}, cloud_event("9", data=[1])),
    ],
)
def test_publish_takes_a_body_or_a_cloudevent(server, fields, expected):
    server.websocket().ask("publish", topic="t", **fields)
    [event] = server.stored(topic="t")
    assert {name: event[name] for name in expected} == expected


def test_a_key_is_shared_with_http_and_the_compact_framing(server):
    first = server.publish("t", {}, headers={"Idempotency-Key": "k"})
    connection = server.websocket()
    expected = {"op": "published", "ref": 3, "count": 1, "duplicate": True} | first
    for answer in (
        connection.ask("publish", ref=3, topic="t", data={}, idempotency_key="k"),
        connection.exchange(compact.publish([compact.record("t", "{}")], ref=3, key="k")),
    ):
        assert answer.items() >= expected.items()
    assert len(server.stored()) == 1


def test_requests_sent_without_waiting_are_carried_out_and_answered_in_order(server):
    connection = server.websocket()
    requests = []
    for id in range(20):
        publish = [{"op": "publish", "topic": "t", "data": 3 * id + step} for step in range(3)]
        requests += [publish[0], {"op": "subscribe", "id": id}, publish[1]]
        requests += [{"op": "change", "id": id, "topic": "other"}, publish[2]]
    for ref, request in enumerate(requests):
        connection.socket.send(json.dumps(request | {"ref": ref}))
    answers = [connection.answer() for _ in requests]
    assert [answer["ref"] for answer in answers] == list(range(len(requests)))
    assert "error" not in {answer["op"] for answer in answers}
    assert connection.bodies(20) == list(range(1, 60, 3))


def test_change_keeps_what_it_leaves_out_and_all_if_it_is_refused(server):
    connection = server.websocket()
    connection.ask("subscribe", id=1, topic="a", where="n = 1")
    for change, op, expected in [
        ({"where": "n = 2"}, "changed", ("a", 2)),
        ({"topic": "b"}, "changed", ("b", 2)),
        ({"topic": "a", "where": "n ="}, "error", ("b", 2)),
        ({"topic": "a", "where": "n = 1"}, "changed", ("a", 1)),
    ]:
        assert connection.exchange({"op": "change", "id": 1} | change)["op"] == op
        for topic in "ab":
            server.publish_lines(topic, [{"n": 1}, {"n": 2}])
        event = connection.next()
        assert (event["topic"], event["data"]["n"]) == expected


def test_a_replay_is_for_its_own_subscription_and_follows_the_answer(server):
    connection = server.websocket()
    connection.ask("subscribe", id=1)
    server.publish_lines("t", [1])
    assert connection.delivery()[0] == [1]
    connection.ask("subscribe", id=2, **{"from": "earliest"})
    assert not connection.deliveries
    subscriptions, event = connection.delivery()
    assert (subscriptions, event["data"]) == ([2], 1)


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("nonsense", "invalid_message"),
        ("[]", "invalid_message"),
        ({"op": "dance"}, "invalid_message"),
        ({"op": "subscribe"}, "invalid_message"),
        ({"op": "subscribe", "id": 2, "filter": "a = 1"}, "invalid_message"),
        ({"op": "subscribe", "id": 1}, "subscription_exists"),
        ({"op": "subscribe", "id": 2, "where": "a ="}, "invalid_filter"),
        ({"op": "subscribe", "id": 2, "topic": "a//b"}, "invalid_topic"),
        ({"op": "subscribe", "id": 2, "from": "soon"}, "invalid_request"),
        ({"op": "subscribe", "id": 2, "dialect": "klingon"}, "invalid_request"),
        ({"op": "change", "id": 2, "where": "a = 1"}, "unknown_subscription"),
        ({"op": "unsubscribe", "id": 2}, "unknown_subscription"),
        ({"op": "publish", "topic": "a/*", "data": 1}, "invalid_topic"),
        ({"op": "publish", "topic": "t", "data_base64": "*"}, "invalid_event"),
        ({"op": "publish", "topic": "t", "event": {"id": "1"}}, "invalid_event"),
        ({"op": "publish", "topic": "t", "data": json.loads("[" * 129 + "]" * 129)}, "too_deep"),
        (b"", "invalid_message"),
        (b"\x02", "invalid_message"),
        (compact.publish([compact.record("t", "{}"), b"\x00\x05t"]), "invalid_message"),
        (compact.publish([compact.record("t", "{}"), compact.record("$t", "")]), "invalid_topic"),
        (compact.publish([compact.record("t", "{", is_json=True)]), "invalid_json"),
    ],
)
def test_a_request_that_fails_changes_nothing_and_the_connection_goes_on(server, message, code):
    connection = server.websocket()
    connection.ask("subscribe", id=1)
    is_request = isinstance(message, dict)
    answer = connection.exchange(message | {"ref": 7} if is_request else message)
    assert (answer["op"], answer["code"]) == ("error", code)
    assert answer["detail"]
    if is_request:
        assert (answer.get("ref"), answer.get("id")) == (7, message.get("id"))
    connection.ask("publish", topic="t", data="after")
    subscriptions, event = connection.delivery()
    assert (subscriptions, event["data"]) == ([1], "after")


@pytest.mark.parametrize("fields", [{"id": -1}, {"id": 2**32}, {"id": "a"}, {"id": 1, "ref": -1}])
def test_ids_and_refs_are_integers_in_range(server, fields):
    assert server.websocket().exchange({"op": "subscribe"} | fields)["code"] == "invalid_message"


def test_a_compact_batch_spans_topics_and_is_delivered_with_its_stamps(server):
    connection = server.websocket(compact_framing=True)
    assert connection.socket.subprotocol == compact.SUBPROTOCOL
    connection.ask("subscribe", id=1, topic="a/*")
    connection.ask("subscribe", id=300, where="@urgent = true")
    records = [
        compact.record("a/é", "5", is_json=True, urgent=True),
        compact.record("b", "{}"),
        compact.record("a/b", "x" * 200, datacontenttype="text/plain", id="7", source="/s"),
    ]
    first = connection.exchange(compact.publish(records, ref=2**40))
    second = connection.exchange(compact.publish(records))
    events = server.stored()
    last = {"id": "7", "position": events[2]["position"]}
    assert first == {"op": "published", "ref": 2**40, "count": 3} | last
    assert (second["count"], second["duplicates"], len(events)) == (3, 1, 5)
    assert [connection.delivery() for _ in range(3)] == [
        ([1, 300], events[0]),
        ([1], events[2]),
        ([1, 300], events[3]),
    ]


def test_an_event_published_before_an_unsubscribe_is_delivered(server):
    connection = server.websocket()
    for id in range(50):
        connection.socket.send(f'{{"op":"subscribe","id":{id}}}')
        connection.socket.send(f'{{"op":"publish","topic":"t","data":{id}}}')
        connection.socket.send(f'{{"op":"unsubscribe","id":{id}}}')
    answers = [connection.answer()["op"] for _ in range(150)]
    assert answers == ["subscribed", "published", "unsubscribed"] * 50
    assert len(connection.deliveries) == 50
