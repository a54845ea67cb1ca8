"""Records to a collector, in batches of bounded size, through the SDK's OTLP exporter."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.sdk.version import __version__ as sdk_version

from lineage_otel import __version__
from lineage_otel.guard import contained, counts
from lineage_otel.otel.endpoint import Endpoint, make_exporter
from lineage_otel.otel.spans import MAX_SPAN_BYTES, span_data
from lineage_otel.otel.style import SpanStyle
from lineage_otel.records import Record

SCOPE = InstrumentationScope("lineage_otel", __version__)


def resource_of(style: SpanStyle) -> Resource:
    sdk = {"language": "python", "name": "opentelemetry", "version": sdk_version}
    return Resource({**{f"telemetry.sdk.{key}": value for key, value in sdk.items()}, **style.resource})


class Sender:
    def __init__(self, endpoint: Endpoint) -> None:
        self._exporter = make_exporter(endpoint)

    def send(self, records: Iterable[Record], style: SpanStyle) -> list[str]:
        """Send until a batch is refused. Returns the span IDs that need not be sent again."""
        done: list[str] = []
        for span_ids, spans in _batches(records, style):
            if spans and self._exporter.export(spans) is not SpanExportResult.SUCCESS:
                break
            done += span_ids
        return done

    def close(self) -> None:
        self._exporter.shutdown()


def _batches(records: Iterable[Record], style: SpanStyle) -> Iterator[tuple[list[str], list[ReadableSpan]]]:
    resource = resource_of(style)
    span_ids: list[str] = []
    spans: list[ReadableSpan] = []
    size = 0
    for record in records:
        data = None
        with contained("building a span"):
            data = span_data(record, style)
        if data is None or data.size > MAX_SPAN_BYTES:
            counts["dropped_spans"] += 1
            span_ids.append(record.span_id)
            continue
        if size + data.size > MAX_SPAN_BYTES:
            yield span_ids, spans
            span_ids, spans, size = [], [], 0
        span = ReadableSpan(
            data.name,
            data.context,
            data.parent,
            resource,
            data.attributes,
            [Event(*event) for event in data.events],
            data.links,
            data.kind,
            status=data.status,
            start_time=data.start,
            end_time=data.end,
            instrumentation_scope=SCOPE,
        )
        span_ids.append(record.span_id)
        spans.append(span)
        size += data.size
    yield span_ids, spans
