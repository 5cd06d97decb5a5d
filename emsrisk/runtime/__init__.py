"""Process management and wiring: supervision, discovery, logging, diagnostics and recovery."""
