"""A skill's folder, which is read and replaced as one.

The weights lie in a subfolder that is named for their digest, so they never change. Replacing
skill.json is then the one step that turns a skill into another.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from orchestra_agents.skills.manifest import FIRST_FORMAT, FORMAT, Manifest, parse_manifest
from orchestra_engine.errors import InputError

MANIFEST = "skill.json"
SLOT_WEIGHTS = "slots.safetensors"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = ADAPTER_FILES = "adapter_config.json", "adapter_model.safetensors"
TAGGER = "tagger.safetensors"

_AGAIN = "Copy the whole folder again, or teach it again."


@dataclass(frozen=True)
class StoredSkill:
    manifest: Manifest
    files: Mapping[str, bytes]


def read_skill(folder: Path) -> StoredSkill:
    while True:
        before = version_of(folder)
        try:
            return _read(folder)
        except InputError:
            if version_of(folder) == before:  # otherwise it was replaced meanwhile
                raise


def version_of(folder: Path) -> tuple[int, ...]:
    """Returns a value that changes whenever the skill is replaced."""
    with suppress(OSError):
        status = os.stat(folder / MANIFEST)
        return status.st_ino, status.st_mtime_ns, status.st_size
    return ()


def write_skill(folder: Path, skill: StoredSkill) -> None:
    """Writes a skill. One that is already there stays usable until the new one is complete."""
    manifest = skill.manifest.model_copy()
    manifest.weights_sha256 = _digest(manifest, skill.files)
    data = manifest.model_dump(mode="json")
    data["habits"]["known_words"].sort()
    replaced: list[Path] = []
    with suppress(InputError):
        replaced = [*_paths(folder, _read_manifest(folder)).values()]
    try:
        paths = _paths(folder, manifest)
        for name, path in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            _replace(path, skill.files[name])
        _replace(folder / MANIFEST, (json.dumps(data, indent=1) + "\n").encode())
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Mend that and run this again; the "
            "training is kept."
        ) from error
    for path in set(replaced) - set(paths.values()):
        with suppress(OSError):
            path.unlink() if path.parent == folder else shutil.rmtree(path.parent)


def _read(folder: Path) -> StoredSkill:
    manifest = _read_manifest(folder)
    try:
        files = {name: path.read_bytes() for name, path in _paths(folder, manifest).items()}
    except OSError as error:
        raise InputError(f"The skill {folder} cannot be read ({error}). {_AGAIN}") from error
    if _digest(manifest, files) != manifest.weights_sha256:
        raise InputError(f"The weights in {folder} are not those that were taught. {_AGAIN}")
    return StoredSkill(manifest, files)


def _read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} has no {MANIFEST}. Give a folder that `orchestra teach` wrote.")
    try:
        data = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(data, dict) and data.get("format") not in (FORMAT, FIRST_FORMAT):
            raise InputError(
                f"The skill {folder} has the format {data.get('format')!r:.40}, and this release "
                f"reads up to {FORMAT}. Upgrade Orchestra."
            )
        return parse_manifest(data)
    except InputError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "it"
        raise InputError(
            f"{folder / MANIFEST} is wrong at {place}: {fault['msg']}. {_AGAIN}"
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"The skill {folder} cannot be read ({error}). {_AGAIN}") from error


def _paths(folder: Path, manifest: Manifest) -> dict[str, Path]:
    if manifest.format == FIRST_FORMAT:
        return {name: folder / name for name in (*ADAPTER_FILES, TAGGER)}
    names = [SLOT_WEIGHTS] * bool(manifest.denoised.slots) + [TAGGER] * bool(
        manifest.denoised.copied
    )
    names += ADAPTER_FILES if manifest.written else ()
    return {name: folder / f"weights-{manifest.weights_sha256[:16]}" / name for name in names}


def _digest(manifest: Manifest, files: Mapping[str, bytes]) -> str:
    """Hashes only the tensor files, since Git may change the line endings of the JSON file."""
    digest = hashlib.sha256()
    for name in _paths(Path(), manifest):
        digest.update(files[name] if name != ADAPTER_CONFIG else b"")
    return digest.hexdigest()


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
