"""What grants let a tenant publish and see. The broker's own tests try every way at random."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from websockets.exceptions import ConnectionClosedError

from support import compact
from support.clients import TRANSPORTS, bodies, gap
from support.server import cloud_event, ok, problem, rights, tidings
from support.subscriptions import Subscription
from support.waiting import ever_longer, now, wait_for

OWN = {"topic": "orders/**", "where": "tenant = $claims.tenant"}


@pytest.fixture
def shops(operator):
    operator.put("/v1/roles/shop", **rights(publish=[OWN, "out/**"], subscribe=OWN))
    return [operator.tenant(it, roles=["shop"], claims={"tenant": it}) for it in ("acme", "zed")]


def forbidden(response, words=""):
    assert words in problem(response, 403, "forbidden")["detail"]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_subscriber_gets_only_its_own_events_without_their_hidden_fields(operator, transport):
    grant = OWN | {"hide": ["card.number", "@subject", "@publisher"]}
    acme = operator.tenant("acme", subscribe=grant, claims={"tenant": "acme"})
    narrow, whole = acme.subscribe(transport), operator.subscribe(transport)
    card = {"number": 4242, "kind": "visa"}
    orders = [{"tenant": name, "card": card} for name in ("zed", "acme", "acme' OR 1=1", "acme")]
    operator.publish("other", {"tenant": "acme"})
    operator.publish_lines("orders/new", orders, headers={"ce-subject": "private"})
    got, all = narrow.take(2), whole.take(5)
    assert bodies(all[1:]) == orders
    for event, original in zip(got, all[2::2], strict=True):
        del original["subject"], original["publisher"], original["data"]["card"]["number"]
        assert event == original | {"redacted": True}


def test_a_hidden_field_cannot_be_filtered_on(operator):
    alice = operator.tenant("alice", subscribe={"topic": "a", "hide": ["items.cost", "@subject"]})
    for where in [
        "items.cost > 5",
        "items[0].cost > 5",
        "ANY items (cost > 5)",
        "`items.cost` > 5",
        "EXISTS items.cost.currency",
        "@body CONTAINS '5'",
        "@subject = 'x'",
        "CHANGED items",
        "(n > 0) FOR 1m BY @subject",
        "(SUM(items.cost) > 5) OVER 1m",
        "STATE('a').items.cost > 5",
    ]:
        forbidden(alice.http.get("/v1/events", params={"where": where}), "on `a` that hides")
    forbidden(alice.http.get("/v1/events", params={"where": "items = 1"}), "hides items.cost")
    forbidden(alice.http.put("/v1/subscriptions/x", json={"key": "@subject"}), "hides")
    operator.publish("a", {"items": [{"cost": 9, "price": 10}]})
    assert bodies(alice.stored(where="ANY items (price > 5)")) == [{"items": [{"price": 10}]}]


def test_fields_are_hidden_in_xml_and_forms_and_any_other_body_is_withheld(operator):
    alice = operator.tenant("alice", subscribe={"topic": "a", "hide": ["pin", "card.pin"]})
    operator.publish("a", "<card><pin>1234</pin><kind>visa</kind></card>")
    operator.publish(
        "a", "<card><pin>1234</pin>é</card>".encode("utf-16"), "text/xml; charset=utf-16"
    )
    form = "pin=1234&card.pin=1234&card%5Bpin%5D=1234&kind=visa"
    operator.publish("a", form, "application/x-www-form-urlencoded")
    operator.publish("a", '{"pin": 1234')
    operator.publish("a", b"\x001234")
    assert [it.get("data", it.get("data_base64")) for it in alice.stored()] == [
        "<card><kind>visa</kind></card>",
        "<card>é</card>",
        "kind=visa",
        None,
        None,
    ]


def test_a_publisher_cannot_speak_for_another_tenant(operator, shops):
    acme, zed = shops
    for body in [
        {"tenant": "zed"},
        {},
        {"tenant": ["acme", "zed"]},
        "tenant",
        [{"tenant": "acme"}],
    ]:
        forbidden(acme.post("orders/new", body), "tenant = 'acme'")
    for twice in ('{"tenant":"acme","tenant":"zed"}', '{"tenant":"zed","tenant":"acme"}'):
        forbidden(acme.post("orders/new", twice), "given once")
    forbidden(acme.post("invoices", {"tenant": "acme"}), "no `publish` grant on `invoices`")
    lines = '{"tenant":"acme"}\n{"tenant":"zed"}\n'
    forbidden(acme.post("orders/new", lines, "application/x-ndjson"), "event 2")
    socket = acme.websocket(compact_framing=True)
    for number, name in enumerate([b"acme", b"zed", b"acme"]):
        record = compact.record("orders/new", b'{"tenant":"%s"}' % name)
        socket.socket.send(compact.publish([record], ref=number))
    assert [socket.answer()["op"] for _ in range(3)] == ["published", "error", "published"]
    assert bodies(operator.stored()) == [{"tenant": "acme"}] * 2

    zed.set_state("orders/latest", {"tenant": "zed"})
    for method in ("PUT", "PATCH", "DELETE"):
        forbidden(acme.http.request(method, "/v1/state/orders/latest", json={"tenant": "acme"}))
    forbidden(zed.http.patch("/v1/state/orders/latest", json={"tenant": "acme"}))
    problem(acme.http.get("/v1/state/orders/latest"), 404, "not_found")


def test_a_claim_that_is_missing_or_no_plain_level_grants_nothing(operator):
    operator.put("/v1/roles/user", **rights(publish="users/$claims.team/**"))
    for number, team in enumerate([None, "*", "**", "red/x", "", ["red"], "red"]):
        user = operator.tenant(f"u{number}", roles=["user"], claims={"team": team})
        assert user.post("users/red/x", {}).status_code == (200 if team == "red" else 403)
        assert user.get("/v1/me").get("missing_claims") == (None if team == "red" else ["team"])
    forbidden(operator.tenant("none", roles=["user"]).post("users/red/x", {}), "the claim `team`")
    flags = ["--server", operator.url, "--token", operator.token]
    assert "the claim `team`" in tidings("tokens", "add", "v", "--role", "user", *flags).stderr
    changed = tidings("tokens", "change", "v", "--claim", "team=red", *flags)
    assert 'no longer has roles ["user"]' in changed.stderr
    for grant, cause in [
        ("users/x$claims.a", "whole level"),
        ({"topic": "a", "where": "b LIKE $claims.c"}, "can't follow LIKE"),
        ({"topic": "a", "where": "b = $tenant"}, "$claims."),
        ({"topic": "a", "where": "STATE('b').c = 1"}, "STATE()"),
        ({"topic": "a", "hide": ["@id"]}, "can't be hidden"),
        ({"where": "a = 1"}, "topic"),
        ({"topic": "a", "filter": "b = 1"}, "filter"),
    ]:
        response = operator.http.put("/v1/roles/bad", json=rights(subscribe=grant))
        assert cause in problem(response, 400, "invalid_request")["detail"]


def test_tenants_share_no_names_keys_or_notices(operator, shops):
    notices = shops[0].stream(topic="$tidings/**")
    answers = []
    for shop, name in zip(reversed(shops), ("zed", "acme"), strict=True):
        Subscription(shop, "work")
        event = cloud_event("1", data={"tenant": name})
        answers += [
            shop.publish("orders/new", {"tenant": name}, headers={"idempotency-key": "k"}),
            shop.publish("orders/new", event, "application/cloudevents+json"),
            shop.publish("orders/new", {"tenant": name}, headers={"ce-id": "x"}, delay="1d"),
        ]
    assert not any("duplicate" in answer for answer in answers)
    assert notices.next()["data"] == {"subscription": "work", "owner": "acme"}
    assert "duplicate" in shops[0].publish("orders/new", event, "application/cloudevents+json")
    for shop, name in zip(shops, ("acme", "zed"), strict=True):
        [listed] = shop.get("/v1/subscriptions")["subscriptions"]
        assert (listed["owner"], listed["pending"]) == (name, 2)
        assert len(shop.get("/v1/scheduled")["scheduled"]) == 1
    receipt = Subscription(shops[1], "work").take(1)
    problem(
        Subscription(shops[0], "work").post("ack", receipts=[receipt[0]["receipt"]]),
        400,
        "invalid_receipt",
    )
    problem(
        shops[0].http.get("/v1/subscriptions/work/why", params={"id": answers[0]["id"]}),
        404,
        "not_found",
    )

    problem(operator.http.get("/v1/subscriptions/work"), 404, "not_found")
    pages = operator.pages("/v1/subscriptions", "subscriptions", owner="*", limit=1)
    assert [[it["owner"] for it in page] for page in pages] == [["acme"], ["zed"]]
    verdict = operator.get("/v1/subscriptions/work/why", id=answers[0]["id"], owner="acme")
    assert verdict["fate"] == "withheld"


def test_feedback_is_the_publishers_alone(operator, shops):
    acme, zed = shops
    work = Subscription(operator, "private-name", topic="orders/**")
    key = {"idempotency-key": "k"}
    asked = acme.publish(
        "orders/new", {"tenant": "acme"}, headers=key, feedback="true", report="true"
    )
    other = zed.publish("orders/new", {"tenant": "zed"}, headers=key, feedback="true")
    assert other["feedback"] != asked["feedback"]
    forbidden(zed.http.get("/v1/events", params={"topic": asked["feedback"]}))
    event = work.take(1)[0]
    outsider = operator.tenant("outsider", subscribe="elsewhere")
    forbidden(outsider.http.post(f"/v1/feedback/{event['receipt']}", json={}))
    ok(operator.http.post(f"/v1/feedback/{event['receipt']}", json={"ok": 1}))
    work.ack([event])
    answer, report = acme.stream(topic=asked["feedback"], start="earliest").take(2)
    assert (answer["publisher"], answer["data"]) == ("operator", {"ok": 1})
    assert report["data"] == {"id": asked["id"], "outcome": "acknowledged"}


def test_narrowing_withholds_what_is_pending_and_says_so(operator):
    alice = operator.tenant("alice", subscribe="a/**")
    work, socket = Subscription(alice), alice.subscribe("websocket", topic="a/quiet")
    ids = [operator.publish(f"a/{level}", {"n": 1, "pin": 2})["id"] for level in "xyx"]
    operator.put("/v1/tokens/alice", **rights(subscribe={"topic": "a/x", "hide": ["pin"]}))
    with pytest.raises(ConnectionClosedError, match="1012"):
        socket.next()
    operator.publish("a/y", {})
    events = work.drain()
    assert bodies(it for it in events if it["topic"] == "a/x") == [{"n": 1}] * 2
    assert [gap(it) for it in events if it["topic"] != "a/x"] == [("forbidden", 1)]
    assert (work.why(ids[1])["fate"], work.why(ids[1]).get("event")) == ("withheld", None)
    assert work.status("withheld", "pending") == (1, 0)


def test_revoking_ends_a_waiting_pull_and_the_tokens_subscriptions(operator, shops):
    Subscription(shops[0], "copy", to="topic:out/copies")
    work = Subscription(shops[0])
    with ThreadPoolExecutor() as pool:
        pulling = pool.submit(work.post, "pull", wait="50s")
        wait_for(lambda: operator.get(work.path, owner="acme")["consumers"])
        operator.delete("/v1/tokens/acme")
        problem(pulling.result(), 401, "unauthenticated")
    operator.publish("orders/new", {"tenant": "acme"})
    assert operator.get(work.path, owner="acme")["pending"] == 0
    assert operator.stored(topic="out/**") == []


def test_an_event_for_later_is_dropped_if_its_publisher_is_revoked_meanwhile(operator):
    told = operator.stream(topic="$tidings/audit/refusals")
    for number, delay in enumerate(ever_longer()):
        name = f"alice{number}"
        answer = operator.tenant(name, publish=name).publish(name, {}, delay=delay)
        operator.delete(f"/v1/tokens/{name}")
        if now() < datetime.fromisoformat(answer["due"]):
            break
    assert {"id": answer["id"], "topic": name, "owner": name} in (
        it["data"] for it in iter(told.next, None)
    )
    assert operator.stored(topic=name) == []


def test_a_pattern_sees_only_granted_events_and_keeps_its_timers_while_grants_widen(
    operator, shops
):
    unpaid = "(@topic = 'orders/new') WITHOUT (@topic = 'orders/paid') WITHIN 1h BY id"
    work = Subscription(shops[0], where=unpaid)

    def waiting():
        return work.status("pattern")[0]["keys"]

    operator.publish("orders/new", {"tenant": "acme", "id": 1})
    operator.publish("orders/new", {"tenant": "zed", "id": 2})
    operator.publish("orders/paid", {"tenant": "zed", "id": 1})
    assert waiting() == 1
    operator.put("/v1/roles/shop", **rights(subscribe="**"))
    operator.publish("orders/new", {"tenant": "zed", "id": 3})
    assert waiting() == 2
    operator.put("/v1/roles/shop", **rights(subscribe=OWN))
    assert waiting() == 0
    assert [gap(it) for it in work.drain()] == [("forbidden", None)]


def test_republishing_and_dead_letters_need_a_grant_to_publish(operator, shops):
    acme, zed = shops
    for fields in ({"to": "topic:alerts"}, {"dead_letter": "alerts"}):
        forbidden(acme.http.put("/v1/subscriptions/x", json=fields), "`publish` grant on `alerts`")
    work = Subscription(acme)
    acme.publish("orders/new", {"tenant": "acme"})
    output = {"topic": "alerts", "data": {}}
    forbidden(work.post("ack", receipts=[work.take(1)[0]["receipt"]], publish=[output]))

    # Two owners' subscriptions of one name are no cycle.
    copies = operator.stream(topic="out/**")
    Subscription(operator, "copy", topic="in", to="topic:orders/copied")
    Subscription(zed, "copy", to="topic:out/copies")
    operator.publish("in", {"tenant": "zed"})
    copy = copies.next()
    assert (copy["publisher"], copy["republishedby"]) == ("zed", "copy/copy@zed")
    operator.put("/v1/roles/shop", **rights(subscribe=OWN))
    letters = zed.stream(topic="$tidings/dead-letters/*")
    operator.publish("in", {"tenant": "zed"})
    assert letters.next()["data"]["reason"] == "forbidden"


def test_an_administrator_of_some_topics_issues_tokens_within_them(operator):
    bound = {"topic": "acme/**", "where": "region = 'eu'"}
    acme = operator.tenant(
        "acme", administer=bound, claims={"tenant": "acme"}, quotas={"rate": 999}
    )
    for fields in [
        rights(name="till", publish="acme/a"),
        rights(name="acme.till", publish="**"),
        rights(name="acme.till", subscribe="$tidings/audit"),
        rights(name="acme.till", administer="acme/a"),
        rights(name="acme.till", roles=["operator"]),
        rights(name="acme.till", claims={"tenant": "zed"}),
        rights(name="acme.till", quotas={"rate": "unlimited"}),
    ]:
        forbidden(acme.http.post("/v1/tokens", json=fields))
    till = acme.tenant(
        "acme.till", publish={"topic": "acme/$claims.sub", "where": "a = 1 OR b = 1"}
    )
    forbidden(till.post("acme/acme.till", {"a": 1}))
    till.publish("acme/acme.till", {"a": 1, "region": "eu"})
    assert operator.stored()[0]["publishertenant"] == "acme"
    assert till.get("/v1/me")["quotas"]["rate"] == 999
    assert [it["name"] for it in acme.get("/v1/tokens")["tokens"]] == ["acme.till"]
    forbidden(acme.http.put("/v1/channels/acme", json={}))

    operator.put("/v1/tokens/acme", **rights(administer="acme/other"))
    forbidden(till.post("acme/acme.till", {"a": 1, "region": "eu"}))
    operator.delete("/v1/tokens/acme")
    assert operator.get("/v1/tokens") == {"tokens": []}
