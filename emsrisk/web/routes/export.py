"""CSV export of the ranked list."""

from datetime import UTC, datetime, tzinfo

from fastapi import APIRouter, Response

from emsrisk.web.auth import SupervisorContext
from emsrisk.web.patient_cards import PatientCard
from emsrisk.web.ranked_list import load_ranked_list
from emsrisk_core.domain.records.identity import format_full_name, normalize_birth_date
from emsrisk_core.formats.tables.writer import render_csv
from schemas.patients import SHORTLIST_COLUMNS

router = APIRouter()


@router.get("/export.csv")
def export_ranked_list(context: SupervisorContext) -> Response:
    state = context.db.metadata.load_state()
    cards_by_lane = load_ranked_list(context.db, state)
    timezone = state.timezone or UTC
    patients = [card.patient for cards in cards_by_lane.values() for card in cards]
    context.db.audit.record_access(context.user.name, "exported the list", patients or [None])
    rows_by_lane = {
        lane.value: [
            {"rank": rank} | _build_csv_row(card, timezone) for rank, card in enumerate(cards, 1)
        ]
        for lane, cards in cards_by_lane.items()
    }
    filename = f"emsrisk-list-{datetime.fromtimestamp(state.as_of, timezone):%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(
        render_csv(rows_by_lane, SHORTLIST_COLUMNS), headers=headers, media_type="text/csv"
    )


def _build_csv_row(card: PatientCard, timezone: tzinfo) -> dict[str, object]:
    record = card.latest_record
    last_call_date = datetime.fromtimestamp(card.last_call_at, timezone).date()
    return {
        "lane": card.lane.value,
        "patient_id": record.patient_id,
        "name": format_full_name(record),
        "birth_date": normalize_birth_date(record.birth_date),
        "age": card.age,
        "address": record.address,
        "phone": record.phone,
        "zip_code": record.zip_code,
        "last_call": last_call_date if card.last_call_at else "",
        "calls_30d": card.count_recent_calls(30),
        "calls_365d": card.count_recent_calls(365),
        "risk": card.risk and round(card.risk, 4),
        "score": round(card.score, 4),
        "reasons": " ".join(f"{reason}." for reason in card.reasons),
        "as_of": datetime.fromtimestamp(card.as_of, timezone).date(),
    }
