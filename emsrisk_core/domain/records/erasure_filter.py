"""Removes erased patients' records from incidents."""

from collections.abc import Callable

from msgspec.structs import replace

from emsrisk_core.domain.records.identity import extract_identity
from emsrisk_core.domain.records.incidents import merge_revisions
from emsrisk_core.domain.records.record import (
    EMPTY_IDENTITY,
    PERSONAL_FIELDS,
    Incident,
    Record,
    Tombstones,
)

# In `Incident.erased_record_ids`: the erased patient was the incident's only patient.
ALL_UNIDENTIFIED_RECORDS = ""


class ErasureFilter:
    def __init__(self, tombstones: Tombstones, derive_pseudonym: Callable[[str], str]) -> None:
        self._tombstones, self._derive_pseudonym = tombstones, derive_pseudonym

    def contains_erased_patient(self, incident: Incident) -> bool:
        return bool(incident.erased_record_ids) or any(map(self._is_erased, incident.records))

    def remove_erased_records(self, incident: Incident) -> None:
        """Remove erased records and store their ids, to filter resent unidentified revisions."""
        merged_records = merge_revisions(incident.records)
        erased_records = [
            merged.record for merged in merged_records if self._is_erased(merged.record)
        ]
        other_records = [
            merged.record
            for merged in merged_records
            if merged.identity != EMPTY_IDENTITY and merged.record not in erased_records
        ]
        retained_ids = {record.record_id for record in other_records if record.record_id}
        erased_records += [
            record
            for record in incident.records
            if self._is_erased(record) and record.record_id not in retained_ids
        ]
        erased_ids = {record.record_id for record in erased_records if record.record_id}
        erased_ids.update(incident.erased_record_ids)
        if erased_records and not other_records:
            erased_ids.add(ALL_UNIDENTIFIED_RECORDS)
        incident.erased_record_ids = sorted(erased_ids)

        def is_retained(record: Record) -> bool:
            if record.record_id in retained_ids:
                return True
            if self._is_erased(record) or record.record_id in erased_ids:
                return False
            is_identified = extract_identity(record) != EMPTY_IDENTITY
            return is_identified or ALL_UNIDENTIFIED_RECORDS not in erased_ids

        incident.records = [
            self._redact_record(record) for record in incident.records if is_retained(record)
        ]

    def _redact_record(self, record: Record) -> Record:
        """Clear personal fields in a revision of a record that now belongs to another patient."""
        if not self._is_erased(record):
            return record
        return replace(record, **dict.fromkeys(PERSONAL_FIELDS))

    def _is_erased(self, record: Record) -> bool:
        id_key, name_key = extract_identity(record)
        id_pseudonym = id_key and self._derive_pseudonym(id_key)
        if id_pseudonym in self._tombstones:
            return True
        exempt_ids = self._tombstones.get(self._derive_pseudonym(name_key)) if name_key else None
        return exempt_ids is not None and id_pseudonym not in exempt_ids
