"""Export of the highest- and lowest-scored returns for chart review by clinicians."""

from datetime import datetime
from pathlib import Path

import numpy as np

from batch.studies.return72.cohort import Return72Cohort
from emsrisk_core.domain.primitives import BoolArray, FloatArray
from emsrisk_core.formats.tables.writer import write_table

MAX_VISITS_PER_TAIL = 80
_REVIEW_FILE_NOTES = (
    "Visits that were followed by a return within 72 hours. The ids identify patients: keep this "
    "file as you would their records.",
    "A score ranks visits. It is not a chance, since training saw a sample of the other visits.",
    "The model learned from the training set, so its scores there flatter it.",
    "The last two columns are for the reviewers.",
)


def write_chart_review(
    path: Path,
    cohort: Return72Cohort,
    mask_by_split: dict[str, BoolArray],
    scores: FloatArray,
    threshold: float,
) -> None:
    """Write the review table to `path`. `scores` has one entry per visit with a return."""
    positive_rows = np.flatnonzero(cohort.has_return)
    order = np.argsort(-scores, kind="stable")
    tail_size = min(MAX_VISITS_PER_TAIL, len(positive_rows) // 2)
    indexes_by_tail = {"highest": order[:tail_size], "lowest": order[::-1][:tail_size]}
    timezone = cohort.population.context.timezone
    review_rows = [
        {
            "scored": tail,
            **_get_source_ids(cohort, cohort.source_indexes[row].item()),
            "index_time": datetime.fromtimestamp(cohort.timestamps[row], timezone),
            "hours_to_return": round(cohort.days_to_return[row].item() * 24, 1),
            "score": round(score, 4),
            "flagged": "yes" if score >= threshold else "no",
            "set": next(split for split, mask in mask_by_split.items() if mask[row]),
            "diagnosis_category": None,
            "root_cause": None,
        }
        for tail, indexes in indexes_by_tail.items()
        for row, score in zip(positive_rows[indexes], scores[indexes].tolist(), strict=True)
    ]
    write_table(path, {"Chart review": review_rows}, notes=_REVIEW_FILE_NOTES)


def _get_source_ids(cohort: Return72Cohort, source_index: int) -> dict[str, object]:
    incidents = cohort.population.files.incidents
    if not cohort.population.has_hospital_data:
        return {"incident_id": incidents.get_incident_id(source_index)}
    encounter_id, record = incidents.get_encounter(source_index)
    return {"facility": record.clinical and record.clinical.facility, "encounter_id": encounter_id}
