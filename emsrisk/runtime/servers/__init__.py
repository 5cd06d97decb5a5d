"""Local Redis, Kafka and Prometheus servers, installed and run without root or Docker."""
