"""OpenAI Chat Completions."""

import json

from tests.support.script import ANSWERING_MODEL, sse

NAME = "openai-chat"


def matches(request):
    return request.path.partition("?")[0].endswith("/chat/completions")


def stream_type(request):
    return "text/event-stream" if request.body.get("stream") else None


def count_replies(body):
    return sum(message.get("role") == "assistant" for message in body.get("messages", []))


def continues(body):
    return None


def plain(turn, reply_id, request):
    message = {"role": "assistant", "content": turn.text or None}
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    if turn.calls:
        message["tool_calls"] = [_call(call, json.dumps(call.arguments)) for call in turn.calls]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(turn)}
    return {**_head(reply_id, "chat.completion"), "choices": [choice], "usage": _usage(turn)}


def stream(turn, reply_id, request):
    head = _head(reply_id, "chat.completion.chunk")

    def chunk(delta, finish_reason=None):
        return sse({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    yield chunk({"role": "assistant"})
    for piece in turn.split(turn.reasoning):
        yield chunk({"reasoning_content": piece})
    for piece in turn.split(turn.text):
        yield chunk({"content": piece})
    for index, call in enumerate(turn.calls):
        yield chunk({"tool_calls": [{"index": index, **_call(call, "")}]})
        for piece in turn.split(json.dumps(call.arguments)):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, _finish_reason(turn))
    yield sse({**head, "choices": [], "usage": _usage(turn)})
    yield sse("[DONE]")


def error(turn):
    return {"error": {"message": turn.text, "type": "server_error", "param": None, "code": None}}


def stream_error(turn):
    return sse(error(turn))


def _head(reply_id, kind):
    return {"id": reply_id, "object": kind, "created": 1_700_000_000, "model": ANSWERING_MODEL}


def _call(call, arguments):
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _finish_reason(turn):
    return "tool_calls" if turn.calls else "stop"


def _usage(turn):
    return {
        "prompt_tokens": turn.input_tokens,
        "completion_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
        "prompt_tokens_details": {"cached_tokens": turn.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": turn.reasoning_tokens},
    }
