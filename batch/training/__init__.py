"""Training and evaluation of the risk model, the outcome models and the referral thresholds."""
