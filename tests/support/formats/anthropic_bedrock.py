"""Anthropic Messages through Bedrock's InvokeModel, which wraps each event in a binary frame."""

import base64

from tests.support.formats import anthropic_messages, event_stream
from tests.support.formats.anthropic_messages import continues, count_replies, plain
from tests.support.formats.bedrock_converse import error, stream_error, stream_type

__all__ = ["continues", "count_replies", "error", "plain", "stream_error", "stream_type"]

NAME = "anthropic-bedrock"


def matches(request):
    return request.path.endswith(("/invoke", "/invoke-with-response-stream"))


def stream(turn, reply_id, request):
    for event in anthropic_messages.stream(turn, reply_id, request):
        data = event.partition(b"data: ")[2].strip()
        yield event_stream.event("chunk", {"bytes": base64.b64encode(data).decode()})
