"""The nightly search for duplicate patient identities."""

from batch.datasets.dataset import Dataset
from emsrisk_core.domain.records.duplicates import extract_match_attributes, find_duplicate_pairs
from emsrisk_core.services.duplicates import load_identities, replace_proposals
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.merge_proposals import DuplicateMatch

# Patients are sorted by pseudonym, so a prefix of the list is a random sample.
_SAMPLE_SIZE = 2_000


def propose_duplicates(db: Database, snapshot: Dataset) -> int:
    """Replace the merge proposals and return their count."""
    patients = snapshot.patients
    sample, remainder = patients[:_SAMPLE_SIZE], patients[_SAMPLE_SIZE:]
    attributes = [extract_match_attributes(record) for record, _ in load_identities(db, sample)]
    if any(attributes):  # skip the remainder if the sample has no names
        identities = load_identities(db, remainder)
        attributes += (extract_match_attributes(record) for record, _ in identities)
    call_counts = snapshot.histories.row_offsets[1:] - snapshot.histories.row_offsets[:-1]
    matches = [
        DuplicateMatch(patients[i], patients[j], reason, int(call_counts[i] + call_counts[j]))
        for i, j, reason in find_duplicate_pairs(attributes)
    ]
    return replace_proposals(db, matches)
