"""Files as people save them, and conversations that arrive broken."""

import json
import random
import sys

import pytest

from orchestra import InputError
from orchestra.compaction import BudgetError, check_request, compact
from orchestra_agents.coding.transcripts import load_transcript
from tests.compactor.conversations import FORMATS, Work, messages_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

USER = {"role": "user", "content": "Fix it."}
DONE = {"role": "assistant", "content": "Done."}
FUNCTION = {"name": "bash", "arguments": "{}"}
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": FUNCTION}]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "save",
    [
        lambda messages: "\ufeff" + json.dumps(messages),
        lambda messages: json.dumps(messages).encode("utf-8-sig"),
        lambda messages: "\r".join(map(json.dumps, messages)),
        lambda messages: b"".join(zstd.compress(f"{json.dumps(m)}\n".encode()) for m in messages),
        lambda messages: json.dumps(messages, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        lambda messages: "\n" + "\r\n\r\n".join(map(json.dumps, messages)) + "\n\n",
    ],
)
def test_a_saved_file_gives_the_same_messages(format, save):
    messages = messages_of(Work(0, steps=3).request(format))
    transcript = load_transcript(save(messages))
    assert (transcript.dialect.name, transcript.messages) == (format, messages)
    assert transcript.warnings == []


def test_only_the_last_line_may_be_half_written():
    user, done = json.dumps(USER), json.dumps(DONE)
    transcript = load_transcript(f"{user}\n{done}\n{user[:9]}")
    assert transcript.messages == [USER, DONE]
    assert "half written" in transcript.warnings[0]
    with pytest.raises(InputError, match="line 2"):
        load_transcript(f"{user}\n{user[:9]}\n{done}")


def test_a_log_may_end_at_any_byte_of_its_last_line():
    whole = f"{json.dumps(USER)}\n".encode()
    last = json.dumps(DONE | {"content": "é 完了 🎉"}, ensure_ascii=False).encode()
    for length in range(1, len(last)):
        transcript = load_transcript(whole + last[:length])
        assert transcript.messages == [USER] and "half written" in transcript.warnings[0]


def test_bytes_that_cannot_be_read_name_the_cause(monkeypatch):
    text = json.dumps([USER | {"content": "é" * 600}], ensure_ascii=False)
    monkeypatch.setattr("orchestra_agents.coding.transcripts.decoding.MAX_UNPACKED_BYTES", 1000)
    for data, cause in [
        (text.encode("latin-1"), "not UTF-8"),
        (text.encode("utf-16"), "not UTF-8"),
        (zstd.compress(text.encode())[:-4], "damaged"),
        (zstd.compress(text.encode()), "unpacks to over"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_transcript(data)


def test_a_system_message_is_converted_to_a_place_that_anthropic_allows():
    note = {"role": "developer", "content": "Be brief."}
    transcript = load_transcript([USER, DONE, note, USER, DONE, note], to="anthropic")
    roles = [message["role"] for message in transcript.messages]
    assert roles == ["user", "assistant", "user", "system", "assistant"]
    assert transcript.body["system"] == "Be brief."


@pytest.mark.parametrize(
    ("messages", "roles", "repair"),
    [
        ([USER, CALL, USER], "user assistant tool user", "placeholder result"),
        ([USER, RESULT, DONE], "user assistant", "answered no call"),
        ([USER, RESULT, CALL, DONE], "user assistant tool assistant", "moved a result"),
        ([USER, CALL, USER, RESULT], "user assistant tool user", "moved a result"),
        ([USER, DONE | {"content": " "}, DONE], "user assistant", "no content"),
        ([USER, DONE | {"tool_calls": []}], "user assistant", "empty list"),
        ([CALL, RESULT], "user assistant tool", "placeholder user"),
    ],
)
def test_a_broken_conversation_is_repaired_and_it_says_so(messages, roles, repair):
    assert check_request(messages)
    transcript = load_transcript(messages)
    assert [message["role"] for message in transcript.messages] == roles.split()
    assert repair in transcript.warnings[0]
    assert check_request(transcript.messages) == []


@pytest.mark.parametrize("format", FORMATS)
def test_lost_and_swapped_messages_still_give_a_valid_request(format):
    for seed in range(20):
        chance, request = random.Random(seed), Work(seed, steps=5).request(format)
        messages = messages_of(request)
        del messages[chance.randrange(len(messages))]
        messages.insert(chance.randrange(len(messages)), messages.pop(chance.randrange(3)))
        try:
            result = compact(request, 1000)
        except BudgetError as error:
            result = compact(request, error.minimum)
        assert check_request(result.request) == [], seed


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@pytest.mark.parametrize("format", FORMATS)
def test_a_missing_or_mistyped_value_gives_a_result_or_names_the_cause(format):
    refused = 0
    for seed in range(60):
        chance, request = random.Random(seed), Work(seed % 5, steps=4).request(format)
        place = chance.choice(list(containers(request)))
        key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = chance.choice([None, 7, [], {}, "", "\ud800", [7], {"type": []}])
        if seed % 3 == 0:
            del place[key]
        try:
            assert compact(request, 700).tokens_after <= 700
        except InputError:
            refused += 1
    assert 0 < refused < 60


def test_unknown_blocks_and_images_pass_through():
    request = Work(0).request("anthropic")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    novel = {"type": "hologram", "depth": [1, 2]}
    request["messages"][0]["content"] = [{"type": "text", "text": "Look."}, image, novel]
    request["messages"][-2]["content"].insert(1, novel)
    result = compact(request, 2000)
    assert result.messages[0] == request["messages"][0]
    assert novel in result.messages[-2]["content"]
