"""Offline processing: datasets, training, backtests, reports, studies and the nightly job."""
