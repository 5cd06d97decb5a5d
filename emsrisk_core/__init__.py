"""Packages shared by the streaming and batch code: domain, formats, storage and services."""
