"""Rejected input: encrypted dead letters, and the status of files in the watched directory."""

import os
from collections.abc import Container, Iterable
from pathlib import Path

import msgspec

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.records.payload_identities import extract_candidate_identity_keys
from emsrisk_core.storage.catalogue import RedisKey
from emsrisk_core.storage.redis.incidents import TombstoneRepository
from emsrisk_core.storage.redis.kafka_state import OutboxRepository
from emsrisk_core.storage.redis.monitoring import CounterRepository
from emsrisk_core.storage.redis.session import RedisRepository, run_atomically
from schemas import metrics
from schemas.events import MAX_EVENT_BYTES, Rejection

REFUSED_FILE_CAUSE, TRUNCATED_ROW_CAUSE = "refused_file", "unfinished_row"
_COMPLETE_STATUS, _LAST_ROW_WITHHELD_STATUS = b"whole", b"less a row"


class DeadLetter(msgspec.Struct, array_like=True):
    rejected_at: float
    cause: str
    reason: str
    position: str
    payload: bytes


class DeadLetterRepository(RedisRepository):
    @run_atomically
    def store_rejection(self, rejection: Rejection, payload: bytes) -> None:
        """Store and count a rejected event, and enqueue a notice if a broker is configured."""
        session, payload = self._session, payload[:MAX_EVENT_BYTES]
        self.write_dead_letter(
            self._keyring.derive_token(rejection.position.encode() + payload),
            DeadLetter(
                session.clock(), rejection.cause, rejection.reason, rejection.position, payload
            ),
        )
        CounterRepository(session).increment_counter(metrics.DEAD_LETTERS_TOTAL, rejection.cause)
        if session.settings.kafka:
            OutboxRepository(session).enqueue_message("rejected", "", rejection.model_dump_json())

    @run_atomically
    def write_dead_letter(self, dead_letter_id: str, dead_letter: DeadLetter) -> None:
        """A dead letter that mentions an erased patient is discarded."""
        tombstones = TombstoneRepository(self._session).read_tombstones()
        if not (tombstones and self._mentions_patient(dead_letter, tombstones)):
            ciphertext = self._keyring.encrypt_bytes(msgspec.msgpack.encode(dead_letter))
            self._session.write_field(RedisKey.DEAD_LETTERS, dead_letter_id, ciphertext)

    def load_all(self) -> dict[str, DeadLetter]:
        """Return the dead letters by id, oldest first."""
        decrypt_bytes = self._keyring.decrypt_bytes
        dead_letters_by_id = {
            field.decode(): msgspec.msgpack.decode(decrypt_bytes(ciphertext), type=DeadLetter)
            for field, ciphertext in self._client.hscan_iter(RedisKey.DEAD_LETTERS, count=1_000)
        }
        return dict(sorted(dead_letters_by_id.items(), key=lambda item: item[1].rejected_at))

    def count_dead_letters(self) -> int:
        return self._client.hlen(RedisKey.DEAD_LETTERS)

    def extract_pseudonyms(self, dead_letter: DeadLetter) -> Iterable[str]:
        """Return the pseudonym of every identity that the payload may contain."""
        identity_keys = extract_candidate_identity_keys(dead_letter.payload)
        return map(self._keyring.derive_pseudonym, identity_keys)

    def delete_dead_letters(self, dead_letter_ids: Iterable[str]) -> None:
        self._session.delete_fields(RedisKey.DEAD_LETTERS, dead_letter_ids)

    def delete_by_patients(self, pseudonyms: Container[str]) -> None:
        self.delete_dead_letters(
            dead_letter_id
            for dead_letter_id, dead_letter in self.load_all().items()
            if self._mentions_patient(dead_letter, pseudonyms)
        )

    def delete_expired(self) -> int:
        """Delete dead letters older than `rejected_days` by the wall clock. Return the count."""
        cutoff = self._session.clock() - self._session.settings.rejected_days * SECONDS_PER_DAY
        expired_ids = [
            key for key, dead_letter in self.load_all().items() if dead_letter.rejected_at < cutoff
        ]
        self.delete_dead_letters(expired_ids)
        return len(expired_ids)

    def _mentions_patient(self, dead_letter: DeadLetter, pseudonyms: Container[str]) -> bool:
        return any(pseudonym in pseudonyms for pseudonym in self.extract_pseudonyms(dead_letter))


class WatchedFileRepository(RedisRepository):
    """Paths and contents are stored only as keyed hashes."""

    def is_submitted(self, content: bytes) -> bool:
        """A file whose last row was withheld is pending again if `watch_trust_last_row` is set."""
        content_id = self._keyring.derive_token(content)
        status = self._session.read_field(RedisKey.WATCHED_FILES, content_id)
        if status == _LAST_ROW_WITHHELD_STATUS:
            return not self._session.settings.watch_trust_last_row
        return status == _COMPLETE_STATUS

    def record_refusal(self, path: Path, reason: str) -> str:
        """Return the id of the dead letter, which replaces any earlier refusal of `path`."""
        path_id, now = self._derive_path_id(path), self._session.clock()
        dead_letter = DeadLetter(now, REFUSED_FILE_CAUSE, reason, decode_file_name(path), b"")
        DeadLetterRepository(self._session).write_dead_letter(path_id, dead_letter)
        return path_id

    def clear_refusal(self, path: Path) -> None:
        DeadLetterRepository(self._session).delete_dead_letters([self._derive_path_id(path)])

    @run_atomically
    def record_submission(
        self, path: Path, content: bytes, withheld_row: DeadLetter | None
    ) -> None:
        """A possibly truncated `withheld_row` is a dead letter until the file size increases."""
        session, dead_letters = self._session, DeadLetterRepository(self._session)
        path_id, content_id = self._derive_path_id(path), self._keyring.derive_token(content)
        status = _LAST_ROW_WITHHELD_STATUS if withheld_row else _COMPLETE_STATUS
        session.write_field(RedisKey.WATCHED_FILES, content_id, status)
        dead_letters.delete_dead_letters([content_id])
        previous_size = int(session.read_field(RedisKey.WATCHED_SIZES, path_id) or len(content))
        if previous_size < len(content):
            # If the file was replaced, not appended to, the prefix differs and the row is kept.
            dead_letters.delete_dead_letters([self._keyring.derive_token(content[:previous_size])])
            session.delete_fields(RedisKey.WATCHED_SIZES, [path_id])
        if withheld_row:
            dead_letters.write_dead_letter(content_id, withheld_row)
            session.write_field(RedisKey.WATCHED_SIZES, path_id, b"%d" % len(content))

    def _derive_path_id(self, path: Path) -> str:
        return self._keyring.derive_token(os.fsencode(path))


def decode_file_name(path: Path) -> str:
    """A network share can contain file names that are not valid UTF-8."""
    return os.fsencode(path.name).decode(errors="replace")
