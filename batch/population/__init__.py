"""The population survey: risk tiers, demographic breakdowns and trait clusters."""
