"""Scores the summarizer's answers on held-out rows, with encoders and with word matching alone.

python -m training.general.scores
"""

from __future__ import annotations

from statistics import fmean

import anyio

from orchestra import Orchestra, Summarizer
from training.general.rows import written_lines


async def main() -> None:
    rows = written_lines(held_out=True)[1::2]
    inputs = [
        {"text": "\n".join(row.lines), "query": row.question, "kind": "log", "max_words": 30}
        for row in rows
    ]
    for encoders in True, False:
        async with Orchestra(None, encoders=encoders) as orchestra:
            outputs = (await orchestra.map(Summarizer(), inputs)).output
        marks = [
            (any(row.lines[at].strip()[-20:] in out.summary for at in row.right), row, out)
            for row, out in zip(rows, outputs, strict=True)
        ]
        found = [holds for holds, row, _ in marks if row.right]
        print(f"Encoders {encoders}: the answer is quoted for {fmean(found):.2f} of {len(found)}")
        if said := [holds for holds, _, out in marks if out.answered]:
            print(f"  answered is true {len(said)} times, rightly {fmean(said):.2f}")
        if said := [not row.right for _, row, out in marks if out.answered is False]:
            print(f"  answered is false {len(said)} times, rightly {fmean(said):.2f}")


if __name__ == "__main__":
    anyio.run(main)
