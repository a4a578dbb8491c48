"""The WebSub hub, with Flask-WebSub as its stock subscriber."""

import ssl
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest
from flask import Flask
from flask_websub import subscriber as stock
from werkzeug.serving import make_server

from support.identity import Authority
from support.recipients import Endpoint
from support.server import Server, problem
from support.waiting import wait_for


def subscriptions(server, **params):
    return server.get("/v1/subscriptions", **params)["subscriptions"]


def query(request):
    return dict(parse_qsl(urlsplit(request.path).query))


def confirming(request):
    return 200, {}, query(request)["hub.challenge"].encode()


def ask(client, mode, **fields):
    form = {f"hub.{name}": value for name, value in {"mode": mode, **fields}.items()}
    return client.http.post("/websub", data=form | {"unknown": "ignored"})


def test_a_stock_subscriber_subscribes_renews_and_leaves(tmp_path, monkeypatch):
    authority, app, got = Authority(tmp_path), Flask("subscriber"), []
    certificate, key = authority.issue("hub")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.path))
    monkeypatch.setenv("no_proxy", "*")
    database = str(tmp_path / "subscriber.db")
    subscriber = stock.Subscriber(
        stock.SQLite3SubscriberStorage(database), stock.SQLite3TempSubscriberStorage(database)
    )
    subscriber.add_listener(lambda _topic, _id, body: got.append(body))
    app.register_blueprint(subscriber.build_blueprint(url_prefix="/back"))
    site = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    app.config["SERVER_NAME"] = f"127.0.0.1:{site.server_port}"
    tls = ssl.create_default_context(cafile=authority.path)
    with (
        Server(tmp_path, "--tls-cert", certificate, "--tls-key", key, tls=tls) as hub,
        app.app_context(),
    ):
        changes = hub.stream(topic="$tidings/subscriptions/*")
        found = stock.discover(f"{hub.url}/websub/news/*?where=n%20>%200")
        id = subscriber.subscribe(**found, lease_seconds=3600)
        assert changes.take(1)[0]["type"] == "tidings.subscription.created"
        hub.publish_lines("news/a", [{"n": 0}, {"n": 1}])
        assert wait_for(lambda: got) == [b'{"n": 1}']
        subscriber.renew(id)
        assert changes.take(1)[0]["type"] == "tidings.subscription.changed"
        [only] = subscriptions(hub)
        assert (only["lease"], only["secret"][:7]) == ("3600s", "hidden:")
        hub.publish("news/b", "<n>2</n>")
        assert wait_for(lambda: got[1:]) == [b"<n>2</n>"]
        subscriber.unsubscribe(id)
        assert changes.take(1)[0]["type"] == "tidings.subscription.removed"
    site.shutdown()


def test_a_lease_runs_out_however_much_is_sent(server, endpoint):
    endpoint.handshake = confirming
    changes = server.stream(topic="$tidings/subscriptions/*")
    assert ask(server, "subscribe", topic="t", callback=endpoint.url, lease_seconds=1).is_success
    changes.take(1)
    wait_for(lambda: server.publish("t", {}) and not subscriptions(server))
    assert changes.take(1)[0]["type"] == "tidings.subscription.lapsed"


@pytest.mark.parametrize("answer", [404, (200, {}, b"OK")])
def test_without_the_challenge_nothing_changes(server, endpoint, answer):
    endpoint.handshake = lambda _: answer
    assert ask(server, "subscribe", topic="t", callback=f"{endpoint.url}?own=1").status_code == 202
    wait_for(lambda: "came to nothing" in "".join(server.log))
    assert (subscriptions(server), query(endpoint.others[0])["own"]) == ([], "1")


def test_a_subscriber_hears_when_it_is_refused_after_its_challenge(sender, endpoint):
    alice = sender.tenant("alice", subscribe="t", quotas={"subscriptions": 1})

    def filling_the_quota(request):
        if query(request)["hub.mode"] == "denied":
            return 200
        alice.put("/v1/subscriptions/other", topic="t")
        return confirming(request)

    endpoint.handshake = filling_the_quota
    assert ask(alice, "subscribe", topic="t", callback=f"{endpoint.url}?own=1").status_code == 202
    [denial] = map(query, wait_for(lambda: endpoint.others[1:]))
    assert "`subscriptions`" in denial.pop("hub.reason")
    assert denial == {"own": "1", "hub.mode": "denied", "hub.topic": "t"}
    assert [it["name"] for it in subscriptions(alice)] == ["other"]


def test_an_anonymous_subscriber_has_its_role_and_cant_touch_others(sender, endpoint):
    endpoint.handshake, stranger = confirming, sender.signed_in()
    problem(ask(stranger, "subscribe", topic="t", callback=endpoint.url), 401, "unauthenticated")
    sender.put("/v1/roles/anonymous", subscribe=[{"topic": "t", "where": "n > 0"}])
    problem(ask(stranger, "subscribe", topic="u", callback=endpoint.url), 401, "unauthenticated")
    inner = endpoint.url.replace("127.0.0.1", "127.0.0.2")
    problem(ask(stranger, "subscribe", topic="t", callback=inner), 403, "forbidden")
    assert ask(stranger, "subscribe", topic="t", callback=endpoint.url).status_code == 202
    [made] = wait_for(lambda: subscriptions(sender, owner="*"))
    assert stranger.http.delete(f"/v1/subscriptions/{made['name']}").status_code == 404
    sender.publish_lines("t", [{"n": 0}, {"n": 1}])
    assert (endpoint.take(1)[0].json, len(endpoint.others)) == ({"n": 1}, 1)


def test_another_sites_topic_is_fetched_when_its_publisher_says_so(sender, endpoint):
    alice = sender.tenant("alice", publish="websub/**", subscribe="websub/**")
    with Endpoint() as site, Endpoint(host="127.0.0.2") as inner:
        endpoint.handshake = confirming
        assert ask(alice, "subscribe", topic=site.url, callback=endpoint.url).status_code == 202
        wait_for(lambda: subscriptions(alice))
        site.handshake = lambda _: (302, {"location": inner.url})
        refusal = problem(ask(alice, "publish", url=site.url), 400, "invalid_request")
        assert ("--allow-target" in refusal["detail"], inner.others) == (True, [])
        site.handshake = lambda _: (200, {"content-type": "application/atom+xml"}, b"<feed/>")
        assert ask(alice, "publish", url=site.url).status_code == 204
        [sent] = endpoint.take(1)
        assert (sent.body, sent.headers["content-type"]) == (b"<feed/>", "application/atom+xml")
        assert sent.headers["link"] == f'<{sender.url}/websub>; rel="hub", <{site.url}>; rel="self"'


def test_a_publisher_can_name_several_feeds_at_once(server, endpoint):
    endpoint.handshake = lambda it: 404 if "gone" in it.path else (200, {}, b"<feed/>")
    atom, gone, rss = (f"{endpoint.url}/{it}" for it in ("atom", "gone", "rss"))
    assert ask(server, "publish", url=[atom, rss, atom]).status_code == 204
    problem(ask(server, "publish", url=[gone, rss]), 400, "invalid_request")
    problem(ask(server, "publish", url=[rss] * 101), 400, "invalid_request")
    assert [it["source"] for it in server.stored(topic="websub/**")] == [atom, rss, rss]
