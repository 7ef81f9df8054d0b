"""A made-up coding agent, which keeps its history in any of the three formats."""

import copy
import json

import httpx

KEY = "sk-dummy-key-0123456789"
PATHS = {
    "anthropic": "/v1/messages?beta=true",
    "responses": "/v1/responses",
    "chat": "/v1/chat/completions",
}
MARK = {"cache_control": {"type": "ephemeral"}}
_http = httpx.Client(trust_env=False, timeout=120)


def post(url, body, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body, indent=1).encode()
    headers = {"x-api-key": KEY, "x-session-id": "one-for-all"} | headers
    return _http.post(url, content=content, headers=headers)


def listing(name, lines):
    return "\n".join(f"{name}_{i} handled {i * 37 % 101} orders in a row" for i in range(lines))


class Agent:
    """With 30 lines of output, a step is about 450 tokens."""

    def __init__(self, format="anthropic", task="Count the orders. Never touch vendor/."):
        self.format, self.system = format, "You are a coding agent."
        self.messages, self.steps, self.signature = [], 0, None
        self.say(task)

    def fork(self):
        return copy.deepcopy(self)

    def say(self, text, role="user"):
        self.messages.append({"role": role, "content": text})
        return self

    def step(self, name="part", lines=30):
        self.steps += 1
        id, output = f"call_{name}_{self.steps}", listing(f"{name}{self.steps}", lines)
        arguments = {"command": f"cat {name}{self.steps}.txt"}
        function = {"name": "bash", "arguments": json.dumps(arguments)}
        if self.format == "anthropic":
            thought = {"type": "thinking", "thinking": "", "signature": self.signature}
            use = {"type": "tool_use", "id": id, "name": "bash", "input": arguments}
            result = {"type": "tool_result", "tool_use_id": id, "content": output}
            self.say([thought, use] if self.signature else [use], "assistant").say([result])
        elif self.format == "responses":
            self.messages += [
                {"type": "function_call", "call_id": id, **function},
                {"type": "function_call_output", "call_id": id, "output": output},
            ]
        else:
            call = {"id": id, "type": "function", "function": function}
            self.messages += [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": id, "content": output},
            ]
        return self

    def grow(self, steps, **options):
        for _ in range(steps):
            self.step(**options)
        return self

    @property
    def body(self):
        body, tool = {"model": "scripted", "stream": True}, {"name": "bash"}
        if self.format == "responses":
            tools = [tool | {"type": "function"}]
            return body | {"instructions": self.system, "tools": tools, "input": self.messages}
        if self.format == "chat":
            messages = [{"role": "system", "content": self.system}, *self.messages]
            return body | {"tools": [{"type": "function", "function": tool}], "messages": messages}
        *earlier, last = self.messages
        content = last["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        last = last | {"content": [*blocks[:-1], blocks[-1] | MARK]}
        system = [{"type": "text", "text": self.system} | MARK]
        return body | {"system": system, "tools": [tool], "messages": [*earlier, last]}

    def ask(self, url):
        reply = post(url + PATHS[self.format], self.body)
        _, found, rest = reply.text.rpartition('"signature": "')
        self.signature = rest.partition('"')[0] if found else None
        return reply
