# docker compose -f docs/jaeger/compose.yaml up
services:
  jaeger:
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.12.0
    command: ["--config", "/etc/jaeger/config.yaml"]
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0 # within the container; the ports below are published on loopback only
    volumes:
      - ./config.yaml:/etc/jaeger/config.yaml:ro
    ports:
      - "127.0.0.1:4318:4318" # OTLP over HTTP
      - "127.0.0.1:16686:16686" # the UI and the query API
