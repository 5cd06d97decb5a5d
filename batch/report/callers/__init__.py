"""The report section that describes super users."""
