"""Case updates by the team, with optimistic locking and undo."""

from collections.abc import Callable, Sequence

from emsrisk_core.services.decisions import apply_pending_decisions
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.sql.journal import JournalEntry
from schemas.cases import Case
from schemas.decisions import CaseChange, CaseNote, Decision
from schemas.errors import UserError


class StaleRevisionError(UserError):
    def __init__(self) -> None:
        super().__init__("Someone else changed this case while you had it open. Look, then retry.")


def update_case(
    db: Database,
    actor: str,
    patient: str,
    expected_revision: int | None,
    transform_case: Callable[[Case], Case],
    note: str = "",
    *,
    undone_entry_number: int | None = None,
) -> None:
    """Raise StaleRevisionError, without writing, if the revision is not `expected_revision`."""
    with db.sqlite.write_transaction():
        apply_pending_decisions(db)
        before = db.cases.get_case(patient)
        if expected_revision is not None and expected_revision != before.revision:
            raise StaleRevisionError
        after = transform_case(before)
        decisions: list[Decision] = [CaseNote(patient=patient, text=note)] if note else []
        if after != before:
            after = after.model_copy(update={"revision": before.revision + 1})
            decisions.append(
                CaseChange(patient=patient, case=after, before=before, undoes=undone_entry_number)
            )
        db.journal.append_decisions(actor, decisions)
    apply_pending_decisions(db)


def undo_case_change(db: Database, actor: str, patient: str, expected_revision: int) -> None:
    """Revert the latest change that has not been undone."""
    changes = select_active_changes(list_case_history(db, patient))
    if not changes:
        raise UserError("There is nothing to undo.")
    entry, change = changes[-1]
    update_case(
        db,
        actor,
        patient,
        expected_revision,
        lambda _: change.before,
        undone_entry_number=entry.number,
    )


def select_active_changes(entries: Sequence[JournalEntry]) -> list[tuple[JournalEntry, CaseChange]]:
    """Return the case changes that neither undo another change nor have been undone."""
    changes = [
        (journal_entry, journal_entry.decision)
        for journal_entry in entries
        if isinstance(journal_entry.decision, CaseChange)
    ]
    undone_numbers = {change.undoes for _, change in changes}
    return [
        (entry, change)
        for entry, change in changes
        if not change.undoes and entry.number not in undone_numbers
    ]


def find_undoable_entry(entries: Sequence[JournalEntry]) -> JournalEntry | None:
    changes = select_active_changes(entries)
    return changes[-1][0] if changes else None


def rebuild_case(entries: Sequence[JournalEntry], current_case: Case) -> Case:
    """Return the case that `entries` produce, numbered as the revision after `current_case`."""
    cases = [decision.case for *_, decision in entries if isinstance(decision, CaseChange)]
    case = cases[-1] if cases else Case()
    return case.model_copy(update={"revision": current_case.revision + 1})


def list_case_history(db: Database, patient: str) -> list[JournalEntry]:
    """Return the journal entries under all of the patient's pseudonyms, oldest first."""
    return db.journal.list_patient_entries(*list_patient_pseudonyms(db, patient))


def list_patient_pseudonyms(db: Database, patient: str) -> list[str]:
    """Return `patient` and each former patient that a link or a merge resolves to it."""
    return db.aliases.create_resolver().list_members(patient)
