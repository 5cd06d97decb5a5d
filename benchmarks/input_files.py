"""Writes a simulated county's calls and encounters in each supported input format."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from batch.simulator.county import write_table_file

MAX_EXCEL_ROWS = 1_048_575
_COLUMN_BY_NEMSIS_ELEMENT = {
    "eRecord.01": "incident_id",
    "eResponse.03": "incident_id",
    "eTimes.03": "dispatched_at",
    "ePatient.01": "patient_id",
    "ePatient.02": "last_name",
    "ePatient.03": "first_name",
    "ePatient.09": "zip_code",
    "ePatient.17": "birth_date",
    "eSituation.04": "chief_complaint",
}

EncounterFields = dict[str, Any]


def write_call_files(calls: pl.DataFrame, directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield (format name, path), writing each file lazily."""
    for name, extension in (("Parquet", "parquet"), ("JSON Lines", "jsonl")):
        write_table_file(calls, path := directory / f"calls.{extension}")
        yield name, path
    if len(calls) <= MAX_EXCEL_ROWS:
        naive_calls = calls.with_columns(pl.col("dispatched_at").dt.replace_time_zone(None))
        naive_calls.write_excel(path := directory / "calls.xlsx")
        yield "Excel", path
    formatted_calls = calls.with_columns(
        pl.col("dispatched_at").dt.to_string("%Y-%m-%dT%H:%M:%S%:z")
    )
    elements = (
        pl.format(f"<{tag}>{{}}</{tag}>", column)
        for tag, column in _COLUMN_BY_NEMSIS_ELEMENT.items()
    )
    with (path := directory / "calls.xml").open("w") as file:
        file.write('<EMSDataSet xmlns="http://www.nemsis.org"><Header>\n')
        for body in formatted_calls.select(pl.concat_str(elements, ignore_nulls=True)).to_series():
            file.write(f"<PatientCareReport>{body.replace('&', '&amp;')}</PatientCareReport>\n")
        file.write("</Header></EMSDataSet>\n")
    yield "NEMSIS", path


def write_hospital_files(events_path: Path, directory: Path) -> Iterator[tuple[str, Path]]:
    """Convert the JSON Lines at `events_path`. HL7 and FHIR get only arrivals and diagnoses."""
    yield "hospital JSON Lines", events_path
    formatter_by_format: dict[tuple[str, str], Callable[[EncounterFields], str]] = {
        ("HL7 v2", "adt.hl7"): _format_adt_message,
        ("FHIR", "Encounter.ndjson"): _format_fhir_encounter,
    }
    for (name, file_name), format_encounter in formatter_by_format.items():
        with events_path.open() as lines, (path := directory / file_name).open("w") as file:
            file.writelines(
                format_encounter(event)
                for event in map(json.loads, lines)
                if "encounter_id" in event
            )
        yield name, path


def _format_adt_message(encounter: EncounterFields) -> str:
    arrived_at = encounter["arrived_at"].translate(str.maketrans("", "", "-:T"))[:14]
    birth_date = encounter["birth_date"].replace("-", "")
    name = f"{encounter['last_name']}^{encounter['first_name']}"
    encounter_id = encounter["encounter_id"]
    pv1_values_by_index = {2: encounter["kind"][0].upper(), 19: encounter_id, 44: arrived_at}
    segments = [
        f"MSH|^~\\&|ADT|{encounter['facility']}|||{arrived_at}||ADT^A04|{encounter_id}|P|2.5",
        f"PID|||{encounter['mrn']}^^^^MR||{name}||{birth_date}",
        "|".join(["PV1", *(pv1_values_by_index.get(field, "") for field in range(1, 45))]),
        *(
            f"DG1|{sequence_number}||{code}"
            for sequence_number, code in enumerate(encounter["diagnoses"], 1)
        ),
    ]
    return "\r".join(segments) + "\r\n"


def _format_fhir_encounter(encounter: EncounterFields) -> str:
    resource = {
        "resourceType": "Encounter",
        "id": encounter["encounter_id"],
        "status": "finished",
        "class": {"code": "EMER" if encounter["kind"] == "emergency" else "IMP"},
        "subject": {"reference": f"Patient/{encounter['mrn']}"},
        "period": {"start": encounter["arrived_at"]},
        "reasonCode": [{"coding": [{"code": code}]} for code in encounter["diagnoses"][:1]] or None,
    }
    return json.dumps({name: value for name, value in resource.items() if value}) + "\n"
