"""The team's open cases, with unread call counts and overdue follow-ups."""

from dataclasses import dataclass

from emsrisk_core.storage.database import Database
from schemas.cases import CLIENT_STATUSES, Case


@dataclass(frozen=True)
class OpenCase:
    patient: str
    case: Case
    unread_call_count: int  # a client's calls since this user last opened the patient page
    is_overdue: bool

    @property
    def is_client(self) -> bool:
        return self.case.status in CLIENT_STATUSES


def load_caseload(db: Database, username: str, now: int) -> list[OpenCase]:
    """Return the open cases: unread calls first, then overdue, then by latest status change."""
    cases_by_patient = db.cases.load_open()
    histories = db.histories.read_histories(list(cases_by_patient))
    read_markers_by_patient = db.read_markers.get_markers(username)
    open_cases = []
    for row_index, (patient, case) in enumerate(cases_by_patient.items()):
        # Skip the case of a merged pseudonym, whose visits have moved to the merge target.
        if len(timestamps := histories.get_visits(row_index)["at"]):
            read_until = max(case.client_since or 0, read_markers_by_patient.get(patient, 0))
            is_client = case.status in CLIENT_STATUSES
            unread_count = int((timestamps > read_until).sum()) if is_client else 0
            is_overdue = (case.follow_up_at or now) < now
            open_cases.append(OpenCase(patient, case, unread_count, is_overdue))
    return sorted(open_cases, key=_get_sort_key)


def _get_sort_key(open_case: OpenCase) -> tuple[bool, bool, int]:
    return not open_case.unread_call_count, not open_case.is_overdue, -open_case.case.since
