"""Values that lapse unless they are renewed."""

from datetime import datetime, timedelta

import pytest

from support.server import ok, problem
from support.waiting import ever_longer, from_now, now, wait_past

PATH = "/v1/state/here"


def deadline(server):
    return datetime.fromisoformat(server.http.get(PATH).headers["tidings-expires"])


def test_a_lapse_is_a_deletion_that_filters_still_see(server):
    stream = server.stream(where="room = 'hall'")
    server.set_state("here", {"room": "hall"}, lease="50ms")
    _, lapse = stream.take(2)
    assert (lapse["type"], lapse["reason"], lapse["topic"]) == ("tidings.deleted", "lapsed", "here")
    problem(server.http.get(PATH), 404, "not_found")
    problem(server.http.post(PATH), 404, "not_found")


def test_a_renewal_keeps_the_length_and_publishes_nothing(server, ending):
    server.set_state("here", {}, lease="1h")
    tag, before = server.http.get(PATH).headers["etag"], now()
    renewed = datetime.fromisoformat(ok(server.http.post(PATH))["expires"])
    assert before <= renewed - timedelta(hours=1) <= now()
    server.restart(ending)
    assert (deadline(server), server.http.get(PATH).headers["etag"]) == (renewed, tag)
    assert len(server.stored()) == 1
    ok(server.http.patch(PATH, json={"a": 1}))
    assert renewed < deadline(server) <= now() + timedelta(hours=1)


@pytest.mark.parametrize("method", ["POST", "PATCH", "PUT"])
def test_a_renewal_can_shorten_the_lease(server, method):
    server.set_state("here", {}, lease="1h")
    lapses = server.stream(where="@reason = 'lapsed'")
    body = None if method == "POST" else {}
    ok(server.http.request(method, PATH, json=body, params={"lease": "50ms"}))
    assert lapses.next()["topic"] == "here"


@pytest.mark.parametrize(("method", "params"), [("POST", {"lease": "1h"}), ("PUT", {})])
def test_a_value_outlives_a_lease_that_was_renewed_or_ended(server, method, params):
    body = None if method == "POST" else {}
    for lease in ever_longer():
        server.set_state("here", {}, lease=lease)
        response = server.http.request(
            method, PATH, json=body, params=params, headers={"If-Match": "*"}
        )
        if response.status_code == 200:
            break
    lapses = server.stream(where="@reason = 'lapsed'")
    server.set_state("later", {}, lease=lease)
    assert lapses.next()["topic"] == "later"
    response = server.http.get(PATH)
    assert (ok(response), "tidings-expires" in response.headers) == ({}, method == "POST")


def test_a_lease_runs_on_while_the_server_is_down_and_lapses_once(server, ending):
    server.set_state("here", {}, lease="300ms")
    getattr(server, ending)()
    wait_past(from_now(milliseconds=300))
    server.start()
    problem(server.http.get(PATH), 404, "not_found")
    events = server.stream(start="earliest").take(2)
    assert events[1]["reason"] == "lapsed"
    server.restart(ending)
    assert server.stored() == events
