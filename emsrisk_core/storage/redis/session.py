"""Redis connections, and the sessions through which repositories read and write.

Transactions are optimistic. WATCH guards whole keys, and the data is in a few large hashes, so
commit.lua compares individual hash fields instead.
"""

import ssl
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, wraps
from importlib.resources import files
from typing import Any, Concatenate, cast, override

import hiredis
import msgpack
import redis
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry
from tenacity import Retrying, retry_if_exception_type, wait_random_exponential

from emsrisk_core.storage.crypto import Keyring
from emsrisk_core.storage.errors import TransactionConflictError
from emsrisk_core.storage.redis.client import RedisArgument, RedisClient, RedisName
from schemas.errors import UserError
from schemas.settings.root import Settings

type Clock = Callable[[], float]
"""Returns the wall time in seconds since the epoch."""

_COMMIT_SCRIPT = files().joinpath("commit.lua").read_text()
# Lua's `unpack` returns at most 8,000 values. The size is even, so that pairs are not split.
_ARGUMENT_BATCH_SIZE = 4_000
_RETRY_ON_CONFLICT = Retrying(
    retry=retry_if_exception_type(TransactionConflictError),
    wait=wait_random_exponential(multiplier=0.001, max=0.5),
)


class Session:
    """Commits each write immediately. A field value of `b""` means that the field is absent."""

    def __init__(
        self, client: RedisClient, keyring: Keyring, settings: Settings, clock: Clock
    ) -> None:
        self.client, self.keyring, self.settings, self.clock = client, keyring, settings, clock

    @cached_property
    def _commit_script(self) -> Script:
        return self.client.register_script(_COMMIT_SCRIPT)

    def run_transaction[T](self, operation: Callable[[Session], T]) -> T:
        """Call `operation` and commit its writes atomically. After a conflict, call it again."""

        def attempt_commit() -> T:
            transaction = _TransactionSession(self.client, self.keyring, self.settings, self.clock)
            result = operation(transaction)
            transaction.commit_writes(self._commit_script)
            return result

        return _RETRY_ON_CONFLICT(attempt_commit)

    def read_fields(self, key: str, fields: Sequence[RedisName]) -> list[bytes]:
        values = self.client.execute_command("HMGET", key, *fields) if fields else []
        return [value or b"" for value in values]

    def read_field(self, key: str, field: RedisName) -> bytes:
        return self.read_fields(key, [field])[0]

    def guard_field(self, key: str, field: RedisName, expected: bytes) -> None:
        """In a transaction, fail the commit unless the value of `field` equals `expected`."""

    def write_fields(self, key: str, items: Iterable[tuple[RedisName, bytes]]) -> None:
        fields = list(items)
        self.run_transaction(lambda session: session.write_fields(key, fields))

    def write_field(self, key: str, field: RedisName, value: bytes) -> None:
        self.write_fields(key, [(field, value)])

    def delete_fields(self, key: str, fields: Iterable[RedisName]) -> None:
        self.write_fields(key, [(field, b"") for field in fields])

    def write_command(
        self, *command: RedisArgument, items: Sequence[RedisArgument] | None = None
    ) -> None:
        """Execute a write command. `items` are its variadic arguments; if empty, it is skipped."""
        for arguments in _split_command(command, items):
            self.client.execute_command(*arguments)


