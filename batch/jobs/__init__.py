"""Batch jobs that update the database: the nightly job, its steps, backfill and rollback."""
