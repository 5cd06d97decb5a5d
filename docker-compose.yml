# See docs/operations/deployment.md. Settings go in .env, as EMSRISK_* variables.
name: emsrisk

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # the local driver rotates log files

x-application: &application
  <<: *service
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  env_file: [{path: .env, required: false}]
  environment:
    EMSRISK_HOME: /var/lib/emsrisk
    EMSRISK_BACKUP__FOLDER: /var/backups/emsrisk
    EMSRISK_KAFKA: kafka:19092
    EMSRISK_REDIS_URL: redis://redis:6379/0
    EMSRISK_REDIS_PASSWORD_FILE: /secrets/redis/password
    EMSRISK_WEB__PUBLIC_URL: ${EMSRISK_WEB__PUBLIC_URL:-http://localhost:${WEB_PORT:-8000}}
    # Valid only while the web service's port is published on the loopback interface.
    EMSRISK_WEB__LOOPBACK_FORWARD: "true"
  volumes:
    - home:/var/lib/emsrisk
    - backups:/var/backups/emsrisk
    - redis-secret:/secrets/redis:ro
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

services:
  web:
    <<: *application
    command: [web, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]

  worker:
    <<: *application
    command: [worker, --host, 0.0.0.0, --port, "9100"]
    deploy:
      replicas: ${WORKERS:-2}
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:9100/healthz', trust_env=False).raise_for_status()"]

  nightly:
    <<: *application
    command: [schedule]
    healthcheck: # verifies connectivity to Redis and Kafka
      <<: *healthcheck
      test: [CMD-SHELL, "emsrisk status --json | grep -q '\"ready\": true'"]
      interval: 1m
      timeout: 30s

  # Runs one-off commands, such as: docker compose run --rm cli status
  cli:
    <<: *application
    profiles: [cli]
    restart: "no"
    logging: {driver: none} # command output can contain patient names

  # Generates missing passwords. Each secret volume is mounted only by the services that read it.
  secrets:
    <<: *service
    build: .
    restart: "no"
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        for file in /secrets/redis/password /secrets/grafana/password; do
          [ -s "$$file" ] || python -c 'import secrets; print(secrets.token_hex(32))' > "$$file"
        done
    volumes:
      - redis-secret:/secrets/redis
      - grafana-secret:/secrets/grafana

  redis:
    <<: *service
    image: redis:8.12.0-alpine
    user: redis
    entrypoint: [sh, -ec]
    command: # configured through standard input, to keep the password off the command line
      - |
        password=$$(cat /secrets/redis/password)
        exec redis-server - <<END
        port 6379
        dir /data
        requirepass $${password:?}
        appendonly yes
        appendfsync always
        save ""
        maxmemory-policy noeviction
        crash-log-enabled no
        END
    volumes:
      - redis:/data
      - redis-secret:/secrets/redis:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *healthcheck
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli -p 6379 ping | grep -q PONG"]

  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # Flush every message: without a replica, a power failure would lose acknowledged messages.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      <<: *healthcheck
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 30s
      timeout: 30s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./ops/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *healthcheck
      test: [CMD, promtool, check, ready]

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana
      - grafana-secret:/secrets/grafana:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  home:
  backups:
  redis:
  kafka:
  prometheus:
  grafana:
  redis-secret:
  grafana-secret:
