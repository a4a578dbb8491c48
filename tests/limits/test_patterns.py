"""The limits on a pattern's text, on what it holds, and on what it fires."""

import json
from datetime import datetime, timedelta

import pytest

from support.clients import bodies, gap
from support.limits import covers, refused
from support.server import MIB
from support.subscriptions import Subscription
from support.waiting import ever_longer, now, wait_past

PATH = "/v1/subscriptions/work"
KEY = "Fields in a `BY`; a key"
KEYS = "Keys of one subscription"
SHORTEST = "The shortest `EVERY` or `repeat`; `SILENCE` or `OVER`"
CAUSES = "The causes in one firing"
SEQUENCE = "(s = 1) THEN (s = 2) WITHIN 1h BY k"


def joined(part, joint, count):
    return joint.join([part] * count)


def causes(firing):
    return firing["data"]["events"]


def check_gap(event, count, words):
    assert gap(event) == ("limit", count)
    assert words in event["data"]["detail"]


@pytest.mark.parametrize(
    ("fitting", "over", "words"),
    [
        pytest.param(where(limit), where(limit + 1), f"limit of {named}", id=id, marks=covers(row))
        for id, row, limit, named, where in [
            (
                "steps",
                *("Filters in a pattern", 64, 64),
                lambda n: joined("(a = 1)", " THEN ", n) + " WITHIN 1m",
            ),
            ("FOR", "Filters in a pattern", 32, 64, lambda n: joined("(a = 1) FOR 1m", " OR ", n)),
            (
                "aggregates",
                *("Filters in a pattern", 64, 64),
                lambda n: f"({joined('SUM(a) > 1', ' AND ', n)}) OVER 1m",
            ),
            (
                "depth",
                *("Patterns within one another", 16, 16),
                lambda n: "(a = 1)" + " TIMES 2 WITHIN 1m" * n,
            ),
            ("BY", KEY, 8, 8, lambda n: "CHANGED a BY " + ", ".join(f"k{at}" for at in range(n))),
            ("TIMES", "`TIMES`", 10_000, 10_000, lambda n: f"(a = 1) TIMES {n} WITHIN 1m"),
            (
                "window",
                *("A duration, and how far ahead an event can be published", 36_500, "36500d"),
                lambda n: f"(a = 1) FOR {n}d",
            ),
        ]
    ]
    + [
        pytest.param(fitting, over, words, id=over, marks=covers(SHORTEST))
        for fitting, over, words in [
            ("EVERY 10ms", "EVERY 9ms", "at least 10ms"),
            ("SILENCE FOR 1ms", "SILENCE FOR 0.9ms", "at least 1ms"),
            ("(COUNT() > 1) OVER 1ms", "(COUNT() > 1) OVER 0.9ms", "at least 1ms"),
        ]
    ],
)
def test_the_text_of_a_pattern_is_bounded(server, fitting, over, words):
    refused(server.http.put(PATH, json={"where": over}), 400, "invalid_filter", words)
    assert server.put(PATH, where=fitting)["where"] == fitting


@pytest.mark.parametrize(
    ("option", "fitting", "over", "words"),
    [
        pytest.param("repeat", "10ms", "9ms", "10ms", marks=covers(SHORTEST)),
        pytest.param("max_keys", 100_000_000, 100_000_001, "100000000", marks=covers(KEYS)),
    ],
)
def test_an_option_is_bounded(server, option, fitting, over, words):
    where = "(a = 1) FOR 1m BY k"
    response = server.http.put(PATH, json={"where": where, option: over})
    refused(response, 400, "invalid_request", words)
    assert server.put(PATH, where=where, **{option: fitting})[option] == fitting


@covers("Keys in `expect`, and in one `forget`")
def test_the_keys_of_one_request_are_bounded(server):
    where, keys = "SILENCE FOR 1h BY k", list(range(200_001))
    response = server.http.put(PATH, json={"where": where, "expect": keys})
    refused(response, 400, "invalid_request", "limit of 200000")
    work = Subscription(server, where=where)
    server.publish("t", {"k": 7})
    refused(work.post("forget", keys=keys), 400, "invalid_request", "limit of 200000")
    assert work.do("forget", keys=keys[1:]) == {"forgotten": 1}


