"""Bytes to messages, one codec for each wire format. Nothing here does I/O.

Every HTTP request that the app makes passes through ``route``, so this module imports next to nothing.
"""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lineage_otel.wire.base import Codec

FORMATS = {
    # name: (how the URL path ends, the module that defines CODEC)
    "openai-chat": (r"/chat/completions|/serving-endpoints/[^/]+/invocations", "openai_chat"),
    "openai-responses": (r"/responses", "openai_responses"),
    "anthropic-messages": (r"/messages", "anthropic_messages"),
}

_routes = [(name, re.compile(f"(?:{ending})/?$").search) for name, (ending, _) in FORMATS.items()]
_codecs: dict[str, Codec] = {}


def route(path: str) -> str | None:
    """Name the format that a URL path suggests. The body has the last word: see ``read_request``."""
    for name, matches in _routes:
        if matches(path):
            return name
    return None


def codec(name: str) -> Codec:
    if name not in _codecs:
        from importlib import import_module

        _codecs[name] = import_module(f"{__name__}.{FORMATS[name][1]}").CODEC
    return _codecs[name]
