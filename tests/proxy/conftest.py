from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from orchestra.http.upstream import Upstream
from orchestra.proxy.serving import Proxy
from orchestra_agents.coding.session.policy import Policy
from tests.integration.scripted_provider import ScriptedProvider

SMALL = Policy(trigger=4000, target=1600, is_ceiling=True, deadline=120)


@pytest.fixture
def provider():
    with ScriptedProvider(thinks=True) as provider:
        yield provider


@pytest.fixture
def proxy_for(tmp_path):
    """Every proxy of one test has the same state folder."""

    @contextmanager
    def running(upstream, policy=SMALL, **options):
        proxy = Proxy(policy, tmp_path / "state", **options)
        url = proxy.listen(Upstream(upstream))
        with proxy.running():
            yield SimpleNamespace(url=url, **vars(proxy))

    return running


@pytest.fixture
def start(proxy_for):
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(proxy_for(*args, **options))


@pytest.fixture
def proxy(provider, start):
    return start(provider.url)
