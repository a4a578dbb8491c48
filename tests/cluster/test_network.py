"""To the rest of a network, a cluster is one broker."""

from support.network import settle, wait_for_link
from support.server import ok
from support.subscriptions import Subscription
from support.waiting import wait_for

THRICE = "(ok = false) TIMES 3 WITHIN 1h BY user"


def test_to_a_network_it_is_one_broker_whose_links_outlive_a_node(cluster, network):
    a, b, c = cluster.grow(3)
    far, near = network.start("far"), network.start("near", "--link", c.url)
    ok(b.http.post("/v1/links", json={"url": far.url}))
    for peer in ("far", "near"):
        wait_for_link(c, peer)
    inward = [Subscription(b, f"in{n}", topic="in") for n in range(4)]
    outward = [Subscription(it, topic="out", where="n >= 0") for it in (far, near)]
    for server in (b, far, near):
        settle(server)
    assert {it["name"] for it in far.get("/v1/brokers")["brokers"]} == {"tidings", "near"}
    for n in range(3):
        for server in (far, near):
            server.publish("in", {"n": n})
        b.publish("out", {"n": n})
        if n == 0:
            a.kill()
            cluster.settle()
    for work in inward:
        assert sorted(it["data"]["n"] for it in work.take(6)) == [0, 0, 1, 1, 2, 2]
    for work in outward:
        assert [it["data"]["n"] for it in work.take(3)] == [0, 1, 2]
    assert [it.pull() for it in inward + outward] == [[]] * 6


def test_why_follows_an_event_to_where_it_stopped(cluster, network):
    _, b = cluster.grow(2)
    far = network.start("far", "--link", b.url)
    wait_for_link(b, "far")
    work = Subscription(b, topic="orders", where="total > 100")
    small, large = (far.publish("orders", {"total": total}) for total in (40, 250))
    work.take(1)
    assert work.why(large["id"])["path"] == ["far", "tidings"]
    verdict = work.why(small["id"])
    assert (verdict["fate"], verdict["path"]) == ("filtered", ["far"])


def test_a_pattern_runs_at_its_source_and_outlives_its_holder_and_the_writer(cluster, network):
    def attempt(n):
        far.publish("in/logins", {"user": "ann", "ok": False, "n": n})

    a, b, c = cluster.grow(3)
    far = network.start("far")
    ok(b.http.post("/v1/links", json={"url": far.url}))
    wait_for_link(b, "far")
    for server in (far, b):
        server.put("/v1/channels/in", advertised_only=True)
    far.put("/v1/advertisements/own", topic="in/logins")
    for server in (far, b):
        settle(server)
    works = [Subscription(b, f"work{n}", topic="in/**", where=THRICE) for n in range(8)]
    stream = c.stream(topic="in/**", where=THRICE)
    assert all(it["subscriptions"] for it in cluster.status().values())
    assert {it.status("upstream")[0][0]["broker"] for it in works} == {"far"}
    attempt(1)
    assert b.get(f"{works[0].path}/why", key="ann")["waits"][0]["waits_for"]
    a.kill()
    cluster.settle()
    wait_for_link(b, "far")
    attempt(2)
    attempt(3)
    for subscriber in [*works, stream]:
        firing = subscriber.take(1)[0]
        assert [it["data"]["n"] for it in firing["data"]["events"]] == [1, 2, 3]
    assert b.stored(topic="in/**") == []

    b.put("/v1/advertisements/own", topic="in/logins")
    for work in works:
        assert work.take(1)[0]["data"]["reason"] == "moved"
    wait_for(lambda: far.http.get("/metrics").text, lambda it: "\ntidings_patterns 0\n" in it)
