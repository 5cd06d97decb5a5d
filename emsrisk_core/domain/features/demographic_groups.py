"""Each patient's latest race, gender, age band and area poverty band, for the equity audit."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from emsrisk_core.domain.features.definitions import AreaStatistics
from emsrisk_core.domain.primitives import FloatArray, IntArray
from emsrisk_core.domain.records.history import Histories
from emsrisk_core.domain.records.record import Record
from emsrisk_core.domain.records.visit import MISSING_CODE, UNKNOWN_AGE

GroupLabels = NDArray[np.object_]  # one label per patient
# Returns the merged record of each visit, given the visits' row indexes in the histories.
VisitRecordLoader = Callable[[IntArray], Sequence[Record]]

UNKNOWN_GROUP = ""
POOLED_GROUP = "Smaller groups together"
MAX_GROUP_COUNT = 7
MIN_PATIENTS_PER_GROUP = 100  # a smaller group could identify a patient
MIN_AGE_BY_BAND = {"Under 50": 0, "50 to 64": 50, "65 to 79": 65, "80 and over": 80}
MIN_POVERTY_PERCENT_BY_BAND = {"Under 10%": 0, "10% to 20%": 10, "20% and over": 20}


def assign_demographic_groups(
    histories: Histories, as_of: int, load_records: VisitRecordLoader, areas: AreaStatistics
) -> dict[str, GroupLabels]:
    """Return group labels by attribute, omitting attributes with fewer than two groups."""

    def get_latest_values(
        field: str, missing_value: int = MISSING_CODE
    ) -> tuple[IntArray, IntArray]:
        """Return each patient's latest value of `field`, and the row of its visit."""
        rows = np.full(len(histories), -1)
        is_set = histories.visits[field] != missing_value
        candidate_rows = np.flatnonzero(is_set & (histories.timestamps <= as_of))
        np.maximum.at(rows, histories.patient_indexes[candidate_rows], candidate_rows)
        return np.append(histories.visits[field].astype(np.int64), missing_value)[rows], rows

    age, _ = get_latest_values("age", UNKNOWN_AGE)
    poverty_by_zip = areas.get("poverty", {})
    poverty_rates = [
        poverty_by_zip.get(code, np.nan) for code in get_latest_values("zip_code")[0].tolist()
    ]
    labels_by_attribute = {
        "race": label_category_codes(*get_latest_values("race"), "race", load_records),
        "gender": label_category_codes(*get_latest_values("gender"), "gender", load_records),
        "age": _assign_bands(np.where(age == UNKNOWN_AGE, np.nan, age), MIN_AGE_BY_BAND),
        "poverty": _assign_bands(np.array(poverty_rates), MIN_POVERTY_PERCENT_BY_BAND),
    }
    return {
        name: labels
        for name, labels in labels_by_attribute.items()
        if len(set(labels) - {UNKNOWN_GROUP}) > 1
    }


def label_category_codes(
    codes: IntArray, rows: IntArray, field: str, load_records: VisitRecordLoader
) -> GroupLabels:
    labels = np.where(codes == MISSING_CODE, UNKNOWN_GROUP, POOLED_GROUP).astype(object)
    unique_codes, patient_counts = np.unique(codes[codes != MISSING_CODE], return_counts=True)
    top_indexes = np.argsort(-patient_counts, kind="stable")[:MAX_GROUP_COUNT]
    for code in unique_codes[top_indexes[patient_counts[top_indexes] >= MIN_PATIENTS_PER_GROUP]]:
        is_member = codes == code
        for record in load_records(rows[is_member][:1]):
            labels[is_member] = getattr(record, field) or POOLED_GROUP
    return labels


def _assign_bands(values: FloatArray, lower_bounds_by_band: dict[str, int]) -> GroupLabels:
    labels = np.full(len(values), UNKNOWN_GROUP, object)
    for name, lower_bound in lower_bounds_by_band.items():
        labels[values >= lower_bound] = name
    return labels
