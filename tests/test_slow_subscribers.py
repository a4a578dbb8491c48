"""A subscriber that stops reading delays nobody, holds bounded memory, and is told of gaps."""

import re
from pathlib import Path

import pytest

from support.clients import TRANSPORTS, gap
from support.metrics import metrics
from support.server import MIB
from support.waiting import wait_for

QUEUE_BYTES = 8 * MIB
VOLATILE_BYTES = 64 * MIB
BODY = "x" * (MIB // 4)
COUNT = 256 * MIB // len(BODY)


def flood(server):
    """Publishes large events numbered by `@n`. One in four is `@wanted`."""
    healthy = server.stream(topic="tick")
    for n in range(COUNT):
        headers = {"ce-n": str(n), "ce-wanted": str(n % 4 == 0)}
        server.publish("big", BODY, "text/plain", headers)
        if n % 16 == 0:
            server.publish("tick", {"n": n})
            assert healthy.bodies(1) == [{"n": n}]


def peak_memory_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def stalled_subscribers(server):
    return [server.subscribe(transport, where="@wanted = true") for transport in TRANSPORTS]


def test_one_that_is_behind_by_less_than_its_channel_keeps_misses_nothing(server):
    subscribers = stalled_subscribers(server)
    flood(server)
    assert metrics(server)["tidings_queue_overflows_total"] >= len(subscribers)
    # Each has a queue and as much being written. The rest is for the program and its allocator.
    assert peak_memory_bytes(server) < len(subscribers) * 2 * QUEUE_BYTES + 160 * MIB
    for subscriber in subscribers:
        assert [int(subscriber.next()["n"]) for _ in range(COUNT // 4)] == list(range(0, COUNT, 4))


@pytest.mark.parametrize("channel", [{"max_size": "4MiB"}, {"template": "volatile"}], ids=str)
def test_one_that_is_further_behind_is_told_exactly_how_many_it_missed(server, channel):
    server.put("/v1/channels/big", **channel)
    subscribers = stalled_subscribers(server)
    flood(server)
    wait_for(lambda: server.get("/v1/channels/big").get("bytes", 0) <= 4 * MIB)
    queues_bytes = len(subscribers) * 2 * QUEUE_BYTES
    assert peak_memory_bytes(server) < VOLATILE_BYTES + queues_bytes + 128 * MIB

    for subscriber in subscribers:
        due, gaps = 0, 0
        while due < COUNT:
            event = subscriber.next()
            if event["type"] == "tidings.gap":
                reason, count = gap(event)
                assert reason == "slow"
                due += 4 * count
                gaps += 1
            else:
                assert int(event["n"]) == due
                due += 4
        assert (due, gaps) == (COUNT, 1)
    server.publish("t", {"live": True}, headers={"ce-wanted": "true"})
    for subscriber in subscribers:
        assert subscriber.bodies(1) == [{"live": True}]
