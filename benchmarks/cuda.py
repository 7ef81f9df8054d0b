"""python -m benchmarks.cuda [MODEL ...] prints a Markdown table. Keep the GPU otherwise idle.

A model is a hub id, a folder, or 135M, 360M or 1.7B for random weights of SmolLM2's shapes.
"""

import argparse
import asyncio
import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM

from benchmarks.engine.batch import FREE_WIDTH
from benchmarks.random_models import SHAPES, write_random_model
from orchestra_engine.completion import Completion
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.causal.denoiser_file import SHIPPED, write_denoiser
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.local.model import LocalModel
from orchestra_engine.local.passes import PAGE, Segment
from orchestra_engine.request import Request

TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split()) * 4
CONTEXT = 512
NEW_TOKENS = 256
PEER_TOKENS = 32  # it is slow
ROUNDS = 3


class Ours:
    """Through `LocalModel.stream`, so the scheduler, the text and the event loop all count."""

    def __init__(self, model: str, **options: object) -> None:
        self._model = LocalModel(model, device="cuda", cache_tokens=32_768, **options)
        self.engine = asyncio.run(self._model.engine())

    def prompts(self, length: int, count: int) -> list[list[int]]:
        tokens = self.engine.chat.encode(TEXT)
        return [tokens[37 * index :][:length] for index in range(count)]

    def complete(self, length: int, count: int, **fields: object) -> list[Completion]:
        async def one(prompt: list[int]) -> Completion:
            request = Request(prompt=self.engine.chat.tokenizer.decode(prompt), seed=0, **fields)
            return [chunk async for chunk in self._model.stream(request)][-1].completion

        async def every() -> list[Completion]:
            return await asyncio.gather(*map(one, self.prompts(length, count)))

        self.engine.runner.scheduler.pool.forget()
        return asyncio.run(every())

    def step(self, count: int = 1, **fields: object) -> float:
        answers = self.complete(CONTEXT, count, max_tokens=NEW_TOKENS, **fields)
        return sum(a.timings.denoise for a in answers) / sum(a.usage.passes - 1 for a in answers)

    def prefill(self, length: int) -> float:
        return self.complete(length, 1, max_tokens=1)[0].timings.prefill

    def bare_pass(self, rows: int, context: int) -> float:
        """The pages must have been written."""
        pages = list(range(-(-(context + rows) // PAGE)))
        segment = Segment(tokens=[1] * rows, start=context, pages=pages, reads=range(rows))
        began = time.perf_counter()
        for _ in range(50):
            self.engine.backend.run([segment])
        return (time.perf_counter() - began) / 50

    def logits(self, tokens: list[int]) -> torch.Tensor:
        labels, pages = range(self.engine.chat.tokenizer.get_vocab_size()), range(CONTEXT // PAGE)
        segment = Segment(tokens=tokens, start=0, pages=pages, reads=range(CONTEXT), labels=labels)
        return torch.from_numpy(self.engine.backend.run([segment])[0].logits).cuda()

    def close(self) -> None:
        asyncio.run(self._model.aclose())


class Transformers:
    def __init__(self, model: str, dtype: torch.dtype = torch.bfloat16) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).cuda()

    def step(self, prompts: list[list[int]], **options: object) -> float:
        times = self._times(prompts, PEER_TOKENS, **options)
        return (times[-1] - times[1]) / (len(times) - 2)

    def prefill(self, prompts: list[list[int]]) -> float:
        began, first = self._times(prompts, 1)
        return first - began

    @torch.inference_mode()
    def logits(self, tokens: list[int]) -> torch.Tensor:
        return self._model(torch.tensor([tokens]).cuda()).logits[0].float()

    def _times(self, prompts: list[list[int]], count: int, **options: object) -> list[float]:
        """Of the start, and of each token."""
        times: list[float] = []
        tokens = torch.tensor(prompts).cuda()
        self._model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            do_sample=False,
            max_new_tokens=count,
            pad_token_id=0,
            streamer=SimpleNamespace(put=lambda _: times.append(time.perf_counter()), end=list),
            **options,
        )
        return times


def measure(model: str, denoiser: str, compiled: bool) -> dict[str, str]:
    ours, peer = Ours(model, max_draft=0), Transformers(model)
    drafting, always = Ours(model, denoiser=denoiser), Ours(model, denoiser=denoiser)
    always.engine.family.costs = FREE_WIDTH
    figures = {"Backend": ours.engine.backend.description, **_fidelity(model, ours, peer)}
    figures["Canvases filled by"] = drafting.engine.family.description

    def compare(title: str, show: Callable[[float], str], runs: dict[str, Callable]) -> None:
        rounds = [[run() for run in runs.values()] for _ in range(1 + ROUNDS)][1:]
        for name, times in zip(runs, zip(*rounds, strict=True), strict=True):
            figures[f"{title}: {name}"] = show(statistics.median(times))

    for count in (1, 8, 32):
        prompts = ours.prompts(CONTEXT, count)
        runs = {"Orchestra": partial(ours.step, count), "transformers": partial(peer.step, prompts)}
        if count == 1:
            runs["Orchestra, top-p 0.9"] = partial(ours.step, temperature=0.8, top_p=0.9)
        if count == 1 and compiled:
            runs["transformers, compiled"] = partial(
                peer.step, prompts, cache_implementation="static"
            )
        compare(f"{count} at once, one token a step", partial(_rate, count), runs)
    runs = {"as the engine chooses": drafting.step, "at every chance": always.step}
    compare("1 at once, a step with drafts", _milliseconds, runs)
    for length in (512, 4096):
        runs = {
            "Orchestra": partial(ours.prefill, length),
            "transformers": partial(peer.prefill, ours.prompts(length, 1)),
        }
        compare(f"Prefill of {length:,}", _milliseconds, runs)
    shapes = [(1, CONTEXT), (16, CONTEXT), (64, CONTEXT), (1, 4000)]
    runs = {f"{rows} after {seen:,}": partial(ours.bare_pass, rows, seen) for rows, seen in shapes}
    compare("Pass alone", _milliseconds, runs)
    for engine in (ours, drafting, always):
        engine.close()
    return figures


def _fidelity(model: str, ours: Ours, peer: Transformers) -> dict[str, str]:
    [tokens], figures = ours.prompts(CONTEXT, 1), {}
    exact = Transformers(model, torch.float32).logits(tokens).log_softmax(1)
    for name, contender in {"Orchestra": ours, "transformers": peer}.items():
        found = contender.logits(tokens).log_softmax(1)
        agreement = (found.argmax(1) == exact.argmax(1)).float().mean()
        divergence = (exact.exp() * (exact - found)).sum(1).mean()
        figures[f"Top-1 and KL against float32: {name}"] = f"{agreement:.3f}, {divergence:.4f}"
    return figures


def _borrow_denoiser(size: str, model: str) -> str:
    """The real model's, relabelled. Its guesses mean nothing here, but they take as long."""
    path = next((p for p in SHIPPED.glob("*.safetensors") if size in p.name.upper()), None)
    if path is None:
        return "none"
    checkpoint = Checkpoint(model, Architecture.from_config(read_json(model, "config.json")))
    write_denoiser(copy := Path(model, "denoiser"), load_file(path), checkpoint)
    return str(copy)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 1}f} ms"


def _rate(count: int, seconds: float) -> str:
    return f"{_milliseconds(seconds)}, {count / seconds:,.0f} tok/s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SHAPES))
    parser.add_argument(
        "--compiled", action="store_true", help="add transformers with a compiled static cache"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    columns = {}
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            model, denoiser = name, "auto"
            if name in SHAPES:
                model = write_random_model(Path(folder), **SHAPES[name])
                name, denoiser = f"{name}, random weights", _borrow_denoiser(name, model)
            columns[name] = measure(model, denoiser, options.compiled)
        gc.collect()
        torch.cuda.empty_cache()
    rows = [[row, *(each[row] for each in columns.values())] for row in columns[name]]
    for line in [["", *columns], ["---", *["--:"] * len(columns)], *rows]:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
