"""Who may be sent to: the door out, and the recipient's consent."""

import re

import pytest

from support.recipients import Endpoint, part
from support.server import problem
from support.subscriptions import Subscription
from support.waiting import wait_for


@pytest.fixture
def alice(sender):
    return sender.tenant("alice", subscribe=["t", "$tidings/**"], quotas={"cpu": "unlimited"})


def agreeing(request):
    return 200, {"WebHook-Allowed-Origin": request.headers["webhook-request-origin"]}


def test_only_the_operator_reaches_an_address_that_is_not_listed(sender, alice):
    with Endpoint(host="127.0.0.2") as inner:
        for host in ["127.0.0.2", "0x7f.2", "2130706434", "[::ffff:7f00:2]"]:
            to = inner.url.replace("127.0.0.2", host)
            refusal = problem(
                alice.http.put("/v1/subscriptions/s", json={"to": to}), 403, "forbidden"
            )
            assert "--allow-target" in refusal["detail"]
        Subscription(sender, to=inner.url)
        sender.publish("t", {})
        assert (len(inner.take(1)), inner.others) == (1, [])


def test_the_handshake_agrees_once_for_each_address(sender, alice, endpoint, ending):
    endpoint.handshake = agreeing
    work = Subscription(alice, topic="t", to=endpoint.url)
    work.wait_for(consent="given")
    sender.restart(ending)
    work.server = sender.signed_in(alice.token)
    assert work.put(topic="t", to=endpoint.url, where="n > 0")["consent"] == "given"
    sender.publish("t", {"n": 1})
    work.wait_for(acknowledged=1)
    assert [it.method for it in endpoint.others] == ["OPTIONS"]
    endpoint.handshake = lambda _: 200
    assert work.put(topic="t", to=endpoint.url + "/other")["consent"] == "awaited"
    stale = endpoint.others[0].headers["webhook-request-callback"]
    assert sender.http.get("/v1" + stale.split("/v1")[1]).status_code == 404


@pytest.mark.parametrize("answer", [200, 405, (200, {"WebHook-Allowed-Origin": "other.example"})])
def test_an_endpoint_that_merely_answers_has_not_agreed(sender, alice, endpoint, answer):
    endpoint.handshake = lambda _: answer
    work = Subscription(alice, topic="t", to=endpoint.url)
    sender.publish("t", {})
    assert "has not agreed" in wait_for(work.attempts)[0]["detail"]
    assert (work.status("consent", "pending"), endpoint.posts) == (("awaited", 1), [])
    endpoint.handshake = agreeing
    wait_for(lambda: work.do("resume"), lambda it: it["consent"] == "given")
    work.wait_for(acknowledged=1)


def test_an_error_page_that_repeats_the_callback_is_not_shown_to_the_owner(alice, endpoint):
    endpoint.handshake = lambda it: (500, {}, it.headers["webhook-request-callback"].encode())
    work = Subscription(alice, topic="t", to=endpoint.url)
    assert wait_for(work.attempts)[0]["detail"] == "the endpoint answered OPTIONS with 500"


def test_a_mail_scanner_that_opens_the_link_agrees_to_nothing(sender, alice, mailbox):
    work = Subscription(alice, "<b>", topic="t", to="mailto:ada@example.com", description="Buy!")
    [mail] = mailbox.take(1)
    link = re.search(r"http://\S+", part(mail))[0]
    page = sender.signed_in().http.get(link).text
    assert ("&lt;b>" in page, "Buy" in mail.as_string(), "alice" in part(mail)) == (1, 0, 1)
    assert (work.status("consent"), link.rsplit("/")[-1] in str(work.attempts())) == (
        ("awaited",),
        0,
    )


def test_revoking_a_grant_stops_what_waits_for_a_retry(sender, alice, endpoint):
    endpoint.handshake, endpoint.answer = agreeing, lambda _: 500
    work = Subscription(alice, topic="t", to=endpoint.url, retry=["1h"])
    sender.publish("t", {"n": 1})
    work.wait_for(failure="the endpoint answered 500")
    sender.put("/v1/tokens/alice", subscribe=[{"topic": "t", "where": "n > 1"}])
    endpoint.answer = lambda _: 200
    work.do("resume")
    work.wait_for(withheld=1, acknowledged=1)
    assert [it.json["type"] for it in endpoint.posts] == ["tidings.message", "tidings.gap"]
