"""Benchmarks with pass/fail thresholds, run by `make bench`."""
