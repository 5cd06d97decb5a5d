"""Parsers of hospital codes. A parser takes nonblank text and raises ValueError if invalid."""

import re
from functools import lru_cache
from unicodedata import normalize

from emsrisk_core.formats.dispatch.cell_values import parse_number

OUTPATIENT_KIND = "outpatient"

# Patterns match HL7 v2 patient classes, FHIR classes and free text. The first match applies.
_PATTERN_BY_ENCOUNTER_KIND = {
    "coverage": r"^coverage$",
    OUTPATIENT_KIND: r"non.?(emerg|acute care)",
    "inpatient": r"^(i|ip|in|b|imp|acute|nonac|obsenc|obs|ss|60)$|inp(atien)?t|observation"
    r"|hospitali[sz]|^admi|obstetric|newborn|elective|\bicu\b",
    "emergency": r"^(e|emer|emerg)$|\b(ed|er|a&e)\b|emergency",
}
_OUTPATIENT_PATTERN = re.compile(
    r"^(o|op|out|p|r|c|n|amb|hh|vr|fld|prenc)$|outp|ambul|office|clinic|wellness|urgent ?care|home"
    r"|virtual|tele|pre.?(admi|reg)|recurring|series|\blab|pharm|dental|professional|snf|skilled"
    r"|hospice|day (surg|case)|same day|primary care"
)
_GENDER_BY_CODE = {
    **dict.fromkeys(["m", "male", "1"], "Male"),
    **dict.fromkeys(["f", "female", "2"], "Female"),
    "o": "Other",
    **dict.fromkeys(["u", "0", "unknown"], ""),
}
_AMERICAN_INDIAN_LABEL = "American Indian or Alaska Native"
_RACE_BY_CODE = {
    "2106-3": "White",
    "2054-5": "Black",
    "2028-9": "Asian",
    "1002-5": _AMERICAN_INDIAN_LABEL,
    "2076-8": "Native Hawaiian or Pacific Islander",
    "2131-1": "Other",
    "2135-2": "Hispanic",
    "W": "White",
    "B": "Black",
}
_MARITAL_STATUS_BY_CODE = {
    "M": "married",
    "S": "single",
    "D": "divorced",
    "W": "widowed",
    "P": "partnered",
    "A": "separated",
    "L": "separated",
    "T": "partnered",
    "NEVER MARRIED": "single",
}


def _enumerate_labels(*labels: str) -> dict[str, str]:
    return {str(number): label for number, label in enumerate(labels, 1)}


RACE_BY_CMS_CODE = _enumerate_labels(
    "White", "Black", "Other", "Asian", "Hispanic", _AMERICAN_INDIAN_LABEL
) | {"0": ""}
RACE_BY_HCUP_CODE = _enumerate_labels(
    "White", "Black", "Hispanic", "Asian or Pacific Islander", _AMERICAN_INDIAN_LABEL, "Other"
)
PAYER_BY_HCUP_CODE = _enumerate_labels(
    "Medicare", "Medicaid", "Private", "Self-pay", "No charge", "Other"
)
GENDER_BY_HCUP_CODE = {"0": "Male", "1": "Female"}


@lru_cache(maxsize=1_024)
def parse_encounter_kind(text: str) -> str:
    text = normalize("NFKD", text).encode("ascii", "ignore").decode()
    text = text.strip().casefold().replace("_", " ")
    for kind, pattern in _PATTERN_BY_ENCOUNTER_KIND.items():
        if re.search(pattern, text):
            return kind
    if _OUTPATIENT_PATTERN.search(text):
        return OUTPATIENT_KIND
    raise ValueError("is not emergency, inpatient or outpatient")


def parse_gender(text: str) -> str:
    return _GENDER_BY_CODE.get(text.casefold(), text)


def parse_race(text: str) -> str:
    return _RACE_BY_CODE.get(text, text)


def parse_marital_status(text: str) -> str:
    return _MARITAL_STATUS_BY_CODE.get(text.upper(), text.casefold())


def parse_acuity(text: str) -> int:
    if not (match := re.fullmatch(r"\D*([1-5])([.,]0+)?\D*", text)):
        raise ValueError("is not a level from 1 to 5")
    return int(match[1])


def parse_measurements(code: str, text: str) -> list[tuple[str, float]]:
    """Return (name, value) pairs. A blood pressure such as 120/80 gives two pairs."""
    if re.search(r"(?i)bp|pressure|85354-9|55284-4", code) and (
        match := re.fullmatch(r"(\d{2,3}) ?/ ?(\d{2,3})", text)
    ):
        return [("systolic", float(match[1])), ("diastolic", float(match[2]))]
    return [(code, parse_number(text))]
