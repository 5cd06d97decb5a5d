"""In-memory datasets, loaded from input files or from the database."""
