"""What holds for every destination. A new one needs only a class here, and a line in `KINDS`."""

import re
import threading

import pytest

from support.recipients import part
from support.server import problem
from support.subscriptions import Subscription
from support.waiting import PATIENCE_S, wait_for


class Hook:
    def __init__(self, endpoint, format):
        self.endpoint, self.fields = endpoint, {"to": endpoint.url, "format": format}

    def behave(self, accepts):
        self.endpoint.answer = lambda it: 200 if accepts(it.body.decode()) else 500

    def seen(self):
        return [(it.headers["webhook-id"], it.body.decode()) for it in self.endpoint.posts]

    def link_to_agree(self):
        return wait_for(lambda: self.endpoint.others)[0].headers["webhook-request-callback"]


class Mail:
    def __init__(self, mailbox):
        self.mailbox, self.fields = mailbox, {"to": "mailto:ada@example.com"}

    def behave(self, accepts):
        self.mailbox.answer = lambda it: "250 OK" if accepts(part(it)) else "451 Later"

    def seen(self):
        mails = [it for it in self.mailbox.mails if it["list-unsubscribe"]]
        return [(it["message-id"], part(it)) for it in mails]

    def link_to_agree(self):
        return re.search(r"http://\S+", part(self.mailbox.take(1)[0]))[0]


KINDS = ["cloudevent", "binary", "body", "slack", "mattermost", "discord", "ntfy", "websub", "mail"]


@pytest.fixture(params=KINDS)
def far(request, endpoint, mailbox):
    return Mail(mailbox) if request.param == "mail" else Hook(endpoint, request.param)


def publish(server, *numbers):
    return [server.publish("t", {"word": f"word{n}"})["id"] for n in numbers]


def words(far):
    return [int(re.search(r"word(\d+)", text)[1]) for _, text in far.seen()]


def test_a_failure_is_retried_under_one_id_and_nothing_overtakes_it(sender, far):
    failures = iter([False, False])
    far.behave(lambda text: "word1" not in text or next(failures, True))
    work = Subscription(sender, topic="t", retry=["20ms", "40ms"], **far.fields)
    ids = publish(sender, 0, 1, 2)
    work.wait_for(acknowledged=3, pending=0)
    assert words(far) == [0, 1, 1, 1, 2]
    assert len({id for id, _ in far.seen()}) == 3
    assert [(it["event"], it["attempt"], it["outcome"]) for it in work.attempts()[1:4]] == [
        (ids[1], 1, "failed"),
        (ids[1], 2, "failed"),
        (ids[1], 3, "delivered"),
    ]
    problem(work.post("pull"), 409, "conflict")


def test_after_the_last_retry_it_is_a_dead_letter_and_can_be_sent_again(sender, far):
    far.behave(lambda text: "word0" not in text)
    told = sender.stream(topic="$tidings/dead-letters/work")
    work = Subscription(sender, topic="t", retry=["10ms"], dead_letter="dead", **far.fields)
    lost, _ = publish(sender, 0, 1)
    work.wait_for(acknowledged=1, given_up=1)
    [letter], [notice], why = sender.stored(topic="dead"), told.take(1), work.why(lost)
    assert (letter["id"], letter["deaddeliveries"], notice["data"]["id"]) == (lost, 2, lost)
    assert (why["fate"], len(why["failures"])) == ("given_up", 2)
    assert why["failures"][1]["detail"] == letter["deaddetail"] == notice["data"]["detail"]
    far.behave(bool)
    assert work.do("resend") == {"count": 1}
    work.wait_for(acknowledged=2, pending=0)
    assert (words(far), far.seen()[0][0]) == ([0, 0, 1, 0], far.seen()[3][0])


def test_a_crash_in_the_middle_of_an_attempt_loses_nothing(sender, far):
    released = threading.Event()
    far.behave(lambda _: released.wait(PATIENCE_S))
    work = Subscription(sender, topic="t", retry=[], **far.fields)
    publish(sender, 0, 1)
    wait_for(far.seen)
    sender.kill()
    released.set()
    sender.start()
    work.wait_for(acknowledged=2, given_up=0)
    assert (words(far), far.seen()[0][0]) == ([0, 0, 1], far.seen()[1][0])


def test_a_recipient_that_never_answers_is_given_up_in_time(sender, far):
    released = threading.Event()
    far.behave(lambda text: "word0" not in text or released.wait(PATIENCE_S))
    work = Subscription(sender, topic="t", retry=[], ack_timeout="100ms", **far.fields)
    [slow] = publish(sender, 0)
    work.wait_for(given_up=1)
    assert "no answer within the `ack_timeout` of 100ms" in work.why(slow)["detail"]
    work.put(topic="t", **far.fields)
    publish(sender, 1)
    work.wait_for(acknowledged=1)
    released.set()


def test_a_template_that_fails_fails_that_delivery_alone(sender, far):
    header = "{{ 1 // data.n }}{% for a in range(data.n) %}{% for b in range(data.n) %}"
    header += "{% endfor %}{% endfor %}"
    work = Subscription(sender, topic="t", headers={"X-Sum": header}, **far.fields)
    ids = [sender.publish("t", {"n": n, "word": f"word{n}"})["id"] for n in (0, 50_000, 1)]
    work.wait_for(acknowledged=1, given_up=2)
    assert words(far) == [1]
    assert 'the header "X-Sum", line 1' in work.why(ids[0])["detail"]
    assert "ran too long" in work.why(ids[1])["detail"]


def test_nothing_flows_for_a_tenant_until_the_recipient_agrees(sender, far):
    alice = sender.tenant("alice", subscribe={"topic": "t", "hide": ["card"]})
    work = Subscription(alice, topic="t", **far.fields)
    link, early = far.link_to_agree(), sender.publish("t", {"word": "word0", "card": "Visa"})["id"]
    assert "for the recipient to agree" in work.why(early)["detail"]
    assert (work.status("consent"), far.seen()) == (("awaited",), [])
    assert sender.signed_in().http.post(link).status_code == 200
    work.wait_for(consent="given", acknowledged=1)
    assert (words(far), "Visa" in far.seen()[0][1]) == ([0], False)


def test_a_digest_is_one_message(sender, far):
    work = Subscription(sender, topic="t", digest={"max": 3}, **far.fields)
    publish(sender, 0, 1, 2, 3)
    work.wait_for(acknowledged=1, held=1, digested=3)
    [(_, text)] = far.seen()
    assert re.findall(r"word\d", text) == ["word0", "word1", "word2"]
