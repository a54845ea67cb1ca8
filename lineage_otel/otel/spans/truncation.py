"""Fits values into attributes. JSON is cut inside its strings and lists, so it stays valid."""

from __future__ import annotations

import base64
import binascii
import hashlib
import re
from typing import Any

from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.util.jsonio import encode, loads

_DATA_URI = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w=.-]+)*;base64,([A-Za-z0-9+/]{64,}={0,2})")
_MEDIA_TYPE_KEYS = ("mimeType", "mime_type", "media_type")
_MEDIA_KEY = re.compile(rb'"(?:data|blob)(?:":"|\\":)')
_INLINE_MEDIA = re.compile(r'"(?:data|blob)": ?"[A-Za-z0-9+/]{64}')


class Truncator:
    """Cuts the values of one span, and remembers whether it had to."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.cut = False

    def text(self, text: str, limit: int = 0) -> str:
        limit = limit or self.limit
        if ";base64," in text:
            text = _DATA_URI.sub(lambda uri: _media(uri[1], uri[2]), text)
        if len(text) <= (limit if text.isascii() else limit // 4):
            return text
        data = text.encode()
        if len(data) <= limit:
            return text
        self.cut = True
        note = f"…[cut: {len(data)} bytes in all]"
        return data[: max(limit - len(note) - 2, 0)].decode(errors="ignore") + note

    def content(self, text: str) -> str:
        """Fit text that may be JSON, as tool results often are. Valid JSON stays valid."""
        return self._content(text, self.limit)

    def _content(self, text: str, limit: int) -> str:
        if text.startswith(("[", "{")) and (
            (len(text) > limit // 4 and len(text.encode()) > limit) or _INLINE_MEDIA.search(text)
        ):
            try:
                value = loads(text)
            except ValueError as error:
                reraise_interruption(error)
                return self.text(text, limit)
            return self.json(value, limit)
        return self.text(text, limit)

    def json(self, value: Any, limit: int = 0, *, opaque: bool = False) -> str:
        """Encode a value as JSON that fits ``limit`` bytes, by cutting its strings and lists.

        No string in it is longer than the truncator's own limit. Inline media is replaced by a label, except
        in an ``opaque`` value that fits as it is.
        """
        limit = limit or self.limit
        data = encode(value)
        size = len(data)
        if size <= min(limit, self.limit):
            if opaque or not _may_have_media(data):
                return data.decode()
        elif size <= limit and _largest_item(value) <= self.limit and not _may_have_media(data):
            return data.decode()
        strings, items = min(self.limit, limit), limit
        while strings >= 48:
            data = encode(self._shrink(value, strings, items))
            if len(data) <= limit:
                return data.decode()
            strings, items = strings * 2 // 3, max(min(items, strings) * 2 // 3, 4)
        self.cut = True
        return encode(f"[cut: {size} bytes in all]").decode()

    def _shrink(self, value: Any, strings: int, items: int) -> Any:
        if isinstance(value, str):
            return self._content(value, strings)
        if isinstance(value, list):
            kept = [self._shrink(item, strings, items) for item in value[:items]]
            return kept if len(value) <= items else [*kept, self._left_out(len(value))]
        if isinstance(value, dict):
            members = list(_without_media(value).items())
            shrunk = {key: self._shrink(item, strings, items) for key, item in members[: max(items, 16)]}
            return shrunk if len(shrunk) == len(value) else {**shrunk, "…": self._left_out(len(value))}
        return value

    def _left_out(self, count: int) -> str:
        self.cut = True
        return f"…[cut: {count} items in all]"


def _without_media(value: dict[str, Any]) -> dict[str, Any]:
    """Replace inline media, in the shape that MCP and the providers give it in JSON, with a label."""
    media_type = next((value[key] for key in _MEDIA_TYPE_KEYS if key in value), None)
    for key in ("data", "blob"):
        if isinstance(media_type, str) and isinstance(value.get(key), str):
            return {**value, key: _media(media_type, value[key])}
    return value


def _media(media_type: str, text: str) -> str:
    try:
        data = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError) as error:
        reraise_interruption(error)
        return text
    return f"[{media_type}, {len(data)} bytes, sha256:{hashlib.sha256(data).hexdigest()}]"


def _may_have_media(data: bytes) -> bool:
    """It tests for ``;`` first, as a search for one byte is many times quicker."""
    return (b";" in data and b";base64," in data) or _MEDIA_KEY.search(data) is not None


def _largest_item(value: Any) -> int:
    """The size in JSON of a list's largest item. An object counts as all the lists in it."""
    if isinstance(value, dict):
        return max(map(_largest_item, value.values()), default=0)
    return max(map(len, map(encode, value if isinstance(value, list) else [value])), default=0)
