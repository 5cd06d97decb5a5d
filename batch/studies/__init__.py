"""Replications of published study designs on a county's data."""
