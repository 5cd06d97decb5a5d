"""Readers of reference tables: census statistics, boundaries, codebooks and patient lists."""
