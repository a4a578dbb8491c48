import pytest
from nats.errors import NoRespondersError
from nats.js.errors import ServiceUnavailableError

from support.clients import bodies
from support.nats import Bare, Nats, run


def test_wildcards_match_as_nats_says(server):
    subjects = ["a", "a.b", "a.b.c", "b.b", "a/b", "$own.b"]
    expected = {
        "a.>": ["a.b", "a.b.c"],
        "*.b": ["a.b", "b.b", "$own.b"],
        "*": ["a", "a/b"],
        ">": subjects,
    }
    client = Bare(server)
    for filter, wanted in expected.items():
        publishes = "".join(f"PUB {subject} 0\r\n\r\n" for subject in subjects)
        said = client.ask(f"SUB {filter} 1\r\n{publishes}UNSUB 1\r\n")
        assert said == "".join(f"MSG {subject} 1 0\r\n\r\n" for subject in wanted)


def test_a_flush_means_that_what_came_before_is_stored(server):
    Nats(server).publish("t", "7")
    server.restart("kill")
    assert bodies(server.stored()) == ["7"]


def test_headers_come_back_byte_for_byte(server):
    headers = "NATS/1.0\r\nX-Tag: a\r\nX-Tag: b\r\ncontent-type: text/plain\r\ntopic: c\r\n\r\n"
    rest = f"{len(headers)} {len(headers) + 2}\r\n{headers}hi\r\n"
    plain, client = Bare(server), Bare(server, headers=True)
    plain.ask("SUB t 1\r\n")
    assert client.ask(f"SUB t x\r\nHPUB t back {rest}") == f"HMSG t x back {rest}"
    assert plain.ask("") == "MSG t 1 back 2\r\nhi\r\n"


def test_a_queue_group_shares_among_the_members_that_match(server):
    members = [Nats(server) for _ in range(3)]
    for member, subject in zip(members, ["t", "*", "$where.n=100.t"], strict=True):
        member.subscribe(subject, queue="workers")
    other = Nats(server)
    other.subscribe("t", queue="auditors")
    server.publish_lines("t", [{"n": n} for n in range(40)])
    shares = members[0].texts(20) + members[1].texts(20)
    assert sorted(shares) == sorted(other.texts(40))
    members[0].close()
    server.publish_lines("t", [{"n": 100}] * 3)
    assert members[2].texts() == ['{"n": 100}']


def test_a_request_is_answered_through_an_inbox_that_is_not_stored(server):
    async def double(message):
        await message.respond(message.data * 2)

    Nats(server).subscribe("double", cb=double)
    client = Nats(server)
    assert [client.request("double", b"7", old_style=old).data for old in (False, True)] == [
        b"77"
    ] * 2
    server.restart()
    assert {event["topic"] for event in server.stored() if event["type"] != "tidings.gap"} == {
        "double"
    }


def test_a_request_that_nobody_gets_is_told_so(server):
    Nats(server).subscribe("$where.n%3E1.ask")
    with pytest.raises(NoRespondersError):
        Nats(server).request("ask", b'{"n": 1}')


def test_jetstream_is_refused_at_once(server):
    with pytest.raises(ServiceUnavailableError, match="has no JetStream"):
        run(Nats(server).client.jetstream(timeout=60).add_stream(name="s", subjects=["t"]))


def test_a_subscription_ends_after_so_many_messages(server):
    client = Bare(server)
    said = client.ask("SUB t 1\r\nUNSUB 1 2\r\n" + "PUB t 0\r\n\r\n" * 3)
    assert said == "MSG t 1 0\r\n\r\n" * 2
    assert client.ask("PUB t 0\r\n\r\nSUB u 1\r\nPUB u 0\r\n\r\n") == "MSG u 1 0\r\n\r\n"


def test_draining_gets_everything_from_before_it(server):
    client = Nats(server)
    subscription = client.subscribe("t")
    server.publish_lines("t", [[n, "x" * 1000] for n in range(20_000)])
    run(subscription.drain())
    assert client.messages.qsize() == 20_000


def test_a_client_can_do_without_its_own_messages(server):
    client = Nats(server, no_echo=True)
    client.subscribe("t")
    client.publish("t", "own")
    Nats(server, no_echo=True).publish("t", "other")
    [message] = client.take()
    assert (message.data, message.headers) == (b"other", None)


def test_each_operation_of_a_verbose_client_is_answered_in_order(server):
    said = Bare(server, verbose=True).ask(
        "PUB a 0\r\n\r\nSUB a..b 1\r\nSUB $where.n>.t 1\r\nSUB a 1\r\n"
    )
    connected, published, subject, filter, subscribed = said.splitlines()
    assert (connected, published, subscribed) == ("+OK",) * 3
    assert subject.startswith('-ERR \'Invalid Subject: "a..b" has an empty token')
    assert "column" in filter


def test_a_client_may_start_without_connect(server):
    connection = server.socket("nats")
    connection.sendall(b"PUB t 1\r\n7\r\nPING\r\n")
    with connection.makefile("rb") as answers:
        assert [answers.readline()[:4] for _ in range(3)] == [b"INFO", b"+OK\r", b"PONG"]
    assert bodies(server.stored()) == ["7"]
