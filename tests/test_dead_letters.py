"""Events that a subscription gives up."""

import pytest

from support.clients import bodies
from support.server import cloud_event
from support.subscriptions import Subscription


def test_a_dead_letter_is_the_event_with_where_and_why_it_died(server, ending):
    work = Subscription(server, topic="orders/**", dead_letter="dead/orders")
    server.publish("orders/new", b"\xff\x00", "image/png", {"ce-subject": "s"}, ttl="1h")
    assert work.nack(work.take(1), give_up=True) == {"returned": 1}
    server.restart(ending)
    original, letter = server.stored()
    del original["expirytime"]
    assert letter == original | {
        "topic": "dead/orders",
        "position": letter["position"],
        "deadtopic": "orders/new",
        "deadsubscription": "work",
        "deadreason": "refused",
        "deaddeliveries": 1,
        "deadcount": 1,
    }
    assert work.status("pending", "given_up") == (0, 1)
    assert work.pull() == []


@pytest.mark.parametrize(("fields", "most"), [({}, 5), ({"max_deliveries": 2}, 2)])
def test_an_event_that_keeps_being_given_back_is_given_up(server, fields, most):
    work, dead = Subscription(server, dead_letter="dead", **fields), server.stream(topic="dead")
    server.publish("t", {})
    for count in range(1, most + 1):
        [event] = work.take(1)
        assert event["deliveries"] == count
        work.nack([event])
    letter = dead.next()
    assert (letter["deadreason"], letter["deaddeliveries"]) == ("max_deliveries", most)
    assert work.ack([event]) == {"acknowledged": 0}


def test_an_event_that_keeps_timing_out_is_given_up_with_nobody_pulling(server):
    work = Subscription(server, ack_timeout="50ms", max_deliveries=2, dead_letter="dead")
    dead = server.stream(topic="dead")
    id = server.publish("t", {})["id"]
    assert [event["deliveries"] for event in work.take(2)] == [1, 2]
    assert dead.next()["id"] == id
    work.wait_for(pending=0, given_up=1)


def test_with_no_limit_an_event_is_never_given_up(server):
    work = Subscription(server)
    server.publish("t", {})
    for _ in range(20):
        work.nack(work.take(1))
    assert work.take(1)[0]["deliveries"] == 21


def test_with_no_topic_for_it_there_is_only_an_event_about_it(server):
    work = Subscription(server, max_deliveries=1)
    notices = server.stream(topic="$tidings/dead-letters/work")
    answer = server.publish("t", {})
    work.nack(work.take(1))
    notice = notices.next()
    expected = {"subscription": "work", "reason": "max_deliveries", "deliveries": 1, "topic": "t"}
    assert (notice["type"], notice["data"]) == ("tidings.dead_letter", expected | answer)
    assert len(server.stored()) == 1


def test_a_subscription_does_not_get_its_own_dead_letters_even_when_rewound(server):
    work, other = Subscription(server, dead_letter="dead"), Subscription(server, "other")
    server.publish_lines("t", [1])
    work.nack(work.take(1), give_up=True)
    assert [event["topic"] for event in other.drain()] == ["t", "dead"]
    assert work.pull() == []
    work.do("rewind", **{"from": "earliest"})
    assert [event["topic"] for event in work.drain()] == ["t"]


def test_two_subscriptions_that_give_up_one_event_each_leave_a_letter(server):
    both = [Subscription(server, name, topic="t", dead_letter="dead") for name in "ab"]
    server.publish_lines("t", [cloud_event("1", data=1)])
    for work in both:
        events = work.take(1)
        assert [work.nack(events, give_up=True)["returned"] for _ in range(2)] == [1, 0]
    letters = server.stored(topic="dead")
    assert [letter["deadsubscription"] for letter in letters] == ["a", "b"]
    assert bodies(letters) == [1, 1]
