"""Starting nodes, draining them, and moving a store."""

import glob
import json
import socket
import subprocess
from datetime import datetime, timedelta

import pytest

from support.cluster import Cluster
from support.identity import Authority
from support.postgres import Postgres, free_port
from support.server import Server, config, ok, problem, tidings
from support.subscriptions import Subscription, receipts
from support.waiting import now


def refusal(*flags):
    done = tidings("serve", "--listen", "127.0.0.1:0", *flags)
    assert done.returncode == 2
    assert "hush" not in done.stderr
    return done.stderr


def test_a_node_that_cannot_start_says_why(cluster, tmp_path):
    cluster.grow(1)
    for flags, cause in [
        (["mysql://hush"], "postgres://USER"),
        ([f"postgres://me:hush@127.0.0.1:{free_port()}/x"], "refused"),
        ([cluster.url.replace("hush-hush", "hush")], "password authentication failed"),
        ([cluster.url, "--data", tmp_path], "not both"),
        ([cluster.url, "--database", cluster.url], "NAME=URL"),
        ([cluster.url, "--database", f"same={cluster.url}"], "use another"),
        ([cluster.url, "--name", "other"], "give all nodes the same"),
        ([cluster.url, "--sign-in"], "--sign-in"),
        ([cluster.url, "--node", "a"], "give each its own --node"),
        ([cluster.url, "--parent", "http://127.0.0.1:1"], "can't be an edge"),
    ]:
        assert cause in refusal("--store", *flags)
    assert "go with --store" in refusal("--node", "a", "--data", tmp_path)
    assert list(cluster.settle()) == ["a"]


def test_a_host_that_has_frozen_is_passed_over(cluster):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        url = cluster.url.replace("@", f"@127.0.0.1:{frozen.getsockname()[1]},")
        cluster.add(url=f"{url}?connect_timeout=1").publish("t", 1)


def test_the_database_is_reached_over_verified_tls(tmp_path):
    authority, stranger = Authority(tmp_path), Authority(tmp_path, "stranger")
    with Postgres(authority.issue("database")) as database:
        url = f"{database.url}?sslmode=verify-full&sslrootcert="
        assert "certificate" in refusal("--store", f"{url}{stranger.path}")
        flags = config(tmp_path, 'node = "unused"\ncluster_listen = "127.0.0.1:0"')
        with Cluster(tmp_path, f"{url}{authority.path}", *flags) as cluster:
            cluster.add().publish("t", 1)
            secure = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
            assert database.sql(f"{secure} WHERE application_name = 'tidings'") == "t"


def test_a_database_may_have_the_certificates_that_openssl_makes_by_default(tmp_path):
    for command in [
        "req -x509 -nodes -subj /CN=own -addext subjectAltName=IP:127.0.0.1"
        " -keyout own.key -out own.pem",
        "req -new -nodes -subj /CN=plain -keyout plain.key -out plain.csr",
        "x509 -req -in plain.csr -CA own.pem -CAkey own.key -set_serial 1 -out plain.pem",
    ]:
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True)
    verified = "?sslmode=verify-full&sslrootcert="
    stranger = Authority(tmp_path, "stranger")
    for stem, options in ("plain", "?sslmode=require"), ("own", f"{verified}{tmp_path}/own.pem"):
        with Postgres((tmp_path / f"{stem}.pem", tmp_path / f"{stem}.key")) as database:
            assert "certificate" in refusal("--store", f"{database.url}{verified}{stranger.path}")
            misnamed = f"{database.url.replace('127.0.0.1', 'other')}{verified}{tmp_path}/own.pem"
            assert "certificate" in refusal("--store", f"{misnamed}&hostaddr=127.0.0.1")
            with Cluster(tmp_path, database.url + options) as cluster:
                cluster.add().publish("t", 1)


def test_the_operators_token_is_made_once_for_all(tmp_path, postgres):
    with Cluster(tmp_path, postgres.database(), "--sign-in") as cluster:
        a, b = cluster.add(), cluster.add()
        token = a.process.stdout.readline().strip().removeprefix("TIDINGS_TOKEN=")
        assert len(b.signed_in(token).get("/v1/cluster")["nodes"]) == 2
        a.stop()
        b.signed_in(token).publish("t", 1)
        b.stop()
        assert b.process.stdout.read() == ""


