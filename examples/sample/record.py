"""Makes scripted_agent.json, the demo's transcript. Needs git and pytest.

No model took part: the person's and the agent's words and calls are the script below. The tools
are real, and each result is what the call gave in a temporary copy of repository/.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
SYSTEM = (
    "You are a coding agent in /workspace/tally. Reproduce a bug before you fix it, keep changes "
    "small, and run the tests before you say that you are done."
)
TEST = "python -m pytest -v --no-header"
REPRODUCE = """cat > reproduce.py <<'EOF'
from decimal import Decimal

from tally.coupons import Coupon
from tally.invoice import Invoice, Item

items = [Item(name, Decimal("20.00")) for name in ("book", "bread", "book")]
invoice = Invoice(items, Coupon("TENOFF", amount=Decimal("10.00")))
print(invoice.render())
print("shares:", [str(line.discount) for line in invoice.lines])
EOF
python reproduce.py"""
REGRESSION_TEST = """cat >> tests/test_invoices.py <<'EOF'


def test_shares_add_up_to_the_discount():
    shares = spread_discount(Decimal("10.00"), [Decimal(20)] * 3)
    assert shares == [Decimal("3.34"), Decimal("3.33"), Decimal("3.33")]
EOF"""
OLD_SPREAD = "    return [round_cents(discount * amount / subtotal) for amount in line_amounts]"
NEW_SPREAD = """    exact = [discount * amount / subtotal for amount in line_amounts]
    shares = [share.quantize(CENT, rounding=ROUND_DOWN) for share in exact]
    by_remainder = sorted(range(len(exact)), key=lambda index: shares[index] - exact[index])
    for index in by_remainder[: int((discount - sum(shares)) / CENT)]:
        shares[index] += CENT
    return shares"""


def script(agent):
    agent.hear(
        "A customer bought three things at $20.00 with the $10.00 coupon and was charged $50.01. "
        "Find out why and fix it. Don't change how tax is worked out."
    )
    agent.bash("I'll start with the layout of the project.", "git ls-files && cat README.md")
    agent.read("", "tally/invoice.py")
    agent.read("The total is summed from the lines, but the coupon row is not.", "tally/money.py")
    agent.bash("", "grep -rn 'round_cents\\|percent_of' tally tests --include='*.py'")
    agent.bash("Let me see whether the tests pass before I change anything.", TEST)
    agent.bash("The tests pass, so none of them covers this case.", REPRODUCE)
    agent.bash("That reproduces the total of $50.01.", "python -m tally.audit")
    agent.bash(
        "The cause may be that round_cents always rounds halves up, so I'll try ROUND_HALF_EVEN.",
        "sed -i 's/ROUND_HALF_UP/ROUND_HALF_EVEN/' tally/money.py",
    )
    agent.bash("", "python -m tally.audit")
    agent.bash("", TEST)
    agent.read("", "tally/tax.py")
    agent.bash(
        "ROUND_HALF_EVEN was the wrong fix, because the invoices still do not add up and it "
        "changes the tax, which must round half up. I'll revert it.",
        "git checkout tally/money.py",
    )
    agent.read("", "tally/coupons.py")
    agent.read(
        "The root cause is that spread_discount rounds each share on its own, so the shares do "
        "not add up to the discount.",
        "tests/test_invoices.py",
    )
    agent.bash("I'll add a test that fails first.", REGRESSION_TEST)
    agent.bash("", TEST)
    agent.edit(
        "The fix is to round every share down, and give the leftover cents to the lines with the "
        "largest remainders.",
        "tally/coupons.py",
        OLD_SPREAD,
        NEW_SPREAD,
    )
    agent.bash("", "python -m pytest -q --tb=short")
    agent.bash(
        "The tests failed because I did not import CENT and ROUND_DOWN.",
        "sed -i 's/import Decimal/import ROUND_DOWN, Decimal/; "
        "s/import ZERO, percent_of, round_cents/import CENT, ZERO, percent_of/' tally/coupons.py",
    )
    agent.bash("", TEST)
    agent.bash("", "python reproduce.py && python -m tally.audit")
    agent.say(
        "The total is now $50.00, and all the audit's invoices add up. Shall I delete "
        "reproduce.py, and describe the rule for leftover cents in README.md?"
    )
    agent.hear("Yes, do both.")
    agent.bash("", "rm reproduce.py")
    agent.edit(
        "",
        "README.md",
        "on each line.",
        "on each line.\nCents left over from a coupon go to the lines with the largest remainders.",
    )
    agent.bash("", "git diff")


class ScriptedAgent:
    def __init__(self, folder):
        self.folder = folder
        self.messages = [{"role": "system", "content": SYSTEM}]

    def hear(self, text):
        self.messages.append({"role": "user", "content": text})

    def say(self, text):
        self.messages.append({"role": "assistant", "content": text})

    def bash(self, said, command):
        self._record(said, "bash", {"command": command}, self.shell(command))

    def read(self, said, path):
        self._record(said, "read_file", {"path": path}, self.shell(f"cat -n {path}"))

    def edit(self, said, path, old, new):
        before, after = (self.folder / path).read_text().split(old)
        (self.folder / path).write_text(before + new + after)
        self._record(said, "edit_file", {"path": path, "old": old, "new": new}, f"Edited {path}.")

    def shell(self, command):
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output = done.stdout.replace(str(self.folder), "/workspace/tally")
        return f"Exit code {done.returncode}\n{output}" if done.returncode else output

    def _record(self, said, name, arguments, output):
        call_id = f"call_{len(self.messages)}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        self.messages += [
            {"role": "assistant", "content": said or None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": output or "(no output)"},
        ]


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve() / "tally"
        shutil.copytree(HERE / "repository", folder, ignore=shutil.ignore_patterns("__pycache__"))
        agent = ScriptedAgent(folder)
        agent.shell("git init -q && git add .")
        script(agent)
    label = {"source": "A scripted agent, recorded by examples/sample/record.py."}
    request = {"metadata": label, "messages": agent.messages}
    (HERE / "scripted_agent.json").write_text(json.dumps(request, indent=1) + "\n")


if __name__ == "__main__":
    main()
