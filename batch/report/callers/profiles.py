"""Compares super users with other patients by traits and by phrases in their records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from batch.evaluation.suppression import suppress_partition
from batch.report.inputs import ReportInput
from batch.training.phrase_search import MIN_PATIENTS_PER_PHRASE, extract_bigrams
from emsrisk_core.domain.features.definitions import AGE_BAND_LOWER_BOUNDS
from emsrisk_core.domain.primitives import BoolArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.visit import (
    MISSING_CODE,
    NO_CODE,
    UNKNOWN_AGE,
    YES_CODE,
    VisitFlag,
)
from emsrisk_core.domain.referrals.funnel import is_small_count

TRAIT_NAMES = ("Age", "Gender", "Race", "Housing", "Insurance", "Lift assist", "Sickle cell")
CALL_SAMPLE_SIZE = 15_000
MAX_PHRASE_COUNT = 8
_MAX_LABEL_COUNT = 7
_MAX_LABEL_LENGTH = 50


class TraitComparison(NamedTuple):
    trait: str
    group: str
    super_users: float | None
    others: float | None


class PhraseComparison(NamedTuple):
    text: str
    super_users: float
    others: float | None


def get_latest_values(
    histories: Histories, field: str, missing_value: int = MISSING_CODE
) -> IntArray:
    """Return each patient's last recorded value of `field`, or `missing_value` if none exists."""
    recorded_rows = np.flatnonzero(histories.visits[field] != missing_value)
    last_rows = np.full(len(histories), -1)
    np.maximum.at(last_rows, histories.patient_indexes[recorded_rows], recorded_rows)
    return np.where(
        last_rows >= 0, histories.visits[field][last_rows].astype(np.int64), missing_value
    )


def compare_traits(report_input: ReportInput, is_super_user: BoolArray) -> list[TraitComparison]:
    """Return suppressed shares by trait value, omitting traits that no patient has recorded."""
    histories = report_input.dataset.histories
    group_masks = is_super_user, ~is_super_user & (np.diff(histories.row_offsets) > 0)
    has_calls = group_masks[0] | group_masks[1]
    comparisons = []
    for trait, (codes, labels) in zip(TRAIT_NAMES, _encode_traits(report_input), strict=True):
        if not codes.any():
            continue
        mask_by_label = {label: codes == code for code, label in labels.items()}
        mask_by_label |= {
            "all others": ~np.isin(codes, [*labels, MISSING_CODE]),
            "not recorded": codes == 0,
        }
        mask_by_label = {
            label: mask for label, mask in mask_by_label.items() if mask[has_calls].any()
        }
        share_columns = [
            _compute_suppressed_shares(
                [int(mask[group_mask].sum()) for mask in mask_by_label.values()]
            )
            for group_mask in group_masks
        ]
        rows = zip(mask_by_label, *share_columns, strict=True)
        comparisons += [TraitComparison(trait, *row) for row in rows if row[0] != "never"]
    return comparisons


def compare_phrases(report_input: ReportInput, is_super_user: BoolArray) -> list[PhraseComparison]:
    """Return up to MAX_PHRASE_COUNT phrases, by descending association with `is_super_user`.

    A phrase is omitted if at least half of its calls also contain one higher-ranked phrase.
    """
    patient_indexes = report_input.dataset.histories.patient_indexes
    rows_by_phrase, sample_size = _index_calls_by_phrase(report_input, is_super_user)
    other_rows_by_phrase, other_sample_size = _index_calls_by_phrase(report_input, ~is_super_user)
    lower_bound_by_phrase, comparison_by_phrase = {}, {}
    for text, rows in rows_by_phrase.items():
        other_rows = other_rows_by_phrase.get(text, set())
        patient_count = len(np.unique(patient_indexes[list(rows)]))
        other_patient_count = len(np.unique(patient_indexes[list(other_rows)]))
        if patient_count >= MIN_PATIENTS_PER_PHRASE:
            # Lower bound of the log ratio. The standard error uses patient counts, because
            # one patient's calls are correlated.
            ratio = len(rows) / sample_size / ((len(other_rows) + 1) / other_sample_size)
            standard_error = np.sqrt(1 / patient_count + 1 / (other_patient_count + 1))
            lower_bound_by_phrase[text] = np.log(ratio) - 3 * standard_error
            share = (
                None if is_small_count(other_patient_count) else len(other_rows) / other_sample_size
            )
            comparison_by_phrase[text] = PhraseComparison(text, len(rows) / sample_size, share)
    selected_phrases: list[str] = []
    for text in sorted(
        lower_bound_by_phrase, key=lambda text: (-lower_bound_by_phrase[text], text)
    ):
        rows = rows_by_phrase[text]
        is_distinct = all(
            len(rows & rows_by_phrase[selected_phrase]) < len(rows) / 2
            for selected_phrase in selected_phrases
        )
        if lower_bound_by_phrase[text] > 0 and is_distinct:
            selected_phrases.append(text)
    return [comparison_by_phrase[text] for text in selected_phrases[:MAX_PHRASE_COUNT]]


