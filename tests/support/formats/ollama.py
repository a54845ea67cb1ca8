"""Ollama's own chat API. Calls have no IDs, and a stream is one JSON object to a line."""

import json

from tests.support.formats.openai_chat import continues, count_replies
from tests.support.script import ANSWERING_MODEL

__all__ = ["continues", "count_replies"]

NAME = "ollama"


def matches(request):
    return request.path.endswith("/api/chat")


def stream_type(request):
    return "application/x-ndjson" if request.body.get("stream", True) else None


def plain(turn, reply_id, request):
    message = {"content": turn.text, "thinking": turn.reasoning, "tool_calls": list(map(_call, turn.calls))}
    return _reply(**{name: value for name, value in message.items() if value}) | _ending(turn)


def stream(turn, reply_id, request):
    replies = [_reply(thinking=piece) for piece in turn.split(turn.reasoning)]
    replies += [_reply(content=piece) for piece in turn.split(turn.text)]
    replies += [_reply(tool_calls=[_call(call)]) for call in turn.calls]
    return map(_line, [*replies, _reply() | _ending(turn)])


def error(turn):
    return {"error": turn.text}


def stream_error(turn):
    return _line(error(turn))


def _line(value):
    return json.dumps(value).encode() + b"\n"


def _call(call):
    return {"function": {"name": call.name, "arguments": call.arguments}}


def _reply(**fields):
    message = {"role": "assistant", "content": "", **fields}
    return {"model": ANSWERING_MODEL, "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}


def _ending(turn):
    return {
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": turn.input_tokens,
        "eval_count": turn.output_tokens,
    }
