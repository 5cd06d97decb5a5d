"""Reads the hospital files of one command, and links records across them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from emsrisk_core.formats.dispatch.layout import (
    describe_header,
    format_map_option,
    validate_mapped_fields,
)
from emsrisk_core.formats.dispatch.reader import ReadOptions
from emsrisk_core.formats.hospital.column_aliases import HOSPITAL_ONLY_FIELDS
from emsrisk_core.formats.hospital.format_detection import detect_format
from emsrisk_core.formats.hospital.json_reader import HospitalJsonReader
from emsrisk_core.formats.hospital.layout import ENCOUNTER_KINDS
from emsrisk_core.formats.hospital.linking import HospitalRecordLinker, OccurrenceCounts
from emsrisk_core.formats.hospital.partial_records import HospitalFileReader, HospitalParseResult
from emsrisk_core.formats.hospital.table_reader import HospitalTableReader
from schemas.errors import UserError
from schemas.events import Rejection
from schemas.ingestion import FileReadSummary
lazy from emsrisk_core.formats.hospital.fhir.reader import FhirReader
lazy from emsrisk_core.formats.hospital.hl7.reader import Hl7Reader


class HospitalRow(NamedTuple):
    file_name: str
    line_number: int
    result: HospitalParseResult
    """None for a record that belongs to no emergency or inpatient encounter."""


class HospitalFileSet:
    """Each iteration rereads the files, and raises UserError if one is invalid."""

    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self._readers = [_create_reader(path, options) for path in paths]
        _validate_column_mapping(self._readers, options)

    @property
    def read_summaries(self) -> list[FileReadSummary]:
        """The summary of each file. Counts are complete after one iteration."""
        return [reader.get_read_summary() for reader in self._readers]

    @cached_property
    def _linker(self) -> HospitalRecordLinker:
        return HospitalRecordLinker(self._readers)

    def __iter__(self) -> Iterator[HospitalRow]:
        link_record = self._linker.link_record
        occurrence_counts: OccurrenceCounts = Counter()
        for reader in self._readers:
            file_name = reader.path.name
            for record in reader:
                result = link_record(record, occurrence_counts)
                if type(result) is Rejection:
                    result.position = f"{file_name}:{record.line_number}"
                yield HospitalRow(file_name, record.line_number, result)


def _create_reader(path: Path, options: ReadOptions) -> HospitalFileReader:
    # The HL7 and FHIR readers are lazy imports, so other formats do not load their libraries.
    match detect_format(path, options):
        case "events":
            return HospitalJsonReader(path)
        case "hl7":
            return Hl7Reader(path)
        case "fhir":
            return FhirReader(path)
    return HospitalTableReader(path, options)


def _validate_column_mapping(readers: Sequence[HospitalFileReader], options: ReadOptions) -> None:
    table_readers = [reader for reader in readers if isinstance(reader, HospitalTableReader)]
    validate_mapped_fields(options.mapping, table_readers[0].table.header if table_readers else [])
    for field, column in options.mapping.items():
        if (
            field not in HOSPITAL_ONLY_FIELDS
            or not column
            or (field == "kind" and column in ENCOUNTER_KINDS)
        ):
            continue
        is_mapped = any(field in reader.layout.mapped_indexes_by_field for reader in table_readers)
        if table_readers and not is_mapped:
            description = describe_header([*reader.table.header for reader in table_readers])
            raise UserError(
                f"{format_map_option(field, column)} does not match any column in the header. "
                f"{description}"
            )
