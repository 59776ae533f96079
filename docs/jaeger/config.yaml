# Jaeger 2 with traces in memory, on loopback: jaeger --config docs/jaeger/config.yaml
# The official image sets JAEGER_LISTEN_HOST to 0.0.0.0, which is inside its container.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
    logs:
      level: warn

receivers:
  otlp:
    protocols:
      http:
        endpoint: "${env:JAEGER_LISTEN_HOST:-127.0.0.1}:${env:JAEGER_OTLP_PORT:-4318}"

exporters:
  jaeger_storage_exporter:
    trace_storage: recent

extensions:
  jaeger_storage:
    backends:
      recent:
        memory:
          max_traces: 10000
  jaeger_query:
    enable_tracing: false # else it sends traces of its own queries to localhost:4317
    storage:
      traces: recent
    http:
      endpoint: "${env:JAEGER_LISTEN_HOST:-127.0.0.1}:${env:JAEGER_UI_PORT:-16686}"
    grpc:
      endpoint: "127.0.0.1:${env:JAEGER_GRPC_PORT:-16685}"
