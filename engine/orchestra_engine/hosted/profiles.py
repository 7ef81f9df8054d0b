"""How servers of the one protocol differ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from orchestra_engine.prices import Prices

ProfileName: TypeAlias = Literal[
    "generic",
    "openai",
    "anthropic",
    "mistral",
    "mercury",
    "ollama",
    "llama-cpp-python",
    "orchestra",
]


@dataclass(frozen=True, kw_only=True)
class Profile:
    limit_field: str = "max_tokens"
    seed_field: str = "seed"
    without: frozenset[str] = frozenset()
    """Request fields that the server lacks or has refused."""
    temperatures: tuple[float, float] = (0.0, 2.0)
    instant: bool = False
    """`instant` is an effort, and the effort is always sent because its default varies."""
    reasons: bool = False
    """The model spends output tokens on reasoning before it answers."""
    diffusing: bool = False
    text_only: bool = False
    """No images, content parts or `developer` role."""
    alternates: bool = False
    """The user's and the assistant's turns must alternate."""
    short_call_ids: bool = False
    """A call's id is nine letters or digits."""
    responses: Literal["unneeded", "for tools", "always", "absent"] = "unneeded"
    """When the model needs the Responses API. Where that is absent, tools switch reasoning off."""
    truncates: bool = False
    """Ollama: a prompt over the window is cut, not refused."""
    schema_in_json_object: bool = False
    poor_streams: bool = False
    """Streams carry no usage, errors or choice of tool, so they are used only for live text."""
    engine: bool = False
    """An Orchestra engine: grammars, openings, priorities and reads travel as they are."""


PROFILES: dict[ProfileName, Profile] = {
    "generic": Profile(),
    "openai": Profile(limit_field="max_completion_tokens"),
    # It ignores these in silence, so a schema has to go in the prompt.
    "anthropic": Profile(without=frozenset({"response_format", "logprobs"}), temperatures=(0, 1)),
    "mistral": Profile(
        seed_field="random_seed",
        without=frozenset({"logprobs", "stream_options", "top_k"}),
        temperatures=(0, 1.5),
        alternates=True,
        short_call_ids=True,
    ),
    "ollama": Profile(truncates=True),
    "mercury": Profile(
        limit_field="max_completion_tokens",
        without=frozenset({"seed", "top_p", "top_k", "logprobs"}),
        temperatures=(0.5, 1.0),  # anything else silently becomes the default, which may be 1
        instant=True,
        diffusing=True,
        text_only=True,
    ),
    "llama-cpp-python": Profile(schema_in_json_object=True, poor_streams=True),
    "orchestra": Profile(diffusing=True, engine=True),
}

_HOSTS: dict[str, ProfileName] = {
    "api.anthropic.com": "anthropic",
    "api.inceptionlabs.ai": "mercury",
    "api.mistral.ai": "mistral",
    "api.openai.com": "openai",
}
# What a server writes in `owned_by` in its list of models.
OWNERS: dict[str, ProfileName] = {"orchestra": "orchestra", "me": "llama-cpp-python"}
# Servers that run the weights on the user's own hardware, and so send no bill.
SELF_HOSTED_OWNERS = frozenset({"llamacpp", "me", "organization_owner", "sglang", "vllm"})

# Context window and list prices, from Inception's documentation of December 2026.
MERCURY_MODELS = {
    "mercury-3": (1_000_000, Prices(input=0.10, cached=0.01, output=0.35)),
    "mercury-2.5": (260_000, Prices(input=0.20, cached=0.02, output=0.75)),
    "mercury-2": (128_000, Prices(input=0.25, cached=0.025, output=0.75)),
}


def recognise(name: str, host: str) -> ProfileName | None:
    """The profile that a model's name or host gives away, without asking the server."""
    return "mercury" if name.startswith("mercury") else _HOSTS.get(host)
