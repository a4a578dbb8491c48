"""When sign-in is needed, and tokens and passwords."""

import json

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from support.clients import TRANSPORTS
from support.server import OPERATOR, Server, cloud_event, ok, problem, rights, tidings
from support.waiting import ever_longer, from_now, wait_for


def me(client):
    return client.http.get("/v1/me")


def test_beyond_loopback_the_first_start_shows_the_operators_token_once(tmp_path):
    with Server(tmp_path, listen="0.0.0.0:0") as server:
        name, token = server.process.stdout.readline().strip().split("=")
        assert name == "TIDINGS_TOKEN"
        response = server.post("a", {})
        problem(response, 401, "unauthenticated")
        assert response.headers["www-authenticate"].startswith("Bearer")
        assert server.http.get("/healthz").status_code == 200
        server.signed_in(token).publish("a", {})
        server.stop()
        assert token not in "".join(server.log)
        assert "unencrypted" in "".join(server.log)

        # With a token set, loopback is not open either.
        server.listen = "127.0.0.1:0"
        server.start()
        problem(me(server), 401, "unauthenticated")
        assert [it["publisher"] for it in server.signed_in(token).stored()] == ["operator"]
        server.stop()
        assert server.process.stdout.read() == ""
        server.start()


def test_a_lost_operators_token_is_replaced_with_one_from_the_environment(tmp_path):
    with Server(tmp_path, "--sign-in") as server:
        lost = server.process.stdout.readline().strip().split("=")[1]
        server.token = OPERATOR
        server.restart()
        problem(me(server.signed_in(lost)), 401, "unauthenticated")
        problem(server.http.delete("/v1/tokens/operator"), 409, "conflict")
        new = ok(server.http.post("/v1/tokens/operator/rotate"))["token"]
        server.token = None
        server.restart()
        assert ok(me(server.signed_in(new)))["name"] == "operator"
        problem(me(server.signed_in(lost)), 401, "unauthenticated")


def test_without_sign_in_all_are_the_operator_and_a_token_can_still_be_tried(server):
    assert (ok(me(server))["name"], ok(me(server))["signed_in"]) == ("operator", False)
    alice = server.tenant("alice", publish="a")
    problem(alice.post("b", {}), 403, "forbidden")
    server.signed_in("meant-for-a-proxy").publish("b", {})
    assert "publisher" not in server.stored()[0]
    server.delete("/v1/tokens/alice")
    problem(me(alice), 401, "unauthenticated")


def test_anonymous_access_is_a_role(operator):
    nobody = operator.signed_in()
    operator.put("/v1/roles/anonymous", **rights(subscribe="news/**"))
    stream = nobody.stream()
    for topic in ("secrets", "news/today"):
        operator.publish(topic, {})
    assert stream.next()["topic"] == "news/today"
    problem(nobody.post("news/fake", {}), 401, "unauthenticated")
    operator.delete("/v1/roles/anonymous")
    assert stream.rest() == []
    problem(me(nobody), 401, "unauthenticated")


def test_the_publisher_is_stamped_and_cannot_be_supplied(operator, ending):
    alice = operator.tenant("alice", publish="**", claims={"tenant": "acme"})
    bob = operator.tenant("bob", publish="**")
    wanted = "@publisher = 'alice' AND @publishertenant = 'acme'"
    live = [operator.subscribe(transport, where=wanted) for transport in TRANSPORTS]
    forged = {"publisher": "alice", "publishertenant": "acme"}
    bob.publish("a", {}, headers=forged)
    bob.publish("a", {}, headers={f"ce-{name}": value for name, value in forged.items()})
    bob.publish("a", cloud_event("1", **forged), "application/cloudevents+json")
    bob.websocket().ask("publish", topic="a", data={}, attributes=forged)
    bob.set_state("b", {}, headers=forged)
    alice.publish("a", {"real": True}, delay="1ms")
    for event in (subscriber.next() for subscriber in live):
        assert (event["publisher"], event["data"]) == ("alice", {"real": True})

    operator.restart(ending)
    stamps = [(it["publisher"], it.get("publishertenant")) for it in operator.stored()]
    assert stamps == [("bob", None)] * 5 + [("alice", "acme")]
    assert len(operator.stored(where=wanted)) == 1
    assert operator.stored(start="state")[0]["publisher"] == "bob"


