"""A repeated publish is answered again and stored once."""

from concurrent.futures import ThreadPoolExecutor

from support.server import Server, cloud_event
from support.waiting import wait_for

STRUCTURED = "application/cloudevents+json"
KEY = {"Idempotency-Key": "k1"}


def test_a_repeated_key_gets_the_first_answer(server):
    first = server.publish("a", {"n": 1}, headers=KEY)
    assert server.publish("a", {"n": 2}, headers=KEY) == first | {"duplicate": True}
    assert "duplicate" not in server.publish("b", {"n": 3}, headers=KEY)
    assert "duplicate" not in server.publish("a", {"n": 4}, headers={"Idempotency-Key": "k2"})
    assert [event["data"]["n"] for event in server.stored()] == [1, 3, 4]


def test_a_repeated_source_and_id_get_the_first_answer_in_any_mode(server):
    first = server.publish("a", cloud_event("1"), STRUCTURED)
    headers = {f"ce-{name}": value for name, value in cloud_event("1").items()}
    assert server.publish("a", {}, headers=headers) == first | {"duplicate": True}
    assert "duplicate" not in server.publish("b", cloud_event("1"), STRUCTURED)
    assert "duplicate" not in server.publish("a", cloud_event("1", source="/x"), STRUCTURED)
    assert len(server.stored()) == 3


def test_a_key_covers_its_whole_batch(server):
    assert server.publish_lines("a", [1, 2], KEY) == {"count": 2}
    again = server.publish_lines("a", [1, 2], KEY)
    assert (again["count"], again["duplicate"]) == (2, True)
    assert len(server.stored()) == 2


def test_repeats_in_a_batch_are_left_out_and_counted(server):
    stream = server.stream()
    server.publish_lines("a", [cloud_event("1")])
    some = server.publish_lines("a", map(cloud_event, "1232"))
    assert some == {"count": 4, "duplicates": 2}
    every = server.publish_lines("a", map(cloud_event, "23"))
    assert every == {"count": 2, "duplicates": 2, "duplicate": True}
    server.publish_lines("a", [cloud_event("4")])
    live = stream.take(4)
    assert [event["id"] for event in live] == list("1234")
    assert server.stored() == live


def test_an_id_that_the_server_gave_is_the_same_in_a_batch_with_repeats(server):
    stream = server.stream()
    server.publish_lines("a", [cloud_event("1"), {"n": 1}, cloud_event("1"), {"n": 2}])
    events = stream.take(3)
    assert len({event["id"] for event in events}) == 3
    assert server.stored(where=f"@id = '{events[2]['id']}'") == [events[2]]


def test_a_refused_publish_does_not_use_up_its_key(server):
    assert server.post("a", "{", "application/json", KEY).status_code == 400
    assert "duplicate" not in server.publish("a", {}, headers=KEY)


def test_of_racing_repeats_one_is_stored(server):
    def publish(n):
        return server.publish("a", {"n": n // 8}, headers={"Idempotency-Key": str(n // 8)})

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(publish, range(200)))
    assert sum("duplicate" not in answer for answer in answers) == 25
    assert {answer["position"] for answer in answers} == {e["position"] for e in server.stored()}


def test_keys_and_ids_survive_a_restart(server, ending):
    def publish():
        return [
            server.publish("a", {}, headers=KEY),
            server.publish("b", cloud_event("1"), STRUCTURED),
            server.publish_lines("c", [1, 2], KEY),
            server.publish_lines("d", map(cloud_event, "12")),
        ]

    answers = publish()
    for _ in range(2):
        server.restart(ending)
        for first, again in zip(answers, publish(), strict=True):
            assert again.items() >= (first | {"duplicate": True}).items()
    assert len(server.stored()) == 6


def test_a_key_outlasts_its_event(server):
    server.put("/v1/channels/a", retention="1ms")
    first = server.publish("a", {}, headers=KEY)
    wait_for(lambda: server.stored() == [])
    server.restart("kill")
    assert server.publish("a", {}, headers=KEY) == first | {"duplicate": True}


def test_a_key_is_forgotten_after_its_window(tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text('idempotency_window = "100ms"')
    with Server(tmp_path, "--config", str(settings)) as server:
        server.publish("a", {}, headers=KEY)
        wait_for(lambda: "duplicate" not in server.publish("a", {}, headers=KEY))
        assert len(server.stored()) == 2
