"""HTTP routes for event ingestion, health checks, metrics and the API reference."""
