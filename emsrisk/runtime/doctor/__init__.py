"""The read-only checks of `emsrisk doctor`."""
