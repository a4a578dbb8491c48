"""Three nodes under load, while they and their database fail. A checker then reads the history.

TIDINGS_SEED and TIDINGS_FAULTS give other and longer runs."""

import itertools
import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from threading import Event

import httpx
import pytest

from support.clients import bodies
from support.cluster import Cluster
from support.network import Line
from support.postgres import Postgres, free_port
from support.server import problem
from support.subscriptions import Subscription, receipts
from support.waiting import PATIENCE_S, wait_for

PUBLISHERS = 3
# Of each kind of subscription, so that every node has some.
COPIES = range(4)
UNPAID = "(@topic = 'orders') WITHOUT (@topic = 'paid') WITHIN 700ms BY id"


def port_of(line):
    return line.url.rpartition(":")[2]


class Site(ExitStack):
    """A primary, its synchronous standby, and three nodes whose lines can be cut."""

    def __init__(self, folder):
        super().__init__()
        self.primary = self.enter_context(Postgres())
        self.standby = self.enter_context(Postgres(primary=self.primary))
        self.primary.sql("CREATE DATABASE side")
        self.lines, self.cluster = {}, Cluster(folder, "")
        lines = self.enter_context(ExitStack())
        self.enter_context(self.cluster)
        for _ in range(3):
            ports = self.primary.port, self.standby.port, free_port()
            own = [lines.enter_context(closing(Line(lambda it=it: it))) for it in ports]
            first, second, inward = (f"127.0.0.1:{port_of(it)}" for it in own)
            flags = "--cluster-listen", f"127.0.0.1:{ports[2]}", "--cluster-address", inward
            url = f"postgres://tidings:hush-hush@{first},{second}"
            flags += "--database", f"side={url}/side"
            self.lines[self.cluster.add(*flags, url=f"{url}/postgres")] = own
        self.nodes = list(self.lines)

    def kill(self, node, meanwhile):
        node.kill()
        meanwhile()
        node.start()

    def stop(self, node, meanwhile):
        node.stop()
        meanwhile()
        node.start()

    def pause(self, node, meanwhile):
        node.pause()
        meanwhile()
        node.process.send_signal(signal.SIGCONT)

    def partition(self, node, meanwhile):
        for line in self.lines[node]:
            line.cut()
        meanwhile()
        for line in self.lines[node]:
            line.mend()

    def fail_over(self, _, meanwhile):
        self.primary.stop()
        self.standby.promote()
        meanwhile()


class Load:
    """Clients that go on to the next node whenever one fails them."""

    def __init__(self, nodes):
        self.nodes, self.is_over = nodes, Event()
        self.http = httpx.Client(timeout=2, trust_env=False)
        self.acknowledged = [[] for _ in range(PUBLISHERS)]
        self.pulled, self.streamed = [set() for _ in COPIES], []

    def post(self, first, path, **request):
        deadline = time.monotonic() + PATIENCE_S
        for at in itertools.count(first):
            assert time.monotonic() < deadline, f"no node answers {path}"
            with suppress(httpx.TransportError):
                answer = self.http.post(self.nodes[at % 3].url + path, **request)
                if answer.status_code == 200:
                    return answer.json()
                problem(answer, 503, "unavailable")
            time.sleep(0.05)

    def publish(self, publisher):
        for n in itertools.count():
            if self.is_over.wait(0.03):
                return
            id = f"{publisher}-{n}"
            for topic, params in [("later", {"delay": "400ms"}), ("large", {}), ("orders", {})]:
                headers = {"idempotency-key": topic + id}
                body = {"id": id, "pad": "x" * 40_000 * (topic == "large" and n % 2)}
                request = {"json": body, "headers": headers, "params": params}
                answer = self.post(publisher, f"/v1/events/{topic}", **request)
            self.acknowledged[publisher].append((id, answer["position"]))

    def pull(self):
        for n in COPIES:
            path = f"/v1/subscriptions/pulled{n}"
            events = self.post(n, f"{path}/pull", json={"max": 1000})["events"]
            self.pulled[n] |= {it["data"]["id"] for it in events}
            self.post(n + 1, f"{path}/ack", json={"receipts": receipts(events)})

    def consume(self):
        while not self.is_over.wait(0.1):
            self.pull()

    def follow(self):
        for at in itertools.takewhile(lambda _: not self.is_over.wait(0.05), itertools.count()):
            start = self.streamed[-1]["position"] if self.streamed else "earliest"
            url, params = f"{self.nodes[at % 3].url}/v1/events", {"topic": "orders", "from": start}
            with suppress(httpx.TransportError), self.http.stream("GET", url, params=params) as it:
                for line in filter(None, it.iter_lines() if it.status_code == 200 else []):
                    self.streamed.append(json.loads(line))

    def wait_for_progress(self):
        counts = [len(it) + 3 for it in self.acknowledged]
        wait_for(lambda: all(len(it) > n for it, n in zip(self.acknowledged, counts, strict=True)))