def test_revoking_ends_open_connections_and_outlives_a_crash(operator):
    alice = operator.tenant("alice", subscribe="**")
    stream, socket = alice.stream(), alice.subscribe("websocket")
    operator.delete("/v1/tokens/alice")
    operator.publish("a", {})
    assert stream.rest() == []
    with pytest.raises(ConnectionClosedError) as closed:
        socket.next()
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (
        1008,
        "the token has been revoked",
    )
    operator.restart("kill")
    with pytest.raises(InvalidStatus, match="401"):
        operator.signed_in(alice.token).websocket()


def test_expiry_ends_open_connections(operator):
    for number, life in enumerate(ever_longer()):
        alice = operator.tenant(f"alice{number}", subscribe="**", expires=life)
        with alice.http.stream("GET", "/v1/events") as response:
            if response.status_code == 200:
                assert response.read() == b""
                break
    assert "expired" in problem(me(alice), 401, "unauthenticated")["detail"]
    assert operator.get(f"/v1/tokens/alice{number}")["expired"]
    operator.put(f"/v1/tokens/alice{number}", expires=from_now(days=1))
    assert ok(me(alice))["expires"] > from_now(hours=23)


def test_rotation_keeps_the_old_secret_only_for_its_grace(operator):
    first = operator.tenant("alice", publish="a")

    def rotate(**fields):
        made = ok(operator.http.post("/v1/tokens/alice/rotate", json=fields))
        return operator.signed_in(made["token"])

    second = rotate(grace="1h")
    assert [me(it).status_code for it in (first, second)] == [200, 200]
    third = rotate(grace="50ms")
    wait_for(lambda: me(second).status_code == 401)
    fourth = rotate()
    assert [me(it).status_code for it in (first, third, fourth)] == [401, 401, 200]
    problem(operator.http.post("/v1/tokens", json={"name": "alice"}), 409, "conflict")


def test_a_password_signs_in_until_it_is_changed(operator):
    alice = operator.tenant("alice", password="correct: horsë")

    def name(*auth):
        return operator.signed_in(auth=auth).http.get("/v1/me").json().get("name")

    assert [name("alice", "correct: horsë"), name("anyone", alice.token)] == ["alice", "alice"]
    assert [name("alice", "correct"), name("bob", "correct: horsë")] == [None, None]
    operator.put("/v1/tokens/alice", description="keeps its password")
    assert name("alice", "correct: horsë") == "alice"
    operator.put("/v1/tokens/alice", password="battery staple")
    assert [name("alice", "correct: horsë"), name("alice", "battery staple")] == [None, "alice"]
    operator.put("/v1/tokens/alice", password="")
    assert name("alice", "battery staple") is None


def test_no_secret_is_logged_listed_audited_or_stored(tmp_path):
    password, hook_secret, wrong = "a-long-password", "a-hooks-secret", "tid_a-wrong-token"
    with Server(tmp_path, "--log-level", "debug", token=OPERATOR) as operator:
        alice = operator.tenant("alice", password=password, publish="a")
        operator.put("/v1/hooks/in", topic="a", verify="token", secret=hook_secret)
        nobody = operator.signed_in()
        nobody.publish("a", {}, access_token=alice.token)
        answers = [
            nobody.http.post("/v1/hooks/in", params={"access_token": hook_secret}, json={}),
            nobody.http.post("/v1/hooks/in", params={"access_token": wrong}, json={}),
            nobody.http.get("/v1/nowhere", params={"access_token": alice.token, "odd": 1}),
            nobody.http.get("/v1/me", auth=("alice", password)),
            nobody.http.get("/v1/me", auth=(password, wrong)),
            nobody.http.get("/v1/me", headers={"authorization": wrong}),
            me(operator.signed_in(wrong)),
            operator.http.put("/v1/tokens/alice", json={"password": [password]}),
            operator.http.put("/v1/hooks/in", json={"secret": hook_secret, "verify": 1}),
            *map(operator.http.get, ["/v1/tokens", "/v1/tokens/alice", "/v1/hooks", "/metrics"]),
        ]
        events = operator.stored(topic="$tidings/**") + operator.stored()
        assert len(events) >= 6
        told = json.dumps(events) + "".join(answer.text for answer in answers)
    told += "".join(operator.log)
    stored = b"".join(path.read_bytes() for path in operator.data.rglob("*") if path.is_file())
    for secret in (OPERATOR, alice.token, password, wrong):
        assert secret not in told
        assert secret.encode() not in stored
    assert (hook_secret not in told, "argon2" not in told, b"$argon2id$" in stored) == (True,) * 3


