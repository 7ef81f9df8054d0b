"""Turns messages and text into tokens.

A control token in a user's text is encoded as plain text.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from orchestra_engine.errors import InputError, ModelLoadError, UnsupportedError
from orchestra_engine.hub import find_file, load_tokenizer
from orchestra_engine.local.checkpoint import read_json
from orchestra_engine.request import Message

END_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<turn|>")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Markup(str):
    """Text of our own, whose control tokens are not escaped."""


class Chat:
    """A model's tokenizer, chat template and stop tokens.

    `variables` are passed to the template. `preamble` starts the assistant's turn, and is not part
    of the output. `folder` holds the model's files, if they have all been downloaded already.
    """

    def __init__(
        self,
        model: str,
        *,
        folder: Path | None = None,
        tokenizer: Tokenizer | None = None,
        variables: Mapping[str, Any] | None = None,
        stop_tokens: Iterable[int] = (),
        preamble: str = "",
    ) -> None:
        self.model, self._preamble = model, preamble
        files = str(folder or model)
        self.tokenizer = load_tokenizer(files) if tokenizer is None else tokenizer
        settings = read_json(files, "tokenizer_config.json")
        named = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        self.source = _template_source(files, settings)
        self._variables = {**named, "enable_thinking": False, **(variables or {})}
        stops: set[int | None] = {*stop_tokens}
        for filename in ("config.json", "generation_config.json"):
            listed = read_json(files, filename).get("eos_token_id")
            stops.update(listed if isinstance(listed, list) else [listed])
        ends = [named.get("eos_token", ""), *(end for end in END_OF_TURN if end in self.source)]
        stops.update(self.tokenizer.token_to_id(end) for end in ends)
        self.stop_tokens = frozenset(stop for stop in stops if stop is not None)
        # A control token in users' text is cut after its first character, and encoded in two parts.
        self._cut = uuid.uuid4().hex
        added = [token.content for token in self.tokenizer.get_added_tokens_decoder().values()]
        controls = [text for text in added if len(text.strip()) > 1]
        self._controls = re.compile(f"(?={'|'.join(map(re.escape, controls)) or '(?!)'})(?s:.)")

    def encode(self, text: str) -> list[int]:
        return self._encode(self._escape(text))

    def markup(self, form: str, **texts: str) -> Markup:
        """Fills the template `form`, which may hold control tokens, with escaped texts."""
        return Markup(form.format(**self._escape(texts)))

    def encode_prompt(self, text: str) -> list[int]:
        """Encodes text without the chat template, after the model's start token if it has one."""
        probe = self.tokenizer.encode("a")
        return [*probe.ids[: probe.special_tokens_mask.index(0)], *self.encode(text)]

    def encode_messages(
        self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()
    ) -> list[int]:
        """Encodes a conversation with the chat template, and opens the assistant's turn."""
        plain = [{**message, "content": text_of(message)} for message in messages]
        try:
            rendered = self._template.render(
                messages=self._escape(plain),
                tools=self._escape(tools) or None,
                add_generation_prompt=True,
                **self._variables,
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(
                f"The chat template of {self.model} refused the messages ({error}). Check their "
                "roles and order."
            ) from error
        return self._encode(rendered.removesuffix(self._preamble) + self._preamble)

    def _encode(self, text: str) -> list[int]:
        parts = _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text).split(self._cut)
        encode = self.tokenizer.encode
        return [token for part in parts for token in encode(part, add_special_tokens=False).ids]

    def _escape(self, value: Any) -> Any:
        if isinstance(value, Markup):
            return value
        if isinstance(value, str):
            return self._controls.sub(lambda first: first[0] + self._cut, value)
        if isinstance(value, Mapping):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape(item) for item in value]
        return value

    @cached_property
    def _template(self) -> jinja2.Template:
        if not self.source:
            raise UnsupportedError(
                f"{self.model} has no chat template. Give a prompt, or choose a chat model."
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form)
        )
        # These tags only mark spans for training.
        source = re.sub(r"(\{%-?\s*)(end)?generation\b", _as_plain_block, self.source)
        try:
            return environment.from_string(source)
        except jinja2.TemplateError as error:
            raise ModelLoadError(
                f"The chat template of {self.model} is faulty ({error}). Choose another model."
            ) from error


def text_of(message: Message) -> str:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"A message is {message!r:.80}. Give an object with a role and content.")
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(
        isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    raise UnsupportedError(f"A message's content is {content!r:.80}. This model reads only text.")


def _template_source(model: str, settings: Mapping[str, Any]) -> str:
    source = settings.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    file = None if source else find_file(model, "chat_template.jinja")
    return file.read_text("utf-8") if file else source or ""


def _as_plain_block(tag: re.Match[str]) -> str:
    return tag[1] + ("endif" if tag[2] else "if true")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
