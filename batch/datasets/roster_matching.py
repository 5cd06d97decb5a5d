"""Matching of roster rows to the patients of a dataset."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from batch.datasets.dataset import Dataset
from batch.datasets.loaded_files import LoadedFiles
from emsrisk_core.domain.records.identity import build_row_identity_keys
from emsrisk_core.domain.referrals.roster import apply_enrolment_summary, summarize_enrolments
from schemas.cases import Case
from schemas.patients import PatientListRow


@dataclass(frozen=True)
class MatchedRoster:
    row_count: int
    cases_by_patient: dict[int, Case]  # by index in `Dataset.patients`
    unmatched_locations: list[str]
    validation_errors: list[str]


def match_roster(
    dataset: Dataset, roster: Sequence[PatientListRow], files: LoadedFiles
) -> MatchedRoster:
    """Match `roster` to `dataset`, using the identity rule and aliases of its source `files`."""
    timezone, as_of = dataset.context.timezone, dataset.as_of
    index_by_key = {key: index for index, key in enumerate(dataset.patients)}
    rows_by_patient: defaultdict[int, list[PatientListRow]] = defaultdict(list)
    unmatched_locations = []
    for row in roster:
        if row.is_excluded:
            continue
        row_keys = build_row_identity_keys(row, files.reader.identity_rule)
        keys = map(files.incidents.resolve_alias, row_keys)
        if matching_indexes := [index_by_key[key] for key in keys if key in index_by_key]:
            rows_by_patient[matching_indexes[0]].append(row)
        else:
            unmatched_locations.append(row.position)
    # The roster may be newer than the dataset, so its dates are compared with the current time.
    now = int(time.time())
    cases_by_patient = {
        patient: apply_enrolment_summary(summarize_enrolments(rows, timezone, now), Case(), as_of)
        for patient, rows in rows_by_patient.items()
    }
    errors = [f"{row.position}: {message}" for row in roster for message in row.problems]
    return MatchedRoster(len(roster), cases_by_patient, unmatched_locations, errors)
