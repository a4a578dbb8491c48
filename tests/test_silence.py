"""What the server does when nothing happens. It is one test, so that the waits overlap."""

import http.client
import json

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from support.waiting import PATIENCE_S


def test_quiet_streams_are_kept_alive_and_a_stalled_publish_is_given_up(server):
    lines, sse = server.stream(), server.stream(sse=True)

    # The usual client answers pings without showing them.
    websocket, protocol = server.socket(), ClientProtocol(parse_uri(f"ws://{server.address}/v1/ws"))
    protocol.send_request(protocol.connect())
    websocket.sendall(b"".join(protocol.data_to_send()))

    publisher = server.socket()
    publisher.settimeout(2 * PATIENCE_S)
    head = f"POST /v1/events/t HTTP/1.1\r\nHost: {server.address}\r\nContent-Length: 2"
    publisher.sendall(f"{head}\r\n\r\n{{".encode())

    assert next(lines.lines) == ""
    assert next(sse.lines)[:1] in ("", ":")
    frames = []
    while not frames:
        received = websocket.recv(4096)
        assert received, "the server hung up"
        protocol.receive_data(received)
        frames = [event for event in protocol.events_received() if isinstance(event, Frame)]
    assert frames[0].opcode == Opcode.PING

    response = http.client.HTTPResponse(publisher)
    response.begin()
    assert (response.status, json.load(response)["code"]) == (408, "timeout")

    server.publish("t", {"n": 1})
    assert lines.bodies(1) == sse.bodies(1) == [{"n": 1}]
