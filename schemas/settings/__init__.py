"""The settings models. Each field's description is its reference documentation."""
