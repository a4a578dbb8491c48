"""Webhooks from other services, signed by those services' own libraries where they have one."""

import hmac
import json
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from standardwebhooks import Webhook
from stripe import WebhookSignature

from support.server import ok, problem, rights

SECRET = "whsec_c2VjcmV0IGZvciB0aGVzZSB0ZXN0cw=="
BODY = '{ "id": "evt_1", "type": "invoice.paid",\n "amount": 1.50 }'


def github(body, secret=SECRET, at=None, kind="invoice.paid", id="evt_1"):
    signature = hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()
    return {
        "x-hub-signature-256": f"sha256={signature}",
        "x-github-event": kind,
        "x-github-delivery": id,
    }


def stripe(body, secret=SECRET, at=None):
    at = int(at or time.time())
    signature = WebhookSignature._compute_signature(f"{at}.{body}", secret)
    header = f"t={at},v1={'0' * 64},v1={signature},v0=old"
    assert WebhookSignature.verify_header(body, header, secret)
    return {"stripe-signature": header}


def standard(body, secret=SECRET, at=None):
    at = int(at or time.time())
    signature = Webhook(secret).sign("evt_1", datetime.fromtimestamp(at, UTC), body)
    return {
        "webhook-id": "evt_1",
        "webhook-timestamp": str(at),
        "webhook-signature": f"v1,AAAA {signature}",
    }


def post(server, body, headers):
    headers = {"content-type": "application/json", **headers}
    return server.signed_in().http.post("/v1/hooks/in", content=body, headers=headers)


@pytest.mark.parametrize("sign", [github, stripe, standard])
def test_a_signed_post_is_published_once_and_no_other_at_all(operator, sign):
    made = operator.put("/v1/hooks/in", topic="billing", verify=sign.__name__, secret=SECRET)
    assert "secret" not in made
    for body, headers in [
        (BODY, {}),
        (BODY, operator.headers),
        (BODY, sign(BODY, "whsec_YW5vdGhlcg==")),
        (BODY.replace("1.50", "9.50"), sign(BODY)),
        *([(BODY, sign(BODY, at=time.time() + it)) for it in (-400, 400)] * (sign != github)),
    ]:
        problem(post(operator, body, headers), 401, "unauthenticated")
    assert ok(post(operator, BODY, sign(BODY)))["id"] == "evt_1"
    operator.restart("kill")
    again = sign(BODY, at=time.time() + 60) | {"ce-source": "/fresh", "idempotency-key": "fresh"}
    assert ok(post(operator, BODY, again))["duplicate"]
    [event] = operator.stored()
    assert (event["topic"], event["type"], event["publisher"]) == (
        "billing",
        "invoice.paid",
        "hook:in",
    )
    assert event["data"] == json.loads(BODY)
    assert not any("signature" in name for name in event)


def test_real_github_events_arrive_as_json_or_as_a_form(operator, data):
    secret = operator.put("/v1/hooks/in", topic="github", verify="github")["secret"]
    lines = (data / "github-webhooks" / "events.jsonl").read_text("utf-8").splitlines()[::10]
    for number, line in enumerate(lines):
        body = urlencode({"payload": line}) if number % 2 else line
        form = {"content-type": "application/x-www-form-urlencoded"} if number % 2 else {}
        ok(post(operator, body, github(body, secret, kind="push", id=str(number)) | form))
    assert [event["data"] for event in operator.stored(where="@type = 'push'")] == list(
        map(json.loads, lines)
    )


def test_a_plain_secret_serves_senders_that_cannot_sign(operator):
    secret = operator.put("/v1/hooks/in", topic="alerts", verify="token")["secret"]
    operator.put("/v1/hooks/in", topic="alerts", verify="token", description="keeps its secret")
    problem(post(operator, "{}", {"authorization": "Bearer wrong"}), 401, "unauthenticated")
    ok(post(operator, "{}", {"x-gitlab-token": secret}))
    headers = {"authorization": f"Bearer {secret}", "ce-id": "7", "ce-type": "down"}
    assert ["duplicate" in ok(post(operator, "{}", headers)) for _ in range(2)] == [False, True]
    ok(
        operator.signed_in().http.post(
            "/v1/hooks/in", params={"access_token": secret}, content="hi"
        )
    )
    events = operator.stored()
    assert [it["type"] for it in events] == ["tidings.message", "down", "tidings.message"]
    assert secret not in json.dumps(events)


def test_a_hook_has_its_makers_grant_as_that_is_now(operator):
    grant = {"topic": "acme/**", "where": "amount < 2"}
    acme = operator.tenant("acme", observe=grant, claims={"tenant": "acme"})
    zed = operator.tenant("zed", observe="zed/**")
    acme.put("/v1/hooks/in", topic="acme/billing", verify="stripe", secret=SECRET)
    problem(
        zed.http.put("/v1/hooks/in", json={"topic": "zed/a", "verify": "token"}), 409, "conflict"
    )
    assert zed.get("/v1/hooks") == {"hooks": []}
    ok(post(operator, BODY, stripe(BODY)))
    assert operator.stored()[0]["publishertenant"] == "acme"
    operator.put("/v1/hooks/in", topic="acme/billing", verify="stripe", description="still acme's")
    large = BODY.replace("1.50", "9.50")
    problem(post(operator, large, stripe(large)), 403, "forbidden")
    operator.put("/v1/tokens/acme", **rights(observe="elsewhere"))
    problem(post(operator, BODY, stripe(BODY)), 403, "forbidden")
    operator.delete("/v1/hooks/in")
    problem(post(operator, BODY, stripe(BODY)), 404, "not_found")
