"""skill.json: what a skill was taught, how it fills a record, and when to trust it."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, Field

from orchestra_agents.skills.phrasing import Phrasing
from orchestra_agents.skills.plan import Members, Single
from orchestra_agents.skills.profile import TrainingProfile
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.slots import Slot

FORMAT = "orchestra-skill/2"
FIRST_FORMAT = "orchestra-skill/1"
"""In this format the causal model wrote every field, and the files lay beside skill.json."""

Share = Annotated[float, Field(ge=0, le=1)]


class Denoised(BaseModel):
    """The fields that the record denoiser fills."""

    backbone: str
    slots: list[Slot]
    record: Members

    @property
    def copied(self) -> dict[str, Single]:
        """The top-level fields that are one piece of the text. The tagger judges these."""
        return {
            name: part
            for name, part in self.record.members.items()
            if isinstance(part, Single) and part.reader and part.reader.kind == "text"
        }


class Written(BaseModel):
    """The fields that the causal model writes, with an adapter."""

    backbone: str
    fields: list[str]
    max_tokens: Annotated[int, Field(ge=1)]


class Manifest(BaseModel, serialize_by_alias=True, validate_by_name=True):
    format: str = FORMAT
    weights_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] = "0" * 64
    """The threshold holds for these weights alone."""
    threshold: Share | None
    """The least confidence that it vouches for; None if it vouches for nothing."""
    error_rate: Share
    report: dict[str, Any] = {}
    schema_: Annotated[dict[str, Any], Field(alias="schema")]
    denoised: Denoised
    written: Written | None = None
    profile: Annotated[TrainingProfile, Field(alias="habits")]
    phrasing: Phrasing | None = None


class _FirstManifest(BaseModel):
    backbone: str
    weights_sha256: str
    max_tokens: int
    schema_: Annotated[dict[str, Any], Field(alias="schema")]


def parse_manifest(data: Any) -> Manifest:
    if isinstance(data, dict) and data.get("format") == FIRST_FORMAT:
        first = _FirstManifest.model_validate(data)
        fields = [*Shorthand(first.schema_).fields]
        data = data | {
            "denoised": Denoised(backbone="", slots=[], record=Members(members={})),
            "written": {
                "backbone": first.backbone,
                "fields": fields,
                "max_tokens": first.max_tokens,
            },
        }
    return Manifest.model_validate(data)
