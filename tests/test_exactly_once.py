"""One call that acknowledges some events and publishes others."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.clients import bodies
from support.server import cloud_event, problem
from support.subscriptions import Subscription, receipts
from support.waiting import PATIENCE_S

OUTPUT = [{"topic": "out", "data": {"order": 7}}]
DUPLICATE = {"acknowledged": 0, "published": 0, "duplicate": True}


@pytest.fixture
def work(server):
    made = Subscription(server)
    server.publish_lines("in", [1, 2])
    return made


def test_outputs_take_every_form_and_go_to_all_but_their_maker(server, work):
    other = Subscription(server, "other")
    outputs = [
        {"topic": "out/a", "data": {"n": 1}, "attributes": {"type": "invoice"}},
        {"topic": "out/b", "data_base64": "/wA="},
        {"topic": "out/c", "event": cloud_event("9", data=[1])},
    ]
    assert work.ack(work.take(2), publish=outputs) == {"acknowledged": 2, "published": 3}
    a, b, c = other.drain()
    assert (a["type"], a["data"], b["data_base64"], c["id"]) == ("invoice", {"n": 1}, "/wA=", "9")
    assert work.status("pending") == (0,)


def test_a_retry_publishes_nothing_even_after_a_restart(server, work, ending):
    events = work.take(2)
    work.ack(events, publish=OUTPUT)
    assert work.ack(events, publish=OUTPUT) == DUPLICATE
    server.restart(ending)
    assert work.ack(events, publish=OUTPUT) == DUPLICATE
    assert len(server.stored(topic="out")) == 1
    assert work.pull() == []


def test_events_that_are_partly_settled_or_were_given_up_are_a_conflict(server, work):
    first, second = work.take(2)
    work.ack([first])
    problem(work.post("ack", receipts=receipts([first, second]), publish=OUTPUT), 409, "conflict")
    assert work.status("pending", "in_flight") == (1, 1)
    work.nack([second], give_up=True)
    problem(work.post("ack", receipts=receipts([second]), publish=OUTPUT), 409, "conflict")
    assert server.stored(topic="out") == []


def test_with_a_bad_output_or_receipt_nothing_happens(server, work):
    held = receipts(work.take(2))
    for output, code in [
        ({"topic": "$out", "data": 1}, "invalid_topic"),
        ({"topic": "out", "data_base64": "*"}, "invalid_event"),
        ({"topic": "out", "event": {"id": "1"}}, "invalid_event"),
        ({"topic": "out", "data": 1, "delay": "1h"}, "invalid_request"),
        ({"data": 1}, "invalid_request"),
    ]:
        problem(work.post("ack", receipts=held, publish=[*OUTPUT, output]), 400, code)
    problem(work.post("ack", receipts=[*held, "made-up"], publish=OUTPUT), 400, "invalid_receipt")
    assert (server.stored(topic="out"), work.status("pending")) == ([], (2,))


def test_of_two_consumers_that_race_over_each_event_one_makes_its_output(server):
    count = 100
    work = Subscription(server, topic="in")
    server.publish_lines("in", range(count))
    first_time = work.take(count)
    work.nack(first_time)
    second_time = work.take(count)
    together, connection = threading.Barrier(2, timeout=PATIENCE_S), server.websocket()

    def over_http(**fields):
        return work.do("ack", **fields)

    def over_websocket(**fields):
        return connection.ask("ack", name=work.name, **fields)

    def consume(acknowledge, events):
        published = []
        for event in events:
            together.wait()
            outputs = [{"topic": "out", "data": event["data"]}]
            published.append(acknowledge(receipts=[event["receipt"]], publish=outputs)["published"])
        return published

    with ThreadPoolExecutor(2) as pool:
        results = pool.map(consume, [over_http, over_websocket], [first_time, second_time])
    assert [a + b for a, b in zip(*results, strict=True)] == [1] * count
    assert bodies(server.stored(topic="out")) == list(range(count))
