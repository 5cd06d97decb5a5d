"""Referral policy, case transitions, rosters, the funnel and the savings estimate."""
