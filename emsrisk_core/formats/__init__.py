"""Readers that convert external file formats to events, and the table writer."""
