"""skill.json, which lies beside the adapter's two files and the tagger's."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from orchestra_agents.skills.habits import Habits
from orchestra_engine.errors import InputError

FORMAT = "orchestra-skill/1"
MANIFEST = "skill.json"
TAGGER = "tagger.safetensors"
WEIGHTS = ("adapter_model.safetensors", TAGGER)
TRAINED_FILES = ("adapter_config.json", *WEIGHTS)

Share = Annotated[float, Field(ge=0, le=1)]


class Manifest(BaseModel, serialize_by_alias=True, validate_by_name=True):
    format: str = FORMAT
    backbone: str
    weights_sha256: str
    """The threshold holds for these weights alone."""
    threshold: Share | None
    """The least confidence that it vouches for; None if it vouches for nothing."""
    error_rate: Share
    max_tokens: Annotated[int, Field(ge=1)]
    report: dict[str, Any] = {}
    schema_: Annotated[dict[str, Any], Field(alias="schema")]
    habits: Habits

    def write(self, folder: Path) -> None:
        data = self.model_dump(mode="json")
        data["habits"]["known_words"].sort()
        (folder / MANIFEST).write_text(json.dumps(data, indent=1) + "\n", "utf-8")


def read_manifest(folder: Path) -> Manifest:
    again = "Copy the whole folder again, or teach it again."
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} has no {MANIFEST}. Give a folder that `orchestra teach` wrote.")
    try:
        data = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(data, dict) and data.get("format") != FORMAT:
            raise InputError(
                f"The skill {folder} has the format {data.get('format')!r:.40}, and this release "
                f"reads {FORMAT}. Upgrade Orchestra."
            )
        manifest, digest = Manifest.model_validate(data), weights_digest(folder)
    except InputError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "it"
        raise InputError(
            f"{folder / MANIFEST} is wrong at {place}: {fault['msg']}. {again}"
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"The skill {folder} cannot be read ({error}). {again}") from error
    if digest != manifest.weights_sha256:
        raise InputError(f"The weights in {folder} are not those that were taught. {again}")
    return manifest


def weights_digest(folder: Path) -> str:
    return hashlib.sha256(b"".join((folder / name).read_bytes() for name in WEIGHTS)).hexdigest()
