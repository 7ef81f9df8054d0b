"""Answers a question from a folder of documents, and cites only passages that support the answer.

    python examples/cited_answer.py ["a question" [FOLDER]]

Set ORCHESTRA_DEEP_MODEL=NAME@URL to give an unsupported answer a second attempt.
"""

import sys
from pathlib import Path

from pydantic import BaseModel

from orchestra import Context, Escalate, ModelAgent, Orchestra, Validator, ValidatorInput, agent
from orchestra.tools import Passage, PassageLookup, PassageLookupInput

QUESTION = "How many days do I have to return an item?"
HANDBOOK = Path(__file__).with_name("handbook")

writer = ModelAgent(
    "writer",
    "Answer the question in one full sentence, using only the text.",
    examples=[
        (
            "Text: The pool opens at 7. It closes at 19.\n\nQuestion: When does the pool close?",
            "The pool closes at 19.",
        )
    ],
    max_tokens=120,
)


class Brief(BaseModel):
    question: str
    passages: list[Passage]


class Cited(BaseModel):
    text: str
    support: list[Passage]


@agent
async def write_and_cite(ctx: Context, brief: Brief) -> Cited:
    # The best passage goes last, next to the question, where a small model attends to it.
    texts = "\n\n".join(passage.text for passage in reversed(brief.passages))
    text = await ctx.run(writer, f"Text: {texts}\n\nQuestion: {brief.question}")
    claims = [ValidatorInput(claim=text, source=passage.text) for passage in brief.passages]
    checks = zip(brief.passages, await ctx.map(Validator(), claims), strict=True)
    return Cited(text=text, support=[passage for passage, c in checks if c.verdict == "pass"])


cited_answer = Escalate(write_and_cite, check=lambda ctx, brief, cited: bool(cited.support))


def read_folder(folder: Path) -> dict[str, str]:
    documents = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".md", ".txt") and path.is_file():
            try:
                documents[str(path.relative_to(folder))] = path.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError:
                sys.exit(f"{path} is not UTF-8. Save it with that encoding.")
    return documents or sys.exit(f"{folder} has no .md or .txt files. Name a folder that has.")


def main(question: str = QUESTION, folder: str | Path = HANDBOOK) -> None:
    documents = read_folder(Path(folder))
    lookup = PassageLookup(documents)

    def place(passage: Passage) -> str:
        line = documents[passage.source].count("\n", 0, passage.start) + 1
        return f"[{passage.source}:{line}]"

    @agent
    async def ask(ctx: Context, question: str) -> str:
        passages = (await ctx.run(lookup, PassageLookupInput(query=question, k=2))).passages
        if not passages:
            return "No passage bears on the question."
        answer = await ctx.run(cited_answer, Brief(question=question, passages=passages))
        if answer.verified:
            return " ".join([answer.value.text, *map(place, answer.value.support)])
        return (
            f"No answer was verified. The closest text is {place(passages[0])}:\n{passages[0].text}"
        )

    with Orchestra() as orchestra:
        result = orchestra.run_sync(ask, question)
    print(result.output)
    print(result.steps, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:3])
