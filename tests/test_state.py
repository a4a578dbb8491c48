"""The current value of a topic: setting, patching, conditions and history."""

import json
from concurrent.futures import ThreadPoolExecutor

from support.clients import bodies
from support.server import ok, problem
from support.waiting import wait_for

PATH = "/v1/state/alarm"
# The examples in appendix A of RFC 7396: the value, the patch and the result.
MERGES = [
    ({"a": "b"}, {"a": "c"}, {"a": "c"}),
    ({"a": "b"}, {"b": "c"}, {"a": "b", "b": "c"}),
    ({"a": "b"}, {"a": None}, {}),
    ({"a": "b", "b": "c"}, {"a": None}, {"b": "c"}),
    ({"a": ["b"]}, {"a": "c"}, {"a": "c"}),
    ({"a": "c"}, {"a": ["b"]}, {"a": ["b"]}),
    ({"a": {"b": "c"}}, {"a": {"b": "d", "c": None}}, {"a": {"b": "d"}}),
    ({"a": [{"b": "c"}]}, {"a": [1]}, {"a": [1]}),
    (["a", "b"], ["c", "d"], ["c", "d"]),
    ({"a": "b"}, ["c"], ["c"]),
    ({"a": "foo"}, None, None),
    ({"a": "foo"}, "bar", "bar"),
    ({"e": None}, {"a": 1}, {"e": None, "a": 1}),
    ([1, 2], {"a": "b", "c": None}, {"a": "b"}),
    ({}, {"a": {"bb": {"ccc": None}}}, {"a": {"bb": {}}}),
]


def patch(server, value):
    headers = {"Content-Type": "application/merge-patch+json"}
    return server.http.patch(PATH, content=json.dumps(value), headers=headers)


def test_each_change_is_an_event_and_an_ordinary_publish_is_no_change(server):
    stream = server.stream()
    answers = [server.set_state("alarm", {"mode": "armed"}), ok(patch(server, {"zone": 2}))]
    answers.append(server.publish("alarm", {"mode": "off"}))
    assert server.get(PATH) == {"mode": "armed", "zone": 2}
    answers.append(server.delete(PATH))
    events = stream.take(4)
    assert answers == [{"id": event["id"], "position": event["position"]} for event in events]
    assert [(event["type"], event.get("reason"), event["data"]) for event in events] == [
        ("tidings.created", None, {"mode": "armed"}),
        ("tidings.updated", None, {"mode": "armed", "zone": 2}),
        ("tidings.message", None, {"mode": "off"}),
        ("tidings.deleted", "deleted", {"mode": "armed", "zone": 2}),
    ]
    for method in ("GET", "DELETE", "POST"):
        problem(server.http.request(method, PATH), 404, "not_found")


def test_a_value_of_any_type_survives_a_restart_byte_for_byte(server, ending):
    values = {
        "json": (b'{ "a" : 1.10 }\n', "application/json"),
        "text": (b"ON", "text/plain"),
        "a/b/%C3%A9": (bytes(range(256)), "image/png"),
    }
    tags = {}
    for topic, (body, kind) in values.items():
        response = server.http.put(
            f"/v1/state/{topic}", content=body, headers={"Content-Type": kind}
        )
        tags[topic] = response.headers["etag"]
    server.set_state("gone", {})
    server.delete("/v1/state/gone")
    server.restart(ending)
    for topic, expected in values.items():
        response = server.http.get(f"/v1/state/{topic}")
        assert (response.content, response.headers["content-type"]) == expected
        assert response.headers["etag"] == tags[topic]
    problem(server.http.get("/v1/state/gone"), 404, "not_found")


def test_the_event_that_set_a_value_can_be_had_with_its_attributes(server):
    server.set_state("alarm", {"mode": "armed"}, {"ce-type": "alarm.set", "X-Room": "hall"})
    event = ok(server.http.get(PATH, headers={"Accept": "application/cloudevents+json"}))
    assert (event["type"], event["xroom"]) == ("alarm.set", "hall")
    assert server.stored() == [event]


def test_a_value_outlasts_retention_and_a_volatile_channel(server):
    server.put("/v1/channels/brief", retention="1ms")
    server.put("/v1/channels/fleeting", template="volatile")
    for topic in ("brief", "fleeting"):
        server.set_state(topic, {"on": topic})
    wait_for(lambda: server.stored(topic="brief") == [])
    server.restart("kill")
    assert server.get("/v1/state/brief") == {"on": "brief"}
    assert bodies(server.stored(start="state")) == [{"on": "brief"}, {"on": "fleeting"}]


def test_a_patch_merges_as_its_rfc_says(server):
    ok(patch(server, {"a": 1, "b": None}))
    assert server.get(PATH) == {"a": 1}
    for value, change, result in MERGES:
        server.set_state("alarm", value)
        ok(patch(server, change))
        assert server.get(PATH) == result, (value, change)


def test_a_patch_keeps_the_numbers_that_it_does_not_touch(server):
    ok(server.http.put(PATH, content='{"big":18446744073709551617,"price":1.10}'))
    ok(patch(server, {"a": 1}))
    assert json.loads(server.http.get(PATH).text, parse_float=str) == {
        "big": 18446744073709551617,
        "price": "1.10",
        "a": 1,
    }


