"""Loading, the queue, hang-ups, timeouts and draining."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from orchestra.server.options import ServerLimits
from orchestra.testing import FunctionModel
from tests.server.harness import CHAT, HELLO, eventually


async def wait_for(event):
    while not event.is_set():
        await anyio.sleep(0.01)


class HeldModel(FunctionModel):
    def __init__(self):
        super().__init__(self._answer)
        self.release = threading.Event()

    async def _answer(self, request):
        await wait_for(self.release)
        return "Done"


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_requests_wait_for_the_model_and_health_says_so(serve, background):
    loaded = threading.Event()

    class Slow(FunctionModel):
        async def load(self):
            await wait_for(loaded)
            return await super().load()

    server = serve(Slow(lambda request: "Hi"))
    early = background(server.post, CHAT, json=HELLO)
    eventually(lambda: server.metric("orchestra_open_requests"))
    assert server.get("/healthz").json()["error"]["code"] == "loading"
    loaded.set()
    assert early.result().status_code == server.get("/healthz").status_code == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_hang_up_frees_its_place(serve, stream):
    server = serve(HeldModel(), limits=ServerLimits(requests=2))
    first, second = (server.begin(CHAT, {**HELLO, "stream": stream}) for _ in range(2))
    eventually(lambda: server.model.running == 2)
    refusal = server.post(CHAT, json=HELLO)
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
    assert server.get("/healthz").status_code == 200
    first.close()
    eventually(lambda: server.metric("orchestra_requests_total", status="499") == 1)
    assert server.model.running == server.metric("orchestra_open_requests") == 1
    server.model.release.set()
    with second:
        assert second.recv(100).startswith(b"HTTP/1.1 200")
    eventually(lambda: sorted(run.status for run in server.store.runs()) == ["cancelled", "ok"])


def test_a_hang_up_during_the_upload_is_no_error(serve):
    server = serve(None)
    server.begin(CHAT, HELLO, length=10_000).close()
    eventually(lambda: server.metric("orchestra_requests_total", status="499") == 1)


def test_a_request_that_outlasts_the_timeout(serve):
    server = serve(HeldModel(), limits=ServerLimits(run_seconds=0.05))
    assert server.post(CHAT, json=HELLO).status_code == 504
    assert server.model.running == 0


def test_draining_finishes_open_requests_and_refuses_new_ones(serve, background):
    server = serve(HeldModel())
    open_request = background(server.post, CHAT, json=HELLO)
    eventually(lambda: server.model.running)
    server.stop()
    eventually(lambda: server.get("/healthz").status_code == 503)
    refusal = server.post(CHAT, json=HELLO)
    assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
    server.model.release.set()
    assert open_request.result().json()["choices"][0]["message"]["content"] == "Done"


def test_a_request_that_outlasts_the_drain_is_told_to_retry(serve, background):
    server = serve(HeldModel(), limits=ServerLimits(drain_seconds=0))
    open_request = background(server.post, CHAT, json=HELLO)
    eventually(lambda: server.model.running)
    server.stop()
    assert open_request.result().json()["error"]["code"] == "shutting_down"
    assert server.model.running == 0
