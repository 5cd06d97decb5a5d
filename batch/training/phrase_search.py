"""Search for bigrams that predict calls beyond the call count and the coded fields."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from emsrisk_core.domain.features.definitions import ScoringContext
from emsrisk_core.domain.features.demographic_groups import VisitRecordLoader
from emsrisk_core.domain.features.labels import count_follow_up_calls
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, FloatArray, IntArray
from emsrisk_core.domain.records.coding import match_complaint_flags, strip_punctuation
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.record import Record

FOLLOW_UP_DAYS = 90
MAX_CALLS = 20_000
# A rarer phrase could be a patient's name or street.
MIN_PATIENTS_PER_PHRASE = 30
# Thousands of phrases are tested, so a threshold of 2 would give dozens of false positives.
MIN_Z_SCORE = 4.0
MAX_PROPOSALS = 5
_CALL_COUNT_BIN_EDGES = (2, 3, 5, 8, 13, 25)


def propose_phrases(
    histories: Histories, as_of: int, context: ScoringContext, load_records: VisitRecordLoader
) -> list[str]:
    cutoff = as_of - FOLLOW_UP_DAYS * SECONDS_PER_DAY
    labeled_rows = np.flatnonzero(histories.timestamps <= cutoff)
    rows = labeled_rows[np.argsort(histories.timestamps[labeled_rows], kind="stable")[-MAX_CALLS:]]
    # Residuals are summed by patient, because one patient's calls are not independent.
    residual_sums_by_phrase: defaultdict[str, defaultdict[int, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    residuals = _compute_residuals(histories, rows, context).tolist()
    patients = histories.patient_indexes[rows].tolist()
    for patient, residual, record in zip(patients, residuals, load_records(rows), strict=True):
        for phrase in extract_bigrams(record):
            residual_sums_by_phrase[phrase][patient] += residual
    z_scores_by_phrase = {
        phrase: _compute_z_score(np.array(list(sums_by_patient.values())))
        for phrase, sums_by_patient in sorted(residual_sums_by_phrase.items())
        if len(sums_by_patient) >= MIN_PATIENTS_PER_PHRASE and not match_complaint_flags(phrase)
    }
    ranked_phrases = sorted(z_scores_by_phrase, key=z_scores_by_phrase.__getitem__, reverse=True)
    return [phrase for phrase in ranked_phrases if z_scores_by_phrase[phrase] >= MIN_Z_SCORE][
        :MAX_PROPOSALS
    ]


def _compute_residuals(histories: Histories, rows: IntArray, context: ScoringContext) -> FloatArray:
    """Return each visit's log follow-up call count minus the mean of its stratum."""
    patients = histories.patient_indexes[rows]
    timestamps = histories.timestamps[rows]
    visits = histories.visits[rows]
    ends = timestamps + FOLLOW_UP_DAYS * SECONDS_PER_DAY
    log_counts = np.log1p(count_follow_up_calls(histories, patients, timestamps, ends, context)[0])
    window_starts = histories.find_end_indexes(patients, timestamps - 365 * SECONDS_PER_DAY)
    call_counts = histories.find_end_indexes(patients, timestamps) - window_starts
    call_count_bins = np.searchsorted(_CALL_COUNT_BIN_EDGES, call_counts, "right")
    coded_fields = [visits[name] for name in ("dispatch_reason", "flags", "phrases")]
    stratum_keys = np.column_stack((call_count_bins, *coded_fields))
    _, strata, sizes = np.unique(stratum_keys, axis=0, return_inverse=True, return_counts=True)
    residuals: FloatArray = log_counts - (np.bincount(strata, log_counts) / sizes)[strata]
    return residuals


def extract_bigrams(record: Record) -> set[str]:
    texts = (record.dispatch_reason, record.chief_complaint, record.impression)
    return {" ".join(pair) for text in texts for pair in pairwise(strip_punctuation(text).split())}


def _compute_z_score(sums: FloatArray) -> float:
    return float(sums.sum() / np.sqrt(sums @ sums + 1))
