"""The nightly and online models, and risk scoring."""
