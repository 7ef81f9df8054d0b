"""What passes through, against an upstream that is a bare socket."""

import gzip
import json
import socket
import socketserver
import threading
from contextlib import ExitStack
from http.client import parse_headers

import brotli
import httpx
import pytest

from orchestra.http.relay import LocalReply, RelayedRequest
from orchestra.http.serving import RelayServer, in_thread
from orchestra.http.upstream import Upstream
from orchestra.http.usage import read_usage
from orchestra.tracing.store import TraceStore
from orchestra_agents.coding.session.account import ReportedUsage
from tests.proxy.agents import KEY, PATHS, Agent, post
from tests.transcripts.test_reading import zstd

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
PING = b'event: ping\ndata: {"type": "ping"}\n\n'
ENCODERS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(body=b"{}", status=b"200 OK", headers=b""):
    head = b"HTTP/1.1 %b\r\n%bconnection: close\r\n" % (status, headers)
    return lambda peer: peer.sendall(head + b"content-length: %d\r\n\r\n%b" % (len(body), body))


@pytest.fixture
def relay(start):
    """Gives a proxy, and a list of what its upstream received. `answer` takes the socket."""

    def begin(answer, path=""):
        received = []

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                line, headers = self.rfile.readline().decode().strip(), parse_headers(self.rfile)
                body = self.rfile.read(int(headers.get("content-length", 0)))
                received.append((line, headers, body))
                answer(self.request)

        server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        return start(f"http://127.0.0.1:{server.server_address[1]}{path}"), received

    with ExitStack() as stack:
        yield begin


def test_bodies_below_the_trigger_and_unreadable_ones_go_byte_for_byte(relay):
    proxy, received = relay(whole())
    stored = Agent("responses").grow(20).body | {"previous_response_id": "resp_1"}
    bodies = [
        *((PATHS[name], json.dumps(Agent(name).grow(3).body, indent=3).encode()) for name in PATHS),
        ("/v1/responses", json.dumps(stored).encode()),
        ("/v1/responses/compact", json.dumps(Agent("responses").grow(20).body).encode()),
        *(("/v1/messages", body) for body in (b"", b"\xff{", b"[]", b'{"messages": [1]}')),
        ("/v1/messages", b"[" * 100_000),
    ]
    assert [post(proxy.url + path, body).status_code for path, body in bodies] == [200] * 10
    assert [body for _, _, body in received] == [body for _, body in bodies]


def test_unknown_paths_headers_and_statuses_pass_both_ways(relay):
    extra = b"X-One: 1\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nLocation: /elsewhere\r\n"
    proxy, received = relay(whole(b"\x00moved", b"307 Moved", extra), "/base/")
    for _ in range(2):
        request = httpx.Request("PATCH", f"{proxy.url}/a%2Fb?q=%20&r", headers={"x-new": "y"})
        reply = httpx.Client(trust_env=False).send(request)
    assert (reply.status_code, reply.content) == (307, b"\x00moved")
    assert [name for name, _ in reply.headers.multi_items()] == [
        *("x-one", "set-cookie", "set-cookie", "location", "content-length")
    ]
    line, headers, _ = received[-1]
    assert (line, len(received)) == ("PATCH /base/a%2Fb?q=%20&r HTTP/1.1", 2)
    assert {name.lower() for name in headers} == {"host", "x-new", "content-length"}


def test_each_event_arrives_before_the_next_is_sent_and_a_cut_is_a_cut(relay):
    has_arrived = threading.Event()

    def answer(peer):
        peer.sendall(STREAM + chunk(PING))
        if has_arrived.wait(60):
            peer.sendall(chunk(b"data: {half"))

    proxy, _ = relay(answer)
    with httpx.stream("POST", f"{proxy.url}/v1/messages", json=Agent().body, timeout=60) as reply:
        pieces = reply.iter_raw()
        assert next(pieces) == PING
        has_arrived.set()
        assert next(pieces) == b"data: {half"
        with pytest.raises(httpx.RemoteProtocolError):
            next(pieces)


