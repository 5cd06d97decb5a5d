"""In-memory storage of the records and identity links of input files."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec

from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.hospital_events import parse_encounter_id
from emsrisk_core.domain.records.identity import (
    follow_aliases,
    resolve_linked_key,
)
from emsrisk_core.domain.records.incidents import (
    build_visits,
    merge_revisions,
)
from emsrisk_core.domain.records.record import PatientIdentity, Record

_encode_record_into = msgspec.msgpack.Encoder().encode_into
_decode_record = msgspec.msgpack.Decoder(Record).decode


class IncidentStore:
    """Records grouped by incident. Incidents are indexed in insertion order."""

    def __init__(self, encoder: VisitEncoder) -> None:
        self._encoder = encoder
        # Records are serialized into one buffer: millions of objects would take gigabytes.
        self._record_buffer = bytearray()
        self._record_end_offsets = array("q", [0])
        self._first_record_index_by_incident: dict[str, int] = {}
        self._additional_record_indexes_by_incident: defaultdict[str, list[int]] = defaultdict(list)
        # The values are tuples because a million sets would take 200 MB.
        self._linked_keys_by_alias: dict[str, tuple[str, ...]] = {}

    def __len__(self) -> int:
        return len(self._first_record_index_by_incident)

    def iter_incidents(self) -> Iterator[tuple[str, list[Record]]]:
        return (
            (incident_id, self.decode_records(incident_id))
            for incident_id in self._first_record_index_by_incident
        )

    def load_visit_records(self, references: Sequence[tuple[str, int]]) -> list[Record]:
        """Return the merged record of each (identity key, incident index)."""
        visit_records = []
        for patient, incident_index in references:
            records = self.decode_records(self._incident_ids[incident_index])
            records_by_patient = build_visits(
                merge_revisions(records), self.resolve_patient, self._encoder
            )
            visit_records.append(records_by_patient[patient])
        return visit_records

    def get_encounter(self, incident_index: int) -> tuple[str, Record]:
        """Return the hospital's id and the merged record of an encounter."""
        incident_id = self._incident_ids[incident_index]
        merged_records = merge_revisions(self.decode_records(incident_id))
        return parse_encounter_id(incident_id), merged_records[0].record

    def get_incident_id(self, incident_index: int) -> str:
        return self._incident_ids[incident_index]

    def add_identity_link(self, alias: str, key: str) -> None:
        if key not in (linked_keys := self._linked_keys_by_alias.get(alias, ())):
            # Two keys already make an alias ambiguous, so no more are stored.
            self._linked_keys_by_alias[alias] = (*linked_keys[:1], key)

    def resolve_alias(self, key: str) -> str:
        """Return the canonical identity key for `key`. That patient may have no visit."""
        linked_keys_by_alias = self._linked_keys_by_alias
        if key not in linked_keys_by_alias:
            return key
        return follow_aliases(
            key, lambda alias: resolve_linked_key(alias, linked_keys_by_alias.get(alias, ()))
        )

    def append_record(self, incident_id: str, record: Record) -> int:
        """Store `record` and return the number of earlier records of its incident."""
        index = len(self._record_end_offsets)
        _encode_record_into(record, self._record_buffer, -1)
        self._record_end_offsets.append(len(self._record_buffer))
        if self._first_record_index_by_incident.setdefault(incident_id, index) == index:
            return 0
        self._additional_record_indexes_by_incident[incident_id].append(index)
        return len(self._additional_record_indexes_by_incident[incident_id])

    def decode_records(self, incident_id: str) -> list[Record]:
        buffer, offsets = self._record_buffer, self._record_end_offsets
        first_index = self._first_record_index_by_incident[incident_id]
        records = [_decode_record(buffer[offsets[first_index - 1] : offsets[first_index]])]
        for index in self._additional_record_indexes_by_incident.get(incident_id, ()):
            records.append(_decode_record(buffer[offsets[index - 1] : offsets[index]]))
        return records

    def resolve_patient(self, identity: PatientIdentity) -> str:
        return self.resolve_alias(identity.id_key or identity.name_key or "")

    @cached_property
    def _incident_ids(self) -> list[str]:
        return list(self._first_record_index_by_incident)
