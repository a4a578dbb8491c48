"""Answering a publisher by a receipt, and reports of who got an event."""

import pytest

from support.clients import TRANSPORTS, bodies
from support.server import cloud_event, ok, problem
from support.subscriptions import Subscription
from support.waiting import from_now, wait_past


def answer(server, receipt, body, headers=None):
    return server.http.post(f"/v1/feedback/{receipt}", json=body, headers=headers)


def heard(server, published):
    return server.stored(topic=published["feedback"], start=published["position"])


def test_everyone_who_gets_the_event_can_answer_its_publisher(server):
    work = Subscription(server)
    subscribers = [server.subscribe(transport) for transport in TRANSPORTS]
    published = server.publish("ask", {}, feedback="true")
    answers = server.stream(topic=published["feedback"], start=published["position"])
    events = [s.next() for s in subscribers] + work.take(1) + server.stored()
    ids = [ok(answer(server, event["receipt"], [n])) for n, event in enumerate(events)]
    got = answers.take(len(events))
    assert [{"id": event["id"], "position": event["position"]} for event in got] == ids
    assert [(e["type"], e["data"]) for e in got] == [("tidings.feedback", [n]) for n in range(6)]
    assert not any(published["feedback"] in str(event) for event in events)


def test_answers_reach_only_the_publisher_of_that_event(server):
    wildcards = [server.stream(topic=t) for t in ("**", "*/*")]
    everything = Subscription(server)
    first, second = (server.publish("ask", {}, feedback="true") for _ in range(2))
    ok(answer(server, server.stored()[0]["receipt"], {"ok": True}))
    assert (bodies(heard(server, first)), heard(server, second)) == ([{"ok": True}], [])
    assert [event["topic"] for event in server.stored() + everything.pull()] == ["ask"] * 4
    for topic in ("$feedback/*", "$feedback/**"):
        params = {"topic": topic, "follow": "false"}
        problem(server.http.get("/v1/events", params=params), 400, "invalid_topic")
        problem(server.http.put(everything.path, json={"topic": topic}), 400, "invalid_topic")
    problem(server.post(first["feedback"], {}), 400, "invalid_topic")
    server.stop()
    assert [len(stream.rest()) for stream in wildcards] == [2, 0]


def test_a_receipt_answers_more_than_once_in_any_form_and_across_restarts(server, ending):
    published = server.websocket().ask("publish", topic="ask", data={}, feedback=True)
    [event] = server.stored()
    ok(answer(server, event["receipt"], [1], {"ce-type": "progress"}))
    server.restart(ending)
    structured = {"Content-Type": "application/cloudevents+json"}
    ok(answer(server, event["receipt"], cloud_event("9", data=[2]), structured))
    server.websocket().ask("feedback", receipt=event["receipt"], data=[3])
    assert [(e["type"], e["data"]) for e in heard(server, published)] == [
        ("progress", [1]),
        ("order.created", [2]),
        ("tidings.feedback", [3]),
    ]


def test_a_repeated_publish_is_told_the_same_topic(server):
    first = server.publish("ask", {}, headers={"Idempotency-Key": "k"}, feedback="true")
    server.restart("kill")
    again = server.publish("ask", {}, headers={"Idempotency-Key": "k"}, feedback="true")
    assert again == first | {"duplicate": True}


def test_answers_to_a_volatile_event_are_volatile(server):
    server.put("/v1/channels/ask", template="volatile")
    published = server.publish("ask", {}, feedback="true")
    ok(answer(server, server.stored()[0]["receipt"], [1]))
    assert bodies(heard(server, published)) == [[1]]
    server.restart()
    assert [event["type"] for event in heard(server, published)] == ["tidings.gap"]


def test_a_receipt_that_this_server_did_not_give_is_refused(server, other_server):
    published = server.publish("ask", {}, feedback="true")
    other_server.publish("ask", {}, feedback="true")
    good, foreign = (each.stored()[0]["receipt"] for each in (server, other_server))
    changed = [good[:at] + "AB"[good[at] == "A"] + good[at + 1 :] for at in range(len(good))]
    for bad in ["made-up", good[:-1], good + "A", foreign, *changed]:
        problem(answer(server, bad, {}), 400, "invalid_receipt")
    refusal = server.websocket().exchange({"op": "feedback", "receipt": foreign, "data": 1})
    assert refusal["code"] == "invalid_receipt"
    assert heard(server, published) == []


@pytest.mark.parametrize("params", [{}, {"feedback": "false"}, {"report": "true"}], ids=str)
def test_a_publisher_that_did_not_ask_cannot_be_answered(server, params):
    work = Subscription(server)
    server.publish("t", {}, **params)
    assert "receipt" not in server.stored()[0]
    problem(answer(server, work.take(1)[0]["receipt"], {}), 403, "no_feedback")


def test_a_live_subscribers_receipt_acknowledges_nothing(server):
    work = Subscription(server)
    server.publish("ask", {}, feedback="true")
    problem(work.post("ack", receipts=[server.stored()[0]["receipt"]]), 400, "invalid_receipt")


def test_a_batch_can_ask_for_neither(server):
    for name in ("feedback", "report"):
        response = server.post("t", "1\n2\n", "application/x-ndjson", **{name: "true"})
        problem(response, 400, "invalid_request")
    assert server.stored() == []


def test_a_report_counts_the_subscriptions_that_the_event_was_queued_for(server):
    assert server.publish("t", {}, report="true")["subscribers"] == {"live": 0, "durable": 0}
    connection = server.websocket()
    for n, where in enumerate(["n = 1", "n > 0", "n = 2"]):
        connection.ask("subscribe", id=n, where=where)
    Subscription(server, where="n = 1")
    Subscription(server, "other", where="n = 2")
    expected = {"live": 2, "durable": 1}
    assert server.publish("t", {"n": 1}, report="true")["subscribers"] == expected
    assert (
        connection.ask("publish", topic="t", data={"n": 1}, report=True)["subscribers"] == expected
    )


def test_a_report_comes_as_each_durable_subscription_settles_the_event(server):
    good, bad = Subscription(server, "good"), Subscription(server, "bad")
    published = server.publish("t", {}, report="true")
    assert heard(server, published) == []
    server.restart("kill")
    events = good.take(1)
    for _ in range(2):
        good.ack(events)
    bad.nack(bad.take(1), give_up=True)
    id = published["id"]
    assert [(event["type"], event["data"]) for event in heard(server, published)] == [
        ("tidings.report", {"id": id, "subscription": "good", "outcome": "acknowledged"}),
        ("tidings.report", {"id": id, "subscription": "bad", "outcome": "given_up"}),
    ]


def test_an_expiry_is_reported(server):
    work = Subscription(server)
    published = server.publish("t", {}, report="true", ttl="50ms")
    wait_past(from_now(milliseconds=50))
    work.drain()
    reports = server.stream(topic=published["feedback"], start=published["position"])
    expected = {"id": published["id"], "subscription": "work", "outcome": "expired"}
    assert reports.bodies(1) == [expected]
