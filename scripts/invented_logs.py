"""Logs of agents, compilers and test runners, assembled at random from any text's words."""

import random
import re
from typing import Any

FAULTS = [
    "AssertionError: assert {n} == {m}",
    "AttributeError: 'NoneType' object has no attribute '{name}'",
    "KeyError: '{name}'",
    "TypeError: {name}() got an unexpected keyword argument '{other}'",
    "ModuleNotFoundError: No module named '{other}'",
    "ValueError: invalid {other} for {name}",
]
THOUGHTS = [
    "Let me look at how `{name}` handles {other}.",
    "The issue is in `{name}`: it does not check the {other}.",
    "Now I need to update {path} so that it will {task}",
    "I see the problem. The code should {task}",
    "Let's create a script to reproduce the error and {task}",
    "The fix works. Now let me run the existing tests to make sure nothing broke.",
    "I found that `{name}` is called with {other} in {path}.",
]
STEPS = [
    "Read {path}",
    "Edited {path}",
    "Created test_{name}.py",
    "Ran grep -n {name} {path} -> {n}: {code}",
    "Ran python reproduce_{other}.py -> {fault}",
    "Ran python -m pytest tests/test_{name}.py -> FAILED test_{other} - {fault}",
    "Ran pytest -q -> {n} passed",
]
TOOLS = [  # the findings that each prints, then its last lines
    (
        ["FAILED tests/test_{name}.py::test_{other} - {fault}"],
        ["=== {m} failed, {n} passed in {m}.{n}s ==="],
    ),
    (
        ["tests/test_{name}.py ....  [{n}%]", "{stem}.py:{n}: DeprecationWarning: {name} is old"],
        ["=== {n} passed, {m} skipped in 0.{n}s ===", "Ran {n} tests in 0.{n}s\n\nOK"],
    ),
    (['  File "{stem}.py", line {n}, in {name}\n    {code}'], ["{fault}"]),
    (
        [
            '{stem}.py:{n}: error: "{Name}" has no attribute "{other}"  [attr-defined]',
            '{stem}.py:{n}: error: Incompatible types in assignment (variable has type "{type}")',
            "{stem}.py:{n}:{m}: F841 Local variable `{name}` is assigned to but never used",
        ],
        ["Found {m} errors."],
    ),
    (
        [
            "{stem}.c:{n}:{m}: error: '{name}' undeclared (first use in this function)",
            "{stem}.c:{n}:{m}: warning: unused variable '{other}' [-Wunused-variable]",
            "{stem}.c:(.text+0x{n}): undefined reference to `{name}'",
        ],
        ["make: *** [Makefile:{n}: {name}] Error 1"],
    ),
    (
        [
            "{stem}.ts({n},{m}): error TS2304: Cannot find name '{name}'.",
            "{stem}.ts({n},{m}): error TS2339: Property '{name}' does not exist on type '{type}'.",
            "{stem}.js\n  {n}:{m}  error  '{other}' is not defined  no-undef",
        ],
        ["npm error code 1", "Found {m} errors."],
    ),
    (
        [
            "FAIL {stem}.test.js\n  {Name} > {task}\n    Expected: {n}\n    Received: {m}",
            "TypeError: {name} is not a function\n    at {other} ({stem}.js:{n}:{m})",
            "PASS {stem}.test.js",
        ],
        ["Tests: {m} failed, {n} passed"],
    ),
    (
        [
            "--- FAIL: Test{Name} (0.00s)\n    {name}_test.go:{n}: got {n}, want {m}",
            "{stem}.go:{n}:{m}: declared and not used: {other}",
            "panic: runtime error: index out of range [{n}] with length {m}\n\t{stem}.go:{n}",
        ],
        ["FAIL\t{stem}\t0.0{n}s"],
    ),
    (
        [
            "error[E0425]: cannot find value `{name}` in this scope\n --> {stem}.rs:{n}:{m}",
            "thread '{name}' panicked at {stem}.rs:{n}:{m}:\n  left: {n}\n right: {m}",
        ],
        ["error: could not compile `{other}`", "test result: FAILED. {n} passed; {m} failed"],
    ),
    (
        [
            "[ERROR] {Name}.java:[{n},{m}] cannot find symbol: method {other}({type})",
            "[ERROR] {Name}Test.{other}:{n} expected: <{n}> but was: <{m}>",
            "[INFO] Compiling {n} source files",
        ],
        ["[INFO] BUILD FAILURE", "[INFO] Tests run: {n}, Failures: {m}, Errors: 0"],
    ),
    (
        [
            "10:{n}:0{m} INFO {name} started on port 80{n}",
            "10:{n}:0{m} WARN {other} took {n}00 ms, retrying",
            "10:{n}:0{m} ERROR {name}: connection to {other} refused",
            "cannot open {stem}.json: No such file or directory",
            "{stem}.sh: line {n}: {name}: command not found",
        ],
        ["exited with code {m}", "Finished {n} of {n}{m} jobs."],
    ),
]


class Project:
    """Names, files and lines of code for one log to draw on."""

    def __init__(self, task: str, code: str, rng: random.Random) -> None:
        words = re.findall(r"[a-z]{4,}", f"{task} {code}".lower())
        self._names = ["_".join(rng.choices(words, k=rng.randint(1, 2))) for _ in range(5)]
        self._root = rng.choice(["src/", "", "/workspace/", "/app/", "lib/"]) + rng.choice(words)
        self._code = [line.strip()[:80] for line in code.splitlines() if line.strip()] or [task]
        self._task, self._rng = task[0].lower() + task[1:], rng

    def agent_log(self) -> list[str]:
        steps = STEPS + [f"Said: {thought}" for thought in self._rng.sample(THOUGHTS, 4)]
        return list(map(self._fill, self._rng.choices(steps, k=self._rng.randint(3, 7))))

    def tool_output(self) -> str:
        findings, endings = self._rng.choice(TOOLS)
        lines = [*self._rng.choices(findings, k=self._rng.randint(1, 3)), self._rng.choice(endings)]
        return "\n".join(map(self._fill, lines))

    def _fill(self, template: str) -> str:
        rng = self._rng
        name, other = rng.sample(self._names, 2)
        stem = f"{self._root}/{rng.choice(self._names[:3])}"
        facts: dict[str, Any] = {
            "name": name,
            "Name": name.title().replace("_", ""),
            "other": other,
            "stem": stem,
            "path": stem + rng.choice([".py"] * 5 + [".js", ".go"]),
            "type": rng.choice(["str", "int", "string", "number", "None", other.title()]),
            "n": rng.randint(10, 59),
            "m": rng.randint(1, 9),
            "task": self._task,
            "code": rng.choice(self._code),
        }
        return template.format(**facts, fault=rng.choice(FAULTS).format(**facts))
