"""Converts one NEMSIS patient care report to a row of event fields."""

from collections.abc import Iterable

from emsrisk_core.formats.dispatch.nemsis_codes import (
    ASSIST_CODES,
    DEATH_CODES,
    DISPOSITION_BY_CODE,
    HOMELESS_CODE,
    LABEL_BY_CODE,
    NO_CONTACT_DISPOSITION,
    NON_TRANSPORT_DISPOSITIONS,
)

type ValuesByElement = dict[str, list[str]]

# Each field takes the first value of the first listed element that is present.
_ELEMENTS_BY_TEXT_FIELD = {
    "incident_id": ["eResponse.03", "eDispatch.06"],
    "dispatched_at": ["eTimes.03", "eTimes.01"],
    "patient_id": ["ePatient.01"],
    "first_name": ["ePatient.03"],
    "last_name": ["ePatient.02"],
    "birth_date": ["ePatient.17"],
    "address": ["ePatient.05"],
    "phone": ["ePatient.18"],
    "age": ["ePatient.15"],
    "zip_code": ["ePatient.09", "eScene.19"],
}
_ELEMENTS_BY_CODED_FIELD = {
    "call_type": ["eResponse.05"],
    "dispatch_reason": ["eDispatch.01"],
    "destination": ["eDisposition.21"],
    "age_units": ["ePatient.16"],
    "gender": ["ePatient.25", "ePatient.13"],
}
_COMPLAINT_ELEMENTS = ["eSituation.04", "eDispatch.03"]
_IMPRESSION_ELEMENTS = ["eSituation.11", "eSituation.12", "eSituation.09", "eInjury.01"]
_DISPOSITION_ELEMENTS = ["eDisposition.12", "eDisposition.27", "eDisposition.30", "eDisposition.28"]
_FINAL_STATUS_ELEMENTS = ["eDisposition.19", "eDisposition.21", "eArrest.18"]
_PAYER_ELEMENTS = ["ePayment.01", "ePayment.10"]
_OTHER_ELEMENTS = ["eRecord.01", "eHistory.08", "eSituation.13", "ePatient.14", "ePatient.22"]

ELEMENT_NAMES = {
    *(*names for names in _ELEMENTS_BY_TEXT_FIELD.values()),
    *(*names for names in _ELEMENTS_BY_CODED_FIELD.values()),
    *_COMPLAINT_ELEMENTS,
    *_IMPRESSION_ELEMENTS,
    *_DISPOSITION_ELEMENTS,
    *_FINAL_STATUS_ELEMENTS,
    *_PAYER_ELEMENTS,
    *_OTHER_ELEMENTS,
}
COLUMN_NAMES = [
    *_ELEMENTS_BY_TEXT_FIELD,
    *_ELEMENTS_BY_CODED_FIELD,
    *("record_id", "chief_complaint", "impression", "disposition"),
    *("lift_assist", "race", "homeless", "insurance"),
]


def convert_report_to_row(report: ValuesByElement, agency_number: str, uuid: str) -> list[str]:
    values_by_column = {
        field: _get_first_value(_get_element_values(report, names))
        for field, names in _ELEMENTS_BY_TEXT_FIELD.items()
    }
    values_by_column |= {
        field: _get_first_value(_get_code_labels(_get_element_values(report, names)))
        for field, names in _ELEMENTS_BY_CODED_FIELD.items()
    }
    report_number = _get_first_value(report["eRecord.01"])
    # Report numbers are unique per agency. Incident numbers are shared with CAD and other crews.
    values_by_column["record_id"] = f"{agency_number}/{report_number}" if report_number else uuid
    values_by_column["incident_id"] = (
        values_by_column["incident_id"] or values_by_column["record_id"]
    )
    values_by_column["chief_complaint"] = "; ".join(
        _get_element_values(report, _COMPLAINT_ELEMENTS)
    )
    sickle_cell_codes = [code for code in report["eHistory.08"] if code.startswith("D57")]
    values_by_column["impression"] = "; ".join(
        _get_element_values(report, _IMPRESSION_ELEMENTS) + sickle_cell_codes
    )
    values_by_column["disposition"] = _get_disposition(report)
    values_by_column["lift_assist"] = "yes" if _is_lift_assist(report, values_by_column) else ""
    values_by_column["race"] = ", ".join(_get_code_labels(sorted(report["ePatient.14"])))
    values_by_column["homeless"] = _get_homeless_status(report)
    values_by_column["insurance"] = "; ".join(
        _get_code_labels(_get_element_values(report, _PAYER_ELEMENTS))
    )
    return [values_by_column[column] for column in COLUMN_NAMES]


def _get_disposition(report: ValuesByElement) -> str:
    status_codes = _get_element_values(report, _FINAL_STATUS_ELEMENTS)
    if not report["eDisposition.19"]:  # final acuity overrides initial acuity (resuscitation)
        status_codes += report["eSituation.13"]
    if DEATH_CODES.intersection(status_codes):
        return "Dead"
    codes = _get_element_values(report, _DISPOSITION_ELEMENTS)
    return _get_first_value(filter(None, map(DISPOSITION_BY_CODE.get, codes)))


def _is_lift_assist(report: ValuesByElement, values_by_column: dict[str, str]) -> bool:
    """Infer a lift assist, which has no NEMSIS code: an identified patient assisted on scene."""
    codes = _get_element_values(report, ["eResponse.05", *_DISPOSITION_ELEMENTS])
    is_assist = not ASSIST_CODES.isdisjoint(codes)
    is_fall = (
        values_by_column["disposition"] == NO_CONTACT_DISPOSITION
        and values_by_column["dispatch_reason"] == "Falls"
    )
    has_patient = bool(values_by_column["patient_id"] or values_by_column["last_name"])
    is_not_transported = values_by_column["disposition"] in NON_TRANSPORT_DISPOSITIONS
    return (is_assist or is_fall) and has_patient and is_not_transported


def _get_homeless_status(report: ValuesByElement) -> str:
    diagnoses = _get_element_values(report, ["eHistory.08", *_IMPRESSION_ELEMENTS])
    if HOMELESS_CODE in report["ePatient.22"] or any(
        code.startswith("Z59.0") for code in diagnoses
    ):
        return "yes"
    return "no" if report["ePatient.22"] else ""


def _get_element_values(report: ValuesByElement, names: list[str]) -> list[str]:
    return [value for name in names for value in report[name]]


def _get_code_labels(values: list[str]) -> list[str]:
    return [LABEL_BY_CODE.get(value, value) for value in values]


def _get_first_value(values: Iterable[str]) -> str:
    return next(iter(values), "")