def test_a_bad_change_is_refused(server):
    ok(server.http.put(PATH, content="ON"))
    problem(patch(server, {"a": 1}), 409, "conflict")
    problem(server.http.patch("/v1/state/other", content="{"), 400, "invalid_json")
    broken = server.http.put(PATH, content="{", headers={"Content-Type": "application/json"})
    problem(broken, 400, "invalid_json")
    for topic in ("a/*", "$tidings/disk", "a//b"):
        problem(server.http.put(f"/v1/state/{topic}", json={}), 400, "invalid_topic")
    for params in ({"lease": "long"}, {"lease": "0s"}, {"colour": "red"}):
        problem(server.http.put(PATH, json={}, params=params), 400, "invalid_request")
    batch = {"Content-Type": "application/cloudevents-batch+json"}
    problem(server.http.put(PATH, json=[], headers=batch), 415, "unsupported_media_type")
    assert bodies(server.stored()) == ["ON"]


def test_conditions_follow_their_rfc(server):
    def status(method, name, value):
        body = {} if method in ("PUT", "PATCH") else None
        return server.http.request(method, PATH, json=body, headers={name: value}).status_code

    assert status("PUT", "If-Match", "*") == 412
    assert [status("PUT", "If-None-Match", "*") for _ in range(2)] == [200, 412]
    old = server.http.get(PATH).headers["etag"]
    new = server.http.put(PATH, json={}).headers["etag"]
    for method in ("GET", "PUT", "PATCH", "DELETE"):
        assert [status(method, "If-Match", tag) for tag in (old, f"W/{new}")] == [412, 412]
    assert [status("GET", "If-None-Match", tag) for tag in (old, new, f"W/{new}")] == [
        200,
        304,
        304,
    ]
    assert status("PUT", "If-None-Match", new) == 412
    assert len(server.stored()) == 2
    assert status("PATCH", "If-Match", f"{old}, {new}") == 200
    assert status("DELETE", "If-Match", "*") == 200
    server.set_state("alarm", {})
    problem(server.http.put(PATH, json={}, headers={"If-Match": old}), 412, "precondition_failed")


def test_a_counter_that_many_raise_on_a_condition_loses_no_step(server):
    writers, steps = 6, 15
    server.set_state("alarm", {"n": 0})

    def try_to_raise():
        seen = server.http.get(PATH)
        headers = {"If-Match": seen.headers["etag"]}
        response = server.http.put(PATH, json={"n": seen.json()["n"] + 1}, headers=headers)
        assert response.status_code in (200, 412)
        return response.status_code == 200

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(lambda _: wait_for(try_to_raise), range(writers * steps)))
    assert bodies(server.stored()) == [{"n": n} for n in range(writers * steps + 1)]


def test_racing_patches_all_count_and_of_racing_creators_one_wins(server):
    def create(n):
        return server.http.put("/v1/state/lock", json=n, headers={"If-None-Match": "*"}).status_code

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ok(patch(server, {str(n): n})), range(80)))
        statuses = list(pool.map(create, range(16)))
    assert server.get(PATH) == {str(n): n for n in range(80)}
    assert sorted(statuses) == [200] + [412] * 15
    assert server.get("/v1/state/lock") == statuses.index(200)


def test_history_is_the_last_changes_that_the_channel_keeps_newest_first(server):
    for n in range(5):
        server.set_state("alarm", {"n": n})
        server.publish("alarm", {"n": -1})
        server.set_state("other", {"n": -1})
    server.restart("kill")
    changes = server.stored(topic="alarm", where="n >= 0")[::-1]
    assert server.get(PATH, history=3) == {"events": changes[:3]}
    assert server.get(PATH, history=10) == {"events": changes}
    problem(server.http.get(PATH, params={"history": "all"}), 400, "invalid_request")
    server.put("/v1/channels/**", retention="1ms")
    wait_for(lambda: server.stored() == [])
    assert server.get(PATH, history=10)["events"] in ([], changes[:1])


def test_a_change_that_repeats_a_key_is_not_made_again(server):
    create = {"Idempotency-Key": "k", "If-None-Match": "*"}
    first = ok(server.http.put(PATH, json={"n": 1}, headers=create))
    server.set_state("alarm", {"n": 2})
    server.restart("kill")
    assert ok(server.http.put(PATH, json={"n": 1}, headers=create)) == first | {"duplicate": True}
    assert server.get(PATH) == {"n": 2}


def test_a_change_that_repeats_a_source_and_id_is_not_made_again(server):
    headers = {"ce-source": "/panel", "ce-id": "1"}
    first = ok(server.http.put(PATH, json={"n": 1}, headers=headers))
    assert ok(server.http.put(PATH, json={"n": 2}, headers=headers)) == first | {"duplicate": True}
    assert server.get(PATH) == {"n": 1}


def test_a_json_patch_is_not_taken_for_a_merge_patch(server):
    server.set_state("alarm", {"n": 1})
    headers = {"Content-Type": "application/json-patch+json"}
    answer = server.http.patch(PATH, content='[{"op":"remove","path":"/n"}]', headers=headers)
    assert (answer.status_code, server.get(PATH)) == (415, {"n": 1})
