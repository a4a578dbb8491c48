"""The language's cases through a server, where the index decides and not the plain evaluator."""

import json
import uuid

from support.server import ROOT, ok

CASES = ROOT / "crates" / "filter" / "tests" / "cases"


def publish_as_in_a_file(server, text):
    if text.startswith("<"):
        return server.publish("t", text)
    value = json.loads(text)
    topic = value.get("topic", "t") if isinstance(value, dict) else "t"
    if isinstance(value, dict) and "specversion" in value and not value.keys() & {"id", "source"}:
        # A server needs what a file may leave out.
        text = f'{{"id":"{uuid.uuid4()}","source":"/cases",{text[1:]}'
    return server.publish(topic, text, "application/x-ndjson")


def test_the_traps_of_other_matchers_are_avoided(server):
    cases = [json.loads(line) for line in (CASES / "filters.jsonl").read_text("utf-8").splitlines()]
    connection = server.websocket()
    connection.ask("subscribe", id=0)
    outcomes = {}
    for id, case in enumerate(cases, 1):
        answer = connection.exchange({"op": "subscribe", "id": id, "where": case["where"]})
        if answer.get("code") == "invalid_filter":
            outcomes[case["name"]] = "invalid"
    for id, case in enumerate(cases, 1):
        if case["name"] not in outcomes:
            # Some cases share a source and an id, and would be taken for repeats.
            publish_as_in_a_file(server, case["body"].replace('"/s"', f'"/s{id}"'))
            outcomes[case["name"]] = "match" if id in connection.delivery()[0] else "no_match"
    assert outcomes == {case["name"]: case["expect"] for case in cases}


def test_each_form_and_rule_has_its_truth(server):
    text = (CASES / "meaning.txt").read_text("utf-8")
    lines = [line.split(None, 1) for line in text.splitlines() if line and line[0] != "#"]
    connection = server.websocket()
    connection.ask("subscribe", id=0)
    # A filter is false where its negation matches, and unknown where neither does.
    for number, (word, where) in enumerate(lines, 1):
        if word in ("true", "false", "unknown"):
            connection.ask("subscribe", id=2 * number, where=where)
            connection.ask("subscribe", id=2 * number + 1, where=f"NOT ({where})")
    truths = {(True, False): "true", (False, True): "false", (False, False): "unknown"}
    wrong, matched = [], []
    for number, (word, rest) in enumerate(lines, 1):
        if word in truths.values():
            found = truths.get((2 * number in matched, 2 * number + 1 in matched), "both")
            wrong += [f"{rest} is {found}, not {word}"] * (found != word)
            continue
        if word == "state":
            topic, _, value = rest.partition(" ")
            ok(server.http.put(f"/v1/state/{topic}", content=value))
        elif word == "event":
            publish_as_in_a_file(server, rest)
        else:
            server.publish("t", rest, "application/x-www-form-urlencoded" * (word == "form"))
        matched = connection.delivery()[0]
    assert wrong == []


def test_filters_see_the_attributes_that_the_server_adds(server):
    where = (
        "@type = 'tidings.message' AND @source STARTS WITH '/tidings/' AND EXISTS @id"
        " AND @time > '2020-01-01T00:00:00Z' AND @datacontenttype = 'application/json'"
    )
    stream = server.stream(where=where)
    server.publish("t", {})
    assert stream.take(1) == server.stored(where=where)


def test_one_subscription_is_found_among_thousands(server):
    connection = server.websocket()
    for id in range(3000):
        connection.ask("subscribe", id=id, where=f"user = {id // 2} AND total > {id % 2 * 100}")
    server.publish_lines("t", [{"user": 700, "total": total} for total in (0, 50, 150)])
    assert [connection.delivery()[0] for _ in range(2)] == [[1400], [1400, 1401]]
