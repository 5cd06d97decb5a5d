"""Messages for errors that an operator can correct, printed instead of a traceback."""

import redis
from kafka.errors import KafkaError

from schemas.errors import UserError


def format_user_error(error: Exception) -> str | None:
    """Return None if `error` is unexpected and must propagate."""
    match error:
        case UserError():
            return str(error)
        case redis.RedisError():
            return f"Redis error: {error} Check EMSRISK_REDIS_URL and that the server is running."
        case KafkaError():
            return f"Kafka error: {error}. Check that a broker is running at the --kafka address."
        case OSError(filename=str()):
            return f"Cannot access {error.filename}: {error.strerror}."
    return None
