"""The server-rendered web application for social workers, supervisors and analysts."""
