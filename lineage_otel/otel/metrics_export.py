"""Our own pipeline for metrics. It says nothing when they are refused, as many trace back ends take none."""

from __future__ import annotations

import queue
import threading

from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from lineage_otel.background import Background
from lineage_otel.guard import contained
from lineage_otel.otel.endpoint import Endpoint, enter_export_thread, make_exporter, number_variable
from lineage_otel.otel.sender import resource_of
from lineage_otel.otel.style import SpanStyle


class MetricsExport:
    """The SDK's periodic reader would go on in a forked child, and report the parent's totals again."""

    def __init__(self, endpoint: Endpoint, style: SpanStyle, process: str) -> None:
        self._exporter = make_exporter(endpoint)
        self._reader = InMemoryMetricReader(
            getattr(self._exporter, "_preferred_temporality", None),
            getattr(self._exporter, "_preferred_aggregation", None),
        )
        # Processes that share an instance ID would overwrite each other's totals.
        resource = Resource({"service.instance.id": process}).merge(resource_of(style))
        self.provider = MeterProvider(
            [self._reader], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        self._interval = number_variable("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
        self._requests: queue.SimpleQueue[tuple[threading.Event, bool]] = queue.SimpleQueue()
        self._running = Background("metrics", self._run).try_start()

    def request(self, *, last: bool = False) -> threading.Event:
        """Ask for an export now. The event is set when it has been tried."""
        tried = threading.Event()
        self._requests.put((tried, last)) if self._running else tried.set()
        return tried

    def _run(self) -> None:
        enter_export_thread()
        last = False
        while not last:
            try:
                tried, last = self._requests.get(timeout=self._interval)
            except queue.Empty:
                tried = threading.Event()
            with contained("exporting metrics"):
                if data := self._reader.get_metrics_data():
                    self._exporter.export(data)
            tried.set()
        with contained("exporting metrics"):
            self.provider.shutdown()
            self._exporter.shutdown()
