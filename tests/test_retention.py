"""Each channel drops its own oldest events, by age and by size, and nobody is left unaware."""

from support.clients import bodies, gap
from support.metrics import metrics
from support.server import MIB
from support.subscriptions import Subscription
from support.waiting import wait_for

PADDING = "x" * 1000


def fill(server, topic, count):
    for n in range(count):
        server.publish(topic, {"n": n, "padding": PADDING})


def shrink(server, prefix, size):
    """Lowers a channel's `max_size`, and gives how many events it then keeps."""
    path = f"/v1/channels/{prefix}"
    server.put(path, max_size=size)
    return wait_for(lambda: server.get(path), lambda held: held["bytes"] <= size)["events"]


def numbers(events):
    return [body["n"] for body in bodies(events)]


def test_size_drops_the_oldest_events_of_that_channel_alone(server):
    server.put("/v1/channels/small")
    for n in range(40):
        for topic in ("small", "other"):
            server.publish(topic, {"n": n, "padding": PADDING})
    kept = shrink(server, "small", 10_000)
    assert 5 <= kept < 10
    assert numbers(server.stored(topic="small")) == list(range(40 - kept, 40))
    assert numbers(server.stored(topic="other")) == list(range(40))


def test_age_drops_the_events_of_that_channel_alone_with_no_further_publish(server):
    server.put("/v1/channels/brief", retention="200ms")
    for topic in ("other", "brief", "other", "brief"):
        server.publish(topic, {})
    wait_for(lambda: server.get("/v1/channels/brief")["events"] == 0)
    assert [event["topic"] for event in server.stored()] == ["other"] * 2


def test_dropped_events_come_back_neither_by_a_higher_limit_nor_by_a_restart(server, ending):
    server.put("/v1/channels/small")
    fill(server, "small", 30)
    shrink(server, "small", 10_000)
    kept = server.stored()
    server.put("/v1/channels/small", max_size="1GiB")
    assert server.stored() == kept
    server.restart(ending)
    assert server.stored() == kept


def test_the_events_of_a_removed_channel_are_kept_as_the_default_channels_are(server):
    server.put("/v1/channels/a", retention="365d")
    server.publish("a", {})
    server.delete("/v1/channels/a")
    assert len(server.stored()) == 1
    server.put("/v1/channels/**", retention="1ms")
    wait_for(lambda: server.stored() == [])


def test_a_start_before_what_the_topics_channel_dropped_is_a_gap(server):
    server.put("/v1/channels/small")
    position = server.publish("other", {"n": -1})["position"]
    fill(server, "small", 30)
    server.publish("other", {"n": 30})
    shrink(server, "small", 10_000)
    kept = server.stored(topic="small")
    for start in (position, "1h"):
        first, *rest = server.stored(topic="small", start=start)
        assert (gap(first), rest) == (("retention", None), kept)
    assert server.stored(topic="small", start=position, limit=1)[1:] == kept[:1]
    assert server.stored(topic="small", start=kept[0]["position"]) == kept[1:]
    assert numbers(server.stored(topic="other", start=position)) == [30]


def test_a_durable_subscription_is_told_how_many_of_its_events_went(server, ending):
    server.put("/v1/channels/small")
    work = Subscription(server, where="n % 2 = 0")
    fill(server, "small", 40)
    dropped = 40 - shrink(server, "small", 10_000)
    missed = len(range(0, dropped, 2))
    server.restart(ending)
    first, *rest = work.drain()
    assert (gap(first), numbers(rest)) == (("missed", missed), list(range(2 * missed, 40, 2)))
    assert work.status("missed", "pending") == (missed, 0)
    server.restart(ending)
    assert work.pull() == []


def test_a_gap_comes_again_until_it_is_acknowledged(server):
    server.put("/v1/channels/brief", retention="1ms")
    work = Subscription(server)
    server.publish_lines("brief", range(3))
    work.wait_for(missed=3, pending=0)
    [first] = work.take(1)
    work.nack([first])
    [second] = work.take(1)
    server.restart("kill")
    [third] = work.drain()
    assert gap(first) == gap(second) == gap(third) == ("missed", 3)


def test_dropped_events_give_their_room_back_though_another_channel_keeps_its_own(server):
    def used_bytes():
        return metrics(server)["tidings_disk_used_bytes"]

    server.put("/v1/channels/big")
    for n in range(64):
        server.publish("big", bytes(4 * MIB), "image/png")
        server.publish("other", {"n": n})
    wait_for(used_bytes, lambda used: used >= 256 * MIB)
    shrink(server, "big", 5 * MIB)
    wait_for(used_bytes, lambda used: used < 160 * MIB)
    server.restart("kill")
    assert numbers(server.stored(topic="other")) == list(range(64))
