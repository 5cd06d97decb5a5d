"""The application layer: the command line, process management and the web application."""
