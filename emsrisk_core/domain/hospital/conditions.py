"""Chronic conditions and comorbidity scores, using Quan's ICD coding of each index."""

import json
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.resources import files
from typing import Literal, NamedTuple

import numpy as np

from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.chart_entry import ChartEntryKind
from emsrisk_core.domain.records.history import Charts

ComorbidityIndex = Literal["charlson", "elixhauser"]

_ICD_10_START_TIMESTAMP = datetime(2015, 10, 1, tzinfo=UTC).timestamp()
# comorbidity_tables.LICENSE gives the sources and the licence of this file.
_TABLES_FILENAME = "comorbidity_tables.json"


class _ComorbidityDefinition(NamedTuple):
    condition_names: list[str]
    prefixes_by_icd_revision: dict[int, list[tuple[str, ...]]]  # one tuple per condition
    weights: FloatArray
    severity_pairs: list[tuple[int, int]]  # condition indexes: (severe form, mild form)


def get_condition_names(index: ComorbidityIndex) -> list[str]:
    """Return the names in the column order of `detect_conditions`."""
    return _load_definition(index).condition_names


def detect_conditions(
    charts: Charts, patients: IntArray, as_of: IntArray, index: ComorbidityIndex
) -> BoolArray:
    """Return a (query, condition) mask of the conditions diagnosed at or before `as_of`."""
    diagnoses = charts.select_kinds(ChartEntryKind.DIAGNOSIS)
    unique_keys, inverse = np.unique(
        diagnoses.code_indexes * 2 + (diagnoses.timestamps < _ICD_10_START_TIMESTAMP),
        return_inverse=True,
    )
    unique_bitmasks = [
        _compute_condition_bitmask(charts.code_table[key // 2], key % 2 == 1, index)
        for key in unique_keys.tolist()
    ]
    entry_bitmasks = np.array(unique_bitmasks, np.int64)[inverse]
    matching_diagnoses = diagnoses.filter_entries(entry_bitmasks > 0)
    queries, rows = matching_diagnoses.find_entries_in_period(patients, None, as_of)
    query_bitmasks = np.zeros(len(patients), np.int64)
    np.bitwise_or.at(query_bitmasks, queries, entry_bitmasks[entry_bitmasks > 0][rows])
    bits = np.arange(len(get_condition_names(index)))
    has_condition: BoolArray = query_bitmasks[:, None] >> bits & 1 > 0
    return has_condition


def compute_comorbidity_score(conditions: BoolArray, index: ComorbidityIndex) -> FloatArray:
    """Sum Charlson's or van Walraven's weights. A severe form supersedes its mild form."""
    scored_conditions = conditions.copy()
    for severe_index, mild_index in _load_definition(index).severity_pairs:
        scored_conditions[:, mild_index] &= ~conditions[:, severe_index]
    scores: FloatArray = scored_conditions @ _load_definition(index).weights
    return scores


@lru_cache(maxsize=200_000)
def _compute_condition_bitmask(code: str, predates_icd_10: bool, index: ComorbidityIndex) -> int:
    """Return a bitmask with one bit for each condition that `code` indicates.

    E and V codes exist in both ICD revisions, so `predates_icd_10` disambiguates them. Numeric
    codes longer than five digits are SNOMED, not ICD-9.
    """
    is_icd_9 = len(code) <= 5 and (code[:1].isdigit() or (predates_icd_10 and code[:1] in "EV"))
    prefixes = _load_definition(index).prefixes_by_icd_revision[9 if is_icd_9 else 10]
    return sum(
        code.startswith(condition_prefixes) << bit
        for bit, condition_prefixes in enumerate(prefixes)
    )


@cache
def _load_definition(index: ComorbidityIndex) -> _ComorbidityDefinition:
    conditions = json.loads(files(__package__).joinpath(_TABLES_FILENAME).read_bytes())[index]
    names = [condition["name"] for condition in conditions]
    prefixes_by_icd_revision = {
        revision: [tuple(condition[f"icd{revision}"].split("|")) for condition in conditions]
        for revision in (9, 10)
    }
    weights = np.array([condition["weight"] for condition in conditions], np.float64)
    severity_pairs = [
        (severe_index, names.index(mild_name))
        for severe_index, condition in enumerate(conditions)
        for mild_name in condition["supersedes"]
    ]
    return _ComorbidityDefinition(names, prefixes_by_icd_revision, weights, severity_pairs)
