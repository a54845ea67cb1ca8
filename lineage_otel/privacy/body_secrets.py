"""Finds the credentials in a request's body, such as an MCP server's token or a data source's key."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from lineage_otel.util import jsonio, urls
from lineage_otel.util.compression import Decompressor, Unreadable
from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.util.json_weight import could_outweigh, weight

SECRET_NAME = re.compile(
    r"authoriz|authentic|auth(_?config)?$|api[_-]?key|header|secret|passw|passphrase|^pwd$|credential|cookie"
    r"|bearer|connection[_-]?string|^dsn$|(token|key|signature)$|_keys$|access_?key|^env$",
    re.I,
)
PUBLIC_HEADER = re.compile(
    r"accept.*|content-.*|connection|host|user-agent|x-stainless-.*|anthropic-(version|beta)", re.I
)

_KEPT_BYTES = 1 << 15
_MAX_BYTES = 1 << 26
_MAX_WEIGHT = 2_000_000
_MAX_SECRET_CHARACTERS = 1 << 17
_CONVERSATION = frozenset(
    {"messages", "input", "contents", "system", "instructions", "systemInstruction", "system_instruction"}
)
_DESCRIPTIONS = frozenset(
    {
        *("description", "function", "functionDeclarations", "function_declarations", "toolSpec"),
        *("input_schema", "output_schema", "schema", "json_schema", "properties"),
    }
)
_PAIR = re.compile(r'"([\w-]{1,64})"\s*:\s*"([^"]*)"')
_URL_PIECES = re.compile(r"[?#&;]")
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_tools = msgspec.json.Decoder(list[dict[str, Raw]]).decode


class BodySecrets:
    """Holds a whole body until its credentials are asked for, unless ``shrink`` is called."""

    def __init__(self, body: bytes, encoding: str) -> None:
        self._found: set[str] | None = None
        self._body, self._encoding = body, encoding

    def shrink(self) -> None:
        """Keep little of the body, even if that takes searching it now."""
        if len(self._body) > _KEPT_BYTES:
            self._body, self._encoding = _without_conversation(_decompressed(self._body, self._encoding)), ""
        if len(self._body) > _KEPT_BYTES:
            self.find()

    def find(self) -> set[str]:
        if self._found is None:
            body = _without_conversation(_decompressed(self._body, self._encoding))
            found, room = set(), _MAX_SECRET_CHARACTERS
            for secret in _search(body):
                if secret not in found and len(secret) <= room:
                    found.add(secret)
                    room -= len(secret)
            self._found, self._body = found, b""  # Only now, so that an interrupted search is made again.
        return self._found


def _decompressed(body: bytes, encoding: str) -> bytes:
    if not encoding:
        return body
    pieces: list[bytes] = []
    try:
        for piece in Decompressor(encoding, _MAX_BYTES).feed(body):
            pieces.append(piece)
    except Unreadable:
        pass
    return b"".join(pieces)


def _without_conversation(body: bytes) -> bytes:
    """A copy of the members that can hold credentials. Of a body that cannot be skimmed, its two ends."""
    is_heavy = (
        len(body) > _MAX_WEIGHT // 3
        and could_outweigh(body, _MAX_WEIGHT)
        and weight(body, _MAX_WEIGHT) > _MAX_WEIGHT
    )
    try:
        if not is_heavy:
            members = _members(body)
            kept: dict[str, Any] = {name: raw for name, raw in members.items() if name not in _CONVERSATION}
            if len(kept.get("tools", b"")) > _KEPT_BYTES // 2:
                kept["tools"] = _without_descriptions(kept["tools"])
            if "input" in members and b'"tools"' in body:  # An item of history can define tools.
                kept["items"] = _with_tools(members["input"])
            return jsonio.encode(kept)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        reraise_interruption(error)
    half = _KEPT_BYTES // 2
    return body[:half] + body[max(half, len(body) - half) :]


def _without_descriptions(tools: Raw) -> Any:
    try:
        return [
            {name: raw for name, raw in tool.items() if name not in _DESCRIPTIONS} for tool in _tools(tools)
        ]
    except msgspec.ValidationError:
        return tools


def _with_tools(history: Raw) -> list[Raw]:
    try:
        return [item for item in _items(history) if b'"tools"' in bytes(item)]
    except msgspec.ValidationError:
        return []


def _search(body: bytes) -> Iterator[str]:
    try:
        value = jsonio.loads(body)
    except ValueError as error:
        reraise_interruption(error)
        pairs = _PAIR.findall(body.decode(errors="replace"))
        value = [{name: text} for name, text in pairs]
    return _walk(value, False)


def _walk(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if is_secret:
                if name != "type" and not PUBLIC_HEADER.fullmatch(name):
                    yield from _walk(item, True)
            elif name not in _DESCRIPTIONS:
                yield from _walk(item, SECRET_NAME.search(name) is not None)
    elif isinstance(value, list):
        for item in value:
            if item:
                yield from _walk(item, is_secret)
    elif isinstance(value, str):
        if is_secret:
            yield value
        if urls.is_url(value):
            yield from _of_url(value[:_KEPT_BYTES])
    elif is_secret and type(value) is int and value > 99_999:
        yield str(value)


def _of_url(url: str) -> Iterator[str]:
    """The password, the query's values, and any segment of the path that is long enough to be a key."""
    for start, end in urls.private_spans(url):
        private = url[start:end]
        if private.endswith("@"):
            pieces = [private[:-1].split(":", 1)[-1]]
        else:
            pieces = [piece.split("=", 1)[-1] for piece in _URL_PIECES.split(private)]
        yield from (form for piece in pieces if len(piece) >= 8 for form in (piece, unquote(piece)))
    yield from (step for step in urls.cleared_url(url).split("/")[3:] if len(step) >= 16)
