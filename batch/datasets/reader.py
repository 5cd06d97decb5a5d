"""Row iteration over input files, with the county's timezone and identity rule."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo

from emsrisk_core.formats.dispatch.reader import DispatchFileReader, DispatchRow
from emsrisk_core.formats.hospital.file_set import HospitalFileSet, HospitalRow
from schemas.errors import UserError
from schemas.events import MAX_EVENT_BYTES, Cause, Event, InputMessage, Rejection, validate_event
from schemas.settings.county import IdentityRule

# Shorter rows cannot exceed MAX_EVENT_BYTES: a character takes at most six bytes in JSON.
_MAX_UNCHECKED_ROW_CHARACTERS = MAX_EVENT_BYTES // 16


@dataclass(frozen=True)
class DatasetReader:
    feeds: Sequence[DispatchFileReader]
    timezone: tzinfo | None
    identity_rule: IdentityRule = "id"
    hospital_files: HospitalFileSet | None = None
    has_shared_ids: bool = False

    def iter_dispatch_rows(self, feed: DispatchFileReader) -> Iterator[DispatchRow]:
        """Yield the rows of `feed`. An event that fails validation becomes a Rejection."""
        now = time.time()
        timezone = self.timezone
        for row in feed:
            if type(event := row.result) is Event:
                is_large = len("".join(row.cells)) > _MAX_UNCHECKED_ROW_CHARACTERS
                if rejection := validate_event(event, timezone, now, check_size=is_large):
                    _set_rejection_location(rejection, feed.path.name, row.line_number)
                    row = row._replace(result=rejection)
            yield row

    def iter_hospital_rows(self) -> Iterator[HospitalRow]:
        now = time.time()
        for row in self.hospital_files or ():
            if isinstance(row.result, InputMessage) and (
                rejection := validate_event(row.result, self.timezone, now, check_size=False)
            ):
                _set_rejection_location(rejection, row.file_name, row.line_number)
                row = row._replace(result=rejection)
            yield row

    def iter_rejected_rows(self) -> Iterator[dict[str, object]]:
        """Yield the rejected rows. Dispatch rows include their original cells, for resubmission."""
        for feed in self.feeds:
            for line_number, result, cells in self.iter_dispatch_rows(feed):
                if isinstance(result, Rejection):
                    rejection_columns = {
                        "file": feed.path.name,
                        "line": line_number,
                        "why_rejected": result.reason,
                    }
                    yield (
                        rejection_columns
                        | dict(zip(feed.header, cells, strict=False))
                        | rejection_columns
                    )
        for file_name, line_number, hospital_result in self.iter_hospital_rows():
            if isinstance(hospital_result, Rejection):
                yield {
                    "file": file_name,
                    "line": line_number,
                    "why_rejected": hospital_result.reason,
                }


def _set_rejection_location(rejection: Rejection, file_name: str, line_number: int) -> None:
    """Set `rejection.position`. Raise UserError if the cause is a missing timezone setting."""
    rejection.position = f"{file_name}:{line_number}"
    if rejection.cause is Cause.NO_TIMEZONE:
        raise UserError(f"{rejection.position}: {rejection.reason}.")
