"""Applies uploaded lists of patients to their cases: client rosters and lists of deaths."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import NamedTuple

from emsrisk_core.domain.records.identity import build_row_identity_keys
from emsrisk_core.domain.referrals.roster import (
    apply_enrolment_summary,
    is_superseded_by_case,
    summarize_enrolments,
)
from emsrisk_core.services.casework import list_case_history, rebuild_case
from emsrisk_core.services.decisions import apply_pending_decisions, record_decisions
from emsrisk_core.storage.database import Database
from schemas.cases import TERMINAL_STATUSES, Case, CaseStatus
from schemas.decisions import CaseChange
from schemas.events import convert_to_epoch_seconds
from schemas.patients import DeathImportResult, PatientListRow, RosterImportResult

DIED_ON_FIELD = "died_on"
# Appended to the actor in the journal, to distinguish a list's changes from the team's.
ROSTER_ACTOR_SUFFIX = ", from the roster"
DEATH_LIST_ACTOR_SUFFIX = ", from a list of deaths"


class RowMatch(NamedTuple):
    row: PatientListRow
    patient: str | None  # None if the row matches no patient with records
    pseudonyms: list[str]  # of each identity key in the row

    @property
    def case_pseudonyms(self) -> list[str]:
        """For an unmatched row, every pseudonym under which a later call could arrive."""
        return [self.patient] if self.patient else self.pseudonyms


def match_rows(db: Database, rows: Sequence[PatientListRow]) -> list[RowMatch]:
    pseudonyms_by_row = [
        list(map(db.keyring.derive_pseudonym, build_row_identity_keys(row, db.settings.identity)))
        for row in rows
    ]
    all_pseudonyms = [*pseudonyms for pseudonyms in pseudonyms_by_row]
    patients_by_pseudonym = dict(
        zip(all_pseudonyms, db.aliases.resolve_pseudonyms(all_pseudonyms), strict=True)
    )
    known_patients = set(db.histories.filter_with_records(list(patients_by_pseudonym.values())))
    matches = []
    for row, pseudonyms in zip(rows, pseudonyms_by_row, strict=True):
        patients = (
            patients_by_pseudonym[pseudonym]
            for pseudonym in pseudonyms
            if patients_by_pseudonym[pseudonym] in known_patients
        )
        matches.append(RowMatch(row, next(patients, None), pseudonyms))
    return matches


def import_roster(db: Database, actor: str, rows: Sequence[PatientListRow]) -> RosterImportResult:
    state = db.metadata.load_state()
    now = state.now or int(db.clock())
    matches = [match for match in match_rows(db, rows) if not match.row.is_excluded]
    rows_by_patient = _group_rows_by_patient(db, matches)
    summaries_by_patient = {
        patient: summarize_enrolments(patient_rows, state.timezone or UTC, now)
        for patient, patient_rows in rows_by_patient.items()
    }

    changes: list[CaseChange] = []
    superseded_positions: set[str] = set()
    with db.sqlite.write_transaction():
        apply_pending_decisions(db)
        cases_by_pseudonym = db.cases.read_cases(list(summaries_by_patient))
        for patient, summary in summaries_by_patient.items():
            before = cases_by_pseudonym.get(patient, Case())
            is_set_by_team = patient in cases_by_pseudonym and _is_status_set_by_team(db, patient)
            if is_superseded_by_case(summary, before, is_set_by_team):
                superseded_positions.update(row.position for row in rows_by_patient[patient])
            if (after := apply_enrolment_summary(summary, before, now, is_set_by_team)) != before:
                after = after.model_copy(update={"revision": before.revision + 1})
                changes.append(CaseChange(patient=patient, case=after, before=before))
        db.journal.append_decisions(actor + ROSTER_ACTOR_SUFFIX, changes)
    apply_pending_decisions(db)

    patients = {match.patient for match in matches if match.patient}
    enrolled_count = sum(
        summaries_by_patient[patient].status is CaseStatus.ENROLLED for patient in patients
    )
    return RosterImportResult(
        rows=len(rows),
        current=enrolled_count,
        past=len(patients) - enrolled_count,
        changed=len(patients & {change.patient for change in changes}),
        overruled=[row.position for row in rows if row.position in superseded_positions],
        **_describe_unusable_rows(rows, matches),
    )


def import_deaths(db: Database, actor: str, rows: Sequence[PatientListRow]) -> DeathImportResult:
    """A case that already has a terminal status is unchanged."""
    matches, state = match_rows(db, rows), db.metadata.load_state()
    cases_by_pseudonym, updated_cases = _load_cases_by_pseudonym(db, matches), {}
    for match in matches:
        died_on = match.row.dates.get(DIED_ON_FIELD)
        died_at = (
            int(convert_to_epoch_seconds(died_on, state.timezone or UTC)) if died_on else state.now
        )
        for patient in match.case_pseudonyms:
            if (case := cases_by_pseudonym[patient]).status not in TERMINAL_STATUSES:
                changes = {
                    "status": CaseStatus.DIED,
                    "since": died_at,
                    "revision": case.revision + 1,
                    "follow_up_at": None,
                }
                updated_cases[patient] = case.model_copy(update=changes)
    return _record_death_changes(
        db, actor + DEATH_LIST_ACTOR_SUFFIX, matches, cases_by_pseudonym, updated_cases
    )


def undo_deaths(db: Database, actor: str, rows: Sequence[PatientListRow]) -> DeathImportResult:
    """Restore each case whose last change came from a list of deaths."""
    matches = match_rows(db, rows)
    cases_by_pseudonym, updated_cases = _load_cases_by_pseudonym(db, matches), {}
    for match in matches:
        pseudonyms = {*match.case_pseudonyms, *match.pseudonyms}
        history = db.journal.list_patient_entries(*pseudonyms)
        entries = [entry for entry in history if isinstance(entry.decision, CaseChange)]
        if not (entries and entries[-1].actor.endswith(DEATH_LIST_ACTOR_SUFFIX)):
            continue
        other_entries = [
            journal_entry
            for journal_entry in entries
            if not journal_entry.actor.endswith(DEATH_LIST_ACTOR_SUFFIX)
        ]
        listed_pseudonyms = {
            journal_entry.decision.patient
            for journal_entry in entries
            if journal_entry not in other_entries
        }
        for patient in pseudonyms & {*match.case_pseudonyms, *listed_pseudonyms}:
            if cases_by_pseudonym[patient].status is CaseStatus.DIED:
                updated_cases[patient] = rebuild_case(other_entries, cases_by_pseudonym[patient])
    return _record_death_changes(db, actor, matches, cases_by_pseudonym, updated_cases)


def _group_rows_by_patient(
    db: Database, matches: Sequence[RowMatch]
) -> dict[str, list[PatientListRow]]:
    pseudonym_rows = [
        (pseudonym, match.row) for match in matches for pseudonym in match.case_pseudonyms
    ]
    patients = db.aliases.resolve_pseudonyms([pseudonym for pseudonym, _ in pseudonym_rows])
    rows_by_patient: defaultdict[str, list[PatientListRow]] = defaultdict(list)
    for patient, (_, row) in zip(patients, pseudonym_rows, strict=True):
        rows_by_patient[patient].append(row)
    return rows_by_patient


def _is_status_set_by_team(db: Database, patient: str) -> bool:
    for _, _, actor, decision in reversed(list_case_history(db, patient)):
        if isinstance(decision, CaseChange) and decision.case.status != decision.before.status:
            return not actor.endswith(ROSTER_ACTOR_SUFFIX)
    return False


def _load_cases_by_pseudonym(db: Database, matches: Sequence[RowMatch]) -> dict[str, Case]:
    pseudonyms = list({*(*match.case_pseudonyms, *match.pseudonyms) for match in matches})
    patients = db.aliases.resolve_pseudonyms(pseudonyms)
    cases_by_pseudonym = db.cases.read_cases(patients)
    return {
        pseudonym: cases_by_pseudonym.get(patient, Case())
        for pseudonym, patient in zip(pseudonyms, patients, strict=True)
    }


def _record_death_changes(
    db: Database,
    actor: str,
    matches: Sequence[RowMatch],
    cases_by_pseudonym: Mapping[str, Case],
    updated_cases: Mapping[str, Case],
) -> DeathImportResult:
    changes = [
        CaseChange(patient=pseudonym, case=updated_case, before=cases_by_pseudonym[pseudonym])
        for pseudonym, updated_case in updated_cases.items()
    ]
    record_decisions(db, actor, *changes)
    return DeathImportResult(
        rows=len(matches),
        matched=sum(bool(match.patient) for match in matches),
        changed=len(updated_cases.keys() & {match.patient for match in matches}),
        **_describe_unusable_rows([match.row for match in matches], matches),
    )


def _describe_unusable_rows(
    rows: Sequence[PatientListRow], matches: Sequence[RowMatch]
) -> dict[str, list[str]]:
    """Return the result fields that rosters and lists of deaths have in common."""
    return {
        "unmatched": [
            match.row.position for match in matches if match.pseudonyms and not match.patient
        ],
        "unidentified": [match.row.position for match in matches if not match.pseudonyms],
        "problems": [f"{row.position}: {problem}" for row in rows for problem in row.problems],
    }
