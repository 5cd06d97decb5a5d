"""Statistical comparison of referral rates between demographic groups."""
