"""Pydantic models for external and stored data: events, alerts, settings and metrics."""
