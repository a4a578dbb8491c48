"""Each row of docs/limits.md has a test here, a test elsewhere, or a reason for having none."""

import importlib
import re
from collections import Counter
from pathlib import Path

import pytest

from support.server import ROOT

# The file and the test that pass the limit.
ELSEWHERE = {
    "The deposits that a node keeps for the others; the wait for one": (
        "tests/cluster/test_partitions.py",
        "test_those_of_a_node_that_gives_no_answer_are_read_from_the_database",
    ),
    "Requests to one host": (
        "tests/observers/test_http.py",
        "test_one_host_gets_four_requests_at_once",
    ),
    "Tokens; roles; bans; hooks": (
        "crates/broker/tests/durable/directory.rs",
        "each_kind_is_refused_past_its_limit",
    ),
    "Advertisements": (
        "crates/broker/tests/durable/directory.rs",
        "each_kind_is_refused_past_its_limit",
    ),
    "Topics in the catalogue": (
        "crates/broker/tests/durable/directory.rs",
        "the_catalogue_forgets_the_oldest_topics",
    ),
    "Work on whether filters cover or overlap": (
        "crates/filter/tests/language/covering.rs",
        "a_hard_question_gets_the_safe_answer",
    ),
    "Instants in the window of one key": (
        "crates/pattern/tests/patterns/limits.rs",
        "a_busy_window_stays_small_and_is_only_a_little_early",
    ),
    "Events that wait for the server's patterns": (
        "crates/broker/tests/durable/patterns.rs",
        "events_that_overflow_the_inbox_are_found_in_the_log",
    ),
    "Firings that wait for one connection": (
        "crates/broker/tests/durable/patterns.rs",
        "a_flood_of_timers_and_a_slow_subscriber_lose_nothing",
    ),
    "A body that has become XML": (
        "crates/standards/src/mapping.rs",
        "a_long_key_of_a_long_list_is_refused",
    ),
    "A digest": ("crates/broker/tests/durable/schedules.rs", "a_full_digest_goes_early"),
    "Connections to endpoints": (
        "crates/wire/src/door/tests.rs",
        "connections_past_the_limit_wait",
    ),
    "A message with no template": (
        "tests/sending/test_mail.py",
        "test_a_digest_names_its_key_and_a_long_one_is_attached_whole",
    ),
    "A persistent channel": (
        "crates/store/tests/store/costs.rs",
        "a_large_limit_is_followed_within_a_sixteenth",
    ),
    "All volatile channels": (
        "tests/test_volatile.py",
        "test_only_the_latest_64_mib_can_be_read_again",
    ),
    "Changes to tables since the last checkpoint": (
        "crates/store/tests/store/costs.rs",
        "commits_make_checkpoints_themselves_when_nobody_else_does",
    ),
    "Events waiting for one connection": (
        "tests/test_slow_subscribers.py",
        "test_one_that_is_behind_by_less_than_its_channel_keeps_misses_nothing",
    ),
    "The wait for streams to end when the server stops": (
        "tests/test_operations.py",
        "test_subscribers_that_never_read_do_not_keep_it_from_stopping",
    ),
    "A frame; a message": ("tests/links/test_peer.py", "test_a_bad_frame_ends_only_its_link"),
    "A broker's interests, once they are reduced": (
        "tests/links/test_peer.py",
        "test_too_many_interests_end_only_their_link",
    ),
    "Silence on a link": ("tests/links/test_peer.py", "test_silence_ends_only_its_link"),
    "Events in memory for other brokers": (
        "tests/links/test_failures.py",
        "test_more_than_memory_holds_is_found_in_the_log",
    ),
    "Advertisements that others are told of": (
        "crates/routing/src/interest/offer.rs",
        "an_offer_that_is_too_large_is_for_more",
    ),
    "What waits for an edge's link": (
        "tests/domains/test_edges.py",
        "test_a_full_buffer_drops_the_oldest_of_the_lowest_priority_and_says_so",
    ),
    "A body of a link by plain requests": (
        "tests/domains/test_edges.py",
        "test_a_plain_link_takes_each_request_once_and_in_order",
    ),
    "Silence of a node; of the writer's lease": (
        "tests/cluster/test_faults.py",
        "test_nothing_is_lost_reordered_or_fired_twice",
    ),
    "The wait for a writer, a holder or the database": (
        "tests/cluster/test_faults.py",
        "test_while_the_database_is_away_publishes_are_refused_and_then_it_recovers",
    ),
    "A scenario of `simulate`": (
        "crates/tidings/tests/binary/simulate.rs",
        "a_wrong_scenario_is_refused_with_its_cause",
    ),
    "Silence on a client's connection": (
        "crates/tidings/tests/binary/resume.rs",
        "a_silent_connection_is_given_up",
    ),
    "Unread events that a client holds while it waits for an answer": (
        "crates/client/src/exchange.rs",
        "an_awaited_answer_is_read_past_unread_events_up_to_a_bound",
    ),
}

