"""Pulling events, acknowledging them, giving them back, and getting them again."""

import json
from concurrent.futures import ThreadPoolExecutor

from support.clients import bodies
from support.server import ok, problem
from support.subscriptions import WAIT, Subscription, receipts


def deliveries(events):
    return [(event["data"], event["deliveries"]) for event in events]


def test_a_pulled_event_is_the_stored_one_with_a_receipt_and_a_count(server):
    work = Subscription(server, topic="orders/**", where="total > 100")
    for topic, total in [("orders/new", 250), ("orders/new", 40), ("other", 250)]:
        server.publish(topic, {"total": total})
    [event] = json.loads(server.curl(f"{work.path}/pull", "-d", '{"max":5}'))["events"]
    assert event == server.stored()[0] | {"receipt": event["receipt"], "deliveries": 1}


def test_a_pull_takes_at_most_max_which_is_100_by_default(server):
    work = Subscription(server)
    server.publish_lines("t", range(110))
    assert bodies(work.pull(max=3)) == [0, 1, 2]
    assert bodies(ok(server.http.post(f"{work.path}/pull"))["events"]) == list(range(3, 103))
    assert bodies(work.pull(wait=WAIT)) == list(range(103, 110))
    assert work.pull() == work.pull(wait="50ms") == []
    assert work.status("pending", "in_flight", "consumers") == (110, 110, 0)


def test_a_waiting_pull_is_a_consumer_and_is_answered_by_the_first_event(server):
    work = Subscription(server)
    with ThreadPoolExecutor(1) as pool:
        pulling = pool.submit(work.pull, max=5, wait=WAIT)
        work.wait_for(consumers=1)
        server.publish_lines("t", [1])
        assert bodies(pulling.result()) == [1]


def test_a_pull_that_hung_up_takes_nothing(server):
    work, connection = Subscription(server), server.socket()
    body = json.dumps({"wait": "4m"})
    head = f"POST {work.path}/pull HTTP/1.1\r\nHost: {server.address}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    work.wait_for(consumers=1)
    connection.close()
    work.wait_for(consumers=0)
    server.publish_lines("t", [1])
    assert deliveries(work.pull()) == [(1, 1)]


def test_a_bad_request_takes_and_settles_nothing(server):
    work = Subscription(server)
    server.publish_lines("t", [1, 2])
    held = receipts(work.take(1))
    for action, fields in [
        ("pull", {"max": 0}),
        ("pull", {"max": -1}),
        ("pull", {"wait": "long"}),
        ("pull", {"limit": 1}),
        ("ack", {"receipts": held[0]}),
        ("ack", {"receipts": held, "delay": "1s"}),
        ("nack", {"receipts": held, "delay": "long"}),
    ]:
        problem(work.post(action, **fields), 400, "invalid_request")
    assert work.status("pending", "in_flight") == (2, 1)


def test_each_subscription_has_its_own_copy(server):
    first, second = Subscription(server, "first"), Subscription(server, "second")
    server.publish_lines("t", [1, 2])
    assert bodies(first.drain()) == bodies(second.drain()) == [1, 2]


def test_an_acknowledgement_counts_only_what_was_not_settled_before(server):
    work = Subscription(server)
    server.publish_lines("t", range(3))
    events = work.take(3)
    assert work.ack([events[1], events[1]]) == {"acknowledged": 1}
    assert work.ack(events) == {"acknowledged": 2}
    assert work.ack(events)["acknowledged"] == work.ack([])["acknowledged"] == 0
    assert work.nack(events) == {"returned": 0}
    assert work.status("pending", "in_flight", "acknowledged") == (0, 0, 3)
    assert work.pull() == []


def test_with_one_receipt_that_is_not_its_own_none_counts(server, other_server):
    work, sibling = Subscription(server), Subscription(server, "sibling")
    namesake = Subscription(other_server)
    for each in (server, other_server):
        each.publish_lines("t", [1])
    [good] = receipts(work.take(1))
    changed = [good[:at] + "AB"[good[at] == "A"] + good[at + 1 :] for at in range(len(good))]
    foreign = receipts(sibling.take(1) + namesake.take(1))
    for bad in ["", "é", good[:-1], good + "A", *changed, *foreign]:
        for action in ("ack", "nack"):
            problem(work.post(action, receipts=[good, bad]), 400, "invalid_receipt")
    assert work.status("pending", "in_flight") == (1, 1)


def test_an_event_comes_again_after_its_timeout_and_its_first_receipt_stays_good(server):
    work = Subscription(server, ack_timeout="50ms")
    id = server.publish("t", {})["id"]
    events = [work.take(1)[0] for _ in range(3)]
    assert [(event["id"], event["deliveries"]) for event in events] == [(id, 1), (id, 2), (id, 3)]
    work.wait_for(in_flight=0, pending=1)
    assert work.ack(events[:1]) == {"acknowledged": 1}
    assert work.pull(wait="200ms") == []


def test_an_event_that_is_given_back_comes_again_at_once_or_after_its_delay(server):
    work = Subscription(server)
    server.publish_lines("t", ["now", "soon", "late"])
    now, soon, late = work.take(3)
    assert work.nack([late], delay="1h") == work.nack([now]) == {"returned": 1}
    assert deliveries(work.pull()) == [("now", 2)]
    work.nack([soon], delay="100ms")
    assert deliveries(work.pull(wait=WAIT)) == [("soon", 2)]
    assert work.pull() == []
    assert work.status("pending") == (3,)


def test_a_restart_ends_every_flight_and_keeps_acknowledgements_and_receipts(server, ending):
    work = Subscription(server)
    server.publish_lines("t", range(10))
    events = work.take(8)
    work.ack(events[1::2])
    server.restart(ending)
    assert work.status("pending", "in_flight", "acknowledged") == (6, 0, 4)
    assert work.ack(events[:2]) == {"acknowledged": 1}
    again = work.drain()
    assert [event["id"] for event in again[:3]] == [event["id"] for event in events[2::2]]
    assert bodies(again) == [2, 4, 6, 8, 9]
    server.restart(ending)
    assert work.pull() == []


def test_the_count_of_deliveries_survives_a_restart(server, ending):
    work = Subscription(server)
    server.publish("t", {})
    for _ in range(3):
        work.nack(work.take(1))
    # A crash may take the deliveries that came after the last sync.
    server.put("/v1/channels/synced")
    server.restart(ending)
    assert work.take(1)[0]["deliveries"] == 4


def test_a_pull_and_an_acknowledgement_are_bounded(server):
    work = Subscription(server)
    server.publish_lines("t", range(10_001))
    for fields, limit in [({"max": 10_001}, "10000"), ({"wait": "5m1s"}, "5m")]:
        assert limit in problem(work.post("pull", **fields), 400, "invalid_request")["detail"]
    events = work.take(10_001)
    assert "10000" in work.post("ack", receipts=receipts(events)).json()["detail"]
    assert work.ack(events[1:]) == {"acknowledged": 10_000}
