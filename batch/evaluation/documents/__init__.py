"""Document blocks and their HTML rendering, shared by the report and the studies."""
