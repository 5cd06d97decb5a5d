"""Lists and undoes imports."""

from emsrisk_core.services.decisions import record_decisions
from emsrisk_core.storage.database import Database
from schemas.decisions import ImportRetraction
from schemas.errors import UserError
from schemas.ingestion import ImportSummary


def list_imports(db: Database) -> list[ImportSummary]:
    """Return all imports, oldest first."""
    entries = db.journal.list_entries_by_kind("import_undone")
    undone_numbers = {
        decision.number for *_, decision in entries if isinstance(decision, ImportRetraction)
    }
    return [
        summary.model_copy(update={"undone": summary.number in undone_numbers})
        for summary in db.imports.load_all()
    ]


def undo_import(db: Database, actor: str, number: int | None) -> ImportSummary:
    """Undo import `number`, or the latest if `number` is None. Other records are retained."""
    candidates = [
        summary
        for summary in list_imports(db)
        if not summary.undone and number in (None, summary.number)
    ]
    if not candidates:
        number_text = "" if number is None else f" with number {number}"
        raise UserError(
            f"No active import{number_text} exists. Run `emsrisk imports` to list imports."
        )
    record_decisions(db, actor, ImportRetraction(number=candidates[-1].number))
    return candidates[-1]