@pytest.mark.parametrize("sent", [b"", STREAM + chunk(PING)], ids=["waiting", "streaming"])
def test_a_client_that_hangs_up_cancels_the_upstream_request(relay, sent):
    has_begun, was_closed = threading.Event(), threading.Event()

    def answer(peer):
        peer.sendall(sent)
        has_begun.set()
        try:
            peer.recv(1)
        finally:
            was_closed.set()

    proxy, _ = relay(answer)
    with socket.create_connection(("127.0.0.1", httpx.URL(proxy.url).port)) as client:
        client.sendall(b"GET /slow HTTP/1.1\r\nhost: localhost\r\n\r\n")
        assert has_begun.wait(60)
    assert was_closed.wait(60)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_compressed_bodies_are_read_and_replies_stay_compressed(relay, encoding):
    packed = ENCODERS[encoding](b'{"usage": {"input_tokens": 1234, "output_tokens": 5}}')
    proxy, received = relay(whole(packed, headers=b"content-encoding: %b\r\n" % encoding.encode()))
    headers = {"content-encoding": encoding}
    small, large = (
        ENCODERS[encoding](json.dumps(Agent("responses").grow(steps).body).encode())
        for steps in (1, 20)
    )
    for body in (large, small):
        url = f"{proxy.url}/v1/responses"
        with httpx.stream("POST", url, content=body, headers=headers, timeout=60) as reply:
            assert b"".join(reply.iter_raw()) == packed
    assert b"[Compacted history" in received[0][2] and "content-encoding" not in received[0][1]
    assert received[1][2] == small and received[1][1]["content-encoding"] == encoding
    post(f"{proxy.url}/settled", b"")
    assert proxy.totals.bill.tokens == 2 * 1234


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://example.com"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "example.com"}, 403),
        ({"connection": "upgrade", "upgrade": "websocket"}, 426),
    ],
)
def test_web_pages_and_websockets_are_refused(relay, headers, status):
    proxy, received = relay(whole())
    reply = httpx.get(f"{proxy.url}/v1/responses", headers=headers)
    assert (reply.status_code, received) == (status, [])
    assert "Orchestra's proxy" in reply.json()["error"]["message"]


def test_an_upstream_that_does_not_answer_is_a_502(relay):
    proxy, _ = relay(lambda peer: None, f"/{KEY}")
    reply = Agent().ask(proxy.url)
    assert reply.status_code == 502 and "Cannot reach 127.0.0.1" in reply.text
    assert KEY not in reply.text


def test_no_path_names_another_host():
    upstream = Upstream("https://provider.test/v1?version=2", login_url="https://login.test/codex")
    for target in (b"//other.test/x", b"/@other.test", b"/../x?y"):
        assert upstream.locate(target, []).host == "provider.test"
    assert upstream.locate(b"/x?y=1", []) == "https://provider.test/v1/x?y=1&version=2"
    assert upstream.locate(b"/x", [(b"chatgpt-account-id", b"1")]) == "https://login.test/codex/x"


def test_state_is_private_and_holds_no_key(provider, proxy_for, caplog):
    with proxy_for(provider.url) as proxy:
        body = Agent().grow(20).body
        post(f"{proxy.url}/v1/messages?key={KEY}", body, authorization=f"Bearer {KEY}")
        post(f"{proxy.url}/v1/messages?key={KEY}", KEY.encode() + b"{")
        paths = [proxy.state.folder, *proxy.state.folder.rglob("*")]
        assert not [path for path in paths if path.stat().st_mode & 0o077]
    assert provider.seen[0].headers["x-api-key"] == KEY
    assert TraceStore(proxy.traces).count() == 2
    files = [path for path in proxy.state.folder.rglob("*") if path.is_file()]
    assert len(files) > 10 and not [path for path in files if KEY.encode() in path.read_bytes()]
    assert KEY not in caplog.text


def test_usage_is_read_from_each_protocol_even_when_cut():
    start = {"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 10}
    events = [{"message": {"usage": start}}, {"usage": {"input_tokens": 900, "output_tokens": 7}}]
    stream = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events).encode()
    assert read_usage(stream, "") == ReportedUsage(1000, 90, 10, 7, prompt=105)
    assert read_usage(stream[:-9], "") == ReportedUsage(105, 90, 10, 0, prompt=105)
    chat = {"prompt_tokens": 50, "prompt_tokens_details": {"cached_tokens": 20}}
    assert read_usage(json.dumps({"usage": chat}, indent=1).encode(), "").cached == 20
    for reply in (b"", b'{"usage": null}', b'{"usage": {"input_tokens": "many"}}', b'["usage"]'):
        assert read_usage(reply, "") is read_usage(reply, "gzip") is None


def test_another_way_in_can_answer_by_itself_and_mark_each_reply(provider):
    class Local(RelayedRequest):
        async def prepare(self):
            is_local = self.request.path == "/local"
            self.added_headers = [(b"x-source", b"local" if is_local else b"upstream")]
            return LocalReply(PING, "text/event-stream") if is_local else None

        def finish(self):
            finished.append(self.is_complete)

    server, finished = RelayServer("test"), []
    url = server.listen(Upstream(provider.url))
    with in_thread(server.serving(Local)):
        local, relayed = post(f"{url}/local", b""), Agent().ask(url)
    assert (local.content, local.headers["x-source"]) == (PING, "local")
    assert "message_stop" in relayed.text and relayed.headers["x-source"] == "upstream"
    assert finished == [True, True]
