"""Kafka clients: administration, credentials, batch consumption and outbox publishing."""
