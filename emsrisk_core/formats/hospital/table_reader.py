"""Reader of a table of encounters, encounter details or members."""

from collections.abc import Iterator
from pathlib import Path

from emsrisk_core.formats.dispatch.layout import describe_header, validate_mapped_fields
from emsrisk_core.formats.dispatch.reader import MAX_SWAPPED_DATE_FRACTION, ReadOptions
from emsrisk_core.formats.dispatch.timestamps import DateOrderError
from emsrisk_core.formats.hospital.column_aliases import LINE_COST_ALIASES, PATTERNS_BY_LIST_FIELD
from emsrisk_core.formats.hospital.layout import HospitalTableLayout, open_hospital_table
from emsrisk_core.formats.hospital.partial_records import (
    HospitalFileReader,
    PartialRecord,
    build_rejection,
)
from emsrisk_core.formats.hospital.row_parser import HospitalRowParser
from emsrisk_core.formats.tables.cells import MalformedRow
from schemas.errors import UserError


class HospitalTableReader(HospitalFileReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path)
        self.table = open_hospital_table(path, options)
        header = self.table.header
        validate_mapped_fields(options.mapping, header)
        self.layout = layout = HospitalTableLayout(self.table, options.mapping)
        if layout_error := _get_layout_error(layout):
            raise UserError(f"{path.name}: {layout_error} {describe_header(header)}")
        self.has_members = layout.is_member_table or layout.has_any_field("covered_from")
        self.has_multirow_encounters = (
            layout.is_detail_table
            or layout.has_any_field("rank", "segment")
            or layout.get_column_name("cost") in LINE_COST_ALIASES
            or layout.uses_claim_codes
            or self._has_repeated_encounter_ids()
        )
        self.column_names_by_field = {
            field: " + ".join(header[index] for index in indexes)
            for field, indexes in layout.indexes_by_field.items()
        }
        if layout.has_encounter_times:
            self.column_names_by_field.setdefault("kind", f"(no column: {layout.default_kind})")
        used_indexes = {*indexes for indexes in layout.indexes_by_field.values()}
        self.ignored_columns = [
            name for index, name in enumerate(header) if name and index not in used_indexes
        ]

    def __iter__(self) -> Iterator[PartialRecord]:
        row_parser = HospitalRowParser(self.table, self.layout, self.has_multirow_encounters)
        self.invalid_value_counts = row_parser.invalid_value_counts
        for line_number, cells in self.table.iter_data_rows():
            if isinstance(cells, MalformedRow):
                yield PartialRecord(line_number, build_rejection(cells.reason))
                continue
            try:
                record = row_parser.parse_row(line_number, cells)
            except DateOrderError:
                message_prefix = f"{self.path.name}:{line_number}: a date is"
                raise self.table.build_date_order_error(message_prefix) from None
            yield record
        max_swapped_count = MAX_SWAPPED_DATE_FRACTION * row_parser.birth_date_count
        if row_parser.swapped_birth_date_count > max_swapped_count:
            raise self.table.build_date_order_error(f"{self.path.name}: the birth dates are")

    def _has_repeated_encounter_ids(self) -> bool:
        if not self.layout.has_any_field("encounter_id") or self.layout.has_any_field("updated_at"):
            return False
        encounter_ids = self.layout.get_sample_values(
            self.layout.indexes_by_field["encounter_id"][0]
        )
        return len(set(encounter_ids)) < len(encounter_ids)


def _get_layout_error(layout: HospitalTableLayout) -> str | None:
    has_patient_identity = layout.has_any_field("mrn", "patient_id", "full_name", "last_name")
    has_clinical_data = layout.has_any_field(
        *PATTERNS_BY_LIST_FIELD, "value", "cost", "disposition"
    )
    if layout.is_member_table and has_clinical_data:
        if not layout.has_any_field("covered_from"):
            return (
                "no column is mapped to arrived_at or encounter_id. Specify "
                "--map arrived_at=COLUMN or --map encounter_id=COLUMN."
            )
    elif not (layout.has_encounter_times or layout.is_detail_table or layout.is_member_table):
        return "no column is mapped to arrived_at. Specify --map arrived_at=COLUMN."
    if (
        layout.is_detail_table
        and layout.has_any_field("disposition")
        and layout.has_any_field("age", "birth_date", "kind")
    ):
        return "no column is mapped to arrived_at. Specify --map arrived_at=COLUMN."
    if not has_patient_identity and not layout.has_any_field("encounter_id"):
        return "no column is mapped to a patient identifier. Specify --map mrn=COLUMN."
    return None
