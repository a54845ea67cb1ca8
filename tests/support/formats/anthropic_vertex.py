"""Anthropic Messages on Vertex: the same bodies, with the model in the path."""

from tests.support.formats.anthropic_messages import (
    continues,
    count_replies,
    error,
    plain,
    stream,
    stream_error,
    stream_type,
)

__all__ = ["continues", "count_replies", "error", "plain", "stream", "stream_error", "stream_type"]

NAME = "anthropic-vertex"


def matches(request):
    return request.path.partition("?")[0].endswith((":rawPredict", ":streamRawPredict"))
