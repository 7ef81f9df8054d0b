from contextlib import ExitStack

import pytest

from tests.server.harness import thread_server


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            thread_server(tmp_path / "traces.db", *arguments, **options)
        )
