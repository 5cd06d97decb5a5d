"""Typed repositories over Redis and SQLite, with encryption and backups."""
