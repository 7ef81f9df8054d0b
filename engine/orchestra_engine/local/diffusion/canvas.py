"""The base class of diffusion checkpoints' canvases, which follows a grammar and streams frames."""

from __future__ import annotations

from collections.abc import Sequence

from orchestra_engine.local.canvas import Canvas, Frame, Task


class DiffusionCanvas(Canvas):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._unshown: Frame = []

    def commit(self, token: int, *, pinned: bool = False) -> None:
        super().commit(token, pinned=pinned)
        if self.task.show_canvas and token not in self.task.stop_tokens:
            self._unshown.append((token, "pinned" if pinned else "settled"))

    def commit_prefix(self, tokens: Sequence[int]) -> bool:
        """Commits the longest prefix that the grammar allows, and says if that was all of them.

        Forced text is pinned on the way. Where the model wrote something else in its place, the
        later tokens were written for another text, and the prefix ends.
        """
        guide = self.task.guide
        for position, token in enumerate(tokens, len(self.tokens)):
            if position < len(self.tokens):
                if self.tokens[position] != token:
                    return False
            elif self.finish or (guide and not guide.allows(token)):
                return False
            else:
                self.commit(token)
                self.pin_forced()
        return True

    def show(self, open_cells: Frame) -> None:
        self.uncommitted = [] if self.finish else open_cells
        self.frames.append(self._unshown + self.uncommitted)
        self._unshown = []
