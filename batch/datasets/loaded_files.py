"""Input files loaded and reconciled in memory, with the same rules as live ingestion."""

from array import array
from collections import Counter
from typing import cast

import numpy as np

from batch.datasets.dataset import Dataset
from batch.datasets.incident_store import IncidentStore
from batch.datasets.reader import DatasetReader
from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.hospital.charts import ChartBuilder, build_entries_by_patient
from emsrisk_core.domain.primitives import MAX_TIMESTAMP
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.history import Charts, FeedCoverage, Histories
from emsrisk_core.domain.records.identity import (
    extract_identity_link,
)
from emsrisk_core.domain.records.incidents import (
    build_visits,
    classify_added_records,
    convert_event,
    get_unidentified_call_day,
    merge_revisions,
)
from emsrisk_core.domain.records.record import LIVE_ORIGIN, MergedRecord, Record
from emsrisk_core.domain.records.visit import VISIT_DTYPE
from emsrisk_core.formats.dispatch.reader import DispatchFileReader
from schemas.errors import UserError
from schemas.events import MAX_RECORDS_PER_INCIDENT, Event, ProcessingResult, Rejection
from schemas.settings.root import Settings

_MAX_STORED_REJECTIONS = 10


class LoadedFiles:
    """The `dataset` of a set of input files, with their `incidents` and row counts."""

    def __init__(
        self,
        reader: DatasetReader,
        encoder: VisitEncoder,
        settings: Settings,
        origin: int = LIVE_ORIGIN,
    ) -> None:
        self.reader = reader
        self.encoder = encoder
        self.incidents = IncidentStore(encoder)
        self.result_counts: Counter[ProcessingResult] = Counter()
        self.first_rejections: list[Rejection] = []
        self.unidentified_incident_count = 0
        # Row counts by (call type, dispatch reason, disposition).
        self.call_text_counts: Counter[tuple[str | None, ...]] = Counter()
        self.hospital_result_counts: Counter[str] = Counter()
        for feed in reader.feeds:
            self._read_dispatch_feed(feed, origin)
        self._read_hospital_files(origin)
        patients, histories, caller_count = self._build_histories()
        coverage = FeedCoverage.from_timestamps(histories.timestamps)
        phrases = encoder.settings.phrases
        self.dataset = Dataset(
            all_patients=patients,
            all_histories=histories,
            all_censored_at=np.full(len(patients), MAX_TIMESTAMP),
            caller_count=caller_count,
            context=ScoringContext.from_settings(settings, reader.timezone, coverage, phrases),
            as_of=int(histories.timestamps.max(initial=0)),
            record_lookup=self.incidents.load_visit_records,
        )

    def _read_dispatch_feed(self, feed: DispatchFileReader, origin: int) -> None:
        timezone = self.reader.timezone
        identity_rule = self.reader.identity_rule
        has_shared_ids = self.reader.has_shared_ids
        for line_number, event, _ in self.reader.iter_dispatch_rows(feed):
            if type(event) is not Event:
                self.result_counts["rejected"] += 1
                self._store_rejection(cast(Rejection, event))
                continue
            _, record = convert_event(event, timezone, identity_rule, has_shared_ids, origin)
            self.call_text_counts[record.call_type, record.dispatch_reason, record.disposition] += 1
            if self.incidents.append_record(event.incident_id, record) > MAX_RECORDS_PER_INCIDENT:
                raise UserError(
                    f"{feed.path.name}:{line_number}: over {MAX_RECORDS_PER_INCIDENT:,} rows share "
                    "one incident id. Specify the id column with --map incident_id=COLUMN, or "
                    "ignore it with --map incident_id="
                )

    def _read_hospital_files(self, origin: int) -> None:
        reader = self.reader
        for _, _, event in reader.iter_hospital_rows():
            if isinstance(event, Rejection):
                self.hospital_result_counts["rejected"] += 1
                self._store_rejection(event)
            elif event is None:
                self.hospital_result_counts["skipped"] += 1
            else:
                incident_id, record = convert_event(
                    event, reader.timezone, reader.identity_rule, reader.has_shared_ids, origin
                )
                self.incidents.append_record(incident_id, record)

    def _store_rejection(self, rejection: Rejection) -> None:
        if len(self.first_rejections) < _MAX_STORED_REJECTIONS:
            self.first_rejections.append(rejection)

    def _build_histories(self) -> tuple[list[str], Histories, int]:
        """Return all identity keys, their histories, and the number of patients with a call."""
        index_by_patient: dict[str, int] = {}
        visit_buffer = bytearray()
        patient_indexes = array("q")
        results = []

        def add_incident(
            incident_index: int, records: list[Record], merged_records: list[MergedRecord]
        ) -> None:
            records_by_patient = build_visits(
                merged_records, self.incidents.resolve_patient, self.encoder
            )
            results.extend(
                classify_added_records(
                    records, len(records_by_patient), len(records_by_patient), self.encoder
                )
            )
            if (
                not records_by_patient
                and get_unidentified_call_day(merged_records, self.encoder) is not None
            ):
                self.unidentified_incident_count += 1
            for patient, record in records_by_patient.items():
                visit_buffer.extend(self.encoder.encode_visit(incident_index, record))
                patient_indexes.append(index_by_patient.setdefault(patient, len(index_by_patient)))

        # An incident with a name-only identity is deferred until all identity links are collected.
        deferred_incidents, hospital_incidents = [], []
        for incident_index, (incident_id, records) in enumerate(self.incidents.iter_incidents()):
            merged_records = merge_revisions(records)
            has_name_only_identity = False
            for identity, record, _ in merged_records:
                if link := extract_identity_link(identity, record):
                    self.incidents.add_identity_link(*link)
                has_name_only_identity |= bool(identity.name_key and not identity.id_key)
            if records[0].clinical:
                hospital_incidents.append((incident_index, incident_id))
            elif has_name_only_identity:
                deferred_incidents.append((incident_index, incident_id))
            else:
                add_incident(incident_index, records, merged_records)
        for incident_index, incident_id in deferred_incidents:
            records = self.incidents.decode_records(incident_id)
            add_incident(incident_index, records, merge_revisions(records))
        self.result_counts.update(results)
        visits = np.frombuffer(visit_buffer, VISIT_DTYPE)
        caller_count = len(index_by_patient)
        histories = Histories.from_visits(visits, np.array(patient_indexes, np.int64), caller_count)
        charts = self._build_charts(hospital_incidents, index_by_patient)
        return list(index_by_patient), histories.attach_charts(charts), caller_count

    def _build_charts(
        self, incidents: list[tuple[int, str]], index_by_patient: dict[str, int]
    ) -> Charts | None:
        """Build the charts, and append hospital-only patients to `index_by_patient`."""
        builder = ChartBuilder()
        result_counts = self.hospital_result_counts
        for incident_index, incident_id in incidents:
            records = self.incidents.decode_records(incident_id)
            result, entries_by_patient = build_entries_by_patient(
                records, merge_revisions(records), self.incidents.resolve_patient
            )
            for patient, entries in entries_by_patient.items():
                patient_index = index_by_patient.setdefault(patient, len(index_by_patient))
                builder.add_entries(patient_index, incident_index, entries)
            result_counts[result] += 1
            result_counts["further" if entries_by_patient else result] += len(records) - 1
        if not (result_counts["encounter"] or result_counts["member"]):
            return None
        return builder.build_charts(len(index_by_patient))


def require_patients(files: LoadedFiles) -> None:
    """Raise UserError if no patient in `files` has a call."""
    if files.dataset.patients:
        return
    counts_by_result = files.result_counts
    row_count = counts_by_result.total()
    if counts_by_result["unidentified"]:
        raise UserError(
            f"No patient is identified in these {row_count:,} rows. Specify the patient id "
            "column, as in --map patient_id=MRN, or export first name, last name and birth date."
        )
    first_rejection = "".join(
        f" {rejection.position}: {rejection.reason}." for rejection in files.first_rejections[:1]
    )
    raise UserError(
        f"There are no visits in these {row_count:,} rows: {counts_by_result['skipped']:,} are "
        f"not emergency patient contacts and {counts_by_result['rejected']:,} were rejected."
        f"{first_rejection} "
        "Check the export's filters, and specify its columns with --map FIELD=COLUMN."
    )
