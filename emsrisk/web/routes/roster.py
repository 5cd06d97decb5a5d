"""Upload of the roster of current and past clients."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile

from emsrisk.web.auth import RequestContext, SupervisorContext
from emsrisk.web.rendering import render_template
from emsrisk_core.formats.reference.patient_lists import MAX_ROSTER_ROW_COUNT, read_roster
from emsrisk_core.services.patient_lists import import_roster
from schemas.errors import UserError
from schemas.patients import PatientListRow

router = APIRouter()

ALLOWED_FILE_EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx", ".xls")
# read_roster's error messages name CLI options. These are the equivalents on this page.
_WEB_HINT_BY_CLI_HINT = {
    "Add --day-first": "Tick “Dates have the day first”",
    "Leave out --day-first": "Untick “Dates have the day first”",
    "Name it with --map patient_id=COLUMN": "Head one column Patient ID",
    "with --map full_name=COLUMN --map birth_date=COLUMN": "two columns Name and Birth date",
}


@router.get("/roster")
def get_roster_page(context: SupervisorContext) -> Response:
    return _render_roster_page(context, context.db.settings.files.day_first)


@router.post("/roster")
def post_roster_upload(
    context: SupervisorContext, file: UploadFile, day_first: Annotated[bool, Form()] = False
) -> Response:
    try:
        rows = _parse_uploaded_roster(file, day_first)
    except UserError as error:
        error_message = str(error)
        for cli_hint, web_hint in _WEB_HINT_BY_CLI_HINT.items():
            error_message = error_message.replace(cli_hint, web_hint)
        return _render_roster_page(context, day_first, 400, error_message=error_message)
    context.db.audit.record_access(context.user.name, "imported a roster")
    result = import_roster(context.db, context.user.name, rows)
    return _render_roster_page(
        context, day_first, result=result, rows_by_position={row.position: row for row in rows}
    )


def _parse_uploaded_roster(file: UploadFile, day_first: bool) -> list[PatientListRow]:
    if (extension := Path(file.filename or "").suffix.lower()) not in ALLOWED_FILE_EXTENSIONS:
        raise UserError("Choose a CSV file or an Excel workbook.")
    with TemporaryDirectory() as directory:
        path = Path(directory, f"roster{extension}")
        path.write_bytes(file.file.read())
        return read_roster(path, day_first=day_first)


def _render_roster_page(
    context: RequestContext, day_first: bool, status_code: int = 200, **values: object
) -> Response:
    default_values = {
        "day_first": day_first,
        "allowed_extensions": ALLOWED_FILE_EXTENSIONS,
        "max_row_count": MAX_ROSTER_ROW_COUNT,
        "result": None,
    }
    return render_template(context.request, "roster.html", status_code, **default_values | values)