@covers(KEY)
def test_an_event_whose_key_is_too_long_is_counted(server):
    stream = server.stream(where="(true) FOR 0s BY k")
    server.publish("t", {"k": "x" * 1025})
    check_gap(stream.next(), 1, "limit of 1024 bytes")
    server.publish("t", {"k": "x" * 1024})
    assert stream.next()["data"]["key"] == {"k": "x" * 1024}


@covers(KEYS)
def test_events_with_keys_past_the_limit_are_counted(server):
    stream = server.stream(where="CHANGED n BY k", max_keys=1000)
    server.publish_lines("t", [{"k": k, "n": 0} for k in range(1001)])
    check_gap(stream.next(), 1, "limit of 1000 keys")
    server.publish("t", {"k": 999, "n": 1})
    assert stream.next()["data"]["key"] == {"k": 999}


@covers("Partial matches of one sequence for one key")
@pytest.mark.parametrize(
    ("where", "limit"),
    [(SEQUENCE, 100_000), ("(s = 1) AS a THEN (s = 2 AND k = a.k) WITHIN 1h BY k", 10_000)],
    ids=["plain", "related"],
)
def test_partial_matches_past_the_limit_are_counted(server, where, limit):
    stream = server.stream(where=where)
    server.publish_lines("t", [{"s": 1, "k": 1}] * (limit + 1))
    check_gap(stream.next(), 1, f" {limit} ")
    server.publish_lines("t", [{"s": 1, "k": 2}, {"s": 2, "k": 2}])
    assert stream.next()["data"]["key"] == {"k": 2}


@covers("One subscription's keys, partial matches and the events that they hold")
def test_a_full_pattern_starts_nothing_new_and_holds_no_more_large_bodies(server):
    # An event is counted for each step that holds it, so sixty steps are full with little memory.
    holders = joined("(s = 'big')", " WITH ", 60)
    stream = server.stream(where=f"{holders} WITH (s = 'never') WITHIN 1h OR CHANGED v BY k")
    server.publish("t", {"k": "old", "v": 1})
    server.publish_lines("t", [{"k": k, "s": "big", "pad": "x" * MIB} for k in range(18)])
    server.publish("t", {"k": "new", "v": 1})
    check_gap(stream.next(), 1, "limit of 1 GiB")
    server.publish("t", {"k": "old", "v": 2, "pad": "x" * 1024})
    assert [cause.get("truncated") for cause in causes(stream.next())] == [None, True]


@covers(CAUSES)
def test_causes_past_8_mib_lose_their_bodies(server):
    stream = server.stream(where="(true) TIMES 3 WITHIN 1h")
    server.publish_lines("t", ["x" * 3 * MIB] * 3)
    firing = stream.next()
    assert firing["truncated"] is True
    assert ["data" in cause for cause in causes(firing)] == [True, True, False]


@covers(CAUSES)
def test_causes_past_15_mib_are_left_out(server):
    stream = server.stream(where="(true) TIMES 300 WITHIN 1h")
    server.publish_lines("t", range(300), {"ce-note": "x" * 60_000})
    firing = stream.next()
    assert firing["truncated"] is True
    assert 15 * MIB // 61_000 <= len(causes(firing)) <= 15 * MIB // 60_000


@covers(CAUSES)
def test_a_cause_that_is_too_deep_loses_its_body(server):
    stream = server.stream(where="(true) FOR 0s", limit=1)
    server.publish("t", "[" * 126 + "]" * 126)
    assert "data" not in causes(stream.next())[0]
    stream = server.stream(where="(true) FOR 0s", limit=1)
    server.publish("t", deepest := "[" * 125 + "]" * 125)
    assert bodies(causes(stream.next())) == [json.loads(deepest)]


