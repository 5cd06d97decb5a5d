"""The director's report: callers, referral quality, equity, savings and enrolment effect."""
