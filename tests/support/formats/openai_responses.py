"""OpenAI Responses."""

import itertools
import json

from tests.support.script import ANSWERING_MODEL, sse

NAME = "openai-responses"


def matches(request):
    return request.path.partition("?")[0].endswith("/responses")


def stream_type(request):
    return "text/event-stream" if request.body.get("stream") else None


def count_replies(body):
    def from_model(item):
        return item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")

    items = body["input"] if isinstance(body.get("input"), list) else []
    return sum(is_reply for is_reply, _ in itertools.groupby(items, from_model))


def continues(body):
    return body.get("previous_response_id") or _conversation(body)


def plain(turn, reply_id, request):
    conversation = _conversation(request.body)
    return {
        "id": reply_id,
        "object": "response",
        "created_at": 1_700_000_000,
        "model": ANSWERING_MODEL,
        "status": "completed",
        "output": list(_items(turn, reply_id)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "previous_response_id": request.body.get("previous_response_id"),
        "conversation": conversation and {"id": conversation},
        "usage": {
            "input_tokens": turn.input_tokens,
            "input_tokens_details": {"cached_tokens": turn.cached_tokens},
            "output_tokens": turn.output_tokens,
            "output_tokens_details": {"reasoning_tokens": turn.reasoning_tokens},
            "total_tokens": turn.input_tokens + turn.output_tokens,
        },
    }


def stream(turn, reply_id, request):
    for number, (kind, fields) in enumerate(_events(turn, plain(turn, reply_id, request))):
        yield sse({"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}")


def error(turn):
    return {"error": {"message": turn.text, "type": "server_error", "param": None, "code": None}}


def stream_error(turn):
    return sse({"type": "error", "code": "server_error", "message": turn.text, "param": None}, "error")


def _conversation(body):
    conversation = body.get("conversation")
    return conversation["id"] if isinstance(conversation, dict) else conversation


def _items(turn, reply_id):
    if turn.reasoning:
        summary = [{"type": "summary_text", "text": turn.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{reply_id}", "summary": summary}
    if turn.text:
        yield {
            "type": "message",
            "id": f"msg_{reply_id}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": turn.text, "annotations": []}],
        }
    for index, call in enumerate(turn.calls):
        yield {
            "type": "function_call",
            "id": f"fc_{reply_id}_{index}",
            "call_id": call.id,
            "name": call.name,
            "arguments": json.dumps(call.arguments),
            "status": "completed",
        }


def _events(turn, response):
    yield "created", {"response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        field = {"function_call": "arguments", "message": "content", "reasoning": "summary"}[item["type"]]
        yield "output_item.added", {"output_index": index, "item": {**item, field: item[field][:0]}}
        if field == "arguments":
            for piece in turn.split(item[field]):
                yield "function_call_arguments.delta", {**at, "delta": piece}
            yield "function_call_arguments.done", {**at, "name": item["name"], "arguments": item[field]}
        elif field == "content":
            at = {**at, "content_index": 0, "logprobs": []}
            yield from _part_events(turn, "content_part", "output_text", at, item[field][0])
        else:
            at = {**at, "summary_index": 0}
            yield from _part_events(
                turn, "reasoning_summary_part", "reasoning_summary_text", at, item[field][0]
            )
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _part_events(turn, part_kind, text_kind, at, part):
    yield f"{part_kind}.added", {**at, "part": {**part, "text": ""}}
    for piece in turn.split(part["text"]):
        yield f"{text_kind}.delta", {**at, "delta": piece}
    yield f"{text_kind}.done", {**at, "text": part["text"]}
    yield f"{part_kind}.done", {**at, "part": part}
