"""Words and settings that no compaction may lose."""

import json
import random

import pytest

from orchestra.compaction import RollingCompactor, check_request, compact, count_tokens
from orchestra_agents.coding.transcripts import load_transcript
from tests.proxy.agents import Agent, listing
from tests.work.histories import messages, sh

TASK = {
    "type": "agent_message",
    "author": "/root",
    "recipient": "/root/spares",
    "content": [
        {"type": "input_text", "text": "Count the spares."},
        {"type": "encrypted_content", "encrypted_content": "gAAA"},
    ],
}
FOREIGN = [
    TASK,
    {"type": "configuration_update", "reasoning": {"effort": "high"}},
    {"type": "context_compaction", "encrypted_content": "gBBB"},
    {"type": "hologram", "depth": 3},
]
RULES = "\n\n".join(f"## Step {n}\n\nCheck the fare of zone {n} twice." for n in range(9))
SKILL = f"---\nname: fares\ndescription: How to change a fare.\n---\n{RULES}"


def compacted(body, budget=1500):
    result = compact(body, budget)
    assert result.tokens_before > budget and check_request(result.request, ready=True) == []
    return result.messages


@pytest.mark.parametrize("seed", range(12))
def test_what_is_not_understood_stays_in_order_through_many_compactions(seed):
    chance, agent = random.Random(seed), Agent("responses")
    rolling, added = RollingCompactor(trigger=3500, target=2000), []
    for number in range(24):
        agent.step()
        if chance.random() < 0.25:
            added.append(chance.choice(FOREIGN) | {"id": f"item_{number}"})
            is_inside = added[-1]["type"] != "agent_message" and chance.random() < 0.5
            agent.messages.insert(len(agent.messages) - is_inside, added[-1])
        view = rolling.fit_sync(agent.body)
        assert [item for item in view["input"] if "id" in item] == added
        assert check_request(view, ready=True) == []
    assert rolling.compactions > 2


def test_a_sub_agents_task_may_open_the_conversation():
    body = Agent("responses").grow(12).body
    body["input"][0] = TASK
    assert compacted(body)[0] == TASK


def test_a_message_that_only_sets_the_effort_stays():
    setting = {"role": "system", "content": [], "output_config": {"effort": "max"}}
    agent = Agent().grow(3)
    agent.messages.append(setting)
    assert setting in compacted(agent.grow(9).body)


def test_a_block_of_an_unknown_type_keeps_its_step():
    agent, block = Agent().grow(12), {"type": "hologram", "depth": 3}
    agent.messages[3]["content"].insert(0, block)
    assert json.dumps(block) in json.dumps(compacted(agent.body))


@pytest.mark.parametrize(
    "said",
    ["Port 5432 is taken; use 6543 from here on.", "Exit code 137 again. Use less.", "a\n[...]\nb"],
)
@pytest.mark.parametrize("wrapper", ["{}", "<output>\n{}\n</output>"])
def test_a_user_turn_with_no_wrapper_is_the_persons(said, wrapper):
    agent = Agent("chat")
    for number in range(9):
        agent.say(f"{listing('why', 12)}\n```bash\nls {number}\n```", "assistant")
        agent.say(said if number == 2 else wrapper.format(f"part{number}.txt"))
    assert {"role": "user", "content": said} in compacted(agent.messages, 900)


@pytest.mark.parametrize(
    "rest", ["", "\n<system-reminder>\nThe date has changed.\n</system-reminder>"]
)
@pytest.mark.parametrize("middle", ["</system-reminder>", "</system-reminder>\n<system-reminder>"])
def test_a_message_typed_in_mid_turn_may_hold_the_clients_tags(middle, rest):
    typed, agent = f"Strip {middle} from the page, and keep euros.", Agent().grow(12)
    advice = "IMPORTANT: After completing your current task, you MUST address the message above."
    relayed = f"The user sent a new message while you were working:\n{typed}\n\n{advice}"
    agent.messages[4]["content"][0]["content"] += (
        f"\n\n<system-reminder>\n{relayed}\n</system-reminder>{rest}"
    )
    assert [each.text for each in compact(agent.body, 1500).ledger.instructions] == [typed]


