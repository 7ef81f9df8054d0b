"""Teaches the demo's skill, on requests that are made up here from templates.

python scripts/demo_skill.py examples/skills/operations
"""

import random
import string
import sys
from typing import Literal

import anyio
from pydantic import BaseModel

from orchestra import Orchestra, teach

EXAMPLES = 900


class Deploy(BaseModel):
    action: Literal["deploy"] = "deploy"
    service: str
    version: str | None = None
    environment: Literal["production", "staging"] | None = None


class Scale(BaseModel):
    action: Literal["scale"] = "scale"
    service: str
    replicas: int
    region: str | None = None


class Page(BaseModel):
    action: Literal["page"] = "page"
    teams: list[str]
    urgent: bool


class Request(BaseModel):
    command: Deploy | Scale | Page | None


WORDINGS = {
    Deploy: [
        "ship {service} {version} to {environment}",
        "roll out {version} of {service}",
        "can {environment} get the latest {service}",
        "{service} is green, promote {version} to {environment}",
        "redeploy {service}",
        "push {service} to {environment}",
        "we need {version} of {service} on {environment}",
        "release {service} at {version}",
        "the fix is merged, so deploy {service} in {environment}",
    ],
    Scale: [
        "scale {service} to {replicas} replicas in {region}",
        "{service} is slow, give it {replicas} pods",
        "run {replicas} copies of {service} in {region}",
        "take {service} from {before} to {replicas} instances",
        "{region} only needs {replicas} {service} pods",
        "bump {service} up to {replicas} in {region}, it has {before} now",
        "drop {service} down to {replicas}",
    ],
    Page: [
        "page {teams}{urgent}",
        "{service} is throwing errors, alert {teams}{urgent}",
        "let {teams} know about the outage{urgent}",
        "get {teams} to look at {service}{urgent}",
        "ping {teams} about the alerts in {region}{urgent}",
    ],
    None: [
        "who owns {service}",
        "is {version} of {service} on {environment} yet",
        "how many pods does {service} have in {region}",
        "do not deploy {service} today",
        "thanks, {service} looks fine now",
        "what did {teams} say about the outage",
    ],
}
TOPICS = "billing search auth cart mail ledger thumbnail report checkout invoice video feed chat"
TOPICS += " inventory pricing login catalog payment export review geo profile"
TEAMS = "platform security networking storage payments databases support frontend mobile data"
SPELLED = "zero one two three four five six seven eight nine ten eleven twelve"
ENVIRONMENTS = {"prod": "production", "production": "production", "the live site": "production"}
ENVIRONMENTS |= {"staging": "staging", "stage": "staging", "pre-prod": "staging"}
URGENCIES = dict.fromkeys([" right now", ", it's urgent", " immediately", ", wake them up"], True)
URGENCIES |= dict.fromkeys(["", " tomorrow", ", no rush", ", it's not urgent"], False)


def example(draw: random.Random) -> tuple[str, Request]:
    kind = draw.choice([Deploy, Deploy, Scale, Scale, Page, None])
    wording, replicas = draw.choice(WORDINGS[kind]), draw.choice([*range(1, 13), 16, 24, 40])
    teams = draw.sample(TEAMS.split(), draw.randint(1, 3))
    words = {
        "service": draw.choice(TOPICS.split()) + draw.choice(["", "-api", "-web", "-worker"]),
        "version": draw.choice(["v", ""]) + ".".join(str(draw.randrange(14)) for _ in "abc"),
        "environment": draw.choice([*ENVIRONMENTS]),
        "region": f"{draw.choice(['eu', 'us', 'ap'])}-{draw.choice(['east', 'west', 'south'])}",
        "replicas": draw.choice([replicas, *SPELLED.split()[replicas:][:1]]),
        "before": draw.randrange(1, 30),
        "teams": " and ".join(filter(None, [", ".join(teams[:-1]), teams[-1]])),
        "urgent": draw.choice([*URGENCIES]),
    }
    values = words | {"replicas": replicas, "teams": teams, "urgent": URGENCIES[words["urgent"]]}
    values["environment"] = ENVIRONMENTS[words["environment"]]
    said = {name: values[name] for _, name, _, _ in string.Formatter().parse(wording) if name}
    text = draw.choice(["", "", "hey, ", "ok, ", "quick one: "]) + wording.format(**words)
    text = draw.choice([text, text[0].upper() + text[1:]]) + draw.choice(["", ".", " please", "?"])
    return text, Request(command=kind and kind(**said))


async def main(folder: str) -> None:
    draw = random.Random(0)
    async with Orchestra("none", "none") as orchestra:
        print(await teach(orchestra, Request, [example(draw) for _ in range(EXAMPLES)], folder))


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
