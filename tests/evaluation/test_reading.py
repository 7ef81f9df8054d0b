"""Files as people save them give the clean file's examples, or a message that names the cause."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import InputError
from orchestra.examples import layout, reading
from orchestra.teaching.examples import checked, load_examples, parse_examples
from orchestra_agents.skills.shorthand import Shorthand

FIELDS = {
    "name": {"type": ["string", "null"]},
    "total": {"type": ["number", "null"]},
    "count": {"type": ["integer", "null"]},
    "team": {"enum": ["billing", "tech_support", None]},
    "paid": {"type": ["boolean", "null"]},
    "due": {"type": ["string", "null"], "format": "date"},
}
ORDER = {"type": "object", "properties": FIELDS}
TEAM = {"enum": ["billing", "shipping"]}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
CALL = {"type": "object", "properties": {"name": {"type": "string"}, "arguments": CITY}}


def read(content, schema=ORDER):
    """Each text's answer, without its nulls."""
    shorthand = Shorthand(schema)
    return {
        e.text: e.record and {name: value for name, value in e.record.items() if value is not None}
        for e in checked(parse_examples(content, shorthand, can_label=True), shorthand)
    }


def only(*names):
    return {"type": "object", "properties": {name: FIELDS[name] for name in names}}


def column(name, cells, delimiter):
    file = io.StringIO()
    rows = [("text", name), *((f"row {at}", cell) for at, cell in enumerate(cells))]
    csv.writer(file, delimiter=delimiter).writerows(rows)
    return [record[name] for record in read(file.getvalue(), only(name)).values()]


@pytest.mark.parametrize(
    ("name", "delimiter", "cells", "values"),
    [
        ("total", ";", ["1.000", "12,5"], [1000, 12.5]),
        ("total", ";", ["1.000", "12.5"], [1, 12.5]),
        ("total", ";", ["1,200", "1.234.567,89 €"], [1.2, 1234567.89]),
        ("total", ",", ["1,200", "$3.50", "-$2,000.10"], [1200, 3.5, -2000.1]),
        ("total", ",", ["1,200", "12,5"], [1.2, 12.5]),
        ("total", ",", ["1,200", "1.250"], [1200, 1.25]),
        (
            "total",
            "\t",
            ["1\u202f200,5", "1'200.5", "−0,125", "1,5E+03"],
            [1200.5, 1200.5, -0.125, 1500],
        ),
        ("count", ";", ["1.000", "12"], [1000, 12]),
        ("count", ";", ["1.000", "1.200"], [1000, 1200]),
        ("count", ",", ["1,200", "12.0", "007", "9007199254740993"], [1200, 12, 7, 2**53 + 1]),
        ("team", ",", ["BILLING", " Tech Support "], ["billing", "tech_support"]),
        ("paid", ";", ["yes", "No", "1", "WAHR", "FALSCH"], [True, False, True, True, False]),
        ("due", ";", ["03.04.2026", "2026-04-03", "3 April 2026"], ["2026-04-03"] * 3),
        ("due", ",", ["4/3/2026", "12/31/2026"], ["2026-04-03", "2026-12-31"]),
        ("name", ",", ["007", "Null", "TRUE", "1,200"], ["007", "Null", "TRUE", "1,200"]),
    ],
)
def test_cells_are_read_as_their_field_means_them(name, delimiter, cells, values):
    assert column(name, cells, delimiter) == values


@pytest.mark.parametrize(
    ("name", "delimiter", "cells", "message"),
    [
        ("total", ";", ["7", "1.000"], r"Line 3, column 'total': '1.000' may be 1 or 1000"),
        ("total", "\t", ["1,200"], "may be 1.2 or 1200"),
        ("total", ",", ["1.5", "2,5", "1,200"], "may be 1.2 or 1200"),
        ("count", ",", ["1.000", "2.000"], "may be 1 or 1000"),
        ("count", ";", ["12,5"], "12.5 is not of type"),
        ("total", ",", ["12%"], "'12%' is not of type"),
        ("total", ",", ["1e999"], "Line 2"),
        ("total", ",", ["Infinity"], "'Infinity' is not of type"),
        ("due", ",", ["46095"], "'46095' is no date"),
        ("team", ",", ["biling"], "'biling' is not one of"),
        ("paid", ",", ["maybe"], "'maybe' is not of type"),
        ("due", ",", ["4/3/2026"], "may be 2026-03-04 or 2026-04-03"),
    ],
)
def test_a_doubtful_cell_is_named(name, delimiter, cells, message):
    with pytest.raises(InputError, match=message):
        column(name, cells, delimiter)


