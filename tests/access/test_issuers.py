"""JWTs from an outside issuer."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from support.clients import bodies
from support.identity import provider
from support.server import OPERATOR, Server, config, ok, problem, refusal_to_serve, rights
from support.subscriptions import Subscription
from support.waiting import ever_longer, wait_for

OWN = {"topic": "orders/**", "where": "tenant IN $claims.org.tenants"}


@pytest.fixture
def issuer():
    with provider() as made:
        yield made


@pytest.fixture
def operator(tmp_path, issuer):
    more = 'roles = ["user"]\nroles_claim = "access.roles"\nrefresh = "1s"'
    with Server(tmp_path, *config(tmp_path, issuer.settings(more)), token=OPERATOR) as started:
        started.put("/v1/roles/user", **rights(subscribe=OWN))
        started.put("/v1/roles/writer", **rights(publish="**"))
        yield started


def me(server, token):
    return server.signed_in(token).http.get("/v1/me")


def test_claims_fill_in_grants_and_give_roles(operator, issuer):
    roles = {"roles": ["writer", "operator", "unknown"]}
    alice = operator.signed_in(issuer.token(org={"tenants": ["a", "b"]}, access=roles, tenant="a"))
    alice.publish_lines("orders/new", [{"tenant": name} for name in "abc"])
    events = alice.stored()
    assert bodies(events) == [{"tenant": "a"}, {"tenant": "b"}]
    assert (events[0]["publisher"], events[0]["publishertenant"]) == ("corp:alice", "a")
    problem(alice.http.get("/v1/tokens"), 403, "forbidden")
    problem(operator.signed_in(issuer.token("bob")).http.get("/v1/events"), 403, "forbidden")


def test_a_token_that_is_not_right_is_refused_with_the_cause(operator, issuer):
    good, claims = issuer.token(), {"iss": issuer.url, "aud": "tidings", "sub": "a", "exp": 4e9}
    head, _, signature = good.split(".")
    issuer.published.append({"kty": "oct", "kid": "shared", "k": "A" * 43})
    for token, cause in [
        (issuer.token(exp=time.time() - 1), "expired"),
        (issuer.token(exp=time.time() - 3600), "expired"),
        (issuer.token(nbf=time.time() + 3600), "not valid yet"),
        (issuer.token(aud="another"), "`aud`"),
        (issuer.token(iss="https://elsewhere.example"), "`iss`"),
        (issuer.token(exp=None), "no `exp`"),
        (issuer.token(aud=None), "no `aud`"),
        (issuer.token(sub=None), "no `sub`"),
        (issuer.token(sub="a\nb"), "control character"),
        (f"{head}.{issuer.token('mallory').split('.')[1]}.{signature}", "wrong signature"),
        (jwt.encode(claims, None, "none"), "not signed"),
        (jwt.encode(claims, ec.generate_private_key(ec.SECP521R1()), "ES512"), "ES256, ES384"),
        (jwt.encode(claims, bytes(32), "HS256", {"kid": "shared"}), "shared secret"),
    ]:
        detail = problem(me(operator, token), 401, "unauthenticated")["detail"]
        assert (cause in detail, token.split(".")[1] in detail) == (True, False), detail
    assert ok(me(operator, issuer.token(aud=["another", "tidings"])))["name"] == "corp:alice"


def test_keys_are_rotated_and_outlast_their_issuers_outage(operator, issuer):
    ok(me(operator, issuer.token()))
    issuer.add_key("second", "RS256")
    issuer.add_key("third", "EdDSA")
    issuer.published.append({"kty": "of-the-future", "kid": "odd"})
    for key in ("second", "third"):
        ok(me(operator, issuer.token(key=key)))
    del issuer.published[0]
    wait_for(lambda: me(operator, issuer.token()).status_code == 401)
    issuer.is_down = True
    wait_for(lambda: "can't get an issuer's keys" in "".join(operator.log))
    ok(me(operator, issuer.token(key="second")))
    operator.restart()
    problem(me(operator, issuer.token(key="second")), 503, "unavailable")


def test_a_stream_ends_with_its_token_and_a_durable_subscription_does_not(operator, issuer):
    org = {"tenants": ["a", "b"]}
    Subscription(operator.signed_in(issuer.token(org=org)))
    for seconds, _ in zip((1, 4, 16, 60), ever_longer(), strict=False):
        brief = operator.signed_in(issuer.token(org=org, exp=time.time() + seconds))
        with brief.http.stream("GET", "/v1/events") as response:
            if response.status_code == 200:
                assert response.read().strip() == b""
                break
    operator.restart("kill")
    operator.publish_lines("orders/new", [{"tenant": name} for name in "abc"])
    # Whoever pulls gets only what its own token allows.
    narrower = operator.signed_in(issuer.token(org={"tenants": ["b"]}))
    pulled = ok(narrower.http.post("/v1/subscriptions/work/pull"))["events"]
    assert bodies(it for it in pulled if it["topic"] == "orders/new") == [{"tenant": "b"}]


def test_a_narrower_token_cannot_read_what_a_pattern_saw_under_a_wider_one(operator, issuer):
    wide, narrow = (
        operator.signed_in(issuer.token(org={"tenants": list(names)})) for names in ("ab", "b")
    )
    pattern = "(n > 0) FOR 0s BY tenant"
    work = Subscription(wide, where=pattern)
    operator.publish("orders/new", {"tenant": "a", "n": 1})
    work.wait_for(pending=1)
    for method, action in [("POST", "pull"), ("GET", "firing"), ("GET", "why?key=a")]:
        problem(narrow.http.request(method, f"{work.path}/{action}"), 403, "forbidden")
    work = Subscription(narrow, where=pattern)
    operator.publish("orders/new", {"tenant": "b", "n": 1})
    fired = [it["data"]["key"] for it in work.take(3) if it["type"] != "tidings.gap"]
    assert fired == [{"tenant": "b"}]


def test_a_ban_takes_effect_on_connections_and_subscriptions(operator, issuer):
    alice = operator.signed_in(issuer.token("team/alice", org={"tenants": ["a"]}))
    work, stream = Subscription(alice), alice.stream()
    operator.put("/v1/bans/corp:team/alice")
    operator.publish("orders/new", {"tenant": "a", "n": 1})
    assert stream.rest() == []
    assert "banned" in problem(work.post("pull"), 401, "unauthenticated")["detail"]
    assert [it["name"] for it in operator.get("/v1/bans")["bans"]] == ["corp:team/alice"]
    operator.delete("/v1/bans/corp:team/alice")
    operator.publish("orders/new", {"tenant": "a", "n": 2})
    assert [it["n"] for it in bodies(work.drain())] == [2]


def test_keys_can_be_in_a_file(tmp_path, issuer):
    (tmp_path / "keys.json").write_text(json.dumps({"keys": issuer.published}), "utf-8-sig")
    with Server(tmp_path, *config(tmp_path, issuer.settings('jwks = "keys.json"'))) as server:
        assert ok(me(server, issuer.token()))["name"] == "corp:alice"
        problem(me(server, None), 401, "unauthenticated")
    assert issuer.fetches == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[issuers.a]\nissuer = "https://a.example"', "line 1: an issuer needs `issuer` and `aud"),
        ('[issuers.a]\nissuer = "a"\naudience = "t"\njwks = "http://a.example/k"', "https://"),
        ('[issuers.cert]\nissuer = "a"', "the server's own"),
        ('[issuers.a]\nrole = "x"', "line 2: there is no key `role`"),
        ("[quotas]\nrate = 0", "line 2: the quota `rate`"),
        ('[tls]\ncert = "a.pem"', "certificate and its key"),
        ('origins = ["app.example.com"]', "is no origin"),
        ('origins = ["*"]', "add --sign-in"),
    ],
)
def test_settings_that_are_not_safe_or_whole_are_refused(tmp_path, text, cause):
    assert cause in refusal_to_serve(tmp_path / "data", "127.0.0.1:0", *config(tmp_path, text))


def test_a_fetch_of_keys_says_who_asks(tmp_path, endpoint):
    text = f'[issuers.corp]\nissuer = "{endpoint.url}"\naudience = "tidings"\n'
    with Server(tmp_path, *config(tmp_path, text), token=OPERATOR):
        assert wait_for(lambda: endpoint.others)[0].headers["user-agent"].startswith("tidings/")
