"""Opt-outs and erasure. Both also apply to a patient who has no records yet."""

from datetime import date

from emsrisk_core.domain.records.erasure_filter import ErasureFilter
from emsrisk_core.domain.records.identity import build_row_identity_keys, split_full_name
from emsrisk_core.domain.records.record import Tombstones
from emsrisk_core.domain.referrals.cases import transition_case
from emsrisk_core.services.casework import list_case_history, list_patient_pseudonyms, update_case
from emsrisk_core.services.decisions import apply_pending_decisions, reindex_incidents
from emsrisk_core.services.patients import find_patient
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.purge import delete_patient_entries
from emsrisk_core.storage.sql.audit import NO_LIMIT, AuditEntry
from schemas.cases import Case, CaseStatus
from schemas.decisions import CaseChange, PatientErasure
from schemas.errors import UserError
from schemas.patients import PatientListRow


def resolve_patient(db: Database, identifier: str, birth_date: date | None = None) -> str:
    """Return the pseudonym for a source id, a pseudonym or a name, even if it has no records."""
    try:
        return find_patient(db, identifier, birth_date)
    except UserError:
        has_audit_entry = bool(db.audit.list_patient_entries(identifier, limit=1))
        if has_audit_entry or db.journal.list_patient_entries(identifier):
            return identifier
    first_name, last_name = split_full_name(identifier)
    identifies_by_name = db.settings.identity == "name"
    if first_name and not (birth_date or identifies_by_name or any(map(str.isdigit, identifier))):
        raise UserError("A name requires a birth date. Add --born YYYY-MM-DD, or specify the id.")
    row = PatientListRow(
        patient_id=None if birth_date else identifier,
        first_name=first_name,
        last_name=last_name,
        birth_date=birth_date,
    )
    if not (keys := build_row_identity_keys(row, db.settings.identity)):
        raise UserError('Invalid identifier. Specify an id, or "FIRST LAST" with --born.')
    pseudonym = db.keyring.derive_pseudonym(keys[-1] if identifies_by_name else keys[0])
    return db.aliases.resolve_pseudonyms([pseudonym])[0]


def has_records(db: Database, patient: str) -> bool:
    return bool(db.histories.filter_with_records([patient]))


def is_erased(db: Database, patient: str) -> bool:
    return patient in db.tombstones.read_tombstones()


def get_access_log(db: Database, patient: str, limit: int = NO_LIMIT) -> list[AuditEntry]:
    """Return the audit entries under all of the patient's pseudonyms, including erased ones."""
    pseudonyms = set(list_patient_pseudonyms(db, patient))
    for erasure in db.journal.list_erasures():
        if patient in erasure.pseudonyms:
            pseudonyms.update(erasure.pseudonyms)
    return db.audit.list_patient_entries(*pseudonyms, limit=limit)


def record_opt_out(db: Database, actor: str, patient: str) -> None:
    state = db.metadata.load_state()

    def apply_opt_out(case: Case) -> Case:
        if case.status is CaseStatus.OPTED_OUT:
            return case
        return transition_case(case, CaseStatus.OPTED_OUT, state.now, state.settings.team)

    db.audit.record_access(actor, "recorded an opt-out", [patient])
    update_case(db, actor, patient, None, apply_opt_out)


def revoke_opt_out(db: Database, actor: str, patient: str) -> None:
    """Restore the case that preceded the opt-out."""

    def restore_case(case: Case) -> Case:
        if case.status is not CaseStatus.OPTED_OUT:
            raise UserError("This person has not opted out.")
        earlier_cases = [
            decision.case
            for *_, decision in list_case_history(db, patient)
            if isinstance(decision, CaseChange) and decision.case.status is not CaseStatus.OPTED_OUT
        ]
        return earlier_cases[-1] if earlier_cases else Case()

    update_case(db, actor, patient, None, restore_case)
    db.audit.record_access(actor, "took back an opt-out", [patient])


def erase_patient(db: Database, actor: str, patient: str) -> PatientErasure:
    """Remove the patient from every list. `purge_erased_patients` deletes the remaining data."""
    erasure = _build_erasure(db, patient)
    with db.sqlite.write_transaction():
        db.audit.record_access(actor, "erased", [erasure.patient])
        db.journal.delete_entries(db.journal.list_patient_entries(*erasure.pseudonyms))
        db.journal.append_decisions(actor, [erasure])
    apply_pending_decisions(db)
    return erasure


def purge_erased_patients(db: Database, tombstones: Tombstones) -> None:
    """Apply the catalogue's erasure rules. This scans all stored data."""
    # Skipped and voided records are in no history, so only a scan finds them.
    erasure_filter = ErasureFilter(tombstones, db.keyring.derive_pseudonym)
    for incidents_by_key in db.incidents.scan_batches():
        keys = [
            key
            for key, incident in incidents_by_key.items()
            if incident.records and erasure_filter.contains_erased_patient(incident)
        ]
        reindex_incidents(db, keys)
    db.population.remove_patients(tombstones)
    db.dead_letters.delete_by_patients(tombstones)
    delete_patient_entries(db, tombstones.keys())


def _build_erasure(db: Database, pseudonym: str) -> PatientErasure:
    """List every pseudonym and incident, because a restored Redis may lack the aliases."""
    resolver = db.aliases.create_resolver()
    patient = resolver.resolve_pseudonym(pseudonym)
    targets_by_pseudonym = {
        candidate: resolver.resolve_pseudonym(candidate)
        for candidate in db.aliases.find_referring_pseudonyms(patient)
    }
    pseudonyms = {
        candidate for candidate, target in targets_by_pseudonym.items() if target == patient
    }
    # A name linked to two ids resolves to neither, and may contain calls of this patient.
    pseudonyms |= {
        candidate
        for candidate, target in targets_by_pseudonym.items()
        if target == candidate and pseudonyms & resolver.get_linked_ids(candidate)
    }
    exempt_ids = {*resolver.get_linked_ids(member) for member in pseudonyms} - pseudonyms
    visits = db.histories.read_calls(list(pseudonyms)).visits
    return PatientErasure(
        patient=patient,
        pseudonyms=sorted(pseudonyms),
        spared=sorted(exempt_ids),
        incidents=sorted(set(visits["incident"].tolist())),
    )
