"""Seeded fault injection against a running system. Run with `python -m tests.chaos`."""