def test_another_column_shows_the_decimal_mark():
    content = "text;count;total\na;1.000;2,5"
    assert read(content, only("count", "total")) == {"a": {"count": 1000, "total": 2.5}}


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=3),
    st.sampled_from([(",", "."), (".", ","), ("\xa0", ","), ("'", "."), ("", ","), ("", ".")]),
    st.sampled_from(",;\t"),
)
def test_amounts_read_back_in_any_notation(cents, marks, delimiter):
    table = str.maketrans({",": marks[0], ".": marks[1]})
    cells = [f"{each / 100:,.2f}".translate(table) for each in cents]
    assert column("total", cells, delimiter) == [each / 100 for each in cents]


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=3), st.sampled_from(",."))
def test_a_grouped_number_is_read_rightly_or_refused(numbers, group):
    cells = [f"{number:,}".replace(",", group) for number in numbers]
    try:
        assert column("count", cells, ";") == numbers
    except InputError as error:
        assert "may be" in str(error) and all(number % 1000 == 0 for number in numbers)


ROWS = "a,Ann,2\nb,Bo,3\nc,Cy,4\n"
CLEAN = {
    "a": {"name": "Ann", "count": 2},
    "b": {"name": "Bo", "count": 3},
    "c": {"name": "Cy", "count": 4},
}


@pytest.mark.parametrize(
    "content",
    [
        f"Orders; March,,\n\nText\ntext,name,count\n{ROWS}",
        f'The 12" orders\r\nTEXT , Name,COUNT\r\n{ROWS}',
        f"Orders, March\ntext,name,count\n{ROWS}".replace(",", ";").replace("s;", "s,"),
        f"text,name,count\n{ROWS}Total,,9\n",
        f"text,name,count\n{ROWS},,\n,Grand total,9\n,,\n",
        "text,name,count\na,Ann,2\ntext,name,count\nb,Bo,3\nc,Cy,4",
        "\n".join(
            json.dumps({"Text": text, "Expected": {"Name": r["name"], "COUNT": str(r["count"])}})
            for text, r in CLEAN.items()
        ),
    ],
)
def test_what_surrounds_the_examples_changes_nothing(content):
    assert read(content, only("name", "count")) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,name,count,Name\na,b,1,c", "2 columns 'name'"),
        (f"text,name,count\n{ROWS}Summe,,9", r"Line 5 \('Summe'\) looks like a total"),
        (f"text,name,count\nz,Zed,1\nSubtotal,,1\n{ROWS}", "Line 3 .* looks like a total"),
        ("text,expectd\na,b", "has 'expectd' and no 'expected'"),
        ('{"text": "a", "expceted": {}}', "Line 1: It has 'expceted' and no 'expected'"),
        ('{"text": "a", "expected": {"nmae": "b"}}', "Line 1: It has 'nmae' and no 'name'"),
        ('{"text": "a", "expected": {"name": "b", "Name": "c"}}', "Line 1: It gives 'name' twice"),
        ('{"text": "a", "expected": {"name": "b", "name": "c"}}', "Line 1: It gives 'name' twice"),
        ('{"text": "a", "expected": {"count": "1.000"}}', "Line 1: '1.000' may be 1 or 1000"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content, only("name", "count"))


def test_a_text_may_be_the_word_total_and_a_last_number_the_sum_of_two():
    assert read("text,expected\nTotal,billing", TEAM) == {"Total": {"answer": "billing"}}
    assert column("count", ["1", "2", "3"], ",") == [1, 2, 3]


