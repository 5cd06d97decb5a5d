"""The 72-hour return study: admission within 72 hours of emergency department discharge."""
