"""The task, tools and scripted turns that the three framework examples share."""

import importlib
import inspect

TASK = "Read the source of these modules, and tell me which one defines ShellQuoter."
MODULES = ["bisect", "fnmatch", "sched", "colorsys", "keyword", "netrc", "queue"]
ANSWER = "None of them defines ShellQuoter."

CALLS = [
    *(("read_source", {"module": module}) for module in MODULES),
    ("recall", {"query": "def bisect_left"}),  # from a step that has been compacted away by then
]
"""What the scripted model does in place of a real one, which would need a key."""


def read_source(module: str) -> str:
    """Read the source code of a Python module."""
    if module not in MODULES:
        return f"Choose from {MODULES}."
    return inspect.getsource(importlib.import_module(module))


def placeholder(name: str, description: str):
    def tool() -> str:
        return "This tool is not connected."

    tool.__name__, tool.__doc__ = name, description
    return tool


TOOLS = [read_source] + [
    placeholder(f"{verb}_{noun}", f"{verb.title()} a customer's {noun}.")
    for verb in ("create", "list", "update", "delete")
    for noun in ("invoice", "ticket", "meeting", "contact", "order")
]


def report(shown: int, sent: object) -> None:
    print(f"The model is shown {shown} tools, and {len(str(sent)):,} characters of history.")
