"""Who gets in, and the limits on what they send."""

import gzip
import json

import pytest

from orchestra import InputError
from orchestra.server.options import Access, ServerLimits
from tests.server.harness import CHAT, HELLO

GUARDED = ["/", "/static/main.js", "/api/runs", "/metrics", "/v1/models", "/openapi.json"]


def code(response):
    return response.status_code, response.json()["error"]["code"]


def test_host_and_origin(serve):
    access = Access(allowed_hosts=["Llm.test"], allowed_origins=["https://app.test"])
    server = serve(lambda request: "Hi", access=access)
    for host in ("localhost:1", "127.0.0.1", "[::1]:80", "llm.test:443"):
        assert server.get("/api/runs", headers={"host": host}).status_code == 200
    for host in ("other.test", "127.0.0.1.other.test", "[", ""):
        assert code(server.get("/api/runs", headers={"host": host})) == (403, "host_not_allowed")
    for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
        response = server.post(CHAT, json=HELLO, headers={"origin": origin})
        assert code(response) == (403, "origin_not_allowed")
    assert not server.model.requests
    assert server.post(CHAT, json=HELLO, headers={"origin": server.url}).status_code == 200
    response = server.post(CHAT, json=HELLO, headers={"origin": "https://app.test"})
    assert response.headers["access-control-allow-origin"] == "https://app.test"


def test_an_open_address_needs_a_key():
    for host in ("0.0.0.0", "::", "", "llm.test"):
        with pytest.raises(InputError, match="ORCHESTRA_API_KEY"):
            Access(host=host, api_key="")
    with pytest.raises(InputError, match="line break"):
        Access(api_key="secret\n")


def test_the_key_guards_everything_but_health(serve):
    # The guard is told of an open address; the socket stays on loopback.
    server = serve(lambda request: "Hi", access=Access(host="0.0.0.0", api_key="secret"))
    for path in GUARDED:
        assert code(server.get(path)) == (401, "invalid_api_key")
        assert server.get(path, headers={"authorization": "Bearer secret"}).status_code == 200
        assert server.get(path, auth=("anyone", "secret")).status_code == 200
    for wrong in (b"Bearer secre", b"Bearer", b"Basic !", b"Bearer \xff", b"Basic \xff"):
        for path in (CHAT, "/v1/traces", "/api/compaction"):
            assert server.post(path, headers={b"authorization": wrong}).status_code == 401
    assert server.get("/healthz", headers={"host": "llm.test"}).status_code == 200


def test_body_size_whether_declared_or_not(serve):
    server = serve(lambda request: "Hi", limits=ServerLimits(body_mib=1))
    large = b" " * 2**20 + json.dumps(HELLO).encode()
    assert code(server.post(CHAT, content=large)) == (413, "body_too_large")
    assert code(server.post(CHAT, content=iter([large]))) == (413, "body_too_large")
    assert server.post(CHAT, content=large[-(2**20) :]).status_code == 200


def test_nesting_and_malformed_bodies(serve):
    server = serve(lambda request: "Hi")
    for depth in (101, 100_000):
        response = server.post("/v1/agents/validator", content="[" * depth + "]" * depth)
        assert code(response) == (400, "nesting_too_deep")
    deepest = '{"schema": {}, "value": ' + "[" * 99 + "]" * 99 + "}"
    assert server.post("/v1/agents/validator", content=deepest).json()["verdict"] == "pass"
    for body in (b"", b"{", b'{"a": NaN}', b'"\xff"', b'"\\ud800"', gzip.compress(b"{}")):
        assert code(server.post(CHAT, content=body)) == (400, "invalid_json")
    assert server.post(CHAT, content=json.dumps(HELLO).encode("utf-8-sig")).status_code == 200


def test_a_body_that_never_arrives_gives_up_its_place(serve):
    server = serve(None, limits=ServerLimits(upload_seconds=0.05))
    with server.begin(CHAT, HELLO, length=10_000) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_every_other_refusal_has_the_same_shape(serve):
    server = serve(None)
    assert code(server.get("/v1/embeddings")) == (404, "unknown_route")
    assert code(server.get(CHAT)) == (405, "unknown_route")
    assert code(server.get("/static/..%2F__init__.py")) == (404, "unknown_route")
    assert code(server.get("/api/runs?limit=0")) == (400, "invalid_value")
    assert code(server.post("/v1/traces", json={})) == (415, "unsupported_media_type")
    protobuf = {"content-type": "application/x-protobuf"}
    assert code(server.post("/v1/traces", content=b"x", headers=protobuf)) == (400, "invalid_input")
