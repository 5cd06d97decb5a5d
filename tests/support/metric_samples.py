"""Reads Prometheus samples from the exporter without an HTTP server."""

from prometheus_client import CollectorRegistry

from stream.monitoring.exporter import MetricsExporter


def get_metric_value(harness, name, **labels):
    registry = CollectorRegistry()
    registry.register(MetricsExporter(harness.db, None))
    return registry.get_sample_value(f"emsrisk_{name}", labels)