def check(node, load):
    def ids(events):
        return [it["data"]["id"] for it in events]

    def unpacked(topic):
        return [one for it in node.stored(topic=topic) for one in it["data"]["events"]]

    log = node.stored(topic="orders")
    orders, large = ids(log), ids(node.stored(topic="large"))
    for publisher, acknowledged in enumerate(load.acknowledged):
        own = [it for it in log if it["data"]["id"].startswith(f"{publisher}-")]
        assert [(it["data"]["id"], it["position"]) for it in own] == acknowledged
        assert [it for it in large if it.startswith(f"{publisher}-")] == ids(own)
    assert load.streamed == log[: len(load.streamed)]
    assert len(load.streamed) > len(log) // 2

    def complete(read):
        return ids(wait_for(read, lambda it: len(it) >= len(orders)))

    assert sorted(complete(lambda: node.stored(topic="later"))) == sorted(orders)
    for n in COPIES:
        assert complete(lambda n=n: node.stored(topic=f"copies/{n}")) == orders
        assert complete(lambda n=n: unpacked(f"digests/{n}")) == orders
        assert sorted(complete(lambda n=n: unpacked(f"unpaid/{n}"))) == sorted(orders)
    wait_for(lambda: load.pull() or load.pulled == [set(orders)] * len(COPIES))


def plan():
    """Each fault, for the writer and for another, with one failover of the database among them."""
    chance = random.Random(int(os.environ.get("TIDINGS_SEED", 1)))
    kinds = list(
        itertools.product([Site.kill, Site.pause, Site.partition, Site.stop], [True, False])
    )
    count = int(os.environ.get("TIDINGS_FAULTS", len(kinds)))
    faults = [*itertools.islice(itertools.cycle(kinds), count), (Site.fail_over, True)]
    chance.shuffle(faults)
    return [(*fault, chance.randrange(2)) for fault in faults]


def test_nothing_is_lost_reordered_or_fired_twice(tmp_path):
    with Site(tmp_path) as site, ThreadPoolExecutor(PUBLISHERS + 2) as threads:
        first, load = site.nodes[0], Load(site.nodes)
        # So all of these go through the nodes' partitions, as half of the `large` ones do.
        first.put("/v1/channels/orders", database="side")
        for n in COPIES:
            orders = {"server": first, "topic": "orders"}
            Subscription(name=f"pulled{n}", ack_timeout="1s", **orders)
            Subscription(name=f"copy{n}", to=f"topic:copies/{n}", **orders)
            digest = {"every": "300ms"}
            Subscription(name=f"digest{n}", digest=digest, to=f"topic:digests/{n}", **orders)
            Subscription(first, f"unpaid{n}", where=UNPAID, to=f"topic:unpaid/{n}")
        clients = [threads.submit(load.publish, n) for n in range(PUBLISHERS)]
        clients += [threads.submit(load.consume), threads.submit(load.follow)]
        try:
            for fault, is_for_writer, which in plan():
                writer = site.cluster.writer()
                victim = writer if is_for_writer else site.cluster.others(writer)[which]
                print(f"{fault.__name__} of {victim.url}, and the writer is {writer.url}")
                load.wait_for_progress()
                fault(site, victim, load.wait_for_progress)
            site.cluster.settle()
            load.wait_for_progress()
        finally:
            load.is_over.set()
            for client in clients:
                client.result()
        check(first, load)


