"""Generates the synthetic county's hospital encounters and Medicaid coverage records."""
