"""Anthropic Messages."""

import json

from tests.support.script import ANSWERING_MODEL, sse

NAME = "anthropic-messages"


def matches(request):
    return request.path.partition("?")[0].endswith("/v1/messages")


def stream_type(request):
    return "text/event-stream" if request.body.get("stream") else None


def count_replies(body):
    return sum(message.get("role") == "assistant" for message in body.get("messages", []))


def continues(body):
    return (body.get("thread") or {}).get("previous_message_id")


def plain(turn, reply_id, request):
    content = []
    if turn.reasoning:
        content.append({"type": "thinking", "thinking": turn.reasoning, "signature": f"signed_{reply_id}"})
    if turn.text:
        content.append({"type": "text", "text": turn.text})
    content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in turn.calls]
    return {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": ANSWERING_MODEL,
        "content": content,
        "stop_reason": "tool_use" if turn.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": turn.input_tokens - turn.cached_tokens,
            "cache_read_input_tokens": turn.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": turn.output_tokens,
        },
    }


def stream(turn, reply_id, request):
    message = plain(turn, reply_id, request)
    usage = {**message["usage"], "output_tokens": 1}
    yield _event("message_start", message={**message, "content": [], "stop_reason": None, "usage": usage})
    for index, block in enumerate(message["content"]):
        empty, deltas = _in_pieces(turn, block)
        yield _event("content_block_start", index=index, content_block={**block, **empty})
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=delta, usage={"output_tokens": turn.output_tokens})
    yield _event("message_stop")


def error(turn):
    return {"type": "error", "error": {"type": "overloaded_error", "message": turn.text}}


def stream_error(turn):
    return sse(error(turn), "error")


def _event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def _in_pieces(turn, block):
    kind = block["type"]
    if kind == "tool_use":
        pieces = turn.split(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in turn.split(block[kind])]
    if kind == "thinking":
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [*deltas, signature]
    return {"text": ""}, deltas
