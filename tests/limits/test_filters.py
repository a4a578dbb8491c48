"""The limits on a filter."""

import pytest

from support.clients import bodies
from support.limits import covers, refused
from support.server import MIB

NESTING = "Nesting, and the steps of a path"


def any_of(count, part):
    return " OR ".join(part.format(n) for n in range(count))


@pytest.mark.parametrize(
    ("limit", "where"),
    [
        pytest.param(limit, where, id=name, marks=covers(row))
        for name, row, limit, where in [
            ("parentheses", NESTING, 128, lambda n: "(" * n + "x = 'é'" + ")" * n),
            ("path", NESTING, 128, lambda n: f"x = 'é' OR {'.'.join('a' * n)} = 1"),
            ("like", "A `LIKE` pattern", 1024, lambda n: f"x LIKE 'é{'%' * (n - 1)}'"),
            ("regexes", "Regular expressions", 64, lambda n: any_of(n, "x MATCHES 'é|{}'")),
            (
                "states",
                "Topics that a filter reads with `STATE()`",
                16,
                lambda n: "x = 'é' OR " + any_of(n, "STATE('s/{}') = 1"),
            ),
            (
                "fields in a list",
                "Fields in one `IN` list",
                64,
                lambda n: f"x IN ('é', {', '.join(f'f{at}' for at in range(n))})",
            ),
        ]
    ],
)
def test_a_part_of_a_filter_is_bounded(server, limit, where):
    over = server.http.get("/v1/events", params={"where": where(limit + 1)})
    refused(over, 400, "invalid_filter", f"limit of {limit}")
    server.publish_lines("t", [{"x": "y"}, {"x": "é"}])
    assert bodies(server.stored(where=where(limit))) == [{"x": "é"}]


@covers("Regular expressions")
def test_a_compiled_regular_expression_is_bounded(server):
    over = server.http.get("/v1/events", params={"where": "x MATCHES '((a{1000}){1000}){1000}'"})
    refused(over, 400, "invalid_filter", "4 MiB")


@covers(NESTING)
def test_the_deepest_filter_runs_on_the_deepest_body(server):
    def where(depth):
        return "x = 1 OR NOT EXISTS x AND ANY a (" * depth + "b = 1" + ")" * depth

    over = server.http.get("/v1/events", params={"where": where(129)})
    refused(over, 400, "invalid_filter", "limit of 128")
    deepest = server.stream(where=where(128))
    nots = server.stream(where="EXISTS x OR x IS NULL AND NOT (" * 128 + "EXISTS a" + ")" * 128)
    matching = server.stream(where=where(127))
    body = '{"a":' * 127 + '{"b":1}' + "}" * 127
    server.publish("t", body)
    server.stop()
    assert [len(stream.rest()) for stream in (deepest, nots, matching)] == [0, 1, 1]


@covers("A filter")
def test_a_filter_is_bounded(server):
    connection = server.websocket()
    where = f"n IN ({', '.join(map(str, range(100_000)))})".ljust(MIB)
    refusal = connection.exchange({"op": "subscribe", "id": 1, "where": where + " "})
    assert (refusal["code"], "limit of 1 MiB" in refusal["detail"]) == ("invalid_filter", True)
    connection.ask("subscribe", id=1, where=where)
    server.publish_lines("t", [{"n": 100_000}, {"n": 99_999}])
    assert connection.bodies(1) == [{"n": 99_999}]


@covers("A filter")
def test_a_url_is_bounded(server):
    for length, status in [(65_535, b"414"), (65_534, b"200")]:
        connection = server.socket()
        url = "/v1/events?where=n%3D1".ljust(length, "+")
        connection.sendall(f"GET {url} HTTP/1.1\r\nHost: {server.address}\r\n\r\n".encode())
        assert connection.recv(1024).startswith(b"HTTP/1.1 " + status)


@covers("Combinations of array elements in a test of several fields")
def test_a_test_of_too_many_combinations_is_unknown(server):
    for rows in (100, 101):
        server.publish("t", {"rows": rows, "a": [1] * rows, "b": [1] * 1000})
    assert [event["data"]["rows"] for event in server.stored(where="NOT (a + b = 0)")] == [100]
    assert server.stored(where="a + b = 0") == []
