"""A loaded backbone: turns requests into jobs, and runs them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from weakref import WeakKeyDictionary

from orchestra_engine.completion import Chunk
from orchestra_engine.errors import ContextWindowError, UnsupportedError
from orchestra_engine.local.hardware import choose_device
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.backend import make_backend
from orchestra_engine.local.records.canvas import RecordCanvas
from orchestra_engine.local.records.described import DescribedLayout
from orchestra_engine.local.records.layout import Layout
from orchestra_engine.local.records.scheduler import LoadedSkill, RecordJob, RecordScheduler
from orchestra_engine.local.records.tokens import Tokenizer
from orchestra_engine.local.records.weights import read_weights
from orchestra_engine.local.runner import ModelRunner
from orchestra_engine.request import Request
from orchestra_engine.slots import DescribedForm, SlotForm

CHARACTERS_PER_TOKEN = 32
"""A bound on real text's average token length, to refuse a huge text without tokenising it."""
INLINE_CHARACTERS = 1000
"""A shorter text is tokenised in less time than a thread takes to wake."""


class RecordEngine:
    def __init__(self, name: str, options: Options) -> None:
        self.backbone, self.tokenizer = Backbone(name), Tokenizer(name)
        self.backend = make_backend(self.backbone, options)
        scheduler = RecordScheduler(self.backend, self.tokenizer.mask, options.max_batch)
        self.runner = ModelRunner(scheduler, options.max_queue, choose_device(options))
        self._skills: WeakKeyDictionary[SlotForm, LoadedSkill] = WeakKeyDictionary()
        self._loading = threading.Lock()

    def prepares_at_once(self, request: Request) -> bool:
        form = request.form
        is_loaded = isinstance(form, SlotForm) and form in self._skills
        return is_loaded and len(request.prompt or "") < INLINE_CHARACTERS

    def prepare(self, request: Request, send: Callable[[Chunk | Exception], None]) -> RecordJob:
        """Builds a request's job, and loads its skill on first use. It is safe on any thread."""
        form, text, window = request.form, request.prompt, self.backbone.window
        if form is None or text is None:
            raise UnsupportedError(f"{self.backbone.name} only fills forms. Give a skill's form.")
        if isinstance(form, DescribedForm):
            skill = self._skills.get(form.skill) or self._load(form.skill)
            layout: Layout = DescribedLayout(form.slots, self.tokenizer)
            room = window - layout.positions({})
        else:
            skill = self._skills.get(form) or self._load(form)
            layout, room = skill.layout, window - len(form.slots)
        if len(text) > CHARACTERS_PER_TOKEN * window:
            raise _too_long(f"{len(text):,} characters", room)
        if len(tokens := self.tokenizer(text)) > room:
            raise _too_long(f"{len(tokens):,} tokens", room)
        canvas = RecordCanvas(layout, tokens)
        return RecordJob(canvas, skill, send, request.priority, request.show_canvas)

    def _load(self, form: SlotForm) -> LoadedSkill:
        with self._loading:
            if form not in self._skills:
                weights = read_weights(form, self.backbone)
                prepared = self.backend.prepare(weights)
                self._skills[form] = LoadedSkill(Layout(form.slots), weights.embeddings, prepared)
            return self._skills[form]


def _too_long(size: str, room: int) -> ContextWindowError:
    return ContextWindowError(
        f"The text has {size}, and this skill reads at most {room:,} tokens. Split it."
    )
