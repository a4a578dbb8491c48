"""Streaming a durable subscription by its name, alone or with others."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.clients import TRANSPORTS, bodies
from support.server import problem
from support.subscriptions import Subscription, receipts

on_each_transport = pytest.mark.parametrize("transport", TRANSPORTS)


@on_each_transport
def test_a_stream_gives_what_is_pending_and_then_what_comes(server, transport):
    work = Subscription(server, where="n != 2")
    server.publish_lines("t", [{"n": 1}, {"n": 2}])
    stream = work.stream(transport)
    server.publish("t", {"n": 3}, headers={"ce-subject": "s"})
    events = stream.take(2)
    for event, stored in zip(events, server.stored(where="n != 2"), strict=True):
        assert event == stored | {"receipt": event["receipt"], "deliveries": 1}
    assert work.status("consumers", "in_flight") == (1, 2)
    assert work.ack(events) == {"acknowledged": 2}


@on_each_transport
def test_a_stream_has_no_more_in_flight_than_its_window(server, transport):
    work = Subscription(server)
    server.publish_lines("t", range(10))
    stream = work.stream(transport, window=3)
    events = stream.take(3)
    assert bodies(work.pull(max=1)) == [3]
    work.ack(events[:2])
    assert stream.bodies(2) == [4, 5]
    assert bodies(work.pull()) == [6, 7, 8, 9]


@on_each_transport
def test_what_a_closed_stream_had_in_flight_is_handed_out_again(server, transport):
    work = Subscription(server)
    server.publish_lines("t", range(3))
    stream = work.stream(transport)
    work.ack(stream.take(3)[:1])
    stream.close()
    assert [(event["data"], event["deliveries"]) for event in work.take(2)] == [(1, 2), (2, 2)]


@on_each_transport
def test_a_stream_gets_again_what_it_does_not_acknowledge_in_time(server, transport):
    stream = Subscription(server, ack_timeout="50ms").stream(transport, window=1)
    server.publish("t", {})
    assert [event["deliveries"] for event in stream.take(3)] == [1, 2, 3]


@pytest.mark.parametrize("transport", ["lines", "sse"])
def test_a_limit_ends_the_stream_and_leaves_its_events_in_flight(server, transport):
    work = Subscription(server)
    server.publish_lines("t", range(5))
    events = work.stream(transport, limit=2).rest()
    work.wait_for(consumers=0)
    assert (bodies(events), bodies(work.pull())) == ([0, 1], [2, 3, 4])
    assert work.ack(events) == {"acknowledged": 2}


@pytest.mark.parametrize("transport", ["lines", "sse"])
def test_a_stream_can_acknowledge_what_it_sends(server, transport):
    work = Subscription(server)
    server.publish_lines("t", range(10))
    assert bodies(work.stream(transport, ack="auto", window=2, limit=7).rest()) == list(range(7))
    work.wait_for(acknowledged=7, pending=3, in_flight=0)


def test_removing_the_subscription_ends_its_streams(server):
    work = Subscription(server)
    lines, sse, *connections = [work.stream(transport) for transport in TRANSPORTS]
    server.delete(work.path)
    assert lines.rest() == sse.rest() == []
    for connection in connections:
        ended = connection.answer()
        assert (ended["op"], ended["id"], ended["code"]) == ("ended", 1, "not_found")
        connection.ask("subscribe", id=1)


def test_stopping_the_server_ends_streams_and_waiting_pulls(server):
    work = Subscription(server)
    streams = [work.stream(transport) for transport in TRANSPORTS]
    with ThreadPoolExecutor(1) as pool:
        pulling = pool.submit(work.post, "pull", wait="4m")
        work.wait_for(consumers=len(streams) + 1)
        server.process.terminate()
        assert [stream.rest() for stream in streams] == [[]] * len(streams)
        assert pulling.result().status_code in (200, 503)
    server.wait_for_clean_exit()


def test_a_bad_parameter_of_a_stream_is_named(server):
    work = Subscription(server)
    for name, value in [("window", 0), ("ack", "maybe"), ("limit", -1), ("where", "n = 1")]:
        with server.http.stream("GET", f"{work.path}/events", params={name: value}) as response:
            assert response.status_code == 400, name
            response.read()
        assert name in problem(response, 400, "invalid_request")["detail"]


@pytest.mark.parametrize("transport", ["websocket", "compact"])
def test_a_websocket_settles_events_and_unsubscribes(server, transport):
    work = Subscription(server, topic="t")
    server.publish_lines("t", range(3))
    connection = work.stream(transport)
    held = receipts(connection.take(3))
    acknowledged = connection.ask("ack", ref=5, name="work", receipts=held[:1])
    assert acknowledged == {"op": "acknowledged", "ref": 5, "acknowledged": 1}
    assert connection.ask("nack", name="work", receipts=held[1:2])["returned"] == 1
    assert connection.next().items() >= {"data": 1, "deliveries": 2}.items()
    outputs = [{"topic": "out", "data": 1}]
    assert connection.ask("ack", name="work", receipts=held[1:2], publish=outputs)["published"] == 1
    connection.ask("unsubscribe", id=1)
    assert bodies(work.take(1)) == [2]


def test_on_a_websocket_a_limit_keeps_the_id_and_leaves_its_events_in_flight(server):
    work = Subscription(server)
    server.publish_lines("t", range(4))
    connection = work.stream("websocket", limit=2)
    assert (connection.bodies(2), bodies(work.pull(max=1))) == ([0, 1], [2])
    assert connection.exchange({"op": "subscribe", "id": 1})["code"] == "subscription_exists"
    connection.ask("unsubscribe", id=1)
    assert bodies(work.pull()) == [3]


def test_a_websocket_holds_live_and_durable_subscriptions_side_by_side(server):
    Subscription(server)
    connection = server.websocket()
    assert connection.ask("subscribe", id=1, name="work") == {"op": "subscribed", "id": 1}
    connection.ask("subscribe", id=2)
    for request, code in [
        ({"op": "subscribe", "id": 1}, "subscription_exists"),
        ({"op": "subscribe", "id": 2, "name": "work"}, "subscription_exists"),
        ({"op": "subscribe", "id": 3, "name": "absent"}, "not_found"),
        ({"op": "subscribe", "id": 3, "name": "work", "where": "n = 1"}, "invalid_"),
        ({"op": "subscribe", "id": 3, "window": 5}, "invalid_"),
        ({"op": "change", "id": 1, "where": "n = 1"}, ""),
        ({"op": "ack", "name": "work", "receipts": ["made-up"]}, "invalid_receipt"),
    ]:
        assert connection.exchange(request)["code"].startswith(code), request
    server.publish("t", {})
    got = sorted((ids, "receipt" in event) for ids, event in [connection.delivery() for _ in "ab"])
    assert got == [([1], True), ([2], False)]


def test_a_key_in_flight_is_kept_from_other_consumers(server):
    work = Subscription(server)
    for n, key in enumerate("aaba"):
        server.publish_lines("t", [n], {"ce-partitionkey": key})
    first = work.pull(max=1)
    assert bodies(work.pull()) == [2]
    work.nack(first)
    again = work.pull(max=2)
    assert (bodies(again), work.pull()) == ([0, 1], [])
    work.ack(again)
    assert bodies(work.pull()) == [3]


def test_keys_compare_as_text_and_an_event_without_one_goes_to_anyone(server):
    work = Subscription(server, key="customer.id")
    keyless = [{}, *({"customer": {"id": id}} for id in (None, [7], {"a": 7}))]
    server.publish_lines("t", [{"customer": {"id": 7}}, *keyless])
    work.take(5)
    server.publish_lines("t", [{"customer": {"id": "7"}}, *keyless])
    assert bodies(work.pull()) == keyless


def test_consumers_on_every_transport_share_the_work_and_keep_each_keys_order(server):
    keys, count = 12, 600
    work = Subscription(server, key="key")
    handled, lock = [], threading.Lock()

    def handle(events, who):
        with lock:
            handled.extend((body["key"], body["n"], who) for body in bodies(events))
        assert work.ack(events) == {"acknowledged": len(events)}

    def pull():
        while (response := work.post("pull", max=3, wait="1s")).status_code == 200:
            handle(response.json()["events"], "pull")

    def follow(transport):
        stream = work.stream(transport, window=3)
        while event := stream.next():
            handle([event], transport)

    with ThreadPoolExecutor(len(TRANSPORTS) + 1) as pool:
        consumers = [pool.submit(pull), *(pool.submit(follow, each) for each in TRANSPORTS)]
        try:
            work.wait_for(consumers=len(consumers))
            for first in range(0, count, 50):
                batch = range(first, first + 50)
                server.publish_lines("t", [{"key": n % keys, "n": n} for n in batch])
            work.wait_for(acknowledged=count)
        finally:
            server.process.terminate()
    server.wait_for_clean_exit()
    for consumer in consumers[1:]:
        consumer.result()
    for key in range(keys):
        assert [n for each, n, _ in handled if each == key] == list(range(key, count, keys))
    assert len({who for *_, who in handled}) > 1
