"""Typer commands, grouped by subject. Docstrings and `help` strings are the command reference."""
