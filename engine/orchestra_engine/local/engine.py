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
from orchestra_engine.local.canvas import Canvas, Family, Task
from orchestra_engine.local.chat import Chat, text_of
from orchestra_engine.local.generation import Generation
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import PAGE, Backend
from orchestra_engine.local.reads import Form, write_form
from orchestra_engine.local.runner import Runner
from orchestra_engine.local.scheduler import Scheduler
from orchestra_engine.local.structure.grammars import Grammars, format_rule
from orchestra_engine.local.structure.schemas import check_output, check_schema
from orchestra_engine.local.structure.tool_calls import Toolbox, encode_conversation
from orchestra_engine.request import JsonSchema, Question, Request

if TYPE_CHECKING:
    from orchestra_engine.local.structure.guide import Guide

CHARACTERS_PER_TOKEN = 32
"""No real text averages more, so a longer prompt is refused without being tokenised."""


class Engine:
    def __init__(
        self,
        chat: Chat,
        backend: Backend,
        family: Family,
        *,
        window: int,
        vocabulary: int,
        options: Options,
    ) -> None:
        self.chat, self.backend, self.family = chat, backend, family
        self.window, self._vocabulary = min(window, backend.page_count * PAGE), vocabulary
        self.runner = Runner(Scheduler(backend, family, options.max_batch), options.max_queue)
        self._grammars: Grammars | None = None
        self._compiling = threading.Lock()

    def prepare(
        self, request: Request, send: Callable[[Chunk | Exception], None]
    ) -> tuple[Generation, Toolbox]:
        """Tokenises and compiles. It blocks, and is safe on any thread."""
        toolbox = Toolbox(self.chat, request)
        job = Generation(
            self._start(self._task(request, toolbox)),
            self.chat.tokenizer,
            send,
            priority=request.priority,
            stop=request.stop,
            withheld=toolbox.marker if toolbox else None,
            whole=request.whole and not request.show_canvas,
        )
        return job, toolbox

    def conclude(self, request: Request, toolbox: Toolbox, last: Chunk) -> Chunk:
        """The last chunk, with its tool calls read and its JSON checked."""
        assert last.completion is not None
        completion: Completion = toolbox.read_calls(last.completion) if toolbox else last.completion
        if isinstance(request.format, JsonSchema) and completion.finish_reason == "stop":
            check_output(json.loads(completion.text), request.format.schema)
        withheld = toolbox and completion.text.lstrip().startswith(toolbox.marker)
        return Chunk(text=completion.text if withheld else last.text, completion=completion)

    def ask(self, text: str, question: Question) -> tuple[Canvas, Form]:
        self._refuse_huge(len(text) + len(question.text) + sum(map(len, question.options)))
        form = write_form(self.chat, text, question)
        canvas = self.family.ask(form.prompt, [token for label in form.labels for token in label])
        if canvas.positions > self.window:
            raise self._too_long(f"{len(form.prompt):,} tokens")
        return canvas, form

    def _task(self, request: Request, toolbox: Toolbox) -> Task:
        if request.suffix is not None and not self.family.fills_middle:
            raise UnsupportedError(
                f"{self.chat.model} writes left to right and cannot fill in the middle. Leave out "
                "the suffix, or choose a full-attention diffusion model."
            )
        texts = [request.prompt or "", request.suffix or "", request.opening]
        self._refuse_huge(sum(map(len, [*texts, *map(text_of, request.messages)])))
        if request.prompt is None:
            prompt = encode_conversation(self.chat, request)
        elif not (prompt := self.chat.encode_prompt(request.prompt)) and not request.suffix:
            raise InputError("The prompt is empty. Give some text to continue.")
        opening = self.chat.encode(request.opening)
        suffix = None if request.suffix is None else self.chat.encode(request.suffix)
        given = len(prompt) + len(suffix or ())
        if given + len(opening) >= self.window:
            raise self._too_long(f"{given + len(opening):,} tokens")
        max_tokens = min(request.max_tokens, self.window - given)
        return Task(
            prompt=prompt,
            opening=opening,
            suffix=suffix,
            max_tokens=max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=secrets.randbits(64) if request.seed is None else request.seed,
            effort=request.effort,
            stop_tokens=self.chat.stop_tokens,
            guide=self._guide(request, toolbox, opening, max_tokens),
            show_canvas=request.show_canvas,
        )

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
        self, request: Request, toolbox: Toolbox, opening: list[int], max_tokens: int
    ) -> Guide | None:
        if isinstance(request.format, JsonSchema):
            check_schema(request.format.schema, "The schema")
        if request.format and request.stop:
            raise UnsupportedError(
                "stop could cut a format short. Give stop or a format, not both."
            )
        if toolbox:
            rules = toolbox.rules()
        elif request.format:
            rules = [f"start: {format_rule(request.format)}"]
        else:
            return None
        with self._compiling:
            self._grammars = self._grammars or Grammars(self.chat, self._vocabulary)
        return self._grammars.guide(rules, opening, max_tokens)

    def _refuse_huge(self, characters: int) -> None:
        if characters > CHARACTERS_PER_TOKEN * self.window:
            raise self._too_long(f"{characters:,} characters")

    def _too_long(self, size: str) -> ContextWindowError:
        return ContextWindowError(
            f"The prompt has {size}, and {self.chat.model} takes {self.window:,} tokens with its "
            "answer. Shorten it or choose a model with a longer context."
        )
