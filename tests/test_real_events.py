"""Public events reach their subscribers exactly as another program selects them."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from support.clients import TRANSPORTS

NEAR_LOS_ANGELES = """
    def rad: . * 3.141592653589793 / 180;
    (.geometry.coordinates | map(rad)) as [$lon, $lat]
    | (($lat | sin) * (34.05 | rad | sin)
       + ($lat | cos) * (34.05 | rad | cos) * ($lon - (-118.24 | rad) | cos) | acos)
    * 6371008.8 < 150000"""

# Each filter, and the same in jq, where null is less than any number.
EARTHQUAKES = {
    "properties.mag >= 4.5": ".properties.mag >= 4.5",
    "properties.felt < 3": ".properties.felt | . != null and . < 3",
    "properties.alert IS NOT NULL": ".properties.alert != null",
    "properties.net IN ('ak', 'hv') AND properties.mag BETWEEN 2 AND 3": (
        '.properties | (.net == "ak" or .net == "hv") and .mag >= 2 and .mag <= 3'
    ),
    "properties.type != 'earthquake' OR properties.tsunami = 1": (
        '.properties | .type != "earthquake" or .tsunami == 1'
    ),
    "properties.place ENDS WITH 'Alaska' AND geometry.coordinates[2] > 100": (
        '(.properties.place | endswith("Alaska")) and .geometry.coordinates[2] > 100'
    ),
    "properties.place ILIKE '%NEVADA' AND properties.types NOT CONTAINS 'dyfi'": (
        '.properties | (.place | test("nevada$"; "i")) and (.types | contains("dyfi") | not)'
    ),
    r"properties.place MATCHES '^\d{3}km [NS]W'": r'.properties.place | test("^\\d{3}km [NS]W")',
    "properties.updated - properties.time > 86400000": ".properties | .updated - .time > 86400000",
    "DISTANCE(geometry.coordinates[1], geometry.coordinates[0], 34.05, -118.24) < 150km": (
        NEAR_LOS_ANGELES
    ),
}
GITHUB = {
    "event = 'pull_request' AND payload.action NOT IN ('opened', 'closed')": (
        '.event == "pull_request" and (.payload.action | . != "opened" and . != "closed")'
    ),
    "payload.issue.labels.name = 'bug'": 'any(.payload.issue.labels[]?; .name == "bug")',
    "ANY payload.workflow_job.steps (status = 'completed' AND number > 2)": (
        'any(.payload.workflow_job.steps[]?; .status == "completed" and .number > 2)'
    ),
    "NOT EXISTS payload.repository": '.payload | has("repository") | not',
    "payload.repository.private = true": ".payload.repository.private == true",
    "payload.ref STARTS WITH 'refs/tags/'": '.payload.ref // "" | startswith("refs/tags/")',
    "payload.sender.login != payload.repository.owner.login": (
        ".payload | [.sender.login, .repository.owner.login] | all(. != null) and .[0] != .[1]"
    ),
}


def select_with_jq(path, condition):
    done = subprocess.run(["jq", "-c", f"select({condition})", path], capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("folder", "filters"), [("usgs-earthquakes", EARTHQUAKES), ("github-webhooks", GITHUB)]
)
def test_subscribers_get_what_jq_selects(server, data, folder, filters):
    path = data / folder / "events.jsonl"
    subscribers = {
        where: [server.subscribe(transport, where=where) for transport in TRANSPORTS]
        for where in filters
    }
    server.curl("/v1/events/t", "-HContent-Type: application/x-ndjson", "--data-binary", f"@{path}")
    for where, condition in filters.items():
        expected = select_with_jq(path, condition)
        assert expected, where
        assert [event["data"] for event in server.stored(where=where)] == expected, where
        for subscriber in subscribers[where]:
            assert subscriber.bodies(len(expected)) == expected, where
    server.stop()
    for where in filters:
        assert [subscriber.rest() for subscriber in subscribers[where]] == [[]] * len(TRANSPORTS)


def test_github_deliveries_are_chosen_by_their_header(server, data):
    path = data / "github-webhooks" / "events.jsonl"
    stream = server.stream(where="@xgithubevent = 'issues' AND action = 'opened'")
    for line in select_with_jq(path, "true"):
        server.publish("github", line["payload"], headers={"X-GitHub-Event": line["event"]})
    expected = select_with_jq(path, '.event == "issues" and .payload.action == "opened"')
    assert expected
    server.stop()
    assert [event["data"] for event in stream.rest()] == [line["payload"] for line in expected]


@pytest.mark.parametrize(
    ("folder", "where", "xpath"),
    [
        ("xml-cap-alerts", "alert.info.urgency = 'Past'", "{*}info[{*}urgency='Past']"),
        ("xml-feeds", "feed.entry.link.@rel = 'alternate'", "{*}entry/{*}link[@rel='alternate']"),
        (
            "xml-onvif-notifications",
            "ANY MetadataStream.Event.NotificationMessage.Message.Message.Data.SimpleItem"
            " (`@Name` = 'active' AND `@Value` = 1)",
            ".//{*}Data/{*}SimpleItem[@Name='active'][@Value='1']",
        ),
    ],
)
def test_subscribers_get_the_xml_that_elementtree_selects(server, data, folder, where, xpath):
    stream = server.stream(where=where)
    expected = []
    for path in sorted((data / folder).glob("[a-z]*")):
        server.publish(path.name, path.read_bytes())
        if ElementTree.fromstring(path.read_bytes().lstrip()).find(xpath) is not None:
            expected.append(path.name)
    assert expected
    server.stop()
    assert [event["topic"] for event in stream.rest()] == expected
