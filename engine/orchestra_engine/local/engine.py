"""A loaded model: turns requests into jobs, and runs them."""

from __future__ import annotations

import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestra_engine.completion import Chunk, Completion
from orchestra_engine.errors import ContextWindowError, InputError, UnsupportedError
from orchestra_engine.local.adapter import Adapter
from orchestra_engine.local.adapter_file import Adapters
from orchestra_engine.local.canvas import Canvas, Family, Task
from orchestra_engine.local.chat import Chat, text_of
from orchestra_engine.local.conventions import encode_conversation, encode_fim, supports_fim
from orchestra_engine.local.generation import Generation
from orchestra_engine.local.hardware import choose_device
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Backend
from orchestra_engine.local.picking import LogitsProcessor
from orchestra_engine.local.reads import QuestionPrompt, question_prompt
from orchestra_engine.local.runner import ModelRunner
from orchestra_engine.local.scheduler import Scheduler
from orchestra_engine.local.structure.grammars import Grammars, format_rule
from orchestra_engine.local.structure.open_objects import may_repeat_keys
from orchestra_engine.local.structure.schemas import check_output, check_schema
from orchestra_engine.local.structure.tool_calls import ToolGrammar
from orchestra_engine.request import JsonSchema, Question, Request
from orchestra_engine.schema_limits import check_request_limits

if TYPE_CHECKING:
    from orchestra_engine.local.structure.guide import Guide

CHARACTERS_PER_TOKEN = 32
"""A bound on real text's average token length, to refuse a huge prompt without tokenising it."""


