"""A pipeline whose deep model does a chore at first, until a skill has learnt it.

    python examples/learn_a_chore.py [FOLDER]

It takes a few minutes. The messages are made up, and so that no key is needed, the deep model is
a stand-in that knows their answers. Set ORCHESTRA_DEEP_MODEL=NAME@URL to use a real one.
"""

import os
import random
import sys
from pathlib import Path

import anyio
from pydantic import BaseModel

from orchestra import Escalate, ModelAgent, Orchestra, teach
from orchestra.testing import FunctionModel


class Deploy(BaseModel):
    service: str
    version: str | None
    region: str | None


WORDINGS = [
    "ship {service} {version} to {region}",
    "please roll out {version} of {service}",
    "can {region} get the latest {service}?",
    "{service} is green, promote {version} in {region}",
    "redeploy {service} when you can",
]
SERVICES = ["billing", "search", "auth", "cart", "mail", "ledger", "thumbnails", "reports"]
read_deploy = ModelAgent("read_deploy", "Say what is to be deployed, and where.", output=Deploy)


def invent(count: int) -> dict[str, Deploy]:
    draw, messages = random.Random(0), {}
    while len(messages) < count:
        values = {
            "service": f"{draw.choice(SERVICES)}-{draw.choice(['api', 'web', 'worker', 'db'])}",
            "version": f"v{draw.randrange(9)}.{draw.randrange(30)}",
            "region": f"{draw.choice(['eu', 'us', 'ap'])}-{draw.choice(['east', 'west'])}",
        }
        wording = draw.choice(WORDINGS)
        said = {name: value if name in wording else None for name, value in values.items()}
        messages[wording.format(**values)] = Deploy(**said)
    return messages


async def work(orchestra: Orchestra, agent: Escalate, messages: dict[str, Deploy]) -> None:
    answers = (await orchestra.map(agent, messages, concurrency=8)).output
    local = sum(answer.rung == "fast" for answer in answers)
    right = sum(a.value == wanted for a, wanted in zip(answers, messages.values(), strict=True))
    print(f"{len(answers)} messages: {local / len(answers):.0%} done locally, {right} right.\n")


async def main(folder: Path) -> None:
    truth = invent(220)
    earlier, later = dict([*truth.items()][:180]), dict([*truth.items()][180:])
    stand_in = FunctionModel(lambda request: truth[request.messages[-1]["content"]])
    examples, skill = folder / "examples.jsonl", folder / "deploys"
    async with Orchestra(deep_model=os.environ.get("ORCHESTRA_DEEP_MODEL", stand_in)) as orchestra:
        await work(orchestra, Escalate(read_deploy, record=examples), earlier)
        print(await teach(orchestra, read_deploy, examples, skill, error_rate=0.1), end="\n\n")
        await work(orchestra, Escalate(read_deploy, skill=skill), later)


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1] if sys.argv[1:] else "learnt"))
