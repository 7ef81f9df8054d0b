"""Finding a model's files, against a stand-in for the Hub on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PROGRAM = """
from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import find_file
for model, file in [("a/b", "config.json"), ("a/b", "optional.json"), ("a/b", "down.json"),
                    ("a/none", "config.json"), ("not a name", "config.json")]:
    try:
        print(find_file(model, file) is not None)
    except ModelLoadError as error:
        print(error)
"""


class Mirror(BaseHTTPRequestHandler):
    """Like many mirrors, it answers 404 without the Hub's header that says what is missing."""

    def do_HEAD(self):
        statuses = {"/a/b/resolve/main/config.json": 200, "/a/b/resolve/main/down.json": 418}
        self.send_response(statuses.get(self.path, 404))
        for name, value in [("ETag", '"1"'), ("X-Repo-Commit", "0" * 40), ("Content-Length", "2")]:
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_absent_file_a_failed_download_and_an_unknown_model_are_told_apart(mirror, tmp_path):
    settings = {"HF_ENDPOINT": mirror, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=os.environ | settings, text=True
    )
    present, absent, failed, unknown, malformed = output.splitlines()
    assert (present, absent) == ("True", "False")
    assert "Could not download down.json" in failed
    assert "does not offer it" in unknown
    assert "does not offer it" in malformed
