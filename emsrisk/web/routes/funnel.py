"""The referral funnel from alert to discharge, as aggregate counts."""

from datetime import UTC, datetime

from fastapi import APIRouter, Response

from emsrisk.web.auth import AuthenticatedContext
from emsrisk.web.rendering import render_template
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.funnel import (
    CREW_SOURCE,
    EXIT_PREDICATES_BY_LABEL,
    MIN_CELL_SIZE,
    ROSTER_SOURCE,
    STAGE_PREDICATES_BY_LABEL,
    WORKLIST_SOURCE,
    FunnelEntry,
    count_funnel_entries,
)
from emsrisk_core.services.funnel import load_funnel_entries
from schemas.alerts import Lane
from schemas.errors import UserError
from schemas.users import UserRole

router = APIRouter()

LABEL_BY_SOURCE = {
    Lane.RISING: "Rising alerts",
    Lane.ESTABLISHED: "Established alerts",
    WORKLIST_SOURCE: "Chosen with no alert",
    CREW_SOURCE: "Crews\N{RIGHT SINGLE QUOTATION MARK} referrals",
    ROSTER_SOURCE: "From the roster",
}
_DAYS_BY_RECENT_PERIOD = {"Last 12 months": 365, "Last 90 days": 90}


@router.get("/funnel")
def get_funnel_page(context: AuthenticatedContext, period: str = "") -> Response:
    state = context.db.metadata.load_state()
    entries = load_funnel_entries(context.db)
    timezone = state.timezone or UTC
    is_suppressed = context.user.role is UserRole.ANALYST
    current_year = (
        datetime.fromtimestamp(state.now, timezone).year if state.now else datetime.now().year
    )
    entries_by_year: dict[int, list[FunnelEntry]] = {current_year: []}
    for entry in entries:
        start_year = datetime.fromtimestamp(entry.started_at, timezone).year
        entries_by_year.setdefault(start_year, []).append(entry)
    entries_by_period = {
        str(year): entries_by_year[year] for year in sorted(entries_by_year, reverse=True)
    }
    # Omit overlapping periods for analysts, because differencing could reveal a suppressed count.
    if not is_suppressed:
        cutoff_by_period = {
            name: state.now - day_count * SECONDS_PER_DAY
            for name, day_count in _DAYS_BY_RECENT_PERIOD.items()
        }
        recent_entries_by_period = {
            name: [entry for entry in entries if entry.started_at >= cutoff]
            for name, cutoff in cutoff_by_period.items()
        }
        entries_by_period = recent_entries_by_period | {"All time": entries} | entries_by_period
    if (period := period or next(iter(entries_by_period))) not in entries_by_period:
        raise UserError(f"Choose one of these periods: {', '.join(entries_by_period)}.")
    counts_by_source = {
        source: count_funnel_entries(
            [entry for entry in entries_by_period[period] if entry.source == source],
            suppress_small_cells=is_suppressed,
        )
        for source in LABEL_BY_SOURCE
    }
    return render_template(
        context.request,
        "funnel.html",
        period=period,
        period_names=list(entries_by_period),
        is_empty=not entries_by_period[period],
        counts=counts_by_source,
        source_labels=LABEL_BY_SOURCE,
        lanes=list(Lane),
        stages=list(STAGE_PREDICATES_BY_LABEL),
        exit_labels=[
            label
            for label in EXIT_PREDICATES_BY_LABEL
            if any(source_counts[label] != 0 for source_counts in counts_by_source.values())
        ],
        min_cell_size=MIN_CELL_SIZE if is_suppressed else None,
    )
