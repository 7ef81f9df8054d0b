import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_agents.summarizer.kinds import detect_kind, read
from orchestra_agents.text.words import count_words


def summarize(text, kind, max_words=60, query=None):
    assert detect_kind(text) == kind
    lines = read(text, kind, query, max_words).quote(max_words)
    assert sum(map(count_words, lines)) <= max_words
    return lines


def test_a_python_trace_keeps_its_first_cause_and_skips_the_library(tmp_path):
    (tmp_path / "app.py").write_text(
        "import json\n"
        "def read():\n    return json.loads('{')\n"
        "try:\n    read()\n"
        "except ValueError as error:\n    raise RuntimeError('no settings') from error\n"
    )
    trace = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True)
    lines = summarize(trace.stderr, "trace")
    assert lines[0] == "RuntimeError: no settings"
    assert lines[2].startswith("Caused by json.decoder.JSONDecodeError: Expecting")
    assert lines[3].endswith("app.py:3 in read: return json.loads('{')")
    assert "decoder.py" not in "".join(lines)


def test_each_link_of_a_python_chain_keeps_its_own_kind(tmp_path):
    (tmp_path / "app.py").write_text(
        "try:\n"
        "    try:\n        {}['port']\n"
        "    except KeyError as error:\n        raise ValueError('no port') from error\n"
        "except ValueError:\n    raise RuntimeError('no log')\n"
    )
    trace = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True)
    assert [line for line in summarize(trace.stderr, "trace") if "app.py" not in line] == [
        "RuntimeError: no log",
        "While handling ValueError: no port",
        "Caused by KeyError: 'port'",
    ]


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        (
            "java.lang.IllegalStateException: no price\n"
            "\tat shop.Order.total(Order.java:12)\n"
            "Caused by: java.lang.IndexOutOfBoundsException: Index 3\n"
            "\tat java.base/java.util.ArrayList.get(ArrayList.java:427)\n"
            "\tat shop.Cart.pick(Cart.java:8)\n\t... 1 more",
            [
                "java.lang.IllegalStateException: no price",
                "at Order.java:12 in shop.Order.total",
                "Caused by: java.lang.IndexOutOfBoundsException: Index 3",
                "at Cart.java:8 in shop.Cart.pick",
            ],
        ),
        (
            "TypeError: x is undefined\n    at get (/app/node_modules/a/i.js:1:2)\n"
            "    at async total (/app/cart.js:4:9)",
            ["TypeError: x is undefined", "at /app/cart.js:4 in total"],
        ),
        (
            "panic: index out of range [5]\n\ngoroutine 1 [running]:\n"
            "main.(*Cart).Item(0xc0, 0x5)\n\t/shop/cart.go:21 +0x1d",
            ["panic: index out of range [5]", "at /shop/cart.go:21 in main.(*Cart).Item"],
        ),
        (
            "thread 'main' panicked at m.rs:1:36:\nindex out of bounds\nstack backtrace:\n"
            "   0: core::panicking::panic_fmt\n             at /rustc/5/panicking.rs:80:14\n"
            "   1: m::pick\n             at ./m.rs:1:36",
            ["thread 'main' panicked at m.rs:1:36: index out of bounds", "at ./m.rs:1 in m::pick"],
        ),
    ],
)
def test_other_languages_traces(trace, expected):
    assert summarize(trace, "trace") == expected


