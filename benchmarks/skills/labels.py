"""The cheap rival for a chore of labels: logistic regression on sentence embeddings.

    python -m benchmarks.skills.labels [ENCODER]

It is fitted to the rows of banking77 that a skill is trained on, and scored on the test rows.
"""

import sys

import anyio
import torch

from benchmarks.skills.scores import DATA, rows_of
from orchestra.teaching.examples import Example
from orchestra.teaching.run import split_held_out
from orchestra_engine.encoders import load_encoder

PENALTY = 0.05
"""Chosen on rows that were set aside."""


def main(encoder: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    train, test = (
        [
            Example("", row["text"], row["expected"]["intent"])
            for row in rows_of(DATA / "banking77", part)
        ]
        for part in ("train", "test")
    )
    _, train = split_held_out(train)
    labels = sorted({example.record for example in train})
    wanted = torch.tensor([labels.index(example.record) for example in train + test])
    vectors = torch.tensor(anyio.run(load_encoder(encoder).embed, [e.text for e in train + test]))
    vectors -= vectors[: len(train)].mean(0)
    vectors /= vectors[: len(train)].norm(dim=1).mean()
    model = torch.nn.Linear(vectors.shape[1], len(labels))
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=80, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits, known = model(vectors[: len(train)]), wanted[: len(train)]
        total = torch.nn.functional.cross_entropy(logits, known, reduction="sum")
        (total := total + PENALTY * model.weight.square().sum()).backward()
        return total

    optimizer.step(loss)
    right = (model(vectors).argmax(1) == wanted)[len(train) :].float().mean()
    print(f"{encoder}: {right:.3f} of {len(test):,} test rows")


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])