def chat(reply, text="Hi"):
    messages = [{"role": "system", "content": "Sort it."}, {"role": "user", "content": text}]
    return json.dumps({"messages": messages + [{"role": "assistant", **r} for r in reply]})


def calling(*names, arguments='{"city": "Oslo"}'):
    calls = [{"type": "function", "function": {"name": n, "arguments": arguments}} for n in names]
    return {"content": None, "tool_calls": calls}


OSLO = {"name": "billing", "arguments": {"city": "Oslo"}}


@pytest.mark.parametrize(
    ("schema", "reply", "record"),
    [
        (CITY, [{"content": '{"city": "Oslo"}'}], {"city": "Oslo"}),
        (CITY, [{"content": '```json\n{"City": "Oslo"}\n```'}], {"city": "Oslo"}),
        (CITY, [{"content": [{"type": "text", "text": '{"city": "Oslo"}'}]}], {"city": "Oslo"}),
        (CITY, [calling("save"), {"content": "Saved."}], {"city": "Oslo"}),
        (CITY, [], None),
        (CITY, [{"content": None, "refusal": "No."}], None),
        (CALL, [calling("billing")], OSLO),
        (CALL, [{"function_call": calling("billing")["tool_calls"][0]["function"]}], OSLO),
        ({"type": "array", "items": CALL}, [calling("billing", "billing")], {"answer": [OSLO] * 2}),
        (TEAM, [calling("billing")], {"answer": "billing"}),
        (TEAM, [{"content": " Billing\n"}], {"answer": "billing"}),
        (TEAM, [{"content": '{"answer": "billing"}'}], {"answer": "billing"}),
        ({"type": "string"}, [{"content": 'Use {"a": 1}'}], {"answer": 'Use {"a": 1}'}),
        ({"type": "integer"}, [{"content": "12"}], {"answer": 12}),
    ],
)
def test_a_chat_is_its_user_message_and_the_reply(schema, reply, record):
    assert read(chat(reply), schema) == {"Hi": record}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (chat([{"content": "?"}, {"role": "user", "content": "b"}]), "2 user messages"),
        (chat([], [{"type": "image_url", "image_url": {}}]), "which is not text"),
        (chat([calling("a", "b")]), "2 tool calls"),
        (chat([calling("a", arguments='{"city": ')]), "arguments are"),
        (chat([{"content": "I cannot."}]), "breaks the schema"),
        ('{"messages": "Hi"}', "Give a list of objects"),
    ],
)
def test_a_chat_that_is_no_example_is_named(content, message):
    with pytest.raises(InputError, match=f"Line 1.*{message}"):
        read(content, CALL)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["user", "assistant", "1,2", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["text", "expected", "messages", "role", "content", "tool_calls", "due"]
            ),
            inner,
        )
    ),
)
CELLS = st.lists(st.sampled_from([*FIELDS, "text", "expected", "Total", *',;\t\n\r"1.{']))


@given(
    JSON.map(json.dumps) | CELLS.map("".join) | CELLS.map(lambda c: "text,expected\n" + "".join(c))
)
def test_any_file_is_read_or_refused_in_words(content):
    try:
        assert all(text.strip() for text in read(content))
    except InputError as error:
        assert str(error).endswith(".")


def test_the_limits_of_size(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_EXAMPLES", 2)
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 10)
    (tmp_path / "rows.csv").write_text("text\na\nb\nc\n")
    with pytest.raises(InputError, match="over 2 examples"):
        read("text\na\nb\nc\n")
    with pytest.raises(InputError, match="over the limit"):
        load_examples(tmp_path / "rows.csv", Shorthand(TEAM), can_label=True)


def test_published_sets_are_read_as_they_are_written(shared_data):
    for folder in sorted(path.parent for path in shared_data.glob("teach/*/schema.json")):
        shorthand = Shorthand(json.loads((folder / "schema.json").read_text("utf-8")))
        lines = (folder / "test.jsonl").read_text("utf-8").strip().split("\n")
        examples = load_examples(folder / "test.jsonl", shorthand, can_label=False)
        wanted = [shorthand.record(json.loads(line)["expected"]) for line in lines]
        assert [example.record for example in examples] == wanted
