"""The cohort, predictors and models of the Guilford County report."""
