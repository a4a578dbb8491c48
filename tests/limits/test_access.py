"""The limits on tokens, roles, hooks, passwords and outside issuers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from support.identity import provider, site
from support.limits import CappedServer, covers, refused
from support.server import MIB, OPERATOR, config, ok, problem, rights
from support.waiting import wait_for

ISSUER = '[issuers.corp]\nissuer = "i"\naudience = "a"\njwks = "{}"'


def case(row, fields, words):
    """`fields` gives those of a token, at the limit for 0 and past it for 1."""
    return pytest.param(fields, words, marks=covers(row), id=words)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        case("Grants", lambda n: rights(publish=["a"] * (100 + n)), "limit of 100 grants"),
        case(
            "A grant's filter",
            lambda n: rights(publish={"topic": "a", "where": "a = 1".ljust(4096 + n)}),
            "limit of 4096 bytes",
        ),
        case(
            "A grant's filter",
            lambda n: rights(
                publish={"topic": "a", "where": " OR ".join(f"a{k} = 1" for k in range(80 + n))}
            ),
            "costs more than the limit of 2000",
        ),
        case(
            "Fields that a grant hides",
            lambda n: rights(subscribe={"topic": "a", "hide": ["a"] * (64 + n)}),
            "limit of 64 fields",
        ),
        case("Roles of one token", lambda n: {"roles": ["operator"] * (32 + n)}, "limit of 32"),
        case("Claims", lambda n: {"claims": {"a": "x" * (8184 + n)}}, "limit of 8192 bytes"),
        case("A password", lambda n: {"password": "x" * (1024 + n)}, "limit of 1024"),
        case("A password", lambda n: {"password": "x" * (8 - n)}, "from 8 bytes"),
    ],
)
def test_the_fields_of_a_token(operator, fields, words):
    ok(operator.http.post("/v1/tokens", json={"name": "at", **fields(0)}))
    past = operator.http.post("/v1/tokens", json={"name": "past", **fields(1)})
    refused(past, 400, "invalid_request", words)


@covers("Tokens that one issues; hooks of one owner", "A hook's secret")
def test_what_a_tenant_can_make(operator):
    acme = operator.tenant("acme", administer="a", observe="a", quotas={"cpu": "unlimited"})
    hook = {"topic": "a", "verify": "token"}
    long = acme.http.put("/v1/hooks/long", json=hook | {"secret": "x" * 1025})
    refused(long, 400, "invalid_request", "limit of 1024 bytes")
    for limit, make in [
        (100, lambda n: acme.http.put(f"/v1/hooks/h{n}", json=hook)),
        (1000, lambda n: acme.http.post("/v1/tokens", json={"name": f"acme.{n}"})),
    ]:
        assert {make(number).status_code for number in range(limit)} == {200}
        refused(make(limit), 409, "conflict", f"limit of {limit}")


@covers("Wrong passwords from one address")
def test_guessing_is_stopped_for_the_guessers_address_alone(operator):
    alice = operator.tenant("alice", password="a long password")

    def attempt(password, address="127.0.0.2"):
        transport = httpx.HTTPTransport(local_address=address)
        with httpx.Client(transport=transport, trust_env=False, timeout=None) as client:
            return client.get(f"{operator.url}/v1/me", auth=("alice", password))

    guesses = (attempt(f"guess {number}") for number in range(1000))
    refusal = next(it for it in guesses if it.status_code != 401)
    refused(refusal, 429, "quota_exceeded", "limit of 20 wrong passwords")
    ok(attempt("a long password", "127.0.0.3"))
    ok(attempt(alice.token))


@covers("Passwords that wait to be checked")
def test_passwords_that_wait(tmp_path):
    start = threading.Barrier(40)
    # On a busy machine, the last of those that wait would run out of time to sign in.
    flags = config(tmp_path, 'timeouts.sign_in = "1h"')

    def attempt(number):
        transport = httpx.HTTPTransport(local_address=f"127.0.1.{number + 1}")
        with httpx.Client(transport=transport, trust_env=False, timeout=None) as client:
            start.wait()
            return client.get(f"{operator.url}/v1/me", auth=("alice", "a guess"))

    with CappedServer(tmp_path, *flags, token=OPERATOR) as operator, ThreadPoolExecutor(40) as pool:
        turned_away = [it for it in pool.map(attempt, range(40)) if it.status_code != 401]
    refused(turned_away[0], 429, "quota_exceeded", "limit of 16 passwords")


@covers("A JWT", "The subject of a JWT or a certificate")
def test_a_jwt(tmp_path):
    with provider() as issuer:
        flags = config(tmp_path, issuer.settings())
        with CappedServer(tmp_path, *flags, token=OPERATOR) as operator:
            ok(operator.signed_in(issuer.token("x" * 256)).http.get("/v1/me"))
            for token, words in [
                (issuer.token(padding="x" * 16_384), "limit of 16384 bytes"),
                (issuer.token(padding="x" * 8192), "limit of 8192 bytes"),
                (issuer.token("x" * 257), "limit of 256 bytes"),
            ]:
                refused(operator.signed_in(token).http.get("/v1/me"), 401, "unauthenticated", words)


@covers("An issuer's keys")
@pytest.mark.parametrize(
    ("document", "words"),
    [
        (b" " * MIB + b'{"keys":[]}', "limit of 1 MiB"),
        (b'{"keys":[%s{}]}' % (b"{}," * 100), "limit of 100 keys"),
        (None, "limit of 5s"),
    ],
    ids=["size", "count", "time"],
)
def test_an_issuers_keys(tmp_path, document, words):
    is_over = threading.Event()

    def answer(_):
        return 200, "application/json", document or bytes(is_over.wait())

    with site(answer) as url:
        flags = config(tmp_path, ISSUER.format(url))
        with CappedServer(tmp_path, *flags, token=OPERATOR) as operator:
            try:
                wait_for(lambda: words in "".join(operator.log))
            finally:
                is_over.set()


@covers("Webhooks whose signatures are still to be checked", "The time in a webhook's signature")
def test_unchecked_webhooks(operator):
    operator.put("/v1/hooks/in", topic="a", verify="stripe", secret="hush")
    nobody, now = operator.signed_in(), int(time.time())

    def post(at, body=b""):
        return nobody.http.post(
            "/v1/hooks/in", headers={"stripe-signature": f"t={at}"}, content=body
        )

    refused(post(now - 400), 401, "unauthenticated", "limit of 300 s")

    def post_beside_another_large_one():
        connection = operator.socket()
        head = f"POST /v1/hooks/in HTTP/1.1\r\nStripe-Signature: t={now}\r\n"
        connection.sendall(f"{head}Content-Length: {16 * MIB}\r\n\r\n".encode())
        # Either of the two may be the one that finds no room.
        with suppress(ConnectionError):
            connection.sendall(bytes(16 * MIB - 1))
        return post(now, bytes(MIB))

    refusal = wait_for(post_beside_another_large_one, lambda it: it.status_code != 401)
    refused(refusal, 503, "unavailable", "limit of 64 MiB")
    refused(post(now, b"small ones are still read"), 401, "unauthenticated", "signature is wrong")


@covers("Refusals on the audit topic")
def test_refusals_are_counted_where_they_are_not_told(operator):
    def refuse():
        problem(operator.http.get("/v1/me", headers={"origin": "null"}), 403, "foreign_origin")

    def told():
        return [it["data"]["suppressed"] for it in operator.stored(topic="$tidings/audit/refusals")]

    for _ in range(200):
        refuse()
    count = 200
    while len(counts := told()) + sum(counts) < count:
        refuse()
        count += 1
    assert (len(counts) + sum(counts), sum(counts) > 0) == (count, True)