@pytest.mark.parametrize("nodes", [1, 2])
def test_while_the_database_is_away_publishes_are_refused_and_then_it_recovers(tmp_path, nodes):
    with Postgres() as database, Cluster(tmp_path, database.url) as cluster:
        node = cluster.grow(nodes)[-1]
        work, stream = Subscription(node, topic="t"), node.stream(topic="t")
        node.publish("t", 1)
        database.stop()
        assert "database" in problem(node.post("t", 2), 503, "unavailable")["detail"]
        wait_for(lambda: node.http.get("/healthz").status_code == 503)
        database.start()
        cluster.settle()
        node.publish("t", 3)
        assert bodies(node.stored()) == stream.bodies(2) == bodies(work.drain()) == ["1", "3"]


def test_a_node_that_loses_only_the_database_gives_up_its_work(cluster, postgres):
    [a] = cluster.grow(1)
    with closing(Line(lambda: postgres.port)) as line:
        b = cluster.add(url=cluster.url.replace(f":{postgres.port}/", f":{port_of(line)}/"))
        assert cluster.settle()["b"]["shards"] == 128
        line.cut()
        wait_for(cluster.status, lambda it: list(it) == ["a"] and it["a"]["shards"] == 256)
        problem(b.http.get("/healthz"), 503, "unavailable")
        a.publish("t", 1)
        line.mend()
        cluster.settle()
        assert bodies(b.stored()) == ["1"]
        b.stop()


def test_a_node_that_wakes_up_to_digests_that_another_has_filled_leaves_them_whole(cluster):
    a, b = cluster.grow(2)
    for n in range(16):
        Subscription(a, f"d{n}", topic="t", digest={"every": "8s"}, to=f"topic:digests/{n}")

    def publish_and_wait_until_held(first, until):
        a.publish_lines("t", [{"n": n} for n in range(first, until)])
        for n in range(16):
            wait_for(lambda n=n: a.get(f"/v1/subscriptions/d{n}")["held"] in (until, 0))

    publish_and_wait_until_held(0, 1)
    due = time.monotonic() + 8
    b.pause()
    wait_for(lambda: cluster.status(a), lambda it: it["a"]["shards"] == 256)
    publish_and_wait_until_held(1, 5)
    # So they are due and still open when `b` wakes, and have more than it remembers.
    a.pause()
    time.sleep(max(0, due - time.monotonic()))
    b.process.send_signal(signal.SIGCONT)
    time.sleep(0.5)
    a.process.send_signal(signal.SIGCONT)
    assert b.process.poll() is None
    cluster.settle()
    for n in range(16):

        def digested(n=n):
            digests = a.stored(topic=f"digests/{n}")
            return [one["data"]["n"] for it in digests for one in it["data"]["events"]]

        assert wait_for(digested, lambda it: len(it) >= 5) == [0, 1, 2, 3, 4]


def test_a_writer_that_wakes_up_cannot_write_under_its_old_lease(cluster, postgres):
    a, b = cluster.grow(2)
    early = a.websocket()
    a.pause()
    # It finds this waiting, and takes it before it can know.
    early.socket.send(json.dumps({"op": "publish", "ref": 1, "topic": "t", "data": "late"}))
    wait_for(lambda: list(cluster.status(b)) == ["b"])
    b.publish("t", 1)
    a.process.send_signal(signal.SIGCONT)
    answer = early.answer()
    assert cluster.writer() is b
    stored = [it["data"] for it in a.stored()]
    assert stored == (["1", "late"] if answer["op"] == "published" else ["1"])
    assert postgres.sql("SELECT count(DISTINCT epoch) FROM tidings.log", cluster.url) == "1"
