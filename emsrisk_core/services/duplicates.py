"""Review of likely duplicate patients: proposals, merges and rejections, all by pseudonym."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import batched

import numpy as np

from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.record import EMPTY_RECORD, Record
from emsrisk_core.services.casework import rebuild_case
from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.services.patients import load_latest_details, load_records
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.merge_proposals import DuplicateMatch, PatientPair
from schemas.cases import CaseStatus
from schemas.decisions import CaseChange, MergeRejection, PatientMerge
from schemas.errors import UserError
from schemas.patients import ActiveMerge, MergeCandidate, MergeProposal

_PATIENT_BATCH_SIZE = 2_000
_DISPLAYED_FIELDS = ("patient_id", "first_name", "last_name", "birth_date", "address", "phone")


def replace_proposals(db: Database, matches: Sequence[DuplicateMatch]) -> int:
    """Store the `matches` that no user has rejected, and return their count."""
    rejected_pairs = _get_rejected_pairs(db)
    matches_by_pair = {match.pair: match for match in matches if match.pair not in rejected_pairs}
    db.merge_proposals.replace_proposals(matches_by_pair.values())
    return len(matches_by_pair)


def list_proposals(db: Database, offset: int = 0, limit: int | None = None) -> list[MergeProposal]:
    """Return one page by descending call count, omitting patients who opted out."""
    if not (patient_pairs := _list_valid_pairs(db, offset, limit)):
        return []
    patients = sorted({*pair for pair in patient_pairs})
    candidates_by_patient = {
        patient: MergeCandidate(
            patient=patient,
            calls=call_count,
            **{field_name: getattr(record, field_name) for field_name in _DISPLAYED_FIELDS},
        )
        for patient, (record, call_count) in zip(
            patients, load_identities(db, patients), strict=True
        )
    }
    cases_by_patient = db.cases.read_cases(patients)
    opted_out_patients = {
        patient for patient, case in cases_by_patient.items() if case.status is CaseStatus.OPTED_OUT
    }
    proposals = []
    for pair, reason in zip(
        patient_pairs, db.merge_proposals.read_reasons(patient_pairs), strict=True
    ):
        if pair.isdisjoint(opted_out_patients):
            pair_candidates = [candidates_by_patient[patient] for patient in sorted(pair)]
            target, source = sorted(pair_candidates, key=lambda candidate: -candidate.calls)
            proposals.append(MergeProposal(kept=target, other=source, reason=reason))
    return proposals


def merge_patients(
    db: Database, actor: str, first_patient: str, second_patient: str
) -> PatientMerge | None:
    """Merge the shorter history into the longer. Return None if both are already one patient."""
    patients = sorted(set(db.aliases.resolve_pseudonyms([first_patient, second_patient])))
    history_sizes_by_patient = {
        patient: db.histories.get_packed_size(patient) for patient in patients
    }
    if not all(history_sizes_by_patient.values()):
        raise UserError("One of these patients no longer has a visit. List the duplicates again.")
    if len(patients) == 1:
        return None
    target, source = sorted(patients, key=lambda patient: -history_sizes_by_patient[patient])
    merge = PatientMerge(patient=source, into=target)
    record_decisions(db, actor, merge)
    db.merge_proposals.delete_pairs([frozenset(patients)])
    return merge


def reject_merge(db: Database, actor: str, first_patient: str, second_patient: str) -> None:
    """Record that the patients are distinct, so that the pair is never proposed again."""
    first_patient, second_patient = db.aliases.resolve_pseudonyms([first_patient, second_patient])
    if first_patient == second_patient:
        raise UserError("These are one patient now. `emsrisk unmerge` reverts a merge.")
    record_decisions(db, actor, MergeRejection(patient=first_patient, other=second_patient))
    db.merge_proposals.delete_pairs([frozenset((first_patient, second_patient))])


def list_merges(db: Database) -> list[ActiveMerge]:
    """Return the merges that have not been undone, newest first."""
    merges_by_source: dict[str, ActiveMerge] = {}
    for _, recorded_at, actor, merge in db.journal.list_entries_by_kind("merge"):
        if isinstance(merge, PatientMerge):
            merges_by_source.pop(merge.patient, None)
            if merge.into:
                merged_at = datetime.fromtimestamp(recorded_at, UTC)
                merges_by_source[merge.patient] = ActiveMerge(
                    patient=merge.patient, into=merge.into, at=merged_at, actor=actor
                )
    return list(reversed(merges_by_source.values()))


def undo_merge(db: Database, actor: str, *pseudonyms: str) -> ActiveMerge:
    """Revert the merge of the first of `pseudonyms` that was merged into another patient."""
    merges_by_source = {merge.patient: merge for merge in list_merges(db)}
    matching_merges = (
        merges_by_source[pseudonym] for pseudonym in pseudonyms if pseudonym in merges_by_source
    )
    if not (merge := next(matching_merges, None)):
        raise UserError(
            "No patient with that identifier was merged into another. "
            "`emsrisk duplicates merged` lists the merged pseudonyms."
        )
    reversal = PatientMerge(patient=merge.patient, into=None)
    record_decisions(db, actor, reversal, *_revert_inherited_case(db, merge))
    return merge


def load_identities(db: Database, patients: Sequence[str]) -> Iterator[tuple[Record, int]]:
    """Yield each patient's latest record that has a name, and their call count."""
    encoder = db.metadata.load_state().encoder
    for batch in batched(patients, _PATIENT_BATCH_SIZE, strict=False):
        yield from _load_identity_batch(db, encoder, batch)


