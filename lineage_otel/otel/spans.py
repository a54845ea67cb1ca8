"""A record as everything that its span says, ready for our own exporter or the app's tracer."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec.structs import replace
from opentelemetry import context, trace
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from lineage_otel.otel.attributes import describe
from lineage_otel.otel.content import Attributes
from lineage_otel.otel.cutting import Cutter
from lineage_otel.otel.style import SpanStyle
from lineage_otel.privacy import conceal
from lineage_otel.records import Interception, Link, Record, Tool

MAX_SPAN_BYTES = 3_000_000
"""Collectors refuse a request above 4 MiB by default."""

_FLAGS = (TraceFlags(TraceFlags.DEFAULT), TraceFlags(TraceFlags.SAMPLED))
_NO_STATE = trace.TraceState()
_OK, _UNSET = Status(StatusCode.OK), Status(StatusCode.UNSET)


class SpanData(NamedTuple):
    name: str
    kind: SpanKind
    context: SpanContext
    parent: SpanContext | None
    attributes: Attributes
    links: list[trace.Link]
    events: list[tuple[str, Attributes, int]]
    status: Status
    start: int
    end: int
    size: int
    """No less than it takes in OTLP."""


def span_context(trace_id: str, span_id: str, sampled: bool) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), False, _FLAGS[sampled], _NO_STATE)


def make_current(record: Record) -> object:
    """Have the app's spans become children of this record's. Returns the token to detach."""
    span = trace.NonRecordingSpan(span_context(record.trace_id, record.span_id, record.sampled))
    return context.attach(trace.set_span_in_context(span))


def span_data(record: Record, style: SpanStyle) -> SpanData:
    record = conceal(record, style.hidden)
    limit = style.max_value_bytes
    while True:
        cutter = Cutter(limit)
        events = _events(record, cutter)
        status = _status(record, cutter)
        name, attributes = describe(record, style, cutter)
        size = _size(attributes) + sum([_size(event[1]) + 1100 for event in events])
        size += 1500 + sum([100 + _size({"": link.call_ids}) for link in record.links])
        size += 4 * len(status.description or "")
        if size <= MAX_SPAN_BYTES or limit <= 256:
            break
        limit = min(limit, MAX_SPAN_BYTES) // 2
        style = replace(style, max_attribute_bytes=min(style.max_attribute_bytes, 2 * limit))
    parent = record.parent_span_id
    return SpanData(
        name,
        SpanKind.CLIENT if type(record) is Interception else SpanKind.INTERNAL,
        span_context(record.trace_id, record.span_id, record.sampled),
        span_context(record.trace_id, parent, record.sampled) if parent else None,
        attributes,
        [_link(link) for link in record.links],
        events,
        status,
        record.start,
        record.end,
        size,
    )


def _link(link: Link) -> trace.Link:
    attributes: dict[str, Any] = {"lineage.relation": link.relation}
    if link.call_ids:
        attributes["lineage.tool_call_ids"] = link.call_ids
    return trace.Link(span_context(link.trace_id, link.span_id, link.sampled), attributes)


def _events(record: Record, cutter: Cutter) -> list[tuple[str, Attributes, int]]:
    if type(record) is not Tool:
        return []
    return [(mark.name[:256], _mark_attributes(mark.data, cutter), mark.time) for mark in record.marks]


def _mark_attributes(data: Any, cutter: Cutter) -> Attributes:
    """An object's members become attributes; anything else is one attribute."""
    if data is None:
        return {}
    members = data if isinstance(data, dict) and len(data) <= 64 and "" not in data else {"data": data}
    attributes: Attributes = {}
    for key, value in members.items():
        if isinstance(value, str):
            attributes[key[:256]] = cutter.text(value)
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
            attributes[key[:256]] = value
        else:
            attributes[key[:256]] = cutter.json(value)
    return attributes


def _status(record: Record, cutter: Cutter) -> Status:
    if record.error is not None:
        return Status(StatusCode.ERROR, cutter.text(record.error.message or record.error.type))
    return _UNSET if type(record) is Interception and record.incomplete else _OK


def _size(attributes: Attributes) -> int:
    size = 0
    for key, value in attributes.items():
        if type(value) is str:
            size += len(value) if value.isascii() else len(value.encode())
        elif type(value) is list:
            size += sum([4 * len(item) + 12 if type(item) is str else 16 for item in value])
        size += len(key) + 24
    return size
