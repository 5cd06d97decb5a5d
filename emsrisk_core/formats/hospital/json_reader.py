"""Reader of JSON Lines files of Encounter and Member events, as sent on the hospital topic."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from pydantic import ValidationError

from emsrisk_core.formats.hospital.coded_values import OUTPATIENT_KIND, parse_encounter_kind
from emsrisk_core.formats.hospital.partial_records import (
    HospitalFileReader,
    PartialRecord,
    build_rejection,
    validate_event_fields,
)
from emsrisk_core.formats.tables.file_io import open_text_file
from emsrisk_core.formats.tables.json_records import iter_record_texts
from schemas.events import Encounter, Member

_COVERAGE_MARKER = '"coverage"'


class HospitalJsonReader(HospitalFileReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.column_names_by_field = {"all": "(events in JSON)"}

    def __iter__(self) -> Iterator[PartialRecord]:
        return self._iter_matching_records("")

    def iter_members(self) -> Iterator[PartialRecord]:
        return self._iter_matching_records(_COVERAGE_MARKER)

    def _iter_matching_records(self, substring: str) -> Iterator[PartialRecord]:
        with open_text_file(self.path) as file:
            for line_number, json_text in iter_record_texts(file, self.path.name):
                if substring in json_text:
                    model = Member if _COVERAGE_MARKER in json_text else Encounter
                    try:
                        yield PartialRecord(line_number, model.model_validate_json(json_text))
                    except ValidationError:
                        yield _parse_record_leniently(line_number, json_text)


def _parse_record_leniently(line_number: int, json_text: str) -> PartialRecord:
    """Parse a record that has a kind alias, such as "ED" or "outpatient", or null for a list."""
    try:
        fields = msgspec.json.decode(json_text, type=dict)
    except msgspec.DecodeError, RecursionError:
        return PartialRecord(
            line_number, build_rejection("the record is not one valid JSON object")
        )
    with suppress(ValueError):
        fields["kind"] = parse_encounter_kind(str(fields.get("kind")))
    if fields.get("kind") == OUTPATIENT_KIND:
        return PartialRecord(
            line_number, validate_event_fields(fields | {"kind": None}), is_skipped=True
        )
    return PartialRecord(line_number, validate_event_fields(fields))
