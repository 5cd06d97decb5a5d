"""Generates a synthetic county: its population, calls and dispatch records."""
