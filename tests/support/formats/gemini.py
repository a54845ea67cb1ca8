"""Gemini's generateContent, on Vertex too. Calls have no IDs, unless the model's name has ``with-ids``."""

import itertools
import json

from tests.support.script import ANSWERING_MODEL, sse

NAME = "gemini"


def matches(request):
    return request.path.partition("?")[0].endswith((":generateContent", ":streamGenerateContent"))


def stream_type(request):
    if ":streamGenerateContent" not in request.path:
        return None
    return "text/event-stream" if "alt=sse" in request.path else "application/json"


def count_replies(body):
    # A client may keep each chunk of a stream as a turn of its own.
    roles = (content.get("role") for content in body.get("contents", []))
    return sum(role == "model" for role, _ in itertools.groupby(roles))


def continues(body):
    return None


def plain(turn, reply_id, request):
    parts = _parts(turn, request, lambda text: [text] if text else [])
    return _response(turn, reply_id, parts, last=True)


def stream(turn, reply_id, request):
    groups = [[part] for part in _parts(turn, request, turn.split) if "text" in part]
    if calls := [part for part in _parts(turn, request, turn.split) if "functionCall" in part]:
        groups.append(calls)
    for number, parts in enumerate(groups or [[]], 1):
        last = number >= len(groups)
        response = _response(turn, reply_id, parts, last)
        if stream_type(request) == "text/event-stream":
            yield sse(response)
        else:
            yield f"{'[' if number == 1 else ','}{json.dumps(response)}\n{']' if last else ''}".encode()


def error(turn):
    code = 503 if turn.status == 200 else turn.status
    return {"error": {"code": code, "message": turn.text, "status": "UNAVAILABLE"}}


def stream_error(turn):
    return sse(error(turn))


def _parts(turn, request, split):
    parts = [{"text": piece, "thought": True} for piece in split(turn.reasoning)]
    parts += [{"text": piece} for piece in split(turn.text)]
    for call in turn.calls:
        identity = {"id": call.id} if "with-ids" in request.path else {}
        parts.append({"functionCall": {"name": call.name, "args": call.arguments, **identity}})
    return parts


def _response(turn, reply_id, parts, last):
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    usage = {"promptTokenCount": turn.input_tokens}
    if last:
        candidate["finishReason"] = "STOP"
        usage |= {
            "cachedContentTokenCount": turn.cached_tokens,
            "candidatesTokenCount": turn.output_tokens - turn.reasoning_tokens,
            "thoughtsTokenCount": turn.reasoning_tokens,
            "totalTokenCount": turn.input_tokens + turn.output_tokens,
        }
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": ANSWERING_MODEL,
        "responseId": reply_id,
    }
