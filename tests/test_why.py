"""What became of an event, for one subscription."""

from datetime import datetime

from support.server import cloud_event, problem
from support.subscriptions import Subscription
from support.waiting import from_now, now, wait_past

ARMED = "STATE('alarm').mode = 'armed'"


def millisecond():
    """The start of this one, since a delivery's times are kept no finer."""
    time = now()
    return time.replace(microsecond=time.microsecond // 1000 * 1000)


def fate(work, id):
    answer = work.why(id)
    assert answer["detail"]
    assert answer["event"]["id"] == id
    return answer["fate"], answer.get("deliveries")


def test_an_event_waits_is_in_flight_and_is_acknowledged(server, ending):
    work = Subscription(server)
    id = server.publish("t", {})["id"]
    assert fate(work, id) == ("waiting", 0)
    work.nack(work.take(1))
    assert fate(work, id) == ("waiting", 1)
    before, events = millisecond(), work.take(1)
    assert fate(work, id) == ("in_flight", 2)
    assert before <= datetime.fromisoformat(work.why(id)["at"]) <= now()
    before, _, after = millisecond(), work.ack(events), now()
    server.restart(ending)
    assert fate(work, id) == ("acknowledged", 2)
    assert before <= datetime.fromisoformat(work.why(id)["at"]) <= after
    assert work.why(id)["event"] == server.stored()[0]


def test_events_that_were_given_up_or_expired(server):
    work = Subscription(server)
    refused = server.publish("t", {})["id"]
    work.nack(work.take(1), give_up=True)
    expired = server.publish("t", {}, ttl="1ms")["id"]
    wait_past(from_now(milliseconds=1))
    work.drain()
    assert (fate(work, refused), fate(work, expired)) == (("given_up", 1), ("expired", 0))
    assert all("at" in work.why(id) for id in (refused, expired))


def test_an_event_that_fails_the_filter_is_explained(server):
    work = Subscription(server, topic="orders", where="total > 100 AND region = 'eu'")
    elsewhere = server.publish("other", {"total": 250, "region": "eu"})["id"]
    small = server.publish("orders", {"total": 40, "region": "eu"})["id"]
    assert (fate(work, elsewhere)[0], fate(work, small)[0]) == ("other_topic", "filtered")
    explanation = work.why(small)["explanation"]
    failed, passed = explanation["parts"]
    assert (failed["condition"], failed["reason"]) == ("total > 100", "total is 40, needs > 100")
    assert explanation["truth"] == failed["truth"] != passed["truth"]


def test_an_event_from_before_the_subscription_or_its_filter(server):
    before = server.publish("t", {"n": 1})["id"]
    work = Subscription(server, where="n = 1")
    between = server.publish("t", {"n": 2})["id"]
    work.put(where="n > 0")
    assert [fate(work, id)[0] for id in (before, between)] == ["earlier"] * 2


def test_an_event_that_it_published_itself(server):
    work = Subscription(server)
    server.publish("t", {})
    work.ack(work.take(1), publish=[{"topic": "t", "event": cloud_event("a/b é")}])
    assert fate(work, "a/b é")[0] == "own"


def test_an_event_that_met_another_state(server):
    work = Subscription(server, where=ARMED)
    id = server.publish("t", {})["id"]
    assert fate(work, id)[0] == "filtered"
    server.set_state("alarm", {"mode": "armed"})
    assert fate(work, id)[0] == "not_matched"


def test_an_event_that_is_not_yet_due(server):
    published = server.publish("t", {}, delay="1h")
    answer = Subscription(server).why(published["id"])
    assert (answer["fate"], answer["at"], "event" in answer) == (
        "scheduled",
        published["due"],
        False,
    )


def test_of_events_with_one_id_it_is_the_latest_and_with_none_it_is_not_found(server):
    work = Subscription(server, topic="a")
    for source in ("/first", "/second"):
        server.publish_lines("a", [cloud_event("1", source=source)])
    assert work.why("1")["event"]["source"] == "/second"
    problem(server.http.get(f"{work.path}/why", params={"id": "2"}), 404, "not_found")
    problem(server.http.get(f"{work.path}/why"), 400, "invalid_request")
