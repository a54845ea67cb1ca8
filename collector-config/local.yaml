# An OpenTelemetry Collector (contrib) for one developer's machine. Nothing is sampled or stripped.
# Traces go to Jaeger, Phoenix and a file; metrics wait for Prometheus. See docs/viewers.md.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-127.0.0.1:4318}

exporters:
  otlp_http/jaeger:
    endpoint: ${env:JAEGER_ENDPOINT:-http://jaeger:4318}
  otlp_http/phoenix:
    endpoint: ${env:PHOENIX_ENDPOINT:-http://phoenix:6006}
  # OTLP JSON, one request a line: `lineage-otel atif --from` reads it.
  file:
    path: ${env:DATA_DIR:-.}/traces.jsonl
    append: true
  prometheus:
    endpoint: ${env:METRICS_ADDRESS:-127.0.0.1:8889}

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: ${env:TRACE_EXPORTERS:-[otlp_http/jaeger, otlp_http/phoenix, file]}
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
  telemetry:
    metrics:
      level: none
