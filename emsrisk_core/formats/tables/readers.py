"""Selects the table reader by file suffix."""

from pathlib import Path

from emsrisk_core.formats.tables.cells import NumberedRows
lazy from emsrisk_core.formats.dispatch import nemsis
lazy from emsrisk_core.formats.tables import delimited, excel, json_records, parquet

FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "delimited"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "excel"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json_records"),
    ".xml": "nemsis",
}


def read_table_rows(path: Path) -> NumberedRows:
    """Return all numbered rows, including the header. Iteration raises UserError if corrupt."""
    match FORMAT_BY_SUFFIX.get(get_format_suffix(path)):
        case "excel":
            return excel.read_rows(path)
        case "parquet":
            return parquet.read_rows(path)
        case "json_records":
            return json_records.read_rows(path)
        case "nemsis":
            return nemsis.read_rows(path)
    return delimited.read_rows(path)


def get_format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
