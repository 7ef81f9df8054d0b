import genai_prices
import pytest
from genai_prices.data import providers

from orchestra_engine.completion import Usage
from orchestra_engine.hosted import HostedModel, Prices
from orchestra_engine.prices import ListedModel
from orchestra_engine.protocols import collect
from orchestra_engine.request import Request
from tests.hosted.mock_server import Status, says, usage

pytestmark = pytest.mark.anyio


async def spent(model):
    request = Request(messages=[{"role": "user", "content": "Hello"}])
    return (await collect(model.stream(request))).usage


@pytest.mark.parametrize(
    ("name", "options", "reported", "owner", "cost"),
    [
        ("gpt-4o", {}, None, "system", 3.5e-3),
        ("openai/gpt-4o", {}, None, "system", 3.5e-3),
        ("gpt-4o", {}, 0.25, "system", 0.25),
        ("gpt-4o", {}, 0, "system", 0),
        ("gpt-4o", {"prices": Prices(input=1)}, 0.25, "system", 1e-3),
        ("mistral-small-latest", {}, None, "vllm", 0),
        ("homemade", {}, None, "system", None),
        ("homemade", {"prices": Prices(input=0)}, None, "system", 0),
    ],
)
async def test_where_a_price_comes_from(connect, server, name, options, reported, owner, cost):
    server.listing = Status(200, {"data": [{"id": name, "owned_by": owner}]})
    model = connect(says("a", counts=usage(1000, 100, cost=reported)), name=name, **options)
    assert (await spent(model)).total_cost == pytest.approx(cost)


@pytest.mark.parametrize("prompt", [10_000, 300_000])
async def test_cache_prices_and_tiers_are_those_of_genai_prices(connect, prompt):
    details = {"cached_tokens": 4000, "cache_write_tokens": 3000}
    counts = usage(prompt, 100, prompt_tokens_details=details)
    model = connect(says("a", counts=counts), name="claude-sonnet-4-5", profile="generic")
    theirs = genai_prices.Usage(
        input_tokens=prompt, output_tokens=100, cache_read_tokens=4000, cache_write_tokens=3000
    )
    expected = genai_prices.calc_price(theirs, "claude-sonnet-4-5").total_price
    assert (await spent(model)).cost == pytest.approx(float(expected))


@pytest.mark.parametrize("prompt", [10_000, 900_000])
def test_every_listed_model_costs_what_genai_prices_calculates(prompt):
    shared = {"input_tokens": prompt, "output_tokens": 700, "cache_write_tokens": 3000}
    ours = Usage(**shared, cached_tokens=4000, reasoning_tokens=200)
    theirs = genai_prices.Usage(
        **shared, cache_read_tokens=4000, output_reasoning_tokens=200, cache_write_1h_tokens=1000
    )
    for provider in providers:
        for model in provider.models:
            expected = float(model.calc_price(theirs, provider).total_price)
            cost = ListedModel(model).cost(ours, hour_write_tokens=1000)
            assert cost == pytest.approx(expected), (provider.id, model.id)


def test_a_known_provider_has_its_own_prices_or_none():
    """No request is sent: the URL only chooses the price list."""
    assert HostedModel("gpt-4o", "https://api.groq.com/openai/v1").prices is None
    assert HostedModel("qwen-3-coder-480b", "https://api.cerebras.ai/v1").prices is None
    resold = HostedModel("inception/mercury-2", "https://openrouter.ai/api/v1").prices
    assert resold.cost(Usage(input_tokens=10**6, cached_tokens=10**7)) == pytest.approx(0.025)
