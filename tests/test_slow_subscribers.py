"""A subscriber that stops reading delays nobody, holds bounded memory, and is told of gaps."""

import re
from pathlib import Path

from support.clients import TRANSPORTS
from support.server import MIB

LOG_BYTES = 128 * MIB
QUEUE_BYTES = 8 * MIB
BODY = "x" * (MIB // 4)


def flood(server, total_bytes):
    """Publishes large events numbered by `@n`, and gives how many. One in four is `@wanted`."""
    count = total_bytes // len(BODY)
    healthy = server.stream(topic="tick")
    for n in range(count):
        headers = {"ce-n": str(n), "ce-wanted": str(n % 4 == 0)}
        server.publish("big", BODY, "text/plain", headers)
        if n % 16 == 0:
            server.publish("tick", {"n": n})
            assert healthy.bodies(1) == [{"n": n}]
    return count


def peak_memory_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def stalled_subscribers(server):
    return [server.subscribe(transport, where="@wanted = true") for transport in TRANSPORTS]


def test_one_that_is_behind_by_less_than_the_log_misses_nothing(server):
    subscribers = stalled_subscribers(server)
    count = flood(server, LOG_BYTES * 7 // 8)
    for subscriber in subscribers:
        assert [int(subscriber.next()["n"]) for _ in range(count // 4)] == list(range(0, count, 4))


def test_one_that_is_further_behind_is_told_exactly_how_many_it_missed(server):
    subscribers = stalled_subscribers(server)
    count = flood(server, 5 * LOG_BYTES)
    # Each has a queue and as much being written. The rest is for the program and its allocator.
    assert peak_memory_bytes(server) < LOG_BYTES + len(subscribers) * 2 * QUEUE_BYTES + 128 * MIB

    for subscriber in subscribers:
        due, gaps = 0, 0
        while due < count:
            event = subscriber.next()
            if event["type"] == "tidings.gap":
                assert (event["topic"], event["data"]["reason"]) == ("$tidings/gap", "slow")
                due += 4 * event["data"]["count"]
                gaps += 1
            else:
                assert int(event["n"]) == due
                due += 4
        assert (due, gaps) == (count, 1)
    server.publish("t", {"live": True}, headers={"ce-wanted": "true"})
    for subscriber in subscribers:
        assert subscriber.bodies(1) == [{"live": True}]


def test_a_start_that_the_log_has_dropped_is_a_gap(server):
    position = server.publish("t", {})["position"]
    flood(server, LOG_BYTES * 5 // 4)
    oldest = server.stream(start="earliest", topic="big").next()
    assert oldest["type"] != "tidings.gap"

    gap, first = server.stream(start=position, topic="big", limit=1).rest()
    assert first == oldest
    assert (gap["data"]["reason"], gap["data"]["count"]) == ("retention", None)
    dropped = int(oldest["n"])
    assert dropped <= gap["data"]["at_most"] <= dropped + dropped // 16 + 1
    assert server.stream(start="1h").next()["data"]["reason"] == "retention"
