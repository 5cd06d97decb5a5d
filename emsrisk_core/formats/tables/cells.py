"""The common representation of all table formats: numbered rows of text cells."""

from collections.abc import Iterator, Mapping
from typing import Any

type NumberedRow = tuple[int, list[str]]
type NumberedRows = Iterator[NumberedRow]

MAX_COLUMN_COUNT = 2_000
MAX_NESTING_DEPTH = 32


class MalformedRow(list[str]):
    """A row that failed to parse. It is rejected with `reason`, and reading continues."""

    def __init__(self, cells: list[str], reason: str) -> None:
        super().__init__(cells)
        self.reason = reason


def format_cell(value: object) -> str:
    """Convert a typed `value` to its CSV text."""
    if type(value) is str:
        return value
    match value:
        case None:
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case bytes():
            return value.decode(errors="replace")
        case list():
            return "; ".join(str(item) for item in value if item is not None)
    return str(value)


def flatten_record(record: Mapping[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Flatten nested objects to dotted keys: {"patient": {"id": 7}} gives {"patient.id": 7}.

    Raise RecursionError if objects are nested deeper than MAX_NESTING_DEPTH.
    """
    if depth > MAX_NESTING_DEPTH:
        raise RecursionError
    flat_record: dict[str, Any] = {}
    for key, value in record.items():
        if type(value) is dict:
            flat_record |= flatten_record(value, f"{prefix}{key}.", depth + 1)
        else:
            flat_record[prefix + key] = value
    return flat_record