def test_each_node_is_drained_and_restarted_while_no_publish_is_refused(cluster):
    nodes = dict(zip("abc", cluster.grow(3), strict=True))
    for n in range(6):
        Subscription(nodes["a"], f"copy{n}", topic="t", to=f"topic:copies/{n}")
    for number, (name, node) in enumerate(nodes.items()):
        other = cluster.others(node)[0]
        stream = node.stream(topic="t")
        drained = tidings("cluster", "drain", name, "--server", other.url)
        assert drained.returncode == 0, drained.stderr
        listed = tidings("cluster", "--json", "--server", node.url).stdout.splitlines()
        [own] = [it for it in map(json.loads, listed) if it["name"] == name]
        assert (own["draining"], own["writer"], own["shards"]) == (True, False, 0)
        problem(node.http.get("/healthz"), 503, "unavailable")
        node.publish("t", number)
        assert stream.bodies(1) == [str(number)]
        node.restart()
        other.publish("u", number)
        assert not cluster.settle()[name]["draining"]
    for n in range(6):
        assert nodes["a"].stream(topic=f"copies/{n}", start="earliest").bodies(3) == list("012")
    assert len(nodes["b"].stored(topic="copies/*")) == 18


def test_the_last_node_at_work_is_not_drained(cluster, server):
    a, b = cluster.grow(2)
    ok(a.http.post("/v1/cluster/b/drain"))
    problem(b.http.post("/v1/cluster/a/drain"), 409, "conflict")
    problem(b.http.post("/v1/cluster/z/drain"), 404, "not_found")
    assert tidings("cluster", "resume", "b", "--server", a.url).returncode == 0
    assert cluster.settle()["b"]["shards"] == 128
    assert b.get("/healthz") == {"status": "ok"}
    assert "--store" in tidings("cluster", "--server", server.url).stderr


@pytest.mark.parametrize("skew", ["+2h", "-2h"])
def test_a_clock_that_is_wrong_breaks_no_lease(cluster, skew):
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    settings = [f"LD_PRELOAD={library}", f"FAKETIME={skew}", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    a, b = cluster.add(), cluster.add(wrapper=["env", *settings])
    cluster.settle()
    epoch, stream = b.get("/v1/cluster")["epoch"], b.stream(topic="t")
    # That is longer than a lease lasts.
    b.publish("t", 1, delay="3s")
    [event] = stream.take(1)
    assert abs(datetime.fromisoformat(event["time"]) - now()) < timedelta(minutes=5)
    assert b.get("/v1/cluster")["epoch"] == epoch
    a.kill()
    assert cluster.writer() is b
    b.publish("t", 2)
    assert stream.bodies(1) == ["2"]


def test_a_folder_moves_into_a_cluster_and_back_with_its_positions(tmp_path, postgres):
    def migrate(source, target):
        done = tidings("migrate", "--from", source, "--to", target)
        return done.returncode, done.stderr

    url, back = postgres.database(), tmp_path / "back"
    with Server(tmp_path) as first:
        works = [Subscription(first, f"work{n}", topic="t") for n in range(4)]
        Subscription(first, "pair", where="(n = 1) THEN (n = 5) WITHIN 1h", to="topic:pairs")
        first.publish_lines("t", [{"n": 1}, {"n": 2}], {"idempotency-key": "once"})
        first.set_state("door", "open")
        flights, log = [it.pull(max=1) for it in works], first.stored()
        assert migrate(first.data, url)[0] == 2
    assert migrate(first.data, url)[0] == 0
    assert "has a Tidings store already" in migrate(first.data, url)[1]

    with Cluster(tmp_path, url) as cluster:
        a, b = cluster.grow(2)
        assert (b.stored(), b.get("/v1/state/door")) == (log, "open")
        assert b.publish("t", 0, None, {"idempotency-key": "once"})["duplicate"]
        for work, events in zip(works, flights, strict=True):
            done = b.http.post(f"{work.path}/ack", json={"receipts": receipts(events)})
            assert ok(done) == {"acknowledged": 1}
        a.publish("t", {"n": 3})
        log = a.stored()
        assert "stop all its nodes" in migrate(url, back / "data")[1]
        for node in (b, a):
            node.kill()
    assert migrate(url, back / "data")[0] == 0
    assert tidings("check", "--data", back / "data").returncode == 0

    with Server(back) as last:
        assert last.stored() == log
        pairs = last.stream(topic="pairs")
        last.publish("t", {"n": 5})
        for work in works:
            work.server = last
            assert [it["data"]["n"] for it in work.drain()] == [2, 3, 5]
        assert len(pairs.take(1)) == 1


def test_a_clusters_backup_is_restored_as_a_folder(cluster, tmp_path):
    a, b = cluster.grow(2)
    Subscription(a, topic="t")
    b.publish("t", 1)
    assert tidings("backup", tmp_path / "archive", "--server", b.url).returncode == 0
    assert tidings("restore", tmp_path / "archive", "--data", tmp_path / "data").returncode == 0
    with Server(tmp_path) as restored:
        assert [it["id"] for it in restored.stored()] == [it["id"] for it in a.stored()]
        assert restored.get("/v1/subscriptions/work")["pending"] == 1
