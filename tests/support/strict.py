"""The rules by which strict providers refuse a history, written apart from the code that must obey them."""

import json
import re

from tests.support.script import Turn

PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic-messages": "/v1/messages",
}


def strictly(script):
    """A provider's script that answers 400 to an invalid history."""

    def answer(request):
        try:
            check(request.format, request.body.get("messages", request.body.get("input")))
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            return Turn(f"invalid history: {error!r}", status=400)
        return script(request)

    return answer


def check(format, messages):
    assert messages, "no messages"
    calls = _Calls()
    {"openai-chat": _chat, "openai-responses": _responses, "anthropic-messages": _anthropic}[format](
        messages, calls
    )
    calls.settled()


class _Calls:
    def __init__(self):
        self.seen, self.waiting = set(), set()

    def ask(self, call_id, pattern, name, arguments):
        assert re.fullmatch(pattern, call_id), f"illegal ID {call_id}"
        assert call_id not in self.seen, f"repeated ID {call_id}"
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name), f"illegal name {name}"
        assert isinstance(arguments, dict), "arguments are no object"
        self.seen.add(call_id)
        self.waiting.add(call_id)

    def answer(self, call_id):
        assert call_id in self.waiting, f"a result without its call: {call_id}"
        self.waiting.remove(call_id)

    def settled(self):
        assert not self.waiting, f"unanswered calls: {self.waiting}"


def _content(content, types, may_be_empty=False):
    assert isinstance(content, (str, list)) and (content or may_be_empty), "empty content"
    for block in content if isinstance(content, list) else []:
        assert re.fullmatch(types, block["type"]), f"a {block['type']} block is not allowed here"
        assert "text" not in block or block["text"].strip(), "an empty text block"


def _chat(messages, calls):
    for message in messages:
        role = message["role"]
        if role == "tool":
            calls.answer(message["tool_call_id"])
            _content(message["content"], "text", may_be_empty=True)
            continue
        calls.settled()
        assert role in ("system", "user", "assistant") and message.get("tool_calls") != []
        if message["content"] is not None or not message.get("tool_calls"):
            _content(message["content"], r"text|\w+_url|input_audio|file" if role == "user" else "text")
        for call in message.get("tool_calls", []):
            body = call[call["type"]]
            arguments = {} if call["type"] == "custom" else json.loads(body["arguments"])
            calls.ask(call["id"], r"\S{1,40}", body["name"], arguments)


def _responses(items, calls):
    ids = [item["id"] for item in items if "id" in item]
    assert len(ids) == len(set(ids)), "repeated item IDs"
    answering = False
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind.endswith("_output"):
            calls.answer(item["call_id"])
            _content(item["output"], "input_(text|image|file)", may_be_empty=True)
        elif answering or item.get("role") in ("user", "system"):
            calls.settled()
        answering = kind.endswith("_output")
        if kind in ("function_call", "custom_tool_call"):
            arguments = json.loads(item["arguments"]) if kind == "function_call" else {}
            calls.ask(item["call_id"], r"\S{1,64}", item["name"], arguments)
        elif kind == "message":
            _content(item["content"], "output_text" if item["role"] == "assistant" else r"input_\w+")
        elif kind == "reasoning":
            assert following.get("id") if "id" in item else item["encrypted_content"], "reasoning alone"


def _anthropic(messages, calls):
    for number, message in enumerate(messages):
        role, content = message["role"], message["content"]
        assert role == ("user", "assistant")[number % 2], "roles do not alternate"
        _content(content, r"(?!input_|output_|reasoning|image_url)\w+")
        for block in [{"type": "text"}] if isinstance(content, str) else content:
            if block["type"] == "tool_result":
                calls.answer(block["tool_use_id"])
                _content(block.get("content", ""), r"\w+", may_be_empty=not block.get("is_error"))
            elif role == "user":
                calls.settled()
            elif block["type"] == "tool_use":
                calls.ask(block["id"], r"[A-Za-z0-9_-]+", block["name"], block["input"])
            elif block["type"] == "thinking":
                assert block["signature"], "unsigned thinking"
        if role == "user":
            calls.settled()
