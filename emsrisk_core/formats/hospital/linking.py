"""Links hospital records across rows and files: to patients, encounters and their aggregates."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from emsrisk_core.formats.hospital.partial_records import (
    BILLED_COST_PREFIX,
    HospitalFileReader,
    HospitalParseResult,
    PartialRecord,
    build_rejection,
)
from schemas.errors import UserError
from schemas.events import Encounter, HospitalEvent, Member

MAX_INDEX_SIZE = 3_000_000  # applies separately to patients and to multirow encounters

_IDENTITY_FIELDS = ("mrn", "patient_id", "first_name", "last_name", "birth_date")
_PATIENT_FIELDS = (*_IDENTITY_FIELDS, "gender", "race", "zip_code", "died_on")
_REPEATABLE_CODE_FIELDS = ("medications", "procedures", "orders")

type FieldValues = dict[str, Any]
type EncounterKey = tuple[str | None, str]  # facility and encounter_id
type OccurrenceCounts = Counter[tuple[EncounterKey, str, str]]


class HospitalRecordLinker:
    """Builds its indexes with extra passes over only the files that require them."""

    def __init__(self, readers: Sequence[HospitalFileReader]) -> None:
        # Keyed by mrn or encounter_id, then by facility. None marks an mrn with conflicting
        # birth dates, or a skipped encounter.
        self._patients_by_mrn: dict[str, dict[str | None, FieldValues | None]] = {}
        self._encounters_by_id: dict[str, dict[str | None, FieldValues | None]] = {}
        self._principal_diagnosis_by_encounter: dict[EncounterKey, tuple[float, str]] = {}
        self._principal_condition_ids: set[str] = set()
        self._inpatient_claim_keys: set[EncounterKey] = set()  # claims with an inpatient line
        self._cost_components_by_encounter: dict[EncounterKey, dict[str, float]] = {}
        for reader in readers:
            for record in reader.iter_members():
                if isinstance(record.result, Member) and record.result.mrn:
                    self._index_patient(record.result, record.member_alias)
        self._has_multirow_encounters = any(reader.has_multirow_encounters for reader in readers)
        patients = (
            *patients_by_facility.values()
            for patients_by_facility in self._patients_by_mrn.values()
        )
        has_all_identities = all(map(_has_identity_fields, filter(None, patients)))
        if self._has_multirow_encounters or not has_all_identities:
            self._build_encounter_index(readers)

    def link_record(
        self, record: PartialRecord, occurrence_counts: OccurrenceCounts
    ) -> HospitalParseResult:
        """Return the completed event. `occurrence_counts` accumulates over one pass."""
        event = record.result
        if record.is_skipped and not self._is_line_of_indexed_encounter(record):
            return None
        if not isinstance(event, Encounter | Member):
            return event
        if isinstance(event, Encounter) and self._has_multirow_encounters:
            if record.is_detail:
                event = self._link_detail(event, record)
                if not isinstance(event, Encounter):
                    return event
            self._apply_encounter_aggregates(event, record, occurrence_counts)
        if self._patients_by_mrn:
            self._add_patient_fields(event, record.member_alias)
        return event

    def _index_patient(self, event: HospitalEvent, alias: str | None) -> None:
        key = _normalize_mrn(alias or event.mrn or "")
        patients_by_facility = self._patients_by_mrn.setdefault(key, {})
        previous_fields = patients_by_facility.get(event.facility, {})
        if previous_fields is None or _has_birth_date_conflict(previous_fields, event):
            patients_by_facility[event.facility] = None
        else:
            new_fields = _get_nonempty_fields(event, _PATIENT_FIELDS)
            if not alias and _normalize_mrn(previous_fields.get("mrn", key)) != key:
                # A FHIR Coverage has the Patient's resource id, which must not replace the mrn.
                del new_fields["mrn"]
            patients_by_facility[event.facility] = previous_fields | new_fields
        _check_index_size(self._patients_by_mrn, "patients")

    def _build_encounter_index(self, readers: Sequence[HospitalFileReader]) -> None:
        detail_readers: list[HospitalFileReader] = []
        for reader in readers:
            for record in reader:
                if record.is_detail and reader not in detail_readers[-1:]:
                    detail_readers.append(reader)
                is_indexed = record.is_skipped or not record.is_detail
                if is_indexed and isinstance(record.result, Encounter):
                    self._index_encounter(record.result, record)
        for reader in detail_readers:
            for record in reader:
                event = record.result
                if (
                    record.is_detail
                    and isinstance(event, Encounter)
                    and self._link_detail(event, record)
                ):
                    self._update_encounter_aggregates(event, record)

    def _index_encounter(self, event: Encounter, record: PartialRecord) -> None:
        _, patient_fields = self._find_patient(event, None)
        if patient_fields and not _has_identity_fields(patient_fields):
            # Complete the member's identity from the encounter.
            patient_fields |= _get_nonempty_fields(event, _IDENTITY_FIELDS) | patient_fields
        if self._has_multirow_encounters:
            encounters_by_facility = self._encounters_by_id.setdefault(event.encounter_id, {})
            previous_fields = encounters_by_facility.get(event.facility)
            if record.is_skipped:
                encounters_by_facility.setdefault(event.facility, None)
            else:
                new_fields = _get_nonempty_fields(event, _IDENTITY_FIELDS)
                encounters_by_facility[event.facility] = (previous_fields or {}) | new_fields
                self._update_encounter_aggregates(event, record)
            _check_index_size(self._encounters_by_id, "encounters")

    def _update_encounter_aggregates(self, event: Encounter, record: PartialRecord) -> None:
        key = event.facility, event.encounter_id
        if record.condition_id and not record.is_detail:
            self._principal_condition_ids.add(record.condition_id)
        if record.is_detail and record.condition_id in self._principal_condition_ids:
            self._principal_diagnosis_by_encounter[key] = -1, event.diagnoses[0]
        elif event.diagnoses:
            # Diagnoses on the encounter row rank before those on detail rows.
            rank = (record.diagnosis_rank or 0) + (1e12 if record.is_detail else 0)
            principal_diagnosis = self._principal_diagnosis_by_encounter.get(key)
            if principal_diagnosis is None or rank < principal_diagnosis[0]:
                self._principal_diagnosis_by_encounter[key] = rank, event.diagnoses[0]
        if record.claim_line_id and event.kind == "inpatient":
            self._inpatient_claim_keys.add(key)
        if record.cost_component_id and event.cost is not None:
            costs_by_component = self._cost_components_by_encounter.setdefault(key, {})
            costs_by_component[record.cost_component_id] = event.cost

    def _is_line_of_indexed_encounter(self, record: PartialRecord) -> bool:
        """Return whether `record` is a line of a claim indexed as emergency or inpatient."""
        if not (record.claim_line_id and isinstance(claim_line := record.result, Encounter)):
            return False
        fields = self._encounters_by_id.get(claim_line.encounter_id, {}).get(claim_line.facility)
        return fields is not None and claim_line.mrn in (None, fields.get("mrn", claim_line.mrn))

    def _link_detail(self, detail: Encounter, record: PartialRecord) -> HospitalParseResult:
        if record.is_skipped:
            return detail if self._is_line_of_indexed_encounter(record) else None
        return self._copy_encounter_identity(detail)

    def _copy_encounter_identity(self, detail: Encounter) -> HospitalParseResult:
        """Copy the facility and patient to `detail` from its encounter, if that is indexed."""
        encounters_by_facility = self._encounters_by_id.get(detail.encounter_id, {})
        matching_facilities = [
            facility
            for facility, fields in encounters_by_facility.items()
            if (detail.facility in (None, facility) or facility is None)
            and (
                len(encounters_by_facility) == 1
                or not detail.mrn
                or not fields
                or fields.get("mrn") == detail.mrn
            )
        ]
        if not matching_facilities:
            return detail
        if len(matching_facilities) > 1:
            return build_rejection(
                "encounter_id: matches several facilities; add a facility column"
            )
        if (fields := encounters_by_facility[matching_facilities[0]]) is None:
            return None
        detail.facility = matching_facilities[0]
        _fill_missing_fields(detail, fields)
        return detail

    def _apply_encounter_aggregates(
        self, event: Encounter, record: PartialRecord, occurrence_counts: OccurrenceCounts
    ) -> None:
        """Set order- and count-dependent values on each event, since events merge in any order."""
        key = event.facility, event.encounter_id
        if (
            record.diagnosis_rank is not None
            and event.diagnoses
            and key in self._principal_diagnosis_by_encounter
        ):
            _, principal_code = self._principal_diagnosis_by_encounter[key]
            event.diagnoses = list(dict.fromkeys([principal_code, *event.diagnoses]))
        if record.cost_component_id and key in self._cost_components_by_encounter:
            costs_by_component = self._cost_components_by_encounter[key]
            paid_amounts = [
                amount
                for name, amount in costs_by_component.items()
                if not name.startswith(BILLED_COST_PREFIX)
            ]
            event.cost = round(sum(paid_amounts or costs_by_component.values()), 2)
        if record.claim_line_id and event.kind and key in self._inpatient_claim_keys:
            event.kind = "inpatient"
        if record.is_detail or record.claim_line_id:
            _apply_occurrence_counts(event, record.claim_line_id, occurrence_counts)

    def _find_patient(
        self, event: HospitalEvent, alias: str | None
    ) -> tuple[str | None, FieldValues | None]:
        patients_by_facility = self._patients_by_mrn.get(
            _normalize_mrn(alias or event.mrn or ""), {}
        )
        facility = event.facility if event.facility in patients_by_facility else None
        if not event.facility and len(patients_by_facility) == 1:
            [facility] = patients_by_facility
        fields = patients_by_facility.get(facility)
        return facility, None if not fields or _has_birth_date_conflict(fields, event) else fields

    def _add_patient_fields(self, event: HospitalEvent, alias: str | None) -> None:
        facility, fields = self._find_patient(event, alias)
        if not fields:
            return
        _fill_missing_fields(event, fields)
        event.mrn = fields["mrn"]
        if event.facility != facility and not _has_identity_fields(fields):
            # The identity is only (facility, mrn), so the event must use the member's facility.
            if isinstance(event, Encounter) and event.facility:
                event.encounter_id = f"{event.facility}:{event.encounter_id}"
            event.facility = facility


def _apply_occurrence_counts(
    event: Encounter, claim_line_id: str | None, occurrence_counts: OccurrenceCounts
) -> None:
    """Repeat each code by its cumulative count. A claim line in several files counts once."""
    key = event.facility, event.encounter_id
    if claim_line_id:
        occurrence_counts[key, "line", claim_line_id] += 1
    is_new = not claim_line_id or occurrence_counts[key, "line", claim_line_id] == 1
    for field in _REPEATABLE_CODE_FIELDS:
        if codes := getattr(event, field):
            occurrence_counts.update((key, field, code) for code in codes if is_new)
            counts_by_code = {code: occurrence_counts[key, field, code] or 1 for code in codes}
            setattr(event, field, list(Counter(counts_by_code).elements()))


def _normalize_mrn(mrn: str) -> str:
    """Strip leading zeros from a numeric `mrn`, as spreadsheets do."""
    return mrn.lstrip("0") if mrn.isdigit() else mrn


def _get_nonempty_fields(event: HospitalEvent, field_names: Sequence[str]) -> FieldValues:
    return {field: value for field in field_names if (value := getattr(event, field))}


def _fill_missing_fields(event: HospitalEvent, fields: FieldValues) -> None:
    for field, value in fields.items():
        if not getattr(event, field):
            setattr(event, field, value)


def _has_identity_fields(fields: FieldValues) -> bool:
    return "patient_id" in fields or fields.keys() >= {"first_name", "last_name", "birth_date"}


def _has_birth_date_conflict(fields: FieldValues, event: HospitalEvent) -> bool:
    """Return whether `birth_date` differs in `fields` and `event`, which is an mrn collision."""
    return bool(event.birth_date) and fields.get("birth_date", event.birth_date) != event.birth_date


def _check_index_size(index: dict[str, Any], entity_name: str) -> None:
    if len(index) > MAX_INDEX_SIZE:
        raise UserError(
            f"The input files exceed the limit of {MAX_INDEX_SIZE:,} {entity_name}. "
            "Pass fewer files per command."
        )
