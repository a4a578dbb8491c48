"""Publishing for later, and cancelling."""

from datetime import datetime, timedelta

from support.clients import bodies
from support.server import cloud_event, problem
from support.subscriptions import Subscription
from support.waiting import ever_longer, from_now, now, wait_for, wait_past

PATH = "/v1/scheduled"


def test_an_event_waits_unseen_and_is_listed_until_it_is_cancelled(server, ending):
    work = Subscription(server)
    answer = server.publish("t", {}, at="2099-01-01T10:00:00+01:00")
    assert answer.keys() == {"id", "due"}
    assert datetime.fromisoformat(answer["due"]) == datetime.fromisoformat("2099-01-01T09:00:00Z")
    path = f"{PATH}/{answer['id']}"
    server.restart(ending)
    assert server.get(PATH)["scheduled"] == [server.get(path)] == [answer | {"topic": "t"}]
    assert server.stored() == work.pull() == []
    assert server.delete(path) == {}
    server.restart(ending)
    assert server.get(PATH)["scheduled"] == []
    for method in ("GET", "DELETE"):
        problem(server.http.request(method, path), 404, "not_found")


def test_an_event_is_published_when_it_is_due_and_its_time_to_live_runs_from_then(server):
    stream = server.stream()
    answer = server.publish("t", {"n": 1}, delay="200ms", ttl="1h", priority="high")
    work = Subscription(server, start="earliest")
    event, due = stream.next(), datetime.fromisoformat(answer["due"])
    assert now() >= due
    assert (event["id"], event["data"], event["priority"]) == (answer["id"], {"n": 1}, "high")
    assert datetime.fromisoformat(event["expirytime"]) >= due + timedelta(hours=1)
    assert bodies(work.drain()) == [{"n": 1}]
    problem(server.http.delete(f"{PATH}/{answer['id']}"), 404, "not_found")


def test_a_batch_keeps_its_order_and_a_websocket_can_wait_too(server):
    stream = server.stream()
    assert server.publish_lines("t", range(30), delay="50ms")["count"] == 30
    answer = server.websocket().ask("publish", topic="t", data=30, delay="100ms")
    assert ("due" in answer, "position" in answer) == (True, False)
    assert stream.bodies(31) == list(range(31))


def test_a_time_that_has_passed_is_due_at_once(server):
    stream = server.stream()
    server.publish_lines("t", [1], at="2020-01-01T00:00:00Z")
    assert stream.bodies(1) == [1]


def test_what_falls_due_while_the_server_is_down_is_published_once_when_it_starts(server, ending):
    for delay in ever_longer():
        due = server.publish(delay, {}, delay=delay)["due"]
        getattr(server, ending)()
        was_in_time = now() < datetime.fromisoformat(due)
        wait_past(due)
        server.start()
        if was_in_time:
            break
    [event] = server.stream(topic=delay, start="earliest").take(1)
    server.restart(ending)
    assert (server.stored(topic=delay), server.get(PATH)["scheduled"]) == ([event], [])


def test_in_a_race_with_its_time_an_event_is_either_cancelled_or_published(server):
    ids, due = [f"{n:03}" for n in range(200)], from_now(milliseconds=300)
    server.publish_lines("t", map(cloud_event, ids), at=due)
    statuses = {id: server.http.delete(f"{PATH}/{id}").status_code for id in ids[:100]}
    wait_past(due)
    statuses |= {id: server.http.delete(f"{PATH}/{id}").status_code for id in ids[100:190]}
    wait_for(lambda: server.get(PATH)["scheduled"] == [])
    server.publish("end", {})
    assert {*statuses.values()} <= {200, 404}
    published = [event["id"] for event in server.stored(topic="t")]
    assert published == [id for id in ids if statuses.get(id) != 200]


def test_no_two_waiting_events_share_an_id_but_a_retry_is_answered_again(server):
    headers = {"ce-id": "reminder", "Idempotency-Key": "k"}
    first = server.publish("a", {}, headers=headers, delay="1h")
    assert server.publish("a", {}, headers=headers, delay="1h") == first | {"duplicate": True}
    problem(server.post("b", {}, headers={"ce-id": "reminder"}, delay="2h"), 409, "conflict")
    server.delete(f"{PATH}/reminder")
    assert server.publish("b", {}, headers={"ce-id": "reminder"}, delay="2h")["id"] == "reminder"


def test_the_list_is_by_id_and_in_pages_and_any_id_can_be_cancelled(server):
    ids = ["c", "a/b é?", "e", "b", "d"]
    server.publish_lines("t", map(cloud_event, ids), delay="1h")
    pages = [[item["id"] for item in page] for page in server.pages(PATH, "scheduled", limit=2)]
    assert pages == [["a/b é?", "b"], ["c", "d"], ["e"]]
    assert server.delete(f"{PATH}/a%2Fb%20%C3%A9%3F") == {}


def test_bad_parameters_are_refused(server):
    for params in [
        {"delay": "soon"},
        {"delay": "-1s"},
        {"at": "tomorrow"},
        {"delay": "1h", "at": "2099-01-01T00:00:00Z"},
        {"delay": "1h", "feedback": "true"},
        {"delay": "1h", "report": "true"},
    ]:
        problem(server.post("t", {}, **params), 400, "invalid_request")
    assert server.get(PATH)["scheduled"] == server.stored() == []
