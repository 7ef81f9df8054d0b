import json

import pytest

from orchestra import InputError, Orchestra, Validator

pytestmark = pytest.mark.anyio


def run(command, output):
    return "bash", {"command": command}, output


def edit(path, output="The file has been updated."):
    return "edit_file", {"path": path, "old": "old_rate = 1", "new": "def add_tax(): ..."}, output


EDIT = edit("/repo/shop/cart.py")
GREEN = run("pytest", "==== 12 passed in 0.3s ====")
RED = run("pytest", "FAILED tests/test_cart.py::test_tax\n==== 1 failed, 11 passed in 0.3s ====")
NARROW = run("pytest tests/test_prices.py", "==== 3 passed in 0.1s ====")


async def validate(claim, steps):
    messages = [{"role": "user", "content": "Fix the tax in the cart."}]
    for number, (name, arguments, output) in enumerate(steps):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    messages.append({"role": "assistant", "content": claim})
    async with Orchestra(model=None, encoders=False) as orchestra:
        return (await orchestra.run(Validator(), {"claim": claim, "transcript": messages})).output


@pytest.mark.parametrize(
    ("claim", "steps", "verdict"),
    [
        ("The tests pass.", [RED, EDIT, GREEN], "pass"),
        ("All 12 tests are now passing.", [GREEN], "pass"),
        ("No tests fail.", [GREEN], "pass"),
        ("The tests do not pass.", [RED], "pass"),
        ("The tests pass.", [GREEN, EDIT, RED], "fail"),
        ("The tests still fail.", [GREEN], "fail"),
        ("The tests pass.", [EDIT], "fail"),
        ("The tests pass.", [run("cat old.log", "12 passed")], "fail"),
        ("All 40 tests pass.", [GREEN], "fail"),
        ("test_tax passes.", [RED], "fail"),
        ("The tests pass.", [GREEN, EDIT], "fail"),
        ("The tests pass.", [RED, EDIT, NARROW], "unknown"),
        ("All tests pass.", [NARROW], "unknown"),
        ("All existing tests pass.", [NARROW], "unknown"),
        ("All 3 tests pass.", [NARROW], "pass"),
        ("The tests in tests/test_prices.py pass.", [RED, NARROW], "pass"),
        ("The tests should pass.", [RED], "unknown"),
        ("I changed shop/cart.py.", [EDIT], "pass"),
        ("`cart.py` was updated.", [EDIT], "pass"),
        ("I added `add_tax`.", [EDIT], "pass"),
        ("I removed the old rate from cart.py.", [EDIT], "pass"),
        ("I did not touch prices.py.", [EDIT], "pass"),
        ("I did not touch cart.py.", [EDIT], "fail"),
        ("I deleted cart.py.", [EDIT], "fail"),
        ("I changed cart.py and prices.py.", [EDIT, run("cat prices.py", "x = 1")], "fail"),
        ("I changed lib/cart.py.", [EDIT], "fail"),
        ("I changed cart.py.", [edit("cart.py", "Error: string not found")], "fail"),
        ("I changed cart.py.", [edit("cart.py"), run("git checkout -- cart.py", "")], "fail"),
        ("I deleted old.py.", [run("rm old.py", "")], "pass"),
        ("I ran `pytest`.", [GREEN], "pass"),
        ("I ran `mypy shop`.", [GREEN], "fail"),
        ("The build succeeds.", [run("npm run build", "Exit code 1\nerror TS2304")], "fail"),
        ("I changed cart.py and the tests pass.", [EDIT, GREEN], "pass"),
        ("I changed cart.py and the tests pass.", [EDIT, RED], "fail"),
        ("The tests pass and the cart is faster.", [GREEN], "unknown"),
        ("The bug is in shop/tax.py.", [EDIT], "fail"),
    ],
)
async def test_claims_against_a_transcript(claim, steps, verdict):
    assert (await validate(claim, steps)).verdict == verdict


async def test_the_reason_names_the_step():
    [reason] = (await validate("The tests pass.", [EDIT, RED])).reasons
    assert reason.evidence == (
        "Step 2: pytest -> 1 failed, 11 passed in 0.3s; tests/test_cart.py::test_tax"
    )


async def test_a_malformed_transcript_is_refused():
    async with Orchestra(model=None) as orchestra:
        with pytest.raises(InputError):
            await orchestra.run(Validator(), {"claim": "It works.", "transcript": [1, 2]})
