"""How hosted models' servers differ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from orchestra_engine.prices import Prices
from orchestra_engine.request import JsonSchema

_MAX_REFUSED_SCHEMAS = 256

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
    refused_schemas: tuple[int, ...] = ()
    """Hashes of the schemas that the server has refused, which go in the prompt instead."""
    temperatures: tuple[float, float] = (0.0, 2.0)
    instant: bool = False
    """The server accepts the effort `instant`. An effort is always sent, as its default varies."""
    reasons: bool = False
    """The model spends output tokens on reasoning before it answers."""
    diffusing: bool = False
    text_only: bool = False
    """The server accepts no images, content parts or `developer` role."""
    alternates: bool = False
    """The user's and the assistant's turns must alternate."""
    short_call_ids: bool = False
    """A tool call's id must be nine letters or digits."""
    responses: Literal["unneeded", "for tools", "always", "absent"] = "unneeded"
    """When the model needs the Responses API.

    "absent" means that tools need it but the server lacks it, so a request with tools switches
    reasoning off.
    """
    truncates: bool = False
    """The server truncates a prompt that is over the window, as Ollama does, and gives no error."""
    schema_in_json_object: bool = False
    poor_streams: bool = False
    """Streams carry no usage, errors or choice of tool, so they are used only for live text."""
    engine: bool = False
    """The server is Orchestra's, so it accepts grammars, openings, priorities and reads."""
    messages_api: bool = False
    """The server speaks Anthropic's Messages API instead of Chat Completions."""

    def takes_schema(self, format: JsonSchema) -> bool:
        return not self.refused_schemas or hash(repr(format.schema)) not in self.refused_schemas

    def refusing(self, format: JsonSchema) -> Profile:
        refused = (*self.refused_schemas, hash(repr(format.schema)))
        return replace(self, refused_schemas=refused[-_MAX_REFUSED_SCHEMAS:])


PROFILES: dict[ProfileName, Profile] = {
    "generic": Profile(),
    "openai": Profile(limit_field="max_completion_tokens"),
    "anthropic": Profile(messages_api=True, reasons=True),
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

HOSTS: dict[str, ProfileName] = {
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
MERCURY_NOTICE = (
    "Inception announced that its Mercury service ends after 28 December 2026. "
    "Choose another model."
)
