"""Use cases: each module combines domain logic with storage, inside transactions."""
