"""URLs: the interface's own example, conditions, paging, encodings, bounds and access."""

import gzip
import json
import threading
import zlib
from urllib.parse import parse_qs, urlsplit

import pytest

from support.observers import Observer, serve
from support.recipients import Endpoint
from support.server import OPERATOR, Server, ok, problem, tidings
from support.subscriptions import Subscription
from support.waiting import wait_for

ONE, TWO = {"id": 1, "price": 10}, {"id": 2, "price": 20}


def test_a_list_is_watched_on_a_schedule(server, endpoint):
    serve(endpoint, {"all": [ONE]})
    stream = server.stream(topic="seen", where="price > 15")
    Observer(server, url=endpoint.url, every="50ms", items="all", key="id")
    serve(endpoint, '{"all": [{"price": 10.0, "id": 1}, {"id": 2, "price": 20.50}]}')
    [event] = stream.take(1)
    assert (event["type"], event["data"]) == ("tidings.created", {"id": 2, "price": 20.5})


def test_a_document_names_its_changed_fields_and_when_it_happened(server, endpoint):
    before = {"at": 1700000000, "a": {"b": 1, "c": [1, 2]}, "tags": ["x", "y"], "gone": None}
    serve(endpoint, before)
    observer = Observer(server, url=endpoint.url, time="at", unordered="tags", body="change")
    after = {"at": 1700000000, "a": {"b": 2, "c": [2, 1]}, "tags": ["y", "x"], "new-one": 1}
    serve(endpoint, after)
    [event] = observer.news()
    changed = ["a.b", "a.c", "gone", "`new-one`"]
    assert event["data"] == {"item": after, "previous": before, "changed": changed}
    assert json.loads(event["previous"]) == {"a.b": 1, "a.c": [1, 2], "gone": None}
    assert event["time"].startswith("2023-11-14T22:13:20")


def test_an_empty_list_counts_once_a_second_look_agrees(server, endpoint):
    serve(endpoint, [ONE])
    observer = Observer(server, url=endpoint.url, deletions=True)
    for shown, changes in [([], []), ([ONE], []), ([], []), ([], [("deleted", "1")])]:
        serve(endpoint, shown, etag=f'"{len(shown)}"')
        assert observer.changes() == changes


def test_requests_are_conditional_also_after_a_restart(server, endpoint):
    since = "Mon, 01 Jan 2024 00:00:00 GMT"
    serve(endpoint, [ONE], etag='"v1"', last_modified=since)
    observer = Observer(server, url=endpoint.url, deletions=True)
    server.restart()
    endpoint.handshake = lambda _: 304
    assert observer.news() == []
    asked = endpoint.others[-1].headers
    assert (asked["if-none-match"], asked["if-modified-since"]) == ('"v1"', since)


@pytest.mark.parametrize("own", [None, "application/json"])
def test_a_request_says_what_it_accepts(server, endpoint, own):
    serve(endpoint, [ONE])
    Observer(server, url=endpoint.url, headers={"Accept": own} if own else {})
    assert endpoint.others[0].headers.get_all("accept") == [own or "*/*"]


def test_secrets_are_hidden_and_go_only_to_their_own_site(server, endpoint):
    with Endpoint() as other:
        serve(other, [ONE])
        endpoint.handshake = lambda _: (302, {"location": other.url})
        headers = {"Authorization": "Bearer open-sesame", "X-Also": "{secret}"}
        fields = {"url": endpoint.url + "?k={secret}", "headers": headers, "secret": "a&b c"}
        observer = Observer(server, **fields)
        first = endpoint.others[0]
        assert (first.path, first.headers["x-also"]) == ("/hook?k=a%26b%20c", "a&b c")
        assert not {"authorization", "x-also"} & {it.lower() for it in other.others[0].headers}
        shown = observer.status()
        assert "sesame" not in json.dumps(shown)
        again = {name: shown[name] for name in ("topic", "url", "headers", "secret")}
        server.put(observer.path, **again)
        observer.look()
        assert endpoint.others[-1].headers["authorization"] == "Bearer open-sesame"
        moved = server.http.put(observer.path, json=again | {"url": other.url + "?{secret}"})
        assert "hidden" in problem(moved, 400, "invalid_request")["detail"]


@pytest.mark.parametrize(
    "paging",
    [{"link": True}, {"next": "more"}, {"cursor": "at", "parameter": "p"}, {"parameter": "p"}],
)
def test_pages_are_read_to_their_end_or_not_at_all(server, endpoint, paging):
    pages = [[ONE], [TWO], [{"id": 3}]]

    def answer(request):
        number = int(parse_qs(urlsplit(request.path).query).get("p", ["1"])[0])
        more = f"?p={number + 1}" if number < len(pages) else None
        items = (pages + [[]])[number - 1]
        body = {"all": items, "more": more, "at": more and number + 1}
        links = {"link": f'<?p=1>; rel="first", <{more}>; rel="next"'} if more else {}
        return 503 if items is None else (200, links, json.dumps(body).encode())

    endpoint.handshake = answer
    observer = Observer(server, url=endpoint.url, items="all", paging=paging, deletions=True)
    assert observer.status()["known"] == 3
    pages[1] = None
    assert "503" in observer.failure()
    pages[1] = [{"id": 4}]
    assert observer.changes() == [("created", "4")]
    assert observer.changes() == [("deleted", "2")]


