"""Questions about a text, on the real weights of the general skill."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import Orchestra, Summarizer
from orchestra_agents.summarizer.alike import alike_lines

pytestmark = pytest.mark.anyio

POLICY = (
    "Members may borrow up to twelve books at once. "
    "The reading room closes at nine on weekdays. "
    "Late returns cost 20 cents a day. "
    "Food is not allowed upstairs."
)
CODE = """\
def connect(host):
    retries = 5
    timeout = 2.5
    socket = open_socket(host, port=6379)
    return Client(socket, retries, timeout)
"""


def requests(status_of):
    return "\n".join(
        f"2026-11-03T09:{n // 60:02}:{n % 60:02}Z INFO GET /cart {status_of(n)} {20 + n % 17}ms"
        for n in range(400)
    )


async def ask(text, query=None, **options):
    async with Orchestra(None, **options) as orchestra:
        return (await orchestra.run(Summarizer(), {"text": text, "query": query})).output


@pytest.mark.parametrize(
    ("text", "query", "line"),
    [
        (POLICY, "What is the fine for an overdue book?", "Late returns cost 20 cents a day."),
        (CODE, "Which port does it use?", "socket = open_socket(host, port=6379)"),
        (
            requests(lambda n: 503 if n > 130 and n % 3 == 0 else 200),
            "When did the first 503 happen?",
            "2026-11-03T09:02:12Z INFO GET /cart 503 33ms",
        ),
    ],
    ids=["prose", "code", "log"],
)
async def test_the_line_that_answers_is_quoted_whole(text, query, line):
    found = await ask(text, query)
    assert (found.quoted, found.rung) == ([line], "encoder") and found.answered is not False


async def test_it_says_when_it_is_sure():
    found = await ask(POLICY, "When does the reading room close?")
    assert (found.summary, found.answered) == ("The reading room closes at nine on weekdays.", True)


async def test_it_says_when_nothing_answers():
    found = await ask(POLICY, "Who founded the library?")
    assert found.answered is False and "Nothing in the text answers" in found.note


async def test_code_stays_in_lines_when_nothing_answers():
    found = await ask(CODE, "Who wrote the licence?")
    assert found.quoted and {*found.quoted} <= {line.strip() for line in CODE.splitlines()}


async def test_without_encoders_it_does_not_know_whether_it_answered():
    found = await ask(POLICY, "What do late returns cost?", encoders=False)
    assert found.answered is None and "20 cents" in found.summary


async def test_failed_requests_are_counted_apart():
    lines = (await ask(requests(lambda n: 503 if n >= 310 else 200))).quoted
    assert lines == [
        "INFO GET /cart 200 20ms (+309 alike)",
        "INFO GET /cart 503 24ms (+89 alike)",
    ]


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ('10.0.0.{n} - - "GET /a HTTP/1.1" {code} {n}42', 200, 502),
        ('{{"at": {n}, "status":{code}}}', 204, 429),
        ("job {n} exited with code {code}", 0, 137),
        ("job {n} exit={code}", 1, 2),
        ("worker {n} rc=-{code}", 9, 15),
        ("batch {n}: sent=40 failed={code}", 0, 3),
        ("mail {n} got reply {code}", 250, 550),
    ],
)
@given(st.lists(st.booleans(), min_size=2, max_size=40))
def test_lines_that_differ_in_outcome_are_never_alike(form, good, bad, outcomes):
    lines = [form.format(n=n + 1, code=good if ok else bad) for n, ok in enumerate(outcomes)]
    counts = sorted(filter(None, [outcomes.count(True), outcomes.count(False)]))
    groups = alike_lines(lines)
    assert len(groups) >= len(counts)
    for group in groups:
        assert group.count <= outcomes.count(outcomes[lines.index(group.first)])
