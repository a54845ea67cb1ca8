"""The ``opentelemetry_instrumentor`` entry point, by which ``opentelemetry-instrument`` finds us.

It has the methods of ``BaseInstrumentor`` without depending on the package that defines it.
"""

from __future__ import annotations

from typing import Any

from lineage_otel import runtime


class LineageInstrumentor:
    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **options: Any) -> None:
        from opentelemetry import metrics, trace

        for foreign in ("skip_dep_check", "raise_exception_on_conflict", "logger_provider"):
            options.pop(foreign, None)
        # The distribution has set up the global providers by now, unless it is only the bare API.
        if not isinstance(tracers := trace.get_tracer_provider(), trace.ProxyTracerProvider):
            options.setdefault("tracer_provider", tracers)
            options.setdefault("meter_provider", metrics.get_meter_provider())
        runtime.instrument(**options)

    def uninstrument(self, **_: Any) -> None:
        runtime.uninstrument()
