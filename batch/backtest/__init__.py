"""Comparison of referral policies by replaying historical calls."""
