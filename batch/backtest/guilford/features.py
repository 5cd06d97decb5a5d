"""The predictors of the Guilford County report, and their encoding as a matrix."""

from itertools import product

import numpy as np

from emsrisk_core.domain.features.definitions import AreaStatistics
from emsrisk_core.domain.features.extraction import PatientAggregates
from emsrisk_core.domain.primitives import BoolArray, FloatArray, IntArray
from emsrisk_core.domain.records.visit import MISSING_CODE, UNKNOWN_AGE

PredictorTable = dict[str, FloatArray]

AGE_BIN_EDGES = (0, 18, 35, 50, 65, 80)
MIN_LEVEL_FRACTION = 0.02
_POOLED_PREDICTORS = ("dispatch_reason", "disposition", "destination", "zip_code")
_CATEGORICAL_PREDICTORS = (
    "age_group",
    "gender",
    "homeless",
    "public_insurance",
    *_POOLED_PREDICTORS,
)
_COMPLAINT_PREDICTORS = ("lift_assists", "any_lift_assist", "sickle_cell_calls", "any_sickle_cell")
_INTERACTION_PAIRS = (
    ("age_group", "public_insurance"),
    *product(("age_group", "public_insurance"), _COMPLAINT_PREDICTORS),
)


def build_predictors(aggregates: PatientAggregates, areas: AreaStatistics) -> PredictorTable:
    """Return one column per predictor. Categories are codes; missing numeric values are NaN."""
    has_age = aggregates.age != UNKNOWN_AGE
    columns_by_predictor = {
        "calls": aggregates.calls_total,
        "days_between_last_two": aggregates.days_between_last_two,
        "repeats_7d": aggregates.repeats_7d,
        "any_repeat_7d": aggregates.repeats_7d > 0,
        "repeats_30d": aggregates.repeats_30d,
        "any_repeat_30d": aggregates.repeats_30d > 0,
        "lift_assists": aggregates.lift_assist_count,
        "any_lift_assist": aggregates.lift_assist_count > 0,
        "sickle_cell_calls": aggregates.sickle_cell_call_count,
        "any_sickle_cell": aggregates.sickle_cell_call_count > 0,
        "age": np.where(has_age, aggregates.age, np.nan),
        "age_group": np.where(has_age, np.digitize(aggregates.age, AGE_BIN_EDGES), MISSING_CODE),
        **{name: getattr(aggregates, name) for name in _CATEGORICAL_PREDICTORS[1:]},
    }
    for name, values_by_zip in areas.items():
        columns_by_predictor[name] = np.array(
            [values_by_zip.get(code, np.nan) for code in aggregates.zip_code.tolist()]
        )
    return {name: column.astype(np.float64) for name, column in columns_by_predictor.items()}


def select_rows(predictor_table: PredictorTable, rows: IntArray | BoolArray) -> PredictorTable:
    return {name: column[rows] for name, column in predictor_table.items()}


def sort_rows_by_value(
    predictor_table: PredictorTable, labels: BoolArray
) -> tuple[PredictorTable, BoolArray]:
    """Sort the rows by value, so that seeded sampling does not depend on the file order."""
    rows = np.lexsort((labels, *predictor_table.values()))
    return select_rows(predictor_table, rows), labels[rows]


class PredictorEncoder:
    """One-hot encoding and median imputation, fitted to the training rows only.

    A rare or unseen level is encoded as all zeros.
    """

    def __init__(self, training_table: PredictorTable, uses_interactions: bool) -> None:
        self._interaction_pairs = _INTERACTION_PAIRS if uses_interactions else ()
        self._levels_by_predictor: dict[str, FloatArray] = {}
        self._median_by_predictor: dict[str, float] = {}
        for name, column in training_table.items():
            if name in _CATEGORICAL_PREDICTORS:
                levels, counts = np.unique(column, return_counts=True)
                min_count = MIN_LEVEL_FRACTION * len(column) if name in _POOLED_PREDICTORS else 0
                self._levels_by_predictor[name] = levels[counts >= min_count]
            else:
                values = column[~np.isnan(column)]
                self._median_by_predictor[name] = float(np.median(values)) if len(values) else 0

    def build_matrix(self, predictor_table: PredictorTable) -> FloatArray:
        blocks_by_predictor: dict[str, FloatArray | BoolArray] = {
            name: predictor_table[name][:, None] == levels
            for name, levels in self._levels_by_predictor.items()
        }
        for name, median in self._median_by_predictor.items():
            blocks_by_predictor[name] = np.nan_to_num(predictor_table[name], nan=median)[:, None]
        interaction_blocks = [
            blocks_by_predictor[left_name] * column[:, None]
            for left_name, right_name in self._interaction_pairs
            for column in blocks_by_predictor[right_name].T
        ]
        return np.hstack([*blocks_by_predictor.values(), *interaction_blocks], dtype=np.float64)
