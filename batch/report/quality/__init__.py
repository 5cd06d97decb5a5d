"""The report section on referral quality in the backtest."""
