"""What each format has stored opens whole: as a folder, as a backup, and in PostgreSQL.

With TIDINGS_RECORD=1, a format that has no fixture in `stored/` gets one."""

import json
import lzma
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support.cluster import Cluster
from support.mqtt import Mqtt
from support.people import people
from support.plugins import IDLE, register
from support.postgres import program
from support.server import OPERATOR, PROTOCOLS, ROOT, STANDARDS, Server, ok, tidings
from support.subscriptions import Subscription, receipts
from support.waiting import wait_for

STORED = Path(__file__).parent / "stored"
SOURCE = (ROOT / "crates/store/src/embedded/format/mod.rs").read_text()
FORMAT = re.search(r"const FORMAT: u32 = (\d+)", SOURCE)[1]
FLAGS, EVER = [*PROTOCOLS, *STANDARDS], "36500d"
# Nothing is ever sent there: its subscription is paused.
NOWHERE = "http://127.0.0.1:9/"
# A cluster's node writes this to a partition.
LARGE = {"pad": "x" * 40_000}
LISTS = [
    "subscriptions",
    "channels",
    "tokens",
    "roles",
    "hooks",
    "advertisements",
    "scheduled",
    "plugins",
]
PAGES = [
    f"/v1/{it}"
    for it in [*LISTS, "state/door?history=9", "people/bob/inbox", "people/ana/contacts"]
]
# These tell of the running server, or of the kind of store. A restore has new positions.
PASSING = {"in_flight", "consumers", "bytes", "pattern", "receipt", "position", "calls", "failures"}


def view(server):
    def lasting(value):
        if isinstance(value, dict):
            return {key: lasting(it) for key, it in value.items() if key not in PASSING}
        return [lasting(it) for it in value] if isinstance(value, list) else value

    return lasting({"events": server.stored(topic="t/**"), **{it: server.get(it) for it in PAGES}})


