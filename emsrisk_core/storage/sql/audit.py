"""Users' access to patient data: the audit log and read markers."""

from collections.abc import Iterable
from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel

from emsrisk_core.storage.sql.connection import SqlRepository, format_placeholders

NO_LIMIT = -1


class AuditEntry(BaseModel):
    at: AwareDatetime
    actor: str
    action: str
    patient: str | None


class AuditRepository(SqlRepository):
    """Queries return the newest entry first."""

    def record_access(
        self, actor: str, action: str, patients: Iterable[str | None] = (None,)
    ) -> None:
        """Call this before displaying the data. `action` is a constant, never user input."""
        now = self._clock()
        query = "INSERT INTO audit (at, actor, action, patient) VALUES (?, ?, ?, ?)"
        with self._sqlite.write_transaction() as connection:
            connection.executemany(query, [(now, actor, action, patient) for patient in patients])

    def list_patient_entries(self, *patients: str, limit: int = NO_LIMIT) -> list[AuditEntry]:
        condition = f"patient IN ({format_placeholders(patients)})"
        return self._select_entries(condition, *patients, limit=limit)

    def list_actor_entries(self, actor: str, limit: int = NO_LIMIT) -> list[AuditEntry]:
        condition = "actor COLLATE NOCASE IN (?, ?)"
        return self._select_entries(condition, actor, f"{actor} (command line)", limit=limit)

    def _select_entries(self, condition: str, *parameters: str, limit: int) -> list[AuditEntry]:
        query = f"SELECT * FROM audit WHERE {condition} ORDER BY at DESC LIMIT ?"
        rows = self._sqlite.connection.execute(query, [*parameters, limit])
        return [
            AuditEntry(
                at=datetime.fromtimestamp(timestamp, UTC),
                actor=actor,
                action=action,
                patient=patient,
            )
            for timestamp, actor, action, patient in rows
        ]


class ReadMarkerRepository(SqlRepository):
    """The timestamp of the latest call that each user has viewed for each client."""

    def save_marker(self, user: str, patient: str, call_timestamp: int) -> None:
        query = "REPLACE INTO seen (user, patient, call_at) VALUES (?, ?, ?)"
        with self._sqlite.write_transaction() as connection:
            connection.execute(query, [user, patient, call_timestamp])

    def get_markers(self, user: str) -> dict[str, int]:
        query = "SELECT patient, call_at FROM seen WHERE user = ?"
        return dict(self._sqlite.connection.execute(query, [user]))