@pytest.mark.parametrize(("model", "phase"), [("gpt-6.3-astra", "commentary"), ("qwen", None)])
def test_our_own_messages_are_commentary_to_a_model_that_knows_phases(model, phase):
    kept = compacted(Agent("responses").grow(12).body | {"model": model})
    assert {item.get("phase") for item in kept if item.get("role") == "assistant"} == {phase}


@pytest.mark.parametrize(
    ("model", "stays"),
    [
        ("claude-sonnet-4-5", True),
        ("us.anthropic.claude-opus-4-1-v1:0", True),
        ("openrouter,google/Gemini-3-pro", True),
        ("claude-opus-5-6", False),
    ],
)
def test_thinking_goes_only_where_it_is_bound_to_the_history(model, stays):
    agent = Agent()
    agent.signature = "c2lnbmVk"
    kept = compacted(agent.grow(12).body | {"model": model}, 2500)
    steps = [text for text in map(json.dumps, kept) if '"tool_use"' in text]
    assert len(steps) > 1 and {"c2lnbmVk" in step for step in steps} == {stays}


def test_encrypted_reasoning_is_counted():
    agent = Agent("responses").grow(1)
    before = count_tokens(agent.body)
    agent.messages.insert(1, {"type": "reasoning", "summary": [], "encrypted_content": "A" * 6200})
    assert count_tokens(agent.body) - before == 1004


def test_each_output_of_a_script_belongs_to_its_call():
    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "notify(1)"}
    outputs = [{"type": "custom_tool_call_output", "call_id": "c", "output": n} for n in "12"]
    agent = Agent("responses").grow(12)
    agent.messages += [call, *outputs]
    assert compacted(agent.body)[-3:] == [call, *outputs]
    assert load_transcript(agent.body).steps[-1].calls[0].output == "1\n2"


@pytest.mark.parametrize(
    "read",
    [
        sh("sed -n '1,200p' skills/fares/SKILL.md", SKILL),
        sh("ls && cat ~/.codex/skills/fares/SKILL.md", f"README.md\n{SKILL}"),
        ("mcp__files__show", {"uri": "file:///skills/fares/SKILL.md"}, SKILL),
        ("Read", {"file_path": "/s/SKILL.md"}, "\n".join(f"   7\t{r}" for r in SKILL.split("\n"))),
    ],
    ids=range(4),
)
def test_a_skill_that_is_read_as_a_file_stays(read):
    work = [sh(f"cat part{n}.txt", listing(f"part{n}", 30)) for n in range(12)]
    [skill] = compact(messages([read, *work]), 1200).ledger.instructions
    assert skill.kind == "skill" and RULES in skill.text


@pytest.mark.parametrize("seed", range(4))
def test_chat_messages_of_unknown_roles_stay_in_order(seed):
    chance, agent = random.Random(seed), Agent("chat")
    rolling, added = RollingCompactor(trigger=3500, target=2000), []
    for number in range(24):
        agent.step()
        call = {"name": "clock", "arguments": json.dumps({"zone": number})}
        legacy = [
            {"role": "assistant", "content": None, "function_call": call},
            {"role": "function", "name": "clock", "content": f"{number}:00"},
        ]
        if chance.random() < 0.3:
            more = chance.choice([legacy, [{"role": "reviewer", "content": "Go on."}]])
            agent.messages += more
            added += [message.get("function_call", message) for message in more]
        view = rolling.fit_sync(agent.body)
        sent = view["messages"]
        foreign = [m for m in sent if "function_call" in m or m["role"] in ("function", "reviewer")]
        assert [message.get("function_call", message) for message in foreign] == added
        assert all(
            "function_call" in sent[i - 1] for i, m in enumerate(sent) if m["role"] == "function"
        )
        assert check_request(view, original=agent.body, ready=True) == []
    assert rolling.compactions > 2 and added


def test_converting_names_a_message_of_an_unknown_role():
    history = Agent("chat").say("Go on.", "reviewer").step().messages
    [warning] = load_transcript(history, to="anthropic").warnings
    assert "message of an unknown role (1)" in warning
