"""Prometheus metrics, consumer lag and worker health."""