class Engine:
    def __init__(
        self,
        chat: Chat,
        backend: Backend,
        family: Family,
        *,
        window: int,
        vocabulary: int,
        parameters: int,
        options: Options,
        adapters: Adapters | None = None,
    ) -> None:
        self.chat, self.backend, self.family = chat, backend, family
        self.window, self._vocabulary = min(window, backend.page_count * PAGE), vocabulary
        scheduler = Scheduler(backend, family, options.max_batch)
        self.runner = ModelRunner(scheduler, options.max_queue, choose_device(options))
        self.small = options.is_small(parameters)
        self.fills_middle = family.fills_middle or (family.left_to_right and supports_fim(chat))
        self._adapters = adapters
        self._grammars: Grammars | None = None
        self._compiling = threading.Lock()

    def prepare(
        self, request: Request, send: Callable[[Chunk | Exception], None]
    ) -> tuple[Generation, ToolGrammar]:
        """Builds a request's job: tokenises its prompt and compiles its grammar.

        It blocks, and is safe on any thread.
        """
        check_request_limits(request)
        if request.form:
            raise UnsupportedError(f"{self.chat.model} fills no slots. Ask through a context.")
        tool_grammar = ToolGrammar(self.chat, request)
        job = Generation(
            self._start(self._task(request, tool_grammar)),
            self.chat.tokenizer,
            send,
            priority=request.priority,
            stop=request.stop,
            withheld=tool_grammar.marker if tool_grammar else None,
            whole=request.whole and not request.show_canvas,
        )
        return job, tool_grammar

    def conclude(self, request: Request, tool_grammar: ToolGrammar, last: Chunk) -> Chunk:
        """Builds the last chunk: parses the tool calls, and checks the JSON against its schema."""
        assert last.completion is not None
        completion: Completion = (
            tool_grammar.read_calls(last.completion) if tool_grammar else last.completion
        )
        if isinstance(request.format, JsonSchema) and completion.finish_reason == "stop":
            check_output(json.loads(completion.text), request.format.schema)
        withheld = tool_grammar and completion.text.lstrip().startswith(tool_grammar.marker)
        return Chunk(text=completion.text if withheld else last.text, completion=completion)

    def ask(self, text: str, question: Question) -> tuple[Canvas, QuestionPrompt]:
        self._refuse_huge(len(text) + len(question.text) + sum(map(len, question.options)))
        form = question_prompt(self.chat, text, question)
        canvas = self.family.ask(form.prompt, [token for label in form.labels for token in label])
        if canvas.positions > self.window:
            raise self._too_long(f"{len(form.prompt):,} tokens")
        return canvas, form

    def _task(self, request: Request, tool_grammar: ToolGrammar) -> Task:
        if request.suffix is not None and not self.fills_middle:
            raise UnsupportedError(
                f"{self.chat.model} writes left to right and cannot fill in the middle. Leave out "
                "the suffix, or choose Granite or a full-attention diffusion model."
            )
        if isinstance(request.format, JsonSchema):
            check_schema(request.format.schema, "The schema")
        texts = [request.prompt or "", request.suffix or "", request.opening]
        self._refuse_huge(sum(map(len, [*texts, *map(text_of, request.messages)])))
        suffix, stop_tokens = None, self.chat.stop_tokens
        if request.prompt is None:
            prompt = encode_conversation(self.chat, request, self.window)
        elif request.suffix is not None and not self.family.fills_middle:
            prompt, ends = encode_fim(self.chat, request.prompt, request.suffix)
            stop_tokens |= ends
        elif not (prompt := self.chat.encode_prompt(request.prompt)) and not request.suffix:
            raise InputError("The prompt is empty. Give some text to continue.")
        elif request.suffix is not None:
            suffix = self.chat.encode(request.suffix)
        opening = self.chat.encode(request.opening)
        given = len(prompt) + len(suffix or ())
        if given + len(opening) >= self.window:
            raise self._too_long(f"{given + len(opening):,} tokens")
        max_tokens = min(request.max_tokens, self.window - given)
        return Task(
            prompt=prompt,
            opening=opening,
            suffix=suffix,
            max_tokens=max_tokens,
            temperature=request.temperature or 0.0,
            top_p=request.top_p,
            logits_processor=self._logits_processor(request),
            logprobs=request.logprobs,
            adapter=self._adapter(request),
            seed=secrets.randbits(64) if request.seed is None else request.seed,
            effort=request.effort,
            stop_tokens=stop_tokens,
            guide=self._guide(request, tool_grammar, opening, max_tokens),
            show_canvas=request.show_canvas,
        )

    def _logits_processor(self, request: Request) -> LogitsProcessor | None:
        top_k = request.top_k if request.temperature else None
        changes = (top_k, request.presence_penalty, request.frequency_penalty)
        if (any(changes) or request.logprobs) and not self.family.left_to_right:
            raise UnsupportedError(
                f"{self.chat.model} settles tokens out of order, so it has no top_k, penalties or "
                "logprobs. Leave them out, or choose a causal model."
            )
        return LogitsProcessor(self._vocabulary, *changes) if any(changes) else None

    def _adapter(self, request: Request) -> Adapter | None:
        if request.adapter is None:
            return None
        if self._adapters is None:
            raise UnsupportedError(f"{self.chat.model} takes no adapter. Choose a causal model.")
        with self._compiling:
            return self._adapters.get(request.adapter)

    def _start(self, task: Task) -> Canvas:
        canvas = self.family.start(task)
        # A family that works in whole blocks can reach past the last token.
        while (excess := canvas.positions - self.window) > 0:
            if task.max_tokens <= excess or task.guide:
                raise self._too_long(f"{len(task.prompt):,} tokens")
            canvas = self.family.start(task := replace(task, max_tokens=task.max_tokens - excess))
        canvas.pin_opening()
        return canvas

    def _guide(
        self, request: Request, tool_grammar: ToolGrammar, opening: list[int], max_tokens: int
    ) -> Guide | None:
        if request.format and request.stop:
            raise UnsupportedError(
                "stop could cut a format short. Give stop or a format, not both."
            )
        if tool_grammar:
            rules = tool_grammar.rules()
        elif request.format:
            rules = [f"start: {format_rule(request.format)}"]
        else:
            return None
        with self._compiling:
            self._grammars = self._grammars or Grammars(self.chat, self._vocabulary)
        schemas = [request.format.schema] if isinstance(request.format, JsonSchema) else []
        watch_keys = any(map(may_repeat_keys, [*schemas, *tool_grammar.schemas.values()]))
        return self._grammars.guide(rules, opening, max_tokens, watch_keys=watch_keys)

    def _refuse_huge(self, characters: int) -> None:
        if characters > CHARACTERS_PER_TOKEN * self.window:
            raise self._too_long(f"{characters:,} characters")

    def _too_long(self, size: str) -> ContextWindowError:
        return ContextWindowError(
            f"The prompt has {size}, and {self.chat.model} takes {self.window:,} tokens with its "
            "answer. Shorten it or choose a model with a longer context."
        )
