"""Nodes write large publishes to partitions of their own, and the writer only orders those."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

from support.cluster import Cluster
from support.nats import Bare, Nats
from support.network import settle
from support.postgres import Postgres
from support.server import Server, ok, problem, tidings
from support.subscriptions import Subscription
from support.waiting import wait_for

PAD = "x" * 40_000
IN_THE_LOG = "SELECT coalesce(sum(length(data)), 0) FROM tidings.log"


def large(n):
    return {"n": n, "pad": PAD}


def numbers(events):
    return [it["data"]["n"] for it in events]


def written(cluster):
    return {name: it["written_bytes"] // len(PAD) for name, it in cluster.status().items()}


def test_each_node_writes_its_own_and_all_read_one_log(cluster, postgres):
    nodes = cluster.grow(3)
    streams = [node.stream(topic="t", where="n != 1") for node in nodes[1:]]
    works = [Subscription(nodes[0], f"work{n}", topic="t") for n in range(6)]
    values = [large(n) if n % 4 else {"n": n} for n in range(12)]
    positions = [nodes[n % 3].publish("t", it)["position"] for n, it in enumerate(values)]
    assert written(cluster) == {"a": 3, "b": 3, "c": 3}
    assert int(postgres.sql(IN_THE_LOG, cluster.url)) < len(PAD)
    for stream in streams:
        assert [it["position"] for it in stream.take(11)] == positions[:1] + positions[2:]
    for node in [*nodes, cluster.add()]:
        log = [(it["position"], it["data"]) for it in node.stored(topic="t")]
        assert log == list(zip(positions, values, strict=True))
    assert all(numbers(it.take(12)) == list(range(12)) for it in works)


def test_a_subscription_that_begins_amid_them_misses_none(cluster):
    a, b, c = cluster.grow(3)

    def publish(node, name):
        client = Bare(node)
        for n in range(40):
            body = json.dumps({"n": n, "pad": PAD[:1000]})
            # More topics than the others are told by name.
            lines = (f"PUB site.{name}.{k} {len(body)}\r\n{body}\r\n" for k in range(50))
            assert client.ask("".join(lines)) == ""

    with ThreadPoolExecutor() as threads:
        publishers = [threads.submit(publish, *it) for it in [(a, "a"), (b, "b")]]
        wait_for(lambda: c.stored(topic="site/b/49"))
        stream = c.stream(topic="site/*/49", start="earliest")
        assert [it.result() for it in publishers] == [None] * 2
    events = stream.take(80)
    for name in "ab":
        assert numbers(it for it in events if it["topic"] == f"site/{name}/49") == list(range(40))
    assert written(cluster)["b"] > 0


def test_those_of_a_node_that_gives_no_answer_are_read_from_the_database(cluster):
    [a] = cluster.grow(1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        b = cluster.add("--cluster-listen", "127.0.0.1:0", "--cluster-address", address)
        cluster.settle()
        stream = a.stream(topic="t")
        for n in range(3):
            b.publish("t", large(n))
        assert [it["data"] for it in stream.take(3)] == [large(n) for n in range(3)]
        assert written(cluster)["b"] == 3


def test_repeats_are_left_out(cluster):
    a, b = cluster.grow(2)
    key = {"idempotency-key": "once"}
    first, again = (node.publish("t", large(0), headers=key) for node in (b, a))
    assert again == first | {"duplicate": True}
    events = [
        {"specversion": "1.0", "id": str(n), "source": "s", "type": "t", "data": large(n)}
        for n in (1, 2, 2, 3)
    ]
    for some in events[:2], events[1:]:
        b.publish("t", json.dumps(some), "application/cloudevents-batch+json")
    assert numbers(a.stored()) == [0, 1, 2, 3]


def test_those_that_a_group_or_a_link_wants_go_through_the_writer(cluster, network):
    a, b = cluster.grow(2)
    far = network.start("far", "--link", a.url)
    afar, near = Subscription(far, topic="out"), Subscription(b, topic="home")
    member = Nats(a)
    member.subscribe("jobs", queue="workers")
    settle(far)
    b.publish("home", large(0))
    assert written(cluster)["b"] == 1
    for n in range(3):
        b.publish("out", large(n))
        b.publish("jobs", large(n))
    assert numbers(afar.take(3)) == [json.loads(it)["n"] for it in member.texts(3)] == [0, 1, 2]
    assert (numbers(near.take(1)), numbers(a.stored(topic="out"))) == ([0], [0, 1, 2])


def test_partitions_move_from_a_paused_node_which_then_cannot_write_to_them(cluster, postgres):
    a, b = cluster.grow(2)
    leases = "SELECT count(DISTINCT lease) FROM tidings.partitions WHERE id < 256"
    assert postgres.sql(leases, cluster.url) == "2"
    early = b.websocket()
    b.publish("t", large(0))
    b.pause()
    early.socket.send(json.dumps({"op": "publish", "ref": 1, "topic": "t", "data": large(2)}))
    wait_for(lambda: postgres.sql(leases, cluster.url) == "1")
    a.publish("t", large(1))
    b.process.send_signal(signal.SIGCONT)
    is_stored = early.answer()["op"] == "published"
    cluster.settle()
    b.publish("t", large(3))
    assert numbers(a.stored(topic="t")) == ([0, 1, 2, 3] if is_stored else [0, 1, 3])
    assert postgres.sql(leases, cluster.url) == "2"


def test_another_database_takes_its_channels_and_its_outage_stops_no_other(tmp_path, postgres):
    main = postgres.database()
    with Postgres() as side, Cluster(tmp_path, main, "--database", f"side={side.url}") as cluster:
        a, b = cluster.grow(2)
        a.put("/v1/channels/logs", database="side")
        stream = a.stream(topic="**")
        b.publish("logs", {"n": 0})
        side.stop()
        for node in (a, b):
            assert "`side`" in problem(node.post("logs", {"n": -1}), 503, "unavailable")["detail"]
        b.publish("orders", {"n": 1})
        assert numbers(a.stored(topic="orders")) == [1]
        # It has no partition then, and what the writer is sent stays in the main database.
        ok(a.http.post("/v1/cluster/b/drain"))
        b.publish("logs", {"n": 2})
        ok(a.http.post("/v1/cluster/b/resume"))
        side.start()
        wait_for(lambda: a.post("logs", {"n": 3}).status_code == 200)
        assert numbers(stream.take(4)) == numbers(cluster.add().stored()) == [0, 1, 2, 3]


def test_retention_frees_their_room_beside_a_channel_that_keeps_all(cluster, postgres):
    a, b = cluster.grow(2)
    a.put("/v1/channels/brief", max_size="100KiB")
    b.publish("t", large(0))
    for n in range(16):
        b.publish("brief", {"n": n, "pad": PAD * 20})
    tables = "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'segment%'"
    wait_for(lambda: postgres.sql(tables, cluster.url), lambda it: it == "2")
    assert numbers(it for it in a.stored() if it["type"] != "tidings.gap") == [0, 15]


def test_they_are_in_a_backup(cluster, tmp_path):
    a, b = cluster.grow(2)
    b.publish("t", large(0))
    assert tidings("backup", tmp_path / "archive", "--server", a.url).returncode == 0
    assert tidings("restore", tmp_path / "archive", "--data", tmp_path / "data").returncode == 0
    with Server(tmp_path) as restored:
        assert [it["data"] for it in restored.stored()] == [large(0)]