TEXT = "Größe €"
PAGE, DOCUMENT = f"<p>{TEXT}</p>", json.dumps({"text": TEXT}, ensure_ascii=False)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(DOCUMENT.encode(), mtime=0), {"content_encoding": "gzip"}),
        (zlib.compress(DOCUMENT.encode()), {"content_encoding": "deflate"}),
        (zlib.compress(DOCUMENT.encode(), wbits=-15), {"content_encoding": "deflate"}),
        (DOCUMENT.encode("utf-8-sig"), {}),
        (DOCUMENT.encode("utf-16"), {}),
        (DOCUMENT.encode("iso-8859-15"), {"content_type": "application/json; charset=ISO-8859-15"}),
        (f'<?xml version="1.0" encoding="iso-8859-15"?><text>{TEXT}</text>'.encode("l9"), {}),
        (f'<html><meta charset="iso-8859-15">{PAGE}'.encode("l9"), {"content_type": "text/html"}),
        (PAGE.encode("cp1252"), {"content_type": "text/html"}),
        (f"{TEXT}\r\n".encode(), {}),
    ],
)
def test_encodings_are_honoured(server, endpoint, body, headers):
    serve(endpoint, body, **headers)
    [event] = Observer(server, url=endpoint.url, initial=True).news()
    assert event["data"] == {"text": TEXT}


def test_an_answer_is_bounded_in_size_and_time(server, endpoint):
    serve(endpoint, [ONE])
    observer = Observer(server, url=endpoint.url, max_size="64KiB", timeout="2s")
    serve(endpoint, b" " * 70_000)
    assert "`max_size` of 64KiB" in observer.failure()
    serve(endpoint, gzip.compress(b" " * (40 << 20)), content_encoding="gzip")
    assert "`max_size` of 64KiB" in observer.failure()
    serve(endpoint, gzip.compress(b"[]")[:-4], content_encoding="gzip")
    assert "decompressed" in observer.failure()

    def dribble():
        yield b"["
        endpoint.released.wait(60)

    endpoint.handshake = lambda _: (200, {}, dribble())
    assert "`timeout` of 2s" in observer.failure()


def test_a_failing_source_is_left_alone_for_as_long_as_it_asks(server, endpoint):
    endpoint.handshake = lambda _: (503, {"retry-after": "7200"})
    observer = Observer(server, url=endpoint.url, every="10ms")
    shown = wait_for(observer.status, lambda it: it["state"] == "failing")
    assert shown["next"][:13] > shown["looked"][:13]
    assert (len(endpoint.others), "known" in shown) == (1, False)


@pytest.mark.alone
def test_one_host_gets_four_requests_at_once(server, endpoint):
    lock, open_now, most = threading.Lock(), [], []

    def answer(request):
        with lock:
            open_now.append(request)
            most.append(len(open_now))
        endpoint.released.wait(60)
        open_now.pop()
        return 200, {}, b"[]"

    endpoint.handshake = answer
    for number in range(8):
        server.put(f"/v1/observers/o{number}", url=endpoint.url, topic="seen")
    listed = lambda: server.get("/v1/observers")["observers"]  # noqa: E731
    wait_for(lambda: len(most) >= 4 and all(it["state"] == "looking" for it in listed()))
    endpoint.released.set()
    wait_for(lambda: all("known" in it for it in listed()))
    assert max(most) == 4


def test_whether_it_is_up(server, endpoint):
    serve(endpoint, "fine")
    observer = Observer(server, url=endpoint.url, format="status")
    for status, expected in [(204, []), (500, [False]), (503, []), (200, [True])]:
        endpoint.handshake = lambda _, status=status: status
        assert [it["data"]["up"] for it in observer.news()] == expected


def test_part_of_a_page(server, endpoint):
    page = "<html><p id=p>Now <b>{}</b>€<script>{}</script></p><a href=/x>{}</a></html>"
    serve(endpoint, page.format(5, 1, 1))
    observer = Observer(server, url=endpoint.url, select="#p")
    serve(endpoint, page.format(5, 2, 2))
    assert observer.news() == []
    serve(endpoint, page.format(4, 2, 2))
    [event] = observer.news()
    assert (event["data"], event["previous"]) == ({"text": "Now 4€"}, '{"text":"Now 5€"}')


def test_it_looks_when_a_matching_event_arrives(server, endpoint):
    serve(endpoint, [ONE])
    Observer(server, url=endpoint.url, every=None, on={"topic": "deploys", "where": "ok = true"})
    stream = server.stream(topic="seen")
    serve(endpoint, [ONE, TWO])
    server.publish("deploys", {"ok": False})
    server.publish("deploys", {"ok": True})
    assert (stream.bodies(1), len(endpoint.others)) == ([TWO], 2)


