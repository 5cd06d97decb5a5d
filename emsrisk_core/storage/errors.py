"""Storage errors that callers handle."""

import redis

from schemas.errors import UserError


class TransactionConflictError(Exception):
    """Another writer changed a field that the transaction read. Nothing was written."""


class OffsetMismatchError(Exception):
    """A batch does not start at the offset that Redis stores for its partition."""


class DataLostError(UserError):
    """Redis is empty but was in use. Processing pauses, since a replay would repeat referrals."""

    def __init__(self) -> None:
        super().__init__(
            "Redis has lost this home's data, or a restore is in progress. `emsrisk restore` "
            "loads the latest backup, and `emsrisk restore --empty` starts with no data."
        )


# Transient: Redis is unreachable, unresponsive, loading, refusing writes or being restored.
OUTAGE_ERRORS = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.OutOfMemoryError,
    redis.ReadOnlyError,
    DataLostError,
)
