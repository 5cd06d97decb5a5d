"""Visit reasons, chronic conditions, and synthetic versions of the user's reference tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from batch.simulator.identities import ZIP_CODE_WEIGHTS_BY_RACE


@dataclass(frozen=True)
class VisitReasonProfile:
    """A visit reason's weighted ICD-10 codes, admission probability and default treatments."""

    diagnosis_weights: dict[str, float]
    admission_probability: float
    acuity: int
    medication: str | None = None
    order: str | None = None
    procedure: str | None = None


PROFILE_BY_VISIT_REASON = {
    "breathing": VisitReasonProfile(
        {"R06.02": 3, "J18.9": 2, "J20.9": 2}, 0.2, 2, "albuterol", "XR chest"
    ),
    "wheezing": VisitReasonProfile(
        {"J45.901": 3, "J44.1": 2}, 0.08, 3, "prednisone", "XR chest", "94640"
    ),
    "heart": VisitReasonProfile(
        {"R07.9": 6, "R00.2": 2, "R60.0": 1}, 0.2, 2, "aspirin", "ECG", "93005"
    ),
    "unwell": VisitReasonProfile(
        {"R10.9": 4, "R53.1": 3, "N39.0": 2}, 0.12, 3, "ondansetron", "CT abdomen"
    ),
    "neurological": VisitReasonProfile(
        {"R55": 4, "R42": 2, "R41.82": 2}, 0.18, 2, "saline", "CT head"
    ),
    "fall": VisitReasonProfile({"S70.00XA": 3, "S09.90XA": 2}, 0.12, 3, "acetaminophen", "XR hip"),
    "injury": VisitReasonProfile({"S93.409A": 3, "S16.1XXA": 2}, 0.04, 4, "ibuprofen", "XR limb"),
    "sickle": VisitReasonProfile({"D57.00": 1}, 0.3, 2, "morphine", "reticulocyte count", "96374"),
    "psychiatric": VisitReasonProfile(
        {"F41.9": 4, "F10.129": 3, "R45.851": 2}, 0.08, 3, "lorazepam", "psychiatry consult"
    ),
    "minor": VisitReasonProfile(
        {"J06.9": 4, "M54.50": 3, "K08.89": 2, "R21": 1}, 0, 5, "ibuprofen"
    ),
    "cut": VisitReasonProfile({"S61.419A": 3, "S01.81XA": 2}, 0, 4, "lidocaine", procedure="12001"),
    "planned": VisitReasonProfile({"Z48.02": 3, "Z48.00": 2}, 0, 5),
    "sepsis": VisitReasonProfile({"A41.9": 1}, 1, 2, "ceftriaxone", "XR chest", "96365"),
    "deterioration": VisitReasonProfile(
        {"R53.1": 2, "J18.9": 1, "N17.9": 1}, 1, 2, "saline", "CT abdomen"
    ),
}
# The first pattern that matches the impression selects the reason. The default is "unwell".
IMPRESSION_PATTERN_BY_VISIT_REASON = {
    "sickle": "Sickle",
    "breathing": "Respiratory|COPD|Asthma|Pneumonia",
    "heart": "Chest|Cardiac|Heart",
    "neurological": "Syncope|Seizure|Mental|Stroke",
    "psychiatric": "Behavioral|Alcohol|Overdose",
    "fall": "Injury of",
    "injury": "^Injury",
}
WALK_IN_REASON_WEIGHTS = {
    "minor": 36, "unwell": 22, "injury": 14, "cut": 8, "breathing": 7, "heart": 7, "psychiatric": 3,
    "neurological": 3,
}  # fmt: skip

CODE_AND_MEDICATION_BY_CONDITION = {
    "hypertension": ("I10", "lisinopril"),
    "diabetes": ("E11.9", "metformin"),
    "heart_failure": ("I50.9", "furosemide"),
    "kidney_disease": ("N18.4", None),
    "airway_disease": ("J44.9", "tiotropium"),
    "obesity": ("E66.9", None),
    "alcohol": ("F10.20", "thiamine"),
    "psychosis": ("F20.9", "olanzapine"),
    "depression": ("F32.9", "sertraline"),
    "dementia": ("F03.90", "donepezil"),
    "stroke": ("I69.30", None),
}

POLLUTED_ZIP_CODES = ("27401", "27260", "27407", "27262")
_CODES_BY_GROUP = {
    "infection": "A41,J06,J18,J20,N39",
    "asthma or COPD": "J44,J45",
    "circulatory": "I,R00,R07,R60",
    "metabolic": "E",
    "kidney": "N17,N18",
    "mental health": "F2,F3,F4,R45",
    "substance use": "F1",
    "dementia": "F0",
    "injury": "S",
    "sickle cell": "D57",
    "aftercare": "Z48",
    "aches and rashes": "K08,M54,R21",
    "other symptoms": "R06,R10,R41,R42,R53,R55",
    "pain relief": "acetaminophen,ibuprofen,morphine,lidocaine",
    "airway drugs": "albuterol,prednisone,tiotropium",
    "heart drugs": "aspirin,lisinopril,furosemide",
    "psychiatric drugs": "lorazepam,olanzapine,sertraline",
}


def build_grouper_table() -> pl.DataFrame:
    rows = [(code, group) for group, codes in _CODES_BY_GROUP.items() for code in codes.split(",")]
    return pl.DataFrame(rows, ["code", "group"], orient="row")


def build_non_emergent_table() -> pl.DataFrame:
    non_emergent_codes = [
        code
        for name in ("minor", "planned")
        for code in PROFILE_BY_VISIT_REASON[name].diagnosis_weights
    ]
    return pl.DataFrame({"code": non_emergent_codes}).with_columns(non_emergent=True)


def build_area_table() -> pl.DataFrame:
    """Return area statistics, which are independent of the seed. Only `pm25` affects visits."""
    zip_codes = sorted({code for weights in ZIP_CODE_WEIGHTS_BY_RACE.values() for code in weights})
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "zip": zip_codes,
            "median_income": rng.integers(32, 110, len(zip_codes)) * 1_000,
            "pct_no_diploma": rng.uniform(3, 22, len(zip_codes)).round(1),
            "pm25": (
                rng.uniform(6, 9, len(zip_codes)) + 6 * np.isin(zip_codes, POLLUTED_ZIP_CODES)
            ).round(1),
        }
    )