def test_the_audit_topics_tell_who_changed_what_and_who_was_refused(operator):
    boss = operator.tenant("boss", administer="**")
    boss.put("/v1/roles/reader", **rights(subscribe="a"))
    alice = boss.tenant("alice", roles=["reader"])
    boss.put("/v1/channels/a", retention="1d")
    alice.post("a", {})
    me(operator.signed_in("tid_wrong"))
    problem(alice.http.get("/v1/events?topic=$tidings/audit"), 403, "forbidden")
    boss.delete("/v1/tokens/alice")
    operator.restart("kill")

    def told(topic, field):
        events = operator.stored(topic=f"$tidings/{topic}")
        assert {it["data"]["address"] for it in events} == {"127.0.0.1"}
        kinds = [it["type"].removeprefix("tidings.audit.") for it in events]
        return [
            (kind, it["data"]["by"], it["data"][field])
            for kind, it in zip(kinds, events, strict=True)
        ]

    assert told("audit", "name") == [
        ("token.created", "operator", "boss"),
        ("role.put", "boss", "reader"),
        ("token.created", "boss", "alice"),
        ("channel.put", "boss", "a"),
        ("token.revoked", "boss", "alice"),
    ]
    assert told("audit/refusals", "code") == [
        ("refused", "alice", "forbidden"),
        ("refused", None, "unauthenticated"),
        ("refused", "alice", "forbidden"),
    ]


def test_the_commands_manage_tokens_roles_and_hooks(operator, tmp_path):
    def run(*arguments, token=OPERATOR, status=0):
        done = tidings(*arguments, TIDINGS_SERVER=operator.url, TIDINGS_TOKEN=token)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    own = "orders/** where tenant = $claims.tenant"
    run("roles", "add", "shop", "--publish", own, "--subscribe", own, "--hide", "card")
    (tmp_path / "password").write_bytes("a long password\r\n".encode("utf-16"))
    flags = [
        "--claim",
        "tenant=acme",
        "--quota",
        "rate=7",
        "--password-file",
        tmp_path / "password",
    ]
    token = run("tokens", "add", "acme", "--role", "shop", *flags).strip()
    assert operator.signed_in(auth=("acme", "a long password")).get("/v1/me")["quotas"]["rate"] == 7
    assert json.loads(run("whoami", "--json", token=token))["name"] == "acme"
    run("pub", "orders/new", '{"tenant":"acme","card":1}', token=token)
    assert "only events where" in run("pub", "orders/new", "{}", token=token, status=2)
    seen = run("sub", "**", "--from", "earliest", "--count", "1", "--body", token=token)
    assert seen == '{"tenant":"acme"}\n'
    run("subscriptions", "add", "mine", token=token)
    assert run("subscriptions", "list", "--owner", "*").splitlines()[1].split()[:2] == [
        "acme",
        "mine",
    ]
    run("subscriptions", "remove", "mine", "--owner", "acme")

    secret = run("hooks", "add", "in", "--topic", "a", "--verify", "token").strip()
    ok(operator.signed_in(secret).http.post("/v1/hooks/in", json={}))
    for listed, name in [("tokens", "acme"), ("roles", "shop"), ("hooks", "in")]:
        assert run(listed, "list").splitlines()[1].split()[0] == name
        assert json.loads(run(listed, "list", "--json")) == json.loads(
            run(listed, "show", name, "--json")
        )
    new = run("tokens", "rotate", "acme").strip()
    assert "TIDINGS_TOKEN" in run("whoami", token=token, status=2)
    run("tokens", "change", "acme", "--publish", "other")
    run("pub", "other", "{}", token=new)
    for listed, name in [("tokens", "acme"), ("roles", "shop"), ("hooks", "in")]:
        run(listed, "remove", name)
        assert run(listed, "list", "--json") == ""


def test_apply_makes_roles_and_a_tenant_can_apply_its_own_subscriptions(operator, tmp_path):
    def apply(text, *flags, client=operator):
        (tmp_path / "file.toml").write_text(text)
        server = ["--server", client.url, "--token", client.token]
        done = tidings("apply", tmp_path / "file.toml", *flags, *server)
        return done.stdout or done.stderr

    role = '[roles.shop]\npublish = "a"\nsubscribe = [{topic = "a", hide = ["b"]}]\nquotas.rate = 5'
    assert apply(role).startswith("+ role shop")
    assert "Nothing to change" in apply(role)
    assert "line 2: `publish`, grant 1" in apply('[roles.shop]\npublish = ["a//b"]')
    alice = operator.tenant("alice", roles=["shop"])
    assert apply('[subscriptions.mine]\ntopic = "a"', "--prune", client=alice).startswith("+ sub")
    assert apply("", "--prune") == "- role shop\n"
