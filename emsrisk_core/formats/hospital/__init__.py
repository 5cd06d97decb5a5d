"""Readers that convert hospital and payer files to encounter and member events."""
