"""A generating job: turns committed tokens into chunks of text, and ends at stop strings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from orchestra_engine.completion import Cell, Chunk, Completion, TokenLogprob
from orchestra_engine.local.canvas import Canvas, Frame
from orchestra_engine.local.job import Job


class Generation(Job):
    """A job that streams its output as text.

    Text that starts with `withheld` may be a tool call, so it is not streamed.
    """

    def __init__(
        self,
        canvas: Canvas,
        tokenizer: Tokenizer,
        send: Callable[[Chunk | Exception], None],
        *,
        priority: int = 0,
        stop: Sequence[str] = (),
        withheld: str | None = None,
        whole: bool = False,
    ) -> None:
        super().__init__(canvas, priority)
        self._tokenizer, self._send, self._stop = tokenizer, send, stop
        self._withheld, self._whole = withheld, whole
        self._decoder = DecodeStream(skip_special_tokens=True)
        self._text = ""
        self._logprobs: list[TokenLogprob] = []
        self._decoded = 0  # output tokens in the text
        self._sent = 0  # characters
        self._stopped = False

    def progressed(self) -> None:
        canvas = self.canvas
        for frame in canvas.frames:
            self._send(Chunk(canvas=self._cells(frame)))
        canvas.frames.clear()
        self._decode()
        if not canvas.finish and not self._whole and (text := self._release(self._undecided())):
            cells = self._cells(canvas.uncommitted) if canvas.task.show_canvas else None
            self._send(Chunk(text=text, canvas=cells))

    def ended(self, error: Exception | None) -> None:
        if error or not self.canvas.finish:
            if error:
                self._send(error)
            return
        self._decode()
        usage, guide = self.usage(), self.canvas.task.guide
        completion = Completion(
            text=self._text,
            finish_reason=self.canvas.finish,
            closed_early=bool(guide and guide.closing),
            logprobs=self._logprobs,
            usage=replace(usage, output_tokens=self._decoded),
            timings=self.timings(),
        )
        self._send(Chunk(text=self._release(0), completion=completion))

    def _decode(self) -> None:
        start = len(self.canvas.task.prompt) + self._decoded
        for position, token in enumerate(self.canvas.tokens[start:], start):
            if self._stopped:
                return
            searched = len(self._text)
            self._text += self._decoder.step(self._tokenizer, token) or ""
            self._decoded += 1
            if self.canvas.task.logprobs:
                probability = max(self.canvas.probabilities.get(position, 1.0), 1e-45)
                self._logprobs.append(TokenLogprob(self._text[searched:], math.log(probability)))
            found = [self._text.find(stop, max(searched - len(stop), 0)) for stop in self._stop]
            if max(found, default=-1) >= 0 and not self._withholding:
                self._text = self._text[: min(at for at in found if at >= 0)]
                self._stopped, self.canvas.finish = True, "stop"

    @property
    def _withholding(self) -> bool:
        return self._withheld is not None and self._text.lstrip().startswith(self._withheld)

    def _undecided(self) -> int:
        """Returns how many trailing characters could still turn out to start a stop string."""
        tails = (
            size
            for stop in self._stop
            for size in range(1, min(len(stop), len(self._text) - self._sent + 1))
            if self._text.endswith(stop[:size])
        )
        return max(tails, default=0)

    def _release(self, kept_back: int) -> str:
        if self._withholding:
            return ""
        text = self._text[self._sent : len(self._text) - kept_back]
        self._sent += len(text)
        return text

    def _cells(self, frame: Frame) -> list[Cell]:
        """Converts a frame to cells, preceded by any committed text that has not been sent yet."""
        unsent = self._text[self._sent :]
        cells = [Cell(unsent, "settled")] if unsent and not self._withholding else []
        return cells + [
            Cell("" if token is None else self._tokenizer.decode([token]), state)
            for token, state in frame
        ]
