apiVersion: 1

providers:
  - name: lineage-otel
    folder: lineage-otel
    type: file
    options:
      path: /var/lib/grafana/dashboards
