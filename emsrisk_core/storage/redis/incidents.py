"""Encrypted incidents, and the aliases and tombstones that determine their patients."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import batched, chain

import msgspec

from emsrisk_core.domain.records.identity import EMPTY_ALIAS, Alias, AliasResolver
from emsrisk_core.domain.records.record import Incident, Record, Tombstones
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.crypto import PSEUDONYM_BYTES
from emsrisk_core.storage.redis.metadata import MetadataField
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically

_SCAN_BATCH_SIZE = 2_000
_ZLIB_HEADER_BYTE = 0x78  # never the first byte of an uncompressed incident
# All tombstones are one field, so that a batch of any size needs one read.
_TOMBSTONES_FIELD = "all"


class _PackedIncident(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Serialized by position, so new fields go at the end.

    Pseudonyms are binary, which saves a tenth of Redis's memory.
    """

    records: list[Record]
    patients: bytes
    links: bytes
    unidentified_day: int | None = None
    erased_record_ids: list[str] = []
    chart_patients: list[str] = []


_encode_value = msgspec.msgpack.Encoder().encode
_decode_incident = msgspec.msgpack.Decoder(_PackedIncident).decode
_decode_alias = msgspec.msgpack.Decoder(Alias).decode
_decode_tombstones = lru_cache(maxsize=1)(msgspec.msgpack.Decoder(dict[str, list[str]]).decode)


class IncidentRepository(RedisRepository):
    def read_packed(self, keys: Sequence[bytes]) -> list[bytes]:
        """Return the decrypted input of `unpack_incident` for each key, or b"" if absent."""
        decrypt_bytes = self._keyring.decrypt_bytes
        ciphertexts = self._session.read_fields(RedisKey.INCIDENTS, keys)
        return [ciphertext and decrypt_bytes(ciphertext) for ciphertext in ciphertexts]

    def write_incidents(
        self, incidents: Mapping[bytes, Incident], packed_originals: Mapping[bytes, bytes]
    ) -> None:
        """Write the incidents that differ from `packed_originals`, and delete empty ones."""
        empty_keys, packed_by_key = [], {}
        for key, incident in incidents.items():
            if not (incident.records or incident.erased_record_ids):
                empty_keys.append(key)
            elif (packed := _pack_incident(incident)) != packed_originals[key]:
                packed_by_key[key] = packed
        ciphertexts = self._keyring.encrypt_batch(list(packed_by_key.values()))
        self._session.write_fields(RedisKey.INCIDENTS, zip(packed_by_key, ciphertexts, strict=True))
        self._session.delete_fields(RedisKey.INCIDENTS, empty_keys)

    def scan_batches(self) -> Iterator[dict[bytes, Incident]]:
        """Yield all incidents by key, in batches of _SCAN_BATCH_SIZE to limit event latency."""
        hash_entries = self._client.hscan_iter(RedisKey.INCIDENTS, count=_SCAN_BATCH_SIZE)
        decrypt_bytes = self._keyring.decrypt_bytes
        for batch in batched(hash_entries, _SCAN_BATCH_SIZE, strict=False):
            yield {key: unpack_incident(decrypt_bytes(ciphertext)) for key, ciphertext in batch}


def encode_incident_key(incident_number: int) -> bytes:
    """Convert a visit's `incident` column to the hash field that holds its records."""
    return incident_number.to_bytes(8, "little")


def unpack_incident(packed: bytes) -> Incident:
    if not packed:
        return Incident()
    is_compressed = packed[0] == _ZLIB_HEADER_BYTE
    packed_incident = _decode_incident(zlib.decompress(packed) if is_compressed else packed)
    link_ends = packed_incident.links.hex(" ", PSEUDONYM_BYTES).split()
    return Incident(
        packed_incident.records,
        packed_incident.patients.hex(" ", PSEUDONYM_BYTES).split(),
        list(zip(link_ends[::2], link_ends[1::2], strict=True)),
        packed_incident.unidentified_day,
        packed_incident.erased_record_ids,
        packed_incident.chart_patients,
    )


def _pack_incident(incident: Incident) -> bytes:
    packed = _encode_value(
        _PackedIncident(
            incident.records,
            bytes.fromhex("".join(incident.patients)),
            bytes.fromhex("".join(chain(*incident.links))),
            incident.unidentified_day,
            incident.erased_record_ids,
            incident.chart_patients,
        )
    )
    # Each import stores its own copy of a record, so that it can be undone. Copies compress well.
    return zlib.compress(packed) if len(incident.records) > 1 else packed


class AliasRepository(RedisRepository):
    def create_resolver(self) -> AliasResolver:
        """The resolver caches what it reads, so use it for one operation only."""
        return AliasResolver(self._read_aliases, self._keyring.derive_pseudonym)

    def resolve_pseudonyms(self, pseudonyms: Sequence[str]) -> list[str]:
        """Return the patient that each pseudonym currently resolves to."""
        resolver = self.create_resolver()
        resolver.prefetch_aliases(pseudonyms)
        return [resolver.resolve_pseudonym(pseudonym) for pseudonym in pseudonyms]

    def write_aliases(self, aliases: Mapping[str, Alias]) -> None:
        packed_aliases = [
            (pseudonym, b"" if alias == EMPTY_ALIAS else _encode_value(alias))
            for pseudonym, alias in aliases.items()
        ]
        self._session.write_fields(RedisKey.ALIASES, packed_aliases)

    def find_referring_pseudonyms(self, patient: str) -> set[str]:
        """Return `patient` and every pseudonym with a path to it. Scans the whole hash."""
        sources_by_target: defaultdict[str, list[str]] = defaultdict(list)
        for pseudonym, packed in self._client.hscan_iter(RedisKey.ALIASES, count=5_000):
            alias = _decode_alias(packed)
            for target in filter(None, (alias.merged_into, *alias.link_counts)):
                sources_by_target[target].append(pseudonym.decode())
        queue = [patient]
        for target in queue:
            queue += sources_by_target.pop(target, [])
        return set(queue)

    def _read_aliases(self, pseudonyms: Sequence[str]) -> dict[str, Alias]:
        values = self._session.read_fields(RedisKey.ALIASES, pseudonyms)
        packed_aliases = zip(pseudonyms, values, strict=True)
        return {pseudonym: _decode_alias(packed) for pseudonym, packed in packed_aliases if packed}


class TombstoneRepository(RedisRepository):
    def read_tombstones(self) -> Tombstones:
        packed = self._session.read_field(RedisKey.TOMBSTONES, _TOMBSTONES_FIELD)
        return _decode_tombstones(packed) if packed else {}

    @run_atomically
    def add_tombstones(self, pseudonyms: Iterable[str], exempt_ids: list[str]) -> None:
        tombstones = {**self.read_tombstones(), **dict.fromkeys(pseudonyms, exempt_ids)}
        self._session.write_field(RedisKey.TOMBSTONES, _TOMBSTONES_FIELD, _encode_value(tombstones))

    def read_unpurged(self) -> Tombstones:
        """Return all tombstones if any was added since the last purge, otherwise `{}`."""
        tombstones = self.read_tombstones()
        purged_count = self._session.read_field(
            RedisKey.METADATA, MetadataField.PURGED_TOMBSTONE_COUNT
        )
        return tombstones if len(tombstones) != int(purged_count or 0) else {}

    def save_purged_count(self, purged_count: int) -> None:
        """A `purged_count` of 0 schedules another purge."""
        field = MetadataField.PURGED_TOMBSTONE_COUNT
        self._session.write_field(RedisKey.METADATA, field, b"%d" % purged_count)
