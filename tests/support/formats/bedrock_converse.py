"""Bedrock's Converse and ConverseStream."""

import json

from tests.support.formats import event_stream
from tests.support.formats.anthropic_messages import count_replies as count_replies
from tests.support.formats.event_stream import event

NAME = "bedrock-converse"


def matches(request):
    return request.path.endswith(("/converse", "/converse-stream"))


def stream_type(request):
    return event_stream.CONTENT_TYPE if request.path.endswith("-stream") else None


def continues(body):
    return None


def plain(turn, reply_id, request):
    content = [{"reasoningContent": {"reasoningText": {"text": turn.reasoning}}}] if turn.reasoning else []
    content += [{"text": turn.text}] if turn.text else []
    content += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in turn.calls]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        **_stop(turn),
        **_metadata(turn),
    }


def stream(turn, reply_id, request):
    yield event("messageStart", {"role": "assistant"})
    for index, (start, deltas) in enumerate(_blocks(turn)):
        at = {"contentBlockIndex": index}
        if start:
            yield event("contentBlockStart", {**at, "start": start})
        for delta in deltas:
            yield event("contentBlockDelta", {**at, "delta": delta})
        yield event("contentBlockStop", at)
    yield event("messageStop", _stop(turn))
    yield event("metadata", _metadata(turn))


def error(turn):
    return {"message": turn.text}


def stream_error(turn):
    return event_stream.exception("modelStreamErrorException", turn.text)


def _blocks(turn):
    if turn.reasoning:
        yield None, [{"reasoningContent": {"text": piece}} for piece in turn.split(turn.reasoning)]
    if turn.text:
        yield None, [{"text": piece} for piece in turn.split(turn.text)]
    for call in turn.calls:
        deltas = [{"toolUse": {"input": piece}} for piece in turn.split(json.dumps(call.arguments))]
        yield {"toolUse": {"toolUseId": call.id, "name": call.name}}, deltas


def _stop(turn):
    return {"stopReason": "tool_use" if turn.calls else "end_turn"}


def _metadata(turn):
    usage = {
        "inputTokens": turn.input_tokens - turn.cached_tokens,
        "cacheReadInputTokens": turn.cached_tokens,
        "outputTokens": turn.output_tokens,
        "totalTokens": turn.input_tokens + turn.output_tokens,
    }
    return {"usage": usage, "metrics": {"latencyMs": 1}}
