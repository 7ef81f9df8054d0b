"""Finds a model's files: in a folder, in the download cache, or on the Hugging Face Hub."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from orchestra_engine.errors import ModelLoadError

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
BUDGET_TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"
"""The tokenizer that counts token budgets for every model, so a stored budget keeps its meaning."""


def find_file(model: str, filename: str) -> Path | None:
    """The local path of one of a model's files, or None if the model has no such file.

    A file that was downloaded once is used as it is, so a warm start needs no network.
    """
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder / filename if (folder / filename).is_file() else None
    if model.startswith((".", "/", "~")):
        raise ModelLoadError(f"There is no model folder {model!r}. Check the path.")
    try:
        cached = try_to_load_from_cache(model, filename)
    except ValueError as error:
        raise _unknown(model) from error
    if cached is None:
        return _download(model, filename)
    return Path(cached) if isinstance(cached, str) else None  # else: cached as absent


def require_file(model: str, filename: str) -> Path:
    path = find_file(model, filename)
    if path is None:
        raise ModelLoadError(
            f"The model {model!r} has no {filename}. Check the name, or choose another model."
        )
    return path


def load_tokenizer(model: str = BUDGET_TOKENIZER) -> Tokenizer:
    """Loads a tokenizer from a hub id, a folder or a tokenizer.json, with truncation off."""
    path = Path(model) if Path(model).is_file() else require_file(model, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises bare Exceptions
        raise ModelLoadError(f"{path} is not a tokenizer ({error}). Download it again.") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _download(model: str, filename: str) -> Path | None:
    try:
        return Path(hf_hub_download(model, filename))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by release
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else status
        if status == 404 and isinstance(try_to_load_from_cache(model, "config.json"), str):
            return None  # a mirror does not say whether the file or the model is missing
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise _unknown(model) from error
        raise ModelLoadError(
            f"Could not download {filename} of {model!r} ({type(error).__name__}). The first use "
            "needs a network and free disk space; or name a local folder that holds the model."
        ) from error


def _unknown(model: str) -> ModelLoadError:
    return ModelLoadError(
        f"The model {model!r} is not a folder, and the Hugging Face Hub does not offer it. "
        "Check the name; for a gated model, log in with `hf auth login`."
    )
