"""Domain logic: records, features, models and referral policy. No I/O and no clock."""
