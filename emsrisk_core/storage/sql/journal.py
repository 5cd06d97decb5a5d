"""The ordered, durable log of users' decisions. Redis holds a derived copy of their effects."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from pydantic import TypeAdapter

from emsrisk_core.storage.sql.connection import SqlRepository, format_placeholders
from schemas.decisions import Decision, PatientErasure

_DECISION_ADAPTER: TypeAdapter[Decision] = TypeAdapter(Decision)
_PARAMETER_BATCH_SIZE = 5_000


class JournalEntry(NamedTuple):
    number: int
    recorded_at: float
    actor: str
    decision: Decision


class Journal(SqlRepository):
    def get_id(self) -> str:
        """Redis stores its cursor under this id, so a replaced journal is applied in full."""
        return str(self._sqlite.connection.execute("SELECT id FROM journal_id").fetchone()[0])

    def get_last_number(self) -> int:
        query = "SELECT max(number) FROM journal"
        return int(self._sqlite.connection.execute(query).fetchone()[0] or 0)

    def append_decisions(self, actor: str, decisions: Sequence[Decision]) -> None:
        """Decisions about an erased patient are discarded, except a further erasure."""
        now, encrypt_bytes = self._clock(), self._keyring.encrypt_bytes
        with self._sqlite.write_transaction() as connection:
            erased_pseudonyms = self.get_erased_pseudonyms()
            rows = [
                (
                    now,
                    actor,
                    decision.kind,
                    decision.patient,
                    encrypt_bytes(_DECISION_ADAPTER.dump_json(decision)),
                )
                for decision in decisions
                if decision.patient not in erased_pseudonyms or isinstance(decision, PatientErasure)
            ]
            query = "INSERT INTO journal (at, actor, kind, patient, body) VALUES (?, ?, ?, ?, ?)"
            connection.executemany(query, rows)

    def delete_entries(self, entries: Sequence[JournalEntry]) -> None:
        """Overwrite `entries` in the file. Erasures are never deleted."""
        numbers = [
            (entry.number,) for entry in entries if not isinstance(entry.decision, PatientErasure)
        ]
        with self._sqlite.write_transaction() as connection:
            connection.executemany("DELETE FROM journal WHERE number = ?", numbers)

    def list_erasures(self) -> list[PatientErasure]:
        entries = self.list_entries_by_kind("erasure")
        return [decision for *_, decision in entries if isinstance(decision, PatientErasure)]

    def get_erased_pseudonyms(self) -> set[str]:
        return {*erasure.pseudonyms for erasure in self.list_erasures()}

    def list_patients_recorded_before(self, timestamp: float) -> list[str]:
        query = "SELECT DISTINCT patient FROM journal WHERE at < ? AND patient IS NOT NULL"
        return [patient for (patient,) in self._sqlite.connection.execute(query, [timestamp])]

    def list_patients_with_case_changes(self, excluded_actor_suffix: str) -> list[str]:
        query = "SELECT patient FROM journal WHERE kind = 'case' AND actor NOT LIKE '%' || ?"
        rows = self._sqlite.connection.execute(query, [excluded_actor_suffix])
        return [patient for (patient,) in rows]

    def list_entries_after(self, number: int) -> list[JournalEntry]:
        return self._select_entries("number > ?", number)

    def list_patient_entries(self, *patients: str) -> list[JournalEntry]:
        entries = [
            *self._select_entries(f"patient IN ({format_placeholders(batch)})", *batch)
            for batch in batched(set(patients), _PARAMETER_BATCH_SIZE, strict=False)
        ]
        return sorted(entries, key=lambda entry: entry.number)

    def list_entries_by_kind(self, kind: str) -> list[JournalEntry]:
        return self._select_entries("kind = ?", kind)

    def _select_entries(self, condition: str, *parameters: object) -> list[JournalEntry]:
        query = f"SELECT number, at, actor, body FROM journal WHERE {condition} ORDER BY number"
        rows = self._sqlite.connection.execute(query, parameters).fetchall()
        return [
            JournalEntry(number, recorded_at, actor, self._decode_decision(ciphertext))
            for number, recorded_at, actor, ciphertext in rows
        ]

    def _decode_decision(self, ciphertext: bytes) -> Decision:
        return _DECISION_ADAPTER.validate_json(self._keyring.decrypt_bytes(ciphertext))