class _TransactionSession(Session):
    """Buffers writes, and guards every hash field that it reads. Reads see buffered fields."""

    def __init__(
        self, client: RedisClient, keyring: Keyring, settings: Settings, clock: Clock
    ) -> None:
        super().__init__(client, keyring, settings, clock)
        self._reads_by_key: defaultdict[str, dict[RedisName, bytes]] = defaultdict(dict)
        self._writes_by_key: defaultdict[str, dict[RedisName, bytes]] = defaultdict(dict)
        self._commands: list[tuple[RedisArgument, ...]] = []

    @override
    def run_transaction[T](self, operation: Callable[[Session], T]) -> T:
        return operation(self)

    @override
    def read_fields(self, key: str, fields: Sequence[RedisName]) -> list[bytes]:
        reads, writes = self._reads_by_key[key], self._writes_by_key[key]
        if unread_fields := [field for field in fields if field not in reads]:
            reads.update(zip(unread_fields, super().read_fields(key, unread_fields), strict=True))
        return [writes[field] if field in writes else reads[field] for field in fields]

    @override
    def guard_field(self, key: str, field: RedisName, expected: bytes) -> None:
        self._reads_by_key[key].setdefault(field, expected)

    @override
    def write_fields(self, key: str, items: Iterable[tuple[RedisName, bytes]]) -> None:
        self._writes_by_key[key].update(items)

    @override
    def write_command(
        self, *command: RedisArgument, items: Sequence[RedisArgument] | None = None
    ) -> None:
        self._commands += _split_command(command, items)

    def commit_writes(self, script: Script) -> None:
        for key, writes in self._writes_by_key.items():
            reads = self._reads_by_key[key]
            changes = [
                field_write
                for field_write in writes.items()
                if field_write[1] != reads.get(field_write[0])
            ]
            self.write_command(
                "HSET", key, items=[*field_write for field_write in changes if field_write[1]]
            )
            self.write_command("HDEL", key, items=[field for field, value in changes if not value])
        if not self._commands:
            return
        guards = [
            (key, fields, values)
            for key, reads in self._reads_by_key.items()
            for fields, values in zip(
                _batch_arguments(reads), _batch_arguments(reads.values()), strict=True
            )
        ]
        # Redis's cmsgpack does not support MessagePack's binary type.
        packed_sections = [
            msgpack.packb(section, use_bin_type=False) for section in (guards, self._commands)
        ]
        if not script(args=[b"".join(packed_sections)]):
            raise TransactionConflictError


class RedisRepository:
    def __init__(self, session: Session) -> None:
        self._session, self._client, self._keyring = session, session.client, session.keyring


def run_atomically[R: RedisRepository, **P, T](
    method: Callable[Concatenate[R, P], T],
) -> Callable[Concatenate[R, P], T]:
    """Run a repository method in the current transaction, or in a new one if there is none."""

    @wraps(method)
    def call_in_transaction(repository: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return repository._session.run_transaction(
            lambda session: method(type(repository)(session), *args, **kwargs)
        )

    return call_in_transaction


def _split_command(
    command: tuple[RedisArgument, ...], items: Sequence[RedisArgument] | None
) -> list[tuple[RedisArgument, ...]]:
    return [command] if items is None else [command + batch for batch in _batch_arguments(items)]


def _batch_arguments[T](arguments: Iterable[T]) -> list[tuple[T, ...]]:
    # `itertools.batched` would allocate a full-size tuple for every short command.
    values, size = tuple(arguments), _ARGUMENT_BATCH_SIZE
    return [values[start : start + size] for start in range(0, len(values), size)]


class _HiredisCommandPacker:
    """Skips redis-py's per-argument encoding in Python; a batch has thousands of arguments."""

    def pack(self, command: str, *arguments: Any) -> list[bytes]:
        tokens: Any = (*command.split(), *arguments)
        return [hiredis.pack_command(tokens)]


def open_redis(url: str, settings: Settings, timeout_seconds: float = 10) -> RedisClient:
    """Raise UserError for an invalid password or certificate, or redis-py's error on outage."""
    # A retry after a timeout could apply a write twice, so callers repeat the whole operation.
    options: dict[str, Any] = {
        "retry": Retry(NoBackoff(), 0),
        "command_packer": _HiredisCommandPacker(),
    }
    if settings.redis_password_file:
        options["password"] = settings.redis_password_file.read_text().strip()
    if settings.redis_ca:
        if not url.startswith("rediss://"):
            raise UserError("redis_ca is set, so redis_url must begin with rediss://.")
        options["ssl_ca_data"] = settings.redis_ca.read_text("ascii", "ignore")
    client = redis.Redis.from_url(url, socket_timeout=timeout_seconds, protocol=2, **options)
    try:
        client.ping()
    except redis.AuthenticationError:
        raise UserError(
            "Redis refused the password. Check the password in redis_url or redis_password_file."
        ) from None
    except redis.ConnectionError as error:
        if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
            raise UserError(
                f"Redis's certificate is not trusted: {cause.verify_message}. "
                "Set redis_ca to its CA certificate, and use its host name in redis_url."
            ) from None
        raise
    return cast(RedisClient, client)
