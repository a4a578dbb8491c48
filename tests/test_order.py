"""Under load, nothing is skipped, repeated or reordered."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support import compact
from support.clients import TRANSPORTS

LOAD_EVENTS_MAX = 200_000


@contextmanager
def load(server):
    """Publishes {"n": 0}, {"n": 1}, … in the background, and at last {"end": true}."""
    done = threading.Event()

    def publish():
        for first in range(0, LOAD_EVENTS_MAX, 10):
            server.publish_lines("t", [{"n": n} for n in range(first, first + 10)])
            if done.is_set():
                break
        server.publish("t", {"end": True})

    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish)
        try:
            yield
        finally:
            done.set()
        publishing.result()


def until_the_end(subscriber):
    return list(itertools.takewhile(lambda e: "end" not in e["data"], iter(subscriber.next, None)))


def test_all_subscribers_see_one_order_that_keeps_each_publishers_and_each_batch_whole(server):
    subscribers = [server.subscribe(transport) for transport in TRANSPORTS]
    count, batch = 600, 20

    def publish(who):
        bodies = [{"who": who, "n": n} for n in range(count)]
        batches = [bodies[at : at + batch] for at in range(0, count, batch)]
        if who == "single":
            return [server.publish("a", body) for body in bodies]
        if who == "batches":
            return [server.publish_lines("b", bodies) for bodies in batches]
        connection = server.websocket(max_queue=None)
        if who == "websocket":
            messages = [json.dumps({"op": "publish", "topic": "a", "data": b}) for b in bodies]
        else:
            records = [[compact.record("c", json.dumps(b)) for b in some] for some in batches]
            messages = list(map(compact.publish, records))
        for message in messages:
            connection.socket.send(message)
        return [connection.answer() for _ in messages]

    publishers = ["single", "batches", "websocket", "compact"]
    with ThreadPoolExecutor(len(publishers)) as pool:
        list(pool.map(publish, publishers))
    events = server.stored()
    bodies = [event["data"] for event in events]
    for who in publishers:
        assert [body["n"] for body in bodies if body["who"] == who] == list(range(count))
    for before, body in itertools.pairwise(bodies):
        if body["who"] in ("batches", "compact") and body["n"] % batch:
            assert before == body | {"n": body["n"] - 1}
    for subscriber in subscribers:
        assert subscriber.take(len(events)) == events


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_replay_passes_into_live_delivery_with_no_gap_and_no_repeat(server, transport):
    watcher = server.stream()
    subscribers = []
    with load(server):
        for _ in range(5):
            watcher.take(200)
            subscriber = server.subscribe(transport, start="earliest")
            subscribers.append(subscriber)
    expected = server.stored()[:-1]
    for subscriber in subscribers:
        assert until_the_end(subscriber) == expected


@pytest.mark.parametrize("start", ["now", "earliest"])
def test_a_change_of_filter_takes_effect_exactly_at_its_position(server, start):
    def where(divisor):
        return f"n % {divisor} = 0 OR end = true"

    connection = server.websocket()
    changes = {}
    with load(server):
        server.stream(start="earliest").take(500)
        begin = connection.ask("subscribe", id=1, where=where(1), **{"from": start})["position"]
        received = []
        for divisor in itertools.islice(itertools.cycle([2, 3, 1]), 60):
            changes[connection.ask("change", id=1, where=where(divisor))["position"]] = divisor
            received += connection.take(5)
    received += until_the_end(connection)

    expected, divisor = [], changes.get(begin, 1)
    for event in server.stored(start=begin)[:-1]:
        if event["data"]["n"] % divisor == 0:
            expected.append(event)
        divisor = changes.get(event["position"], divisor)
    assert received == expected


def test_a_subscription_gets_all_after_its_position_and_nothing_after_its_end(server):
    connection = server.websocket()
    rounds = []
    with load(server):
        for id in range(30):
            position = connection.ask("subscribe", id=id)["position"]
            assert not connection.deliveries
            deliveries = [connection.delivery()]
            connection.ask("unsubscribe", id=id)
            rounds.append((position, deliveries + list(connection.deliveries)))
            connection.deliveries.clear()
    for id, (position, deliveries) in enumerate(rounds):
        expected = server.stored(start=position, limit=len(deliveries))
        assert deliveries == [([id], event) for event in expected]