DIFF = """diff --git a/package-lock.json b/package-lock.json
--- a/package-lock.json
+++ b/package-lock.json
@@ -1,2 +1,2 @@
-"a": 1,
-"b": 1,
+"a": 2,
+"b": 2,
diff --git a/shop/cart.py b/shop/cart.py
--- a/shop/cart.py
+++ b/shop/cart.py
@@ -8,2 +8,4 @@ def total(items):
-    rate = 0.19
+    rate = 0.21
     return rate
+def refund(order):
+    pass
diff --git a/old.sql b/old.sql
deleted file mode 100644
--- a/old.sql
+++ /dev/null
@@ -1 +0,0 @@
--- a comment
diff --git a/a.png b/b.png
similarity index 100%
rename from a.png
rename to b.png
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_diff_tells_its_files_definitions_and_small_changes(newline):
    assert summarize(DIFF.replace("\n", newline), "diff", 28) == [
        "4 files changed, +5/-4",
        "shop/cart.py (+3/-1): adds refund; changes total",
        "- rate = 0.19 → + rate = 0.21",
        "old.sql (deleted, +0/-1)",
        "b.png (renamed from a.png)",
    ]


def test_a_replacement_that_repeats_is_told_once():
    diff = "".join(
        f"--- a/{n}.py\n+++ b/{n}.py\n@@ -1 +1 @@\n-f({n}, old)\n+f({n}, new)\n" for n in range(9)
    )
    assert summarize(diff, "diff", 10) == ["9 files changed, +9/-9", "old → new on 9 lines"]


PODS = [{"name": f"web-{n}", "status": "Running", "restarts": n} for n in range(30)]
PODS[9] |= {"status": "Failed", "reason": "out of memory"}


@pytest.mark.parametrize("text", [json.dumps(PODS, indent=1), "\n".join(map(json.dumps, PODS))])
def test_records_are_counted_and_the_odd_one_is_named(text):
    lines = summarize(text, "json", 20)
    assert lines[0].startswith("30 records")
    assert "status: Running ×29, Failed ×1 (web-9)" in lines
    assert "web-9: reason out of memory, status Failed" in lines


def test_a_query_finds_a_record():
    lines = summarize(json.dumps(PODS), "json", 12, query="How is web-23?")
    assert "web-23: status Running, restarts 23" in lines


def test_an_error_comes_before_other_values():
    reply = {"page": 1, "url": "https://a.org/x", "error": {"message": "The card expired."}}
    assert summarize(json.dumps(reply), "json", 5) == ["error.message: The card expired."]


THREAD = [
    ("Ann", "checkout is throwing 502s for a third of requests, anyone deploying?"),
    ("Bo", "could be the CDN again, they had an incident last week"),
    ("Cy", "there are fresh donuts in the kitchen if you want some"),
    ("Bo", "Found it. The cert on payments-2 expired at 08:39."),
    ("Ann", "thanks"),
    ("Cy", "I'll add an alert for each cert by Friday"),
]


@pytest.mark.parametrize(
    "form",
    [
        "{}: {}",
        "{}  9:02 AM\n{}\n:eyes:",
        "[14:02] <{}> {}",
        "12/03/26, 18:01 - {}: {}",
        "{} commented on Mar 3\n{}\n",
    ],
)
def test_a_thread_keeps_its_question_cause_and_promise(form):
    lines = summarize("\n".join(form.format(*message) for message in THREAD), "thread", 45)
    assert [line.rstrip(".") for line in lines] == [
        ": ".join(THREAD[n]).rstrip(".") for n in (0, 3, 5)
    ]


def test_a_service_log_has_no_verdict_and_its_repeats_are_counted():
    log = [f"2026-03-02 09:00:{n:02} INFO http: GET /orders/{n} 200" for n in range(40)]
    log[20:23] = [f"2026-03-02 09:00:20 ERROR db: refused (try {n})" for n in range(3)]
    assert summarize("\n".join(log), "log", 8) == ["ERROR db: refused (try 0) (+2 alike)"]


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
KEYS = st.sampled_from(["name", "id", "error", "status", "a", ""])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)))
def test_any_json_has_a_summary_within_the_limit(value):
    assert summarize(json.dumps([value, value, {"a": value}]), "json", 20)


def test_a_document_is_quoted_without_its_markup_and_wrapping():
    text = (
        "# Kettle\n\n[![build](https://a.org/b.svg)](https://a.org)\n\n"
        "Kettle is a **small** [queue](https://a.org) that keeps its jobs in\nPostgres.\n\n"
        "```sh\npip install kettle and then run it in the shell\n```\n\n"
        "| Option | What it is for |\n|---|---|\n| a | It sets the number of the workers. |\n"
    )
    assert summarize(text, "prose") == ["Kettle is a small queue that keeps its jobs in Postgres."]
