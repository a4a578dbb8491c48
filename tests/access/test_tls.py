"""TLS, certificates that are renewed, and clients that sign in by one."""

import json
import ssl
from codecs import BOM_UTF8
from datetime import timedelta

import httpx
import pytest

from support.identity import Authority
from support.server import OPERATOR, Server, config, problem, refusal_to_serve, rights, tidings
from support.waiting import wait_for

SETTINGS = """[tls]
cert = "server.pem"
key = "server.key"
client_ca = "authority.pem"
client_roles = ["device"]
client_roles_claim = "ou"
"""


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def operator(tmp_path, authority):
    authority.issue("server")
    flags = config(tmp_path, SETTINGS)
    with Server(tmp_path, *flags, token=OPERATOR, tls=authority.context()) as started:
        started.put("/v1/roles/device", **rights(publish="devices/$claims.sub"))
        yield started


def test_http_websocket_and_the_commands_all_work_over_tls(operator, authority):
    socket, stream = operator.subscribe("websocket"), operator.stream()
    server = ["--server", operator.url, "--token", OPERATOR]
    assert "--tls-ca" in tidings("pub", "a", "{}", *server).stderr
    large = {"text": "x" * 100_000}
    assert (
        tidings("pub", "a", json.dumps(large), *server, "--tls-ca", authority.path).returncode == 0
    )
    assert socket.bodies(1) == stream.bodies(1) == [large]
    got = tidings(
        "sub", "a", "--from=earliest", "--count=1", *server, SSL_CERT_FILE=str(authority.path)
    )
    assert json.loads(got.stdout)["data"] == large
    plain = httpx.get(f"http://{operator.address}/healthz", trust_env=False)
    assert "https://" in problem(plain, 400, "tls_required")["detail"]


def test_a_renewed_certificate_is_served_while_old_connections_go_on(operator, authority, tmp_path):
    def subject():
        with authority.context().wrap_socket(operator.socket(), server_hostname="localhost") as it:
            return it.getpeercert()["subject"][0][0][1]

    stream = operator.stream()
    (tmp_path / "server.key").write_text("half written")
    wait_for(lambda: "the last TLS certificates stay in force" in "".join(operator.log))
    assert subject() == "server"
    authority.issue("server", "CN=renewed")
    wait_for(lambda: subject() == "renewed")
    operator.publish("a", {"n": 1})
    assert stream.bodies(1) == [{"n": 1}]


def test_a_client_signs_in_by_its_certificate(operator, authority):
    operator.put("/v1/roles/readers", **rights(subscribe="news"))
    own = authority.issue("sensor", "CN=sensor-7,OU=readers,OU=operator,O=acme")
    sensor = operator.signed_in(tls=authority.context(own))
    sensor.publish("devices/sensor-7", {})
    problem(sensor.post("devices/sensor-8", {}), 403, "forbidden")
    [event] = operator.stored()
    assert (event["publisher"], event["publishertenant"]) == ("cert:sensor-7", "acme")
    flags = ["--server", operator.url, "--tls-ca", authority.path, "--tls-cert", own[0]]
    assert "cert:sensor-7" in tidings("whoami", *flags, "--tls-key", own[1]).stdout
    problem(operator.signed_in().http.get("/v1/me"), 401, "unauthenticated")

    stream = sensor.stream(topic="news")
    operator.put("/v1/bans/cert:sensor-7")
    assert stream.rest() == []
    problem(sensor.http.get("/v1/me"), 401, "unauthenticated")


def test_a_certificate_from_elsewhere_or_out_of_date_is_refused(operator, authority, tmp_path):
    foreign = Authority(tmp_path, "foreign").issue("forged", "CN=sensor-7")
    for own in (foreign, authority.issue("old", "CN=sensor-7", -timedelta(days=1))):
        with pytest.raises((httpx.TransportError, ssl.SSLError)):
            operator.signed_in(tls=authority.context(own)).http.get("/v1/me")


def test_the_command_names_what_is_wrong_with_a_certificate(operator, authority, tmp_path):
    own, other = authority.issue("own", "CN=a"), Authority(tmp_path, "other")
    foreign, joined = other.issue("forged", "CN=a"), tmp_path / "joined.pem"
    joined.write_bytes(b"".join(BOM_UTF8 + it.path.read_bytes() for it in (other, authority)))
    for files, cause in [
        ((own[0], foreign[1]), "not that of its certificate"),
        (foreign, "refuses the client's certificate"),
    ]:
        flags = ["--server", operator.url, "--tls-ca", joined, "--tls-cert", files[0]]
        assert cause in tidings("whoami", *flags, "--tls-key", files[1]).stderr


def test_files_that_cannot_be_used_stop_the_start_with_the_cause(tmp_path, authority):
    (certificate, key), (_, other_key) = authority.issue("one"), authority.issue("other")
    for files, cause in [
        ((certificate, other_key), "is not the key of"),
        ((key, key), "has no certificate"),
        ((certificate, certificate), "has no private key"),
        ((tmp_path / "absent.pem", key), "can't read"),
    ]:
        flags = ["--tls-cert", files[0], "--tls-key", files[1]]
        assert cause in refusal_to_serve(tmp_path / "data", "127.0.0.1:0", *flags)
    assert not (tmp_path / "data").exists()