UNTESTED = {
    "One pull; its wait; states that a subscriber is sent at once": (
        "It takes a minute, or ten thousand syncs."
    ),
    "SWAP: instances in a list": "It takes ten thousand syncs.",
    "Observers": "A hundred thousand take minutes in a debug build.",
    "Looks at once; the time of one; subscriptions whose digests it follows": (
        "Past them, looks only wait or come later."
    ),
    "Brokers in a domain, or domains on a border's map; links of one; hops of a path": (
        "They take hundreds of real brokers."
    ),
    "Nodes that hold work; connections to one database": "Past them, only the speed differs.",
    "What waits to be sent to one node": "A node that takes nothing is first cut off for silence.",
    "Silence of an XMPP client": "Only a wait of the whole 3 minutes passes it.",
    "Other XMPP servers; stanzas from one": "It takes a thousand domains, or only slows down.",
    "Brokers that one has let in": "It takes ten thousand keys and tickets.",
    "Durable subscriptions": "Ten million take too long and too much memory for a debug build.",
    "MQTT sessions that are kept": "Ten million take too long for a debug build.",
    "Silence of a NATS client": "Only a wait of the whole 6 minutes passes it.",
    "Keys that one subscription's schedules remember": "A million take minutes in a debug build.",
    "Connections to the SMTP server; names being looked up; idle connections to endpoints": (
        "Past them, nothing but the speed differs."
    ),
    "The store's caches": "Past them, nothing but the speed differs.",
    "How long a busy durable pattern's firings wait for one another": "Tests assert no timing.",
    "How late a timer fires": "Tests assert no timing.",
    "The time that a client takes to connect": "Only a wait of the whole 10 s passes it.",
    "An answer that a client reads whole, or one line of a stream": "It takes gigabytes to pass.",
}


def documented_rows():
    """The first cell of each row but the headers, as `covers` names it."""
    text = (ROOT / "docs" / "limits.md").read_text()
    cells = re.findall(r"^\| *(.+?) *\|.*\n(?!\|[-:| ]+$)", text + "\n", re.MULTILINE)
    cells = (cell for cell in cells if cell.strip("-:"))
    return [re.sub(r"\[(.*?)\]\(.*?\)", r"\1", cell).removesuffix(" *") for cell in cells]


def marks_of(test):
    """Its own marks, and those of its cases."""
    for mark in getattr(test, "pytestmark", []):
        yield mark
        for case in mark.args[1] if mark.name == "parametrize" else []:
            yield from getattr(case, "marks", [])


def covered_rows():
    """It reads the modules itself, since pytest may have collected only this one."""
    paths = Path(__file__).parent.glob("test_*.py")
    modules = [importlib.import_module(f"{__package__}.{path.stem}") for path in paths]
    tests = [it for one in modules for name, it in vars(one).items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in marks_of(test) if mark.name == "covers"]
    return {row for mark in marks for row in mark.args}


def test_each_row_is_accounted_for_once_and_nothing_else_is():
    rows, claims = documented_rows(), [*covered_rows(), *ELSEWHERE, *UNTESTED]
    faults = {
        "has no test": set(rows) - set(claims),
        "is no row": set(claims) - set(rows),
        "names several rows": {row for row, count in Counter(rows).items() if count > 1},
        "needs no exception": {row for row, count in Counter(claims).items() if count > 1},
    }
    report = [f"{row!r} {fault}" for fault, found in faults.items() for row in sorted(found)]
    assert not report, "\n".join(report)


@pytest.mark.parametrize("row", ELSEWHERE)
def test_a_test_that_is_named_exists(row):
    path, name = ELSEWHERE[row]
    start = r"#\[(tokio::)?test.*\]\s*(async )?fn" if path.endswith(".rs") else r"\ndef"
    is_there = bool(re.search(rf"{start} {name}\(", (ROOT / path).read_text()))
    assert is_there, f"{path} has no test {name}"
