"""The Guilford County study: prediction of new super users from one year of calls."""