def _compute_suppressed_shares(counts: list[int]) -> list[float | None]:
    return [None if count is None else count / sum(counts) for count in suppress_partition(counts)]


def _encode_traits(report_input: ReportInput) -> Iterator[tuple[IntArray, Mapping[int, str]]]:
    """Yield (code per patient, label by code) for each of TRAIT_NAMES."""
    histories = report_input.dataset.histories
    ages = get_latest_values(histories, "age", UNKNOWN_AGE)
    label_suffixes = [*(f"to {start - 1}" for start in AGE_BAND_LOWER_BOUNDS[1:]), "and over"]
    label_by_band_code = {
        band_index + 1: f"{start} {label_suffixes[band_index]}"
        for band_index, start in enumerate(AGE_BAND_LOWER_BOUNDS)
    }
    band_codes = np.searchsorted(AGE_BAND_LOWER_BOUNDS, ages, "right")
    yield np.where(ages == UNKNOWN_AGE, MISSING_CODE, band_codes), label_by_band_code
    yield _encode_text_field(report_input, "gender")
    yield _encode_text_field(report_input, "race")
    yield get_latest_values(histories, "homeless"), {YES_CODE: "homeless", NO_CODE: "housed"}
    insurance_codes = get_latest_values(histories, "public_insurance")
    yield insurance_codes, {YES_CODE: "public", NO_CODE: "other or none"}
    for flag in (VisitFlag.LIFT_ASSIST, VisitFlag.SICKLE_CELL):
        flagged_patients = histories.patient_indexes[histories.visits["flags"] & flag.value > 0]
        has_flag = np.isin(np.arange(len(histories)), flagged_patients)
        flag_codes = np.where(has_flag, YES_CODE, NO_CODE) * has_flag.any()
        yield flag_codes, {YES_CODE: "at any call", NO_CODE: "never"}


def _encode_text_field(report_input: ReportInput, field: str) -> tuple[IntArray, dict[int, str]]:
    """Return each patient's code for `field`, and the label by code.

    Values of fewer than MIN_PATIENTS_PER_PHRASE patients are unlabeled, as they may be identifying.
    """
    codes = get_latest_values(report_input.dataset.histories, field)
    unique_codes, patient_counts = np.unique(codes[codes != MISSING_CODE], return_counts=True)
    order = np.argsort(-patient_counts)[:_MAX_LABEL_COUNT]
    common_codes = unique_codes[order][patient_counts[order] >= MIN_PATIENTS_PER_PHRASE].tolist()
    visit_codes = report_input.dataset.histories.visits[field]
    rows = np.array([(visit_codes == code).argmax() for code in common_codes], np.int64)
    records = report_input.dataset.load_records(rows)
    texts = (str(getattr(record, field))[:_MAX_LABEL_LENGTH] for record in records)
    return codes, dict(zip(common_codes, texts, strict=True))


def _index_calls_by_phrase(
    report_input: ReportInput, patient_mask: BoolArray
) -> tuple[dict[str, set[int]], int]:
    """Return the rows by phrase in a sample of `patient_mask`'s calls, and the sample size."""
    group_rows = np.flatnonzero(patient_mask[report_input.dataset.histories.patient_indexes])
    rng = np.random.default_rng(report_input.training_config.seed)
    rows = rng.permutation(group_rows)[:CALL_SAMPLE_SIZE]
    rows_by_phrase = defaultdict(set)
    for row, record in zip(rows.tolist(), report_input.dataset.load_records(rows), strict=True):
        for text in extract_bigrams(record):
            rows_by_phrase[text].add(row)
    return rows_by_phrase, len(rows)
