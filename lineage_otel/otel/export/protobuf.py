"""Spans as an OTLP export request, written straight to protobuf's wire format.

The SDK's span objects and generated classes cost several times as much; ``benchmarks/own_parts.py`` compares
the two. The field numbers are those of OTLP 1.x, which are frozen.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from lineage_otel.otel.spans.data import SpanData, described_links, w3c_flags

_ONE_BYTE = [bytes([number]) for number in range(128)]
_TIMES = struct.Struct("<BQBQ").pack
_FLAGS = [struct.pack("<I", 0x100 | flags) for flags in range(256)]
"""A ``flags`` field for each value of the W3C flags. It also says that the context is not remote."""
_MAX_CACHED, _MAX_CACHED_LENGTH = 2048, 512
_cached: dict[tuple[str, object], bytes] = {}
"""Span attributes as they were last encoded. Most repeat from span to span."""


def export_request(resource: Mapping[str, Any], scope: tuple[str, str], spans: Iterable[SpanData]) -> bytes:
    return request_of(resource, scope, map(encode_span, spans))


def request_of(resource: Mapping[str, Any], scope: tuple[str, str], encoded_spans: Iterable[bytes]) -> bytes:
    """An export request with these spans. They can be megabytes, so they are copied only once."""
    pieces = [_field(b"\x0a", _field(b"\x0a", scope[0].encode()) + _field(b"\x12", scope[1].encode()))]
    for span in encoded_spans:
        pieces += (b"\x12", _varint(len(span)), span)
    size = sum(map(len, pieces))
    start = _field(b"\x0a", _pairs(b"\x0a", resource)) + b"\x12" + _varint(size)
    return b"".join([b"\x0a", _varint(len(start) + size), start, *pieces])


def encode_span(span: SpanData) -> bytes:
    record = span.record
    parts = [b"\x0a\x10", bytes.fromhex(record.trace_id), b"\x12\x08", bytes.fromhex(record.span_id)]
    state = _field(b"\x1a", record.trace_state.encode()) if record.trace_state else b""
    parts.append(state)
    if record.parent_span_id:
        parts += (b"\x22\x08", bytes.fromhex(record.parent_span_id))
    parts += (_field(b"\x2a", span.name.encode()), b"\x30\x03" if span.is_client else b"\x30\x01")
    parts.append(_TIMES(0x39, max(record.start, 0), 0x41, max(span.end, 0)))
    if len(_cached) > _MAX_CACHED:
        _cached.clear()
    for pair in span.attributes.items():
        value = pair[1]
        if type(value) is str and len(value) > _MAX_CACHED_LENGTH:
            parts += (_before_text(b"\x4a", pair[0], len(text := value.encode())), text)
        elif type(value) is list:
            parts.append(_pair(b"\x4a", *pair))
        else:
            parts.append(_cached.get(pair) or _cached.setdefault(pair, _pair(b"\x4a", *pair)))
    for name, attributes, time in span.events:
        event = struct.pack("<BQ", 0x09, time) + _field(b"\x12", name.encode()) + _pairs(b"\x1a", attributes)
        parts.append(_field(b"\x5a", event))
    for link, attributes in described_links(record):
        ids = b"\x0a\x10%b\x12\x08%b" % (bytes.fromhex(link.trace_id), bytes.fromhex(link.span_id))
        flags = int(link.sampled)
        if link.trace_id == record.trace_id:  # As in ``link_target``.
            ids, flags = ids + state, flags | record.trace_flags & 0xFE
        parts.append(_field(b"\x6a", ids + _pairs(b"\x22", attributes) + b"\x35" + _FLAGS[flags]))
    message = _field(b"\x12", span.status_message.encode()) if span.status_message else b""
    parts.append(_field(b"\x7a", message + b"\x18" + _ONE_BYTE[span.status.value]))
    parts += (b"\x85\x01", _FLAGS[w3c_flags(record)])
    return b"".join(parts)


def _pairs(tag: bytes, attributes: Mapping[str, Any]) -> bytes:
    return b"".join([_pair(tag, key, value) for key, value in attributes.items()])


def _pair(tag: bytes, key: str, value: Any) -> bytes:
    if type(value) is str:
        return _before_text(tag, key, len(text := value.encode())) + text
    return _field(tag, _field(b"\x0a", key.encode()) + _field(b"\x12", _any_value(value)))


@functools.lru_cache(maxsize=_MAX_CACHED)
def _before_text(tag: bytes, key: str, size: int) -> bytes:
    """All of an attribute but its text, which has this many bytes. IDs differ, but their lengths recur."""
    value = b"\x0a" + _varint(size)
    start = _field(b"\x0a", key.encode()) + b"\x12" + _varint(len(value) + size) + value
    return tag + _varint(len(start) + size) + start


def _any_value(value: Any) -> bytes:
    if isinstance(value, str):
        return _field(b"\x0a", value.encode())
    if isinstance(value, bool):
        return b"\x10" + _ONE_BYTE[value]
    if isinstance(value, int):
        return b"\x18" + _varint(value % 2**64)
    if isinstance(value, float):
        return struct.pack("<Bd", 0x21, value)
    return _field(b"\x2a", b"".join([_field(b"\x0a", _any_value(item)) for item in value]))


def _field(tag: bytes, data: bytes) -> bytes:
    size = len(data)
    return tag + (_ONE_BYTE[size] if size < 128 else _varint(size)) + data


def _varint(number: int) -> bytes:
    data = bytearray()
    while number >= 128:
        data.append(number & 127 | 128)
        number >>= 7
    data.append(number)
    return bytes(data)
