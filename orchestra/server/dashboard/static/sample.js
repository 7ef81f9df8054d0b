// A made-up coding session, for trying compaction without a log of one's own.

const lines = (total, line) => Array.from({ length: total }, (_, index) => line(index)).join("\n");
const source = (name) => lines(16, (index) => `def ${name}_rule_${index}(order):\n    return order.total * RATES["${name}"][${index}]\n`);
const passes = lines(30, (index) => `tests/test_prices.py::test_rule_${index} PASSED`);
const failure = `tests/test_prices.py::test_refund FAILED
E   AssertionError: assert 19.989999 == 19.99
shop/refunds.py:42: AssertionError
========== 1 failed, 30 passed in 0.41s ==========`;

const STEPS = [
  ["I'll run the tests first.", "pytest -v", `${passes}\n${failure}`],
  ["A refund is off by a fraction of a cent. I'll read the pricing code.", "cat shop/prices.py", source("price")],
  ["The prices look right. The tax code is next.", "cat shop/tax.py", source("tax")],
  ["That is fine too. Now the refunds.", "cat shop/refunds.py", `${source("refund")}\ndef refund(order):\n    return order.total - order.fee`],
  ["refund() never rounds its result.", "sed -i 's/order.total - order.fee/round(order.total - order.fee, 2)/' shop/refunds.py", "(no output)"],
  ["I'll check the fix.", "pytest -q", "========== 31 passed in 0.39s =========="],
];

export function sampleTranscript() {
  const turn = ([content, command, output], index) => {
    const call = { id: `call_${index}`, type: "function", function: { name: "bash", arguments: JSON.stringify({ command }) } };
    return [{ role: "assistant", content, tool_calls: [call] }, { role: "tool", tool_call_id: call.id, content: output }];
  };
  return [
    { role: "system", content: "You are a coding agent. Work in small steps." },
    { role: "user", content: "test_refund fails. Fix it without changing the tests." },
    ...STEPS.flatMap(turn),
  ];
}
