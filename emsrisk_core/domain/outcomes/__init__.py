"""Outcomes other than becoming a super user: cohorts, labels, features and scoring."""
