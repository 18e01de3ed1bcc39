# `docker compose up`: gRPC on 50051, HTTP on 8000, Prometheus on 9090 and Grafana on 3000, on
# loopback only.
name: probserve
services:
  probserve:
    build: .
    image: probserve:local
    command: [serve]
    environment:
      PROBSERVE_HTTP_PORT: "8000"
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8000:8000", "127.0.0.1:9464:9464"]
    # Your repository, in place of the demo:
    # volumes: ["./models:/models:ro"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/probserve.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./deploy/monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/probserve.yaml:ro
      - ./deploy/monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/probserve.yaml:ro
      - ./k8s/components/monitoring/dashboard.json:/etc/grafana/dashboards/probserve.json:ro