@covers("The causes of an `OVER`")
def test_a_window_fires_with_its_latest_events(server):
    stream = server.stream(where="(COUNT() >= 33) OVER 1h")
    server.publish_lines("t", range(33))
    assert bodies(causes(stream.next())) == list(range(1, 33))


@covers("Partial matches that `why` shows for each step")
def test_why_shows_only_so_many_partial_matches(server):
    Subscription(server, where=SEQUENCE)
    server.publish_lines("t", [{"s": 1, "k": 1}] * 21)
    standing = server.get(f"{PATH}/why", key=1)
    assert len(standing["waits"]) == 20
    assert "21 partial matches in all" in standing["detail"]


@covers("The causes' bodies in one answer of `why` or `firing`")
def test_a_list_of_alerts_has_only_so_many_bodies(server):
    Subscription(server, where="(true) FOR 0s BY k")
    server.publish_lines("t", [{"k": k, "pad": "x" * 3 * MIB} for k in range(6)])
    shown = [alert["events"][0] for alert in server.get(f"{PATH}/firing")["firing"]]
    assert sorted("data" in cause for cause in shown) == [False] + [True] * 5


@covers("Firings of one instant that a durable subscription has in order")
def test_more_firings_of_one_instant_come_in_several_runs(server):
    work = Subscription(server, where="(true) FOR 100ms BY k")
    server.publish_lines("t", [{"k": k} for k in range(4200)])
    firings = work.take(4200)
    keys = [firing["data"]["key"]["k"] for firing in firings]
    assert len({firing["time"] for firing in firings}) == 1
    assert sorted(keys) == list(range(4200))
    assert keys[:4096] == sorted(keys[:4096])


@covers("Saving a key that holds over 16 KiB")
def test_a_large_key_is_saved_and_its_subscription_still_fires(server):
    work = Subscription(server, where=SEQUENCE)
    large = {"s": 1, "k": "large", "pad": "x" * MIB}
    server.publish("t", large)
    for k in range(2):
        server.publish_lines("t", [{"s": 1, "k": k}, {"s": 2, "k": k}])
        [firing] = work.take(1)
        assert firing["data"]["key"] == {"k": k}
        work.ack([firing])
    server.restart("kill")
    server.publish("t", {"s": 2, "k": "large"})
    assert bodies(causes(work.take(1)[0]))[0] == large


@covers("Restarts and disk failures that patterns make up for")
def test_a_pattern_makes_up_for_only_the_last_restarts(server):
    for window in ever_longer():
        where = f"(@topic = '{window}') WITHOUT (@topic = 'never') WITHIN {window}"
        length = timedelta(milliseconds=float(window.replace("ms", "").replace("s", "e3")))
        start = server.stream(where=where).response.headers["tidings-position"]
        before = now()
        server.publish(window, {})
        server.kill()
        was_in_time = now() < before + length
        wait_past((now() + length).isoformat())
        server.start()
        if was_in_time:
            break

    def delay():
        firing = server.stream(where=where, start=start).next()
        began, fired = (datetime.fromisoformat(it["time"]) for it in (causes(firing)[0], firing))
        return fired - began

    put_off = delay()
    assert put_off > 2 * length
    # An outage starts at the last write, which must be later than the firing.
    server.publish("later", {})
    for _ in range(63):
        server.restart("kill")
    assert delay() == put_off
    server.restart("kill")
    assert delay() == length


@covers("Times that one event is republished")
def test_an_event_is_given_up_once_it_has_been_republished_16_times(server):
    told = server.stream(topic="$tidings/dead-letters/*")
    relays = [
        Subscription(server, f"r{n}", topic=f"t/{n}", to=f"topic:t/{n + 1}") for n in range(17)
    ]
    server.publish("t/0", {})
    report = told.next()["data"]
    assert (report["subscription"], report["reason"]) == ("r16", "cycle")
    assert report["path"] == [relay.name for relay in relays]
    assert [event["topic"] for event in server.stored()] == [f"t/{n}" for n in range(17)]
    assert relays[16].status("given_up", "pending") == (1, 0)
