"""Looks up patients, and loads the merged records that their visits and encounters refer to."""

from collections.abc import Mapping, Sequence
from datetime import date
from itertools import batched

from msgspec.structs import replace

from emsrisk_core.domain.hospital.charts import merge_clinical_data
from emsrisk_core.domain.records.coding import VisitEncoder
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.identity import (
    build_id_key,
    extract_identity,
    normalize_name,
    split_full_name,
)
from emsrisk_core.domain.records.incidents import build_visits, merge_latest_values, merge_revisions
from emsrisk_core.domain.records.record import EMPTY_RECORD, MergedRecord, Record
from emsrisk_core.storage.database import Database, Repositories
from emsrisk_core.storage.redis.incidents import encode_incident_key, unpack_incident
from schemas.errors import UserError

type RecordReference = tuple[str, int]  # pseudonym, incident number

# Maximum number of a patient's latest records that are read to fill null fields.
MAX_DETAIL_RECORDS = 50
_RECORD_BATCH_SIZE = 2_000


def find_patient(db: Database, identifier: str, birth_date: date | None = None) -> str:
    """Return the patient for a source id, a pseudonym, or a name with `birth_date`.

    Raise UserError if no such patient has records.
    """
    first_name, last_name = split_full_name(identifier)
    if birth_date:
        record = replace(
            EMPTY_RECORD, first_name=first_name, last_name=last_name, birth_date=str(birth_date)
        )
        keys = [extract_identity(record).name_key]
    else:
        keys = [build_id_key(identifier), build_id_key(normalize_name(first_name, last_name) or "")]
    pseudonyms = [*(db.keyring.derive_pseudonym(key) for key in keys if key), identifier]
    if patients := resolve_known_patients(db, pseudonyms):
        return patients[0]
    raise UserError(
        "No patient with that identifier has records. Specify a source id, a pseudonym, "
        'or "FIRST LAST" with --born YYYY-MM-DD.'
    )


def resolve_known_patients(db: Database, pseudonyms: Sequence[str]) -> list[str]:
    """Return the distinct patients with records that `pseudonyms` resolve to, in order."""
    patients = dict.fromkeys(db.aliases.resolve_pseudonyms(pseudonyms))
    return db.histories.filter_with_records(list(patients))


def find_dead_letter_patients(db: Database) -> set[str]:
    """Return the patients with records whose identity keys occur in any dead letter."""
    dead_letters = db.dead_letters.load_all().values()
    pseudonyms = {*db.dead_letters.extract_pseudonyms(dead_letter) for dead_letter in dead_letters}
    return set(resolve_known_patients(db, list(pseudonyms)))


def load_records(
    repositories: Repositories, encoder: VisitEncoder, references: Sequence[RecordReference]
) -> list[Record]:
    """Return one merged record per reference."""
    batches = batched(references, _RECORD_BATCH_SIZE, strict=False)
    return [*_load_record_batch(repositories, encoder, batch) for batch in batches]


def load_latest_details(
    repositories: Repositories, encoder: VisitEncoder, patient: str, history: Histories
) -> Record:
    """Return the latest non-null value of each field in the single-patient `history`."""
    incidents = history.get_latest_incident_keys(0, MAX_DETAIL_RECORDS)
    references = [(patient, incident) for incident in incidents]
    return merge_latest_values(load_records(repositories, encoder, references))


def _load_record_batch(
    repositories: Repositories, encoder: VisitEncoder, references: Sequence[RecordReference]
) -> list[Record]:
    keys = [encode_incident_key(incident_number) for _, incident_number in references]
    packed_incidents = repositories.incidents.read_packed(keys)
    incidents = [merge_revisions(unpack_incident(packed).records) for packed in packed_incidents]
    resolver = repositories.aliases.create_resolver()
    resolver.prefetch_identities(incidents)

    def build_records_by_patient(merged_records: Sequence[MergedRecord]) -> Mapping[str, Record]:
        if merged_records and (encounter := merged_records[0]).revisions[0].clinical:
            record = replace(encounter.record, clinical=merge_clinical_data(encounter))
            return {resolver.resolve_identity(encounter.identity): record}
        return build_visits(merged_records, resolver.resolve_identity, encoder)

    # A correction may have removed a visit since the history was read.
    return [
        build_records_by_patient(merged_records).get(patient, EMPTY_RECORD)
        for (patient, _), merged_records in zip(references, incidents, strict=True)
    ]
