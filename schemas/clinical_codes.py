"""Normalization of clinical codes, vital sign names and discharge dispositions."""

import re
from collections.abc import Mapping
from functools import lru_cache

from pydantic import BaseModel, Field

# Comma-separated LOINC codes and common names.
_ALIASES_BY_VITAL_SIGN = {
    "pulse": "8867-4,heart rate,hr,pulse rate",
    "systolic": "8480-6,sbp,systolic blood pressure,systolic bp,bp systolic",
    "diastolic": "8462-4,dbp,diastolic blood pressure,diastolic bp,bp diastolic",
    "respirations": "9279-1,rr,resp,respiratory rate,resp rate,resprate",
    "temperature": "8310-5,temp,body temperature",
    "oxygen": "59408-5,2708-6,spo2,o2sat,o2 sat,oxygen saturation,pulse oximetry",
    "bmi": "39156-5,body mass index",
}
VITAL_SIGN_BY_ALIAS = {
    alias: name
    for name, aliases in _ALIASES_BY_VITAL_SIGN.items()
    for alias in (name, *aliases.split(","))
}

# Each pattern lists UB-04 codes (mostly shared by HL7 v2), FHIR codes and free text. The first
# matching pattern is used.
_PATTERN_BY_DISPOSITION = {
    "died": r"^(2[02-9]|4[012]|exp)$|expired|\bdied|\bdead|deceased|death|\bdoa\b",
    "against_advice": r"^(0?7|aadvice)$|\bama\b|against|eloped",
    "left_unseen": r"lwbs|lwot|without being seen|before (being seen|triage|treatment)",
    "admitted": r"^(0?9|30)$|still (a )?patient"
    r"|^(ip\b|admit|admission|inpatient|observation|hospitali[sz]ed)(?!.*(home|hospice|snf|rehab))"
    r"|\b(to|as|in) (an? )?(inpatient|observation|icu)\b(?!.*(hospice|rehab|psych))",
    "facility": r"^(0?[34]|5[01]|6[1-4]|8[349]|9[0-2]|hosp|long|rehab|snf)$"
    "|snf|skilled|nursing|hospice|rehab|long.term|assisted",
    "transferred": r"^(0?[25]|43|6[56]|8[258]|9[34]|other-hcf|psy)$"
    "|transfer(?!.*home)|another (acute )?hospital",
    "home": r"^(0?[168]|8[16]|alt-home)$|home|routine|self.care|discharged?$|released|not admitted",
}
NOT_RELEASED_DISPOSITIONS = ("died", "transferred", "admitted")


class Codebook(BaseModel):
    """User-supplied lookup tables. Code keys are normalized and matched as prefixes."""

    groups: dict[str, str] = Field(
        {}, description="Group name by diagnosis, medication or procedure code."
    )
    non_emergent: dict[str, bool] = {}
    areas: dict[str, dict[int, float]] = Field(
        {}, description="Values by statistic name, then by ZIP code."
    )


@lru_cache(maxsize=65_536)
def normalize_code(code: str) -> str:
    """Normalize case, dots and whitespace, so that E11.9 equals e119."""
    return " ".join(code.upper().replace(".", "").split())


@lru_cache(maxsize=4_096)
def normalize_measurement_name(code: str) -> str:
    name = " ".join(code.casefold().replace("_", " ").split())
    return VITAL_SIGN_BY_ALIAS.get(name, name)


@lru_cache(maxsize=1_024)
def classify_disposition(text: str | None) -> str:
    text = (text or "").strip().casefold()
    for name, pattern in _PATTERN_BY_DISPOSITION.items():
        if re.search(pattern, text):
            return name
    return "other"


def match_longest_prefix[T](values_by_prefix: Mapping[str, T], code: str) -> T | None:
    """Return the entry for `code`, or for its longest prefix of at least three characters."""
    prefixes = (code[:length] for length in range(len(code), min(2, len(code) - 1), -1))
    return (
        next((values_by_prefix[prefix] for prefix in prefixes if prefix in values_by_prefix), None)
        if values_by_prefix
        else None
    )
