"""Metrics, confidence intervals, equity audits, cell suppression and document rendering."""