def covers(now, then):
    """A later version may say more."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: covers(now.get(key), it) for key, it in then.items()}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return [covers(*pair) for pair in zip(now, then, strict=True)]
    return now


def fill(server):
    """Gives what a client would have kept."""
    server.put("/v1/channels/**", retention=EVER)
    server.put("/v1/channels/fast", template="volatile")
    server.put("/v1/roles/reader", subscribe=[{"topic": "t/**", "hide": ["pin"]}])
    token = server.tenant("ana", roles=["reader"]).token
    server.put("/v1/hooks/in", topic="t/hook", verify="token", secret="hush")
    server.put("/v1/advertisements/orders", topic="orders", schema={"type": "object"})
    register(server, "idle", IDLE)
    work = Subscription(server, topic="t/**")
    pattern = f"(n = 1) THEN (n = 9) WITHIN {EVER}"
    Subscription(server, "pair", topic="t/a", where=pattern, to="topic:pairs")
    digest = Subscription(server, "digest", topic="t/a", digest={"every": EVER, "max": 3})
    Subscription(server, "hook", topic="t/**", to=NOWHERE).do("pause")
    device = Mqtt(server, "device", version=3, fresh=False).subscribe("t/a", qos=1)
    device.close()
    server.publish_lines("t/a", [{"n": 1, "pin": 7}, {"n": 2}], {"idempotency-key": "once"})
    server.publish("t/b", "<a>ü</a>", "application/xml", {"ce-subject": "s"}, priority="high")
    server.publish("t/b", bytes(range(256)), "image/png")
    server.publish("later", {}, at="2120-01-01T00:00:00Z")
    for state in ["shut", "open"]:
        server.set_state("door", state)
    first, *rest = work.take(4)
    work.ack([first])
    digest.wait_for(held=2)
    ana, bob = people(server, "ana bob")
    ana.watch(bob)
    ana.send("bob", "hello")
    return {"token": token, "receipts": receipts(rest)}


def record(folder, postgres, to):
    with Server(folder, *FLAGS, token=OPERATOR) as server:
        kept = fill(server) | {"view": view(server)}
        backup = server.http.get("/v1/backup").content
        # Its last changes are then only in the log.
        server.kill()
        shutil.copytree(server.data, folder / "crashed")
        server.start()
    to.mkdir(parents=True)
    (to / "backup.xz").write_bytes(lzma.compress(backup))
    with tarfile.open(to / "folder.tar.xz", "w:xz") as archive:
        archive.add(folder / "crashed", "data")
    url = postgres.database()
    assert tidings("migrate", "--from", server.data, "--to", url).returncode == 0
    with Cluster(folder, url, *FLAGS, token=OPERATOR) as cluster:
        [node] = cluster.grow(1)
        node.publish("large", LARGE)
        assert cluster.status()["a"]["written_bytes"] > 0
        kept["postgres"] = view(node)
    (to / "expected.json").write_text(json.dumps(kept, indent=1) + "\n")
    dump = subprocess.check_output([program("pg_dump"), "--no-owner", "--no-privileges", url])
    plain = re.sub(rb"(?m)^(--|\\(un)?restrict).*\n", b"", dump)
    (to / "postgres.sql.xz").write_bytes(lzma.compress(plain))


def test_the_present_format_has_a_fixture(tmp_path, postgres):
    if os.environ.get("TIDINGS_RECORD") and not (STORED / FORMAT).exists():
        record(tmp_path, postgres, STORED / FORMAT)
    assert (STORED / FORMAT).exists(), "run this with TIDINGS_RECORD=1"


def check(server, fixture, kind):
    kept = json.loads((fixture / "expected.json").read_text())
    expected = kept.get(kind, kept["view"])
    assert covers(view(server), expected) == expected
    assert server.signed_in(kept["token"]).stored(topic="t/a")[0]["data"] == {"n": 1}
    if kind == "backup":
        kept["receipts"] = receipts(ok(server.http.post("/v1/subscriptions/work/pull"))["events"])
    settled = server.http.post("/v1/subscriptions/work/ack", json={"receipts": kept["receipts"]})
    assert ok(settled) == {"acknowledged": 3}
    device = Mqtt(server, "device", version=3, fresh=False)
    assert (device.is_resumed, [json.loads(it)["n"] for it in device.texts(2)]) == (True, [1, 2])
    server.publish("t/a", {"n": 9})
    [pair] = wait_for(lambda: server.stored(topic="pairs"))
    [digest] = ok(server.http.post("/v1/subscriptions/digest/pull", json={"wait": "30s"}))["events"]
    numbers = [[it["data"]["n"] for it in whole["data"]["events"]] for whole in (pair, digest)]
    assert numbers == [[1, 9], [1, 2, 9]]


@pytest.mark.parametrize("kind", ["folder", "backup", "postgres"])
@pytest.mark.parametrize("fixture", sorted(STORED.glob("*")), ids=lambda it: it.name)
def test_it_opens_whole(request, tmp_path, fixture, kind):
    if kind == "postgres":
        url = request.getfixturevalue("postgres").database()
        dump = lzma.decompress((fixture / "postgres.sql.xz").read_bytes())
        subprocess.run([program("psql"), "-qv", "ON_ERROR_STOP=1", url], input=dump, check=True)
        with Cluster(tmp_path, url, *FLAGS, token=OPERATOR) as cluster:
            [node] = cluster.grow(1)
            assert [it["data"] for it in node.stored(topic="large")] == [LARGE]
            return check(node, fixture, kind)
    if kind == "folder":
        with tarfile.open(fixture / "folder.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
    else:
        (tmp_path / "backup").write_bytes(lzma.decompress((fixture / "backup.xz").read_bytes()))
        assert tidings("restore", tmp_path / "backup", "--data", tmp_path / "data").returncode == 0
    with Server(tmp_path, *FLAGS, token=OPERATOR) as server:
        check(server, fixture, kind)
