# The whole stack on one machine. Nothing in it asks for a password, so every port is on loopback.
#
#   docker compose -f collector-config/compose.yaml up -d
#   export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318

name: lineage-otel

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config, /etc/otelcol/local.yaml]
    # A new volume belongs to root, and the image's own user could not write the trace file there.
    user: "0"
    cap_drop: [ALL]
    environment:
      OTLP_GRPC_ADDRESS: 0.0.0.0:4317
      OTLP_HTTP_ADDRESS: 0.0.0.0:4318
      METRICS_ADDRESS: 0.0.0.0:8889
      DATA_DIR: /data
    volumes:
      - ./local.yaml:/etc/otelcol/local.yaml:ro
      - collector:/data
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on: [jaeger, phoenix]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config, /etc/jaeger/jaeger.yaml]
    environment:
      OTLP_HTTP_ADDRESS: 0.0.0.0:4318
      QUERY_HTTP_ADDRESS: 0.0.0.0:16686
      OTEL_TRACES_SAMPLER: always_off
    volumes:
      - ./jaeger.yaml:/etc/jaeger/jaeger.yaml:ro
    ports: ["127.0.0.1:16686:16686"]

  phoenix:
    image: arizephoenix/phoenix:version-20.26.1
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
    volumes:
      - phoenix:/data
    ports: ["127.0.0.1:6006:6006"]

  prometheus:
    image: prom/prometheus:v2.42.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ../dashboards/provisioning:/etc/grafana/provisioning:ro
      - ../dashboards/grafana:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  collector:
  phoenix:
  prometheus:
