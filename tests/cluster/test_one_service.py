"""What is done at one node holds at the others. `pytest --cluster` does the rest at one node."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from nats.errors import NoRespondersError

from support.cluster import Cluster
from support.mqtt import Mqtt
from support.nats import Nats
from support.observers import Observer, serve
from support.server import OPERATOR, ok, problem, tidings
from support.subscriptions import Subscription, receipts
from support.waiting import wait_for


def test_all_nodes_give_one_log_and_one_state(cluster):
    nodes = cluster.grow(3)
    streams = [node.stream(topic="t", where="n != 1") for node in nodes]
    published = [
        nodes[n % 3].publish("t", {"n": n}, headers={"idempotency-key": str(n)}) for n in range(9)
    ]
    wanted = [it["position"] for n, it in enumerate(published) if n != 1]
    for node, stream in zip(nodes, streams, strict=True):
        assert [it["position"] for it in stream.take(8)] == wanted
        assert node.publish("t", {"n": 0}, headers={"idempotency-key": "0"})["duplicate"]
        assert [it["data"]["n"] for it in node.stored(start=wanted[5])] == [7, 8]
    for n, node in enumerate(nodes):
        node.set_state("door", {"n": n})
        assert [it.get("/v1/state/door") for it in nodes] == [{"n": n}] * 3


def test_a_subscription_is_made_pulled_and_settled_at_different_nodes(cluster):
    a, b, c = cluster.grow(3)
    names = [f"work{n}" for n in range(9)]
    for name in names:
        Subscription(a, name, topic="t")
    b.publish_lines("t", [{"n": 1}, {"n": 2}])
    for path in (f"/v1/subscriptions/{name}" for name in names):
        events = ok(c.http.post(f"{path}/pull", json={}))["events"]
        assert [it["data"]["n"] for it in events] == [1, 2]
        assert ok(b.http.post(f"{path}/pull", json={}))["events"] == []
        ok(a.http.post(f"{path}/ack", json={"receipts": receipts(events[:1])}))
    listed = b.get("/v1/subscriptions")["subscriptions"]
    assert [(it["pending"], it["in_flight"]) for it in listed] == [(1, 1)] * 9


def test_a_token_works_and_is_revoked_everywhere(tmp_path, postgres):
    with Cluster(tmp_path, postgres.database(), token=OPERATOR) as cluster:
        a, b, c = cluster.grow(3)
        secret = b.tenant("shop", publish="t", subscribe="t").token
        tenants = [node.signed_in(secret) for node in (a, b, c)]
        streams = [it.stream(topic="t") for it in tenants]
        tenants[2].publish("t", 1)
        assert [it.bodies(1) for it in streams] == [["1"]] * 3
        problem(tenants[1].http.get("/v1/cluster"), 403, "forbidden")
        c.delete("/v1/tokens/shop")
        for tenant, stream in zip(tenants, streams, strict=True):
            problem(tenant.post("t", 2), 401, "unauthenticated")
            assert stream.rest() == []


def test_a_recipients_link_works_at_every_node(tmp_path, postgres, endpoint):
    flags = ("--allow-target", "127.0.0.1")
    with Cluster(tmp_path, postgres.database(), *flags, token=OPERATOR) as cluster:
        nodes = cluster.grow(2)
        endpoint.handshake = lambda _: 200
        work = Subscription(nodes[0].tenant("shop", subscribe="t"), topic="t", to=endpoint.url)
        link = wait_for(lambda: endpoint.others)[0].headers["webhook-request-callback"]
        assert [it.http.get("/v1" + link.split("/v1")[1]).is_success for it in nodes] == [True] * 2
        work.wait_for(consent="given")


def test_an_mqtt_session_goes_on_at_another_node(cluster):
    a, b, c = cluster.grow(3)
    lasting = {"fresh": False, "SessionExpiryInterval": 3600}
    first = Mqtt(a, "van", **lasting).subscribe("t", 1)
    second = Mqtt(b, "van", **lasting)
    assert (second.is_resumed, str(first.ending())) == (True, "Session taken over")
    second.close()
    Mqtt(a).publish("t", "while away", retain=True)
    assert Mqtt(c, "van", **lasting).texts() == ["while away"]
    assert Mqtt(b).subscribe("t").texts() == ["while away"]


def test_an_mqtt_message_in_flight_is_sent_again_at_whichever_node(cluster):
    nodes = cluster.grow(3)
    lasting = {"fresh": False, "SessionExpiryInterval": 3600, "manual": True}
    first = Mqtt(nodes[0], "van", **lasting).subscribe("t", 1)
    nodes[0].publish("t", 1)
    [sent] = first.take(1)
    first.close()
    for node in nodes:
        client = Mqtt(node, "van", **lasting)
        [again] = client.take(1)
        assert (again.payload, again.mid, again.dup) == (b"1", sent.mid, True)
        client.close()


def test_the_will_of_a_dead_nodes_client_is_published(cluster):
    a, b = cluster.grow(2)
    wills = a.stream(topic="gone")
    Mqtt(b, "van", will={"topic": "gone", "payload": "1"})
    b.kill()
    assert wills.take(1)[0]["topic"] == "gone"


def test_a_queue_group_gets_each_event_once_across_nodes(cluster):
    nodes = cluster.grow(3)
    members = [Nats(node) for node in nodes]
    for member in members:
        member.subscribe("jobs", queue="workers")
    nodes[1].publish_lines("jobs", range(30))
    wait_for(lambda: sum(it.messages.qsize() for it in members) == 30)
    shares = [it.texts(it.messages.qsize()) for it in members]
    assert all(shares)
    assert sorted(int(n) for share in shares for n in share) == list(range(30))


def test_a_nats_request_is_told_when_no_node_has_a_responder(cluster):
    _, b, c = cluster.grow(3)
    asker, member = Nats(b), Nats(c)
    member.subscribe("$where.n%3E1.ask", queue="workers")
    with pytest.raises(NoRespondersError):
        asker.request("ask", b'{"n": 1}')
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(asker.request, "ask", b'{"n": 2}')
        member.publish(member.take()[0].reply, "here")
        assert answer.result().data == b"here"


def test_an_observer_on_demand_follows_the_subscribers_of_all_nodes(cluster, endpoint):
    a, b = cluster.grow(2)
    serve(endpoint, [{"id": 1}])
    paths = [f"/v1/observers/eye{n}" for n in range(6)]
    for path in paths:
        a.put(path, url=endpoint.url, topic="seen", every="365d", on_demand=True)
    assert all(it["observers"] for it in cluster.status().values())

    def wait_until(state):
        wait_for(lambda: {a.get(path)["state"] for path in paths} == {state})

    wait_until("resting")
    assert endpoint.others == []
    stream = b.stream(topic="seen")
    wait_until("waiting")
    stream.close()
    wait_until("resting")


def test_volatile_events_reach_all_nodes_and_not_the_database(cluster, postgres):
    a, b, c = cluster.grow(3)
    b.put("/v1/channels/live", template="volatile")
    streams = [node.stream(topic="live") for node in (a, b, c)]
    c.publish_lines("live", [{"word": "fleeting"}] * 100)
    c.publish("kept", {"word": "lasting"})
    assert [len(it.take(100)) for it in streams] == [100] * 3
    dump = postgres.run("pg_dump", cluster.url)
    assert (b"lasting".hex() in dump, b"fleeting".hex() in dump) == (True, False)


def test_a_channel_is_placed_on_another_database(tmp_path, postgres):
    main, other = postgres.database(), postgres.database()
    with Cluster(tmp_path, main, "--database", f"bulk={other}") as cluster:
        a, b = cluster.grow(2)
        refusal = b.http.put("/v1/channels/logs", json={"database": "none"})
        assert "--database" in problem(refusal, 400, "invalid_request")["detail"]
        added = tidings("channels", "add", "logs", "--database", "bulk", "--server", b.url)
        assert added.returncode == 0, added.stderr
        for topic in ("logs", "orders", "logs"):
            b.publish(topic, {"word": f"of {topic}"})
        dumps = [postgres.run("pg_dump", url) for url in (main, other)]
        assert [b"of logs".hex() in it for it in dumps] == [False, True]
        assert [it["topic"] for it in cluster.add().stored()] == ["logs", "orders", "logs"]


def test_work_is_shared_out_and_moves_as_nodes_come_and_go(cluster, endpoint):
    [a] = cluster.grow(1)
    hooks = [{"name": f"s{n}", "topic": "t", "to": f"{endpoint.url}/{n}"} for n in range(60)]
    ok(a.http.post("/v1/subscriptions", content="\n".join(map(json.dumps, hooks))))
    b, _ = cluster.grow(2)
    a.publish("t", {"n": 0})
    endpoint.take(60)
    shares = wait_for(cluster.status, lambda it: sum(n["deliveries"] for n in it.values()) == 60)
    assert all(10 <= it["subscriptions"] == it["deliveries"] <= 30 for it in shares.values())
    a.stop()
    b.publish("t", {"n": 1})
    assert sum(it["subscriptions"] for it in cluster.settle().values()) == 60
    sent = Counter((it.path, it.n) for it in endpoint.take(120))
    assert (len(sent), set(sent.values())) == (120, {1})


def test_observers_move_with_their_baselines(cluster, endpoint):
    a, b = cluster.grow(2)
    serve(endpoint, [{"id": 1}])
    observers = [Observer(b, f"eye{n}", url=endpoint.url, key="id") for n in range(6)]
    assert all(it["observers"] for it in cluster.status().values())
    before = len(b.stored(topic="seen"))
    a.kill()
    assert cluster.settle()["b"]["observers"] == 6
    serve(endpoint, [{"id": 1}, {"id": 2}])
    assert all("failure" not in it.look() for it in observers)
    assert [it["subject"] for it in b.stored(topic="seen")[before:]] == ["2"] * 6
