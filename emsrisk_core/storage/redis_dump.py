"""A point-in-time dump of Redis, in chunks that do not depend on the Redis version."""

import secrets
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any, NamedTuple

from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.client import RedisClient
from emsrisk_core.storage.redis.session import open_redis
from schemas.errors import UserError

_CHUNK_SIZE = 2_000
_COPY_TIMEOUT_SECONDS = 600
_COPY_TTL_SECONDS = 3_600


class DumpChunk(NamedTuple):
    key: bytes
    redis_type: bytes
    items: list[Any]


def dump_redis(db: Database) -> Iterator[DumpChunk]:
    prefix = f"{RedisKey.BACKUP_COPY}{secrets.token_hex(4)}:".encode()
    keys = _copy_keys(db, prefix)
    try:
        for key in keys:
            redis_type = db.redis.type(prefix + key)
            items = _scan_items(db.redis, prefix + key, redis_type)
            for batch in batched(items, _CHUNK_SIZE, strict=False):
                yield DumpChunk(key, redis_type, list(batch))
        if keys and db.redis.exists(*(prefix + key for key in keys)) < len(keys):
            raise UserError("Redis lost data during the backup. Rerun `emsrisk backup`.")
    finally:
        for key in keys:
            db.redis.unlink(prefix + key)


def load_redis_dump(db: Database, chunks: Iterable[DumpChunk]) -> dict[bytes, bytes]:
    """Replace all data in Redis except the metadata, which is returned.

    No process uses the data until the caller passes the metadata to `Database.mark_initialized`.
    """
    db.redis.flushdb(asynchronous=True)
    metadata: dict[bytes, bytes] = {}
    for key, redis_type, items in chunks:
        if key == RedisKey.CHANGED_PATIENTS.encode():  # omitted to force a search index rebuild
            continue
        if key == RedisKey.METADATA.encode():
            metadata.update(items)
            continue
        with db.redis.pipeline(transaction=False) as pipeline:
            match redis_type:
                case b"hash":
                    pipeline.hset(key, mapping=dict(items))
                case b"zset":
                    pipeline.zadd(key, dict(items))
                case b"set":
                    pipeline.sadd(key, *items)
                case b"list":
                    pipeline.rpush(key, *items)
                case b"string":
                    pipeline.set(key, *items)
                case _:
                    for entry_id, fields in items:
                        pipeline.xadd(key, fields, entry_id)
            pipeline.execute()
    return metadata


def _copy_keys(db: Database, prefix: bytes) -> list[bytes]:
    """Atomically copy each key without a TTL to `prefix + key`, and return the original names.

    This uses MULTI because other clients block on a slow transaction, but fail on a slow script.
    """
    with open_redis(db.url, db.settings, _COPY_TIMEOUT_SECONDS) as client:
        while True:
            listed_keys = set(client.keys())
            persistent_keys = [key for key in listed_keys if client.ttl(key) < 0]
            pipeline = client.pipeline()
            pipeline.keys()
            for key in persistent_keys:
                pipeline.copy(key.decode(), (prefix + key).decode(), replace=True)
                pipeline.expire(prefix + key, _COPY_TTL_SECONDS)
            keys_at_copy = set(pipeline.execute()[0])
            if keys_at_copy <= listed_keys:
                return [key for key in persistent_keys if key in keys_at_copy]


def _scan_items(client: RedisClient, key: bytes, redis_type: bytes) -> Iterable[Any]:
    match redis_type:
        case b"hash":
            return client.hscan_iter(key, count=_CHUNK_SIZE)
        case b"zset":
            return client.zscan_iter(key, count=_CHUNK_SIZE)
        case b"set":
            return client.sscan_iter(key, count=_CHUNK_SIZE)
        case b"list":
            return client.lrange(key, 0, -1)
        case b"string":
            return [client.get(key)]
        case _:
            return client.xrange(key)
