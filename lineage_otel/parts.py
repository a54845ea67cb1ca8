"""Message parts as plain JSON, in the shape of the GenAI conventions. Media loses its bytes."""

from __future__ import annotations

from typing import Any

from lineage_otel.messages import Call, Media, Message, Part, ProviderCall, Reasoning, Text


def describe(part: Part) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "content": part.text}
    if isinstance(part, Reasoning):
        return {"type": "reasoning", "content": part.text}
    if isinstance(part, Call):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    if isinstance(part, ProviderCall):
        return {"type": "server_tool_call", "id": part.id, "name": part.name}
    if isinstance(part, Media):
        known = {"mime_type": part.media_type, "size": part.size, "sha256": part.digest, "uri": part.url}
        return {"type": "media", **{key: value for key, value in known.items() if value is not None}}
    return {"type": "native", "format": part.format, "block": part.block}


def describe_message(message: Message) -> dict[str, Any]:
    parts = [describe(part) for part in message.parts]
    if message.role == "tool":
        response = message.text if all(type(part) is Text for part in message.parts) else parts
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": response}]
    return {"role": message.role, "parts": parts, **({"name": message.name} if message.name else {})}


def media_label(media: Media) -> str:
    """Stands in for media where only text fits."""
    size = None if media.size is None else f"{media.size} bytes"
    digest = media.digest and f"sha256:{media.digest}"
    return f"[{', '.join(fact for fact in (media.media_type, size, digest, media.url) if fact)}]"