def _load_identity_batch(
    db: Database, encoder: VisitEncoder, patients: Sequence[str]
) -> list[tuple[Record, int]]:
    histories = db.histories.read_histories(patients)
    call_counts = np.diff(histories.row_offsets).tolist()
    incidents, end_rows = histories.visits["incident"].tolist(), histories.row_offsets[1:].tolist()
    last_incidents_by_patient = {
        pseudonym: incidents[end_rows[i] - 1]
        for i, pseudonym in enumerate(patients)
        if call_counts[i]
    }
    last_records = load_records(db, encoder, list(last_incidents_by_patient.items()))
    records_by_patient = dict(zip(last_incidents_by_patient, last_records, strict=True))
    if any(record.last_name for record in last_records):
        for index, patient in enumerate(patients):
            if call_counts[index] > 1 and not records_by_patient[patient].last_name:
                history = histories.select_patient(index)
                records_by_patient[patient] = load_latest_details(db, encoder, patient, history)
    return [
        (records_by_patient.get(pseudonym, EMPTY_RECORD), call_counts[i])
        for i, pseudonym in enumerate(patients)
    ]


def _list_valid_pairs(db: Database, offset: int, limit: int | None) -> list[PatientPair]:
    """Return one page of pairs, after deleting those in which a patient has no visit."""
    while True:
        patient_pairs = db.merge_proposals.list_pairs(offset, limit)
        callers = set(db.histories.filter_with_calls(list({*pair for pair in patient_pairs})))
        if not (stale_pairs := [pair for pair in patient_pairs if not pair <= callers]):
            return patient_pairs
        db.merge_proposals.delete_pairs(stale_pairs)


def _get_rejected_pairs(db: Database) -> set[PatientPair]:
    """Return rejected proposals and undone merges, resolved to the current patients."""
    pseudonyms: list[str] = []
    targets_by_source: dict[str, str] = {}
    list_entries = db.journal.list_entries_by_kind
    for *_, decision in list_entries("not_duplicates") + list_entries("merge"):
        match decision:
            case MergeRejection():
                pseudonyms += decision.patient, decision.other
            case PatientMerge(into=str(target)):
                targets_by_source[decision.patient] = target
            case PatientMerge() if decision.patient in targets_by_source:
                pseudonyms += decision.patient, targets_by_source.pop(decision.patient)
    return set(map(frozenset, batched(db.aliases.resolve_pseudonyms(pseudonyms), 2, strict=True)))


def _revert_inherited_case(db: Database, merge: ActiveMerge) -> list[CaseChange]:
    """The merge target must not keep a status, such as died, that came from the source."""
    [target] = db.aliases.resolve_pseudonyms([merge.into])
    cases_by_patient = db.cases.read_cases([target, merge.patient])
    case, source_case = cases_by_patient.get(target), cases_by_patient.get(merge.patient)
    if (
        case
        and source_case
        and (case.status, case.since) == (source_case.status, source_case.since)
    ):
        previous_case = rebuild_case(db.journal.list_patient_entries(target), case)
        return [CaseChange(patient=target, case=previous_case)]
    return []