def test_on_demand_it_rests_and_looks_before_a_digest(server, endpoint):
    serve(endpoint, [ONE])
    server.put("/v1/observers/it", url=endpoint.url, topic="seen", every="365d", on_demand=True)
    wait_for(lambda: server.get("/v1/observers/it")["state"] == "resting")
    assert endpoint.others == []
    work = Subscription(server, topic="seen", digest={"every": "4s"})
    observer = Observer(server)
    serve(endpoint, [ONE, TWO])
    server.publish("seen", {"id": 0})
    [digest] = work.take(1)
    assert [it["data"]["id"] for it in digest["data"]["events"]] == [0, 2]
    server.delete(work.path)
    wait_for(observer.status, lambda it: it["state"] == "resting")


def test_new_rules_keep_the_baseline_and_a_new_source_has_its_own(server, endpoint):
    serve(endpoint, [ONE])
    observer = Observer(server, url=endpoint.url, ignore="price")
    serve(endpoint, [ONE, TWO])
    Observer(server, url=endpoint.url, deletions=True)
    assert observer.changes() == [("created", "2")]
    serve(endpoint, [{"id": 9}])
    Observer(server, url=endpoint.url + "/other", deletions=True)
    assert (observer.changes(), observer.status()["known"]) == ([], 1)


def test_a_crash_amid_many_changes_repeats_and_misses_none(server, endpoint):
    serve(endpoint, [])
    observer, stream = Observer(server, url=endpoint.url), server.stream(topic="seen")
    serve(endpoint, [{"id": n} for n in range(20_000)])
    server.put(observer.path, url=endpoint.url, topic="seen")
    stream.take(1)
    server.restart("kill")
    assert [it["data"]["id"] for it in observer.news()] == list(range(20_000))


def test_trying_publishes_nothing(server, endpoint):
    serve(endpoint, [ONE])
    observer = Observer(server, url=endpoint.url)
    serve(endpoint, [ONE, TWO])
    for arguments, bodies in [(["it"], [TWO]), (["--url", endpoint.url], [ONE, TWO])]:
        done = tidings("observers", "try", *arguments, "--server", server.address)
        assert [json.loads(it)["data"] for it in done.stdout.splitlines()] == bodies, done
    tried = ok(server.http.post("/v1/observers/new/try", json={"url": endpoint.url, "topic": "t"}))
    assert len(tried["events"]) == 2
    assert observer.changes() == [("created", "2")]


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"command": ["id"], "url": None}, 403, "--config"),
        ({"file": "x", "url": None}, 403, "--config"),
        ({"log": "x", "url": None}, 403, "--config"),
        ({"query": "SELECT 1", "url": None}, 403, "--config"),
        ({"url": "file:///x"}, 400, "http://"),
        ({"url": None}, 400, "one `url`"),
        ({"topic": None}, 400, "`topic` is missing"),
        ({"every": "soon"}, 400, "`every`"),
        ({"every": "1ms"}, 400, "10ms"),
        ({"select": "a[["}, 400, "CSS selector"),
        ({"items": "a b"}, 400, "`items`"),
        ({"paging": {"cursor": "a"}}, 400, "`parameter`"),
        ({"headers": {"a": "b\r\nc: d"}}, 400, "header"),
        ({"on": {"topic": "a", "where": "x >"}}, 400, "expected"),
        ({"evry": "1m"}, 400, "evry"),
    ],
)
def test_a_wrong_field_is_named(server, endpoint, fields, status, words):
    response = server.http.put(
        "/v1/observers/it", json={"url": endpoint.url, "topic": "t", **fields}
    )
    assert (response.status_code, words in response.json()["detail"]) == (status, True), (
        response.text
    )


def test_a_tenant_observes_within_its_grants(tmp_path, operator, endpoint):
    fields = {"url": endpoint.url, "topic": "seen"}
    inside = operator.tenant("acme", observe="seen").http.put("/v1/observers/it", json=fields)
    assert "loopback" in problem(inside, 403, "forbidden")["detail"]
    with Server(tmp_path / "b", "--allow-target", "127.0.0.1", token=OPERATOR) as other:
        acme = other.tenant("acme", observe="seen", subscribe="seen", claims={"tenant": "t1"})
        for wrong in [{"topic": "else"}, {"on": {"topic": "else"}}]:
            problem(acme.http.put("/v1/observers/it", json=fields | wrong), 403, "forbidden")
        serve(endpoint, [ONE])
        observer = Observer(acme, **fields, initial=True)
        assert [it["publishertenant"] for it in observer.news()] == ["t1"]
        problem(other.http.get(observer.path), 404, "not_found")
        endpoint.handshake = lambda _: 500
        assert (bool(observer.failure()), observer.notices()) == (True, ["failed"])
        other.delete("/v1/tokens/acme")
        count = len(endpoint.others)
        assert "observe" in ok(other.http.post(f"{observer.path}/look?owner=acme"))["failure"]
        assert len(endpoint.others) == count
