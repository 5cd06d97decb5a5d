"""The report section that compares referrals between demographic groups."""
