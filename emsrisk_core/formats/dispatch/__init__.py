"""Readers of EMS dispatch files: tables and NEMSIS XML."""
