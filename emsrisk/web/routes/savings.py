"""Recomputes the latest report's savings with assumptions that a supervisor enters."""

from collections.abc import Mapping
from functools import partial

from fastapi import APIRouter, Response
from pydantic import TypeAdapter

from emsrisk.web.auth import SupervisorContext
from emsrisk.web.rendering import render_template
from emsrisk.web.team_settings import apply_form_values, convert_to_form_values
from emsrisk_core.domain.referrals import savings_text
from emsrisk_core.domain.referrals.savings import (
    CallVolumeCurve,
    compute_budgets,
    compute_scenarios,
)
from emsrisk_core.domain.referrals.savings_text import (
    ASSUMPTIONS_BY_NAME,
    get_assumption_source,
    get_assumption_values,
)
from schemas.errors import UserError
from schemas.settings.county import MAX_DOLLARS, SavingsSettings, TeamSettings

router = APIRouter()

# The maximum form value, and the scale: form value = setting value * scale.
_MAX_AND_SCALE_BY_UNIT = {"$": (MAX_DOLLARS, 1), "%": (100, 100)}
_VOLUMES_ADAPTER = TypeAdapter(CallVolumeCurve)


@router.get("/savings")
def get_savings_page(context: SupervisorContext) -> Response:
    request = context.request
    settings = context.db.metadata.load_state().settings
    report = context.db.reports.load_report()
    section = report.sections.get("savings") if report else None
    if not report or not section or section.needs:
        return render_template(
            request,
            "savings.html",
            form_values=None,
            missing_data_message=section and section.needs,
        )
    volumes = _VOLUMES_ADAPTER.validate_python(section.figures["volumes"])
    configured_values = _format_assumptions(settings.team, settings.savings)
    form_values = {
        name: request.query_params.get(name, text) for name, text in configured_values.items()
    }
    # Parse only the changed fields, so that an unchanged 1/3 is not replaced by 33.33%.
    changed_values = {
        name: text for name, text in form_values.items() if text != configured_values[name]
    }
    render_page = partial(
        render_template, request, "savings.html", form_values=form_values, savings_text=savings_text
    )
    try:
        team = _parse_team_settings(settings.team, changed_values, volumes)
        overrides = {
            name: _parse_assumption(name, text)
            for name, text in changed_values.items()
            if ASSUMPTIONS_BY_NAME[name].unit
        }
        assumptions = settings.savings.model_copy(update=overrides)
    except UserError as error:
        return render_page(400, error_message=error, current_budget=None, assumption_sources={})
    budgets = compute_budgets(volumes, team, assumptions)
    assumption_values = get_assumption_values(team, assumptions)
    return render_page(
        assumptions=assumptions,
        current_budget=budgets[team.workers - 1],
        budgets=budgets,
        scenarios=compute_scenarios(volumes, team, assumptions),
        assumption_sources={
            name: get_assumption_source(name, value) for name, value in assumption_values.items()
        },
        basis=section.figures["basis"],
        is_simulated=report.simulated,
    )


def _format_assumptions(team: TeamSettings, assumptions: SavingsSettings) -> dict[str, str]:
    return {
        name: f"{round(value * (100 if ASSUMPTIONS_BY_NAME[name].unit == '%' else 1), 2):.10g}"
        for name, value in get_assumption_values(team, assumptions).items()
    }


def _parse_team_settings(
    configured_team: TeamSettings, changed_values: Mapping[str, str], volumes: CallVolumeCurve
) -> TeamSettings:
    team = apply_form_values(
        configured_team, convert_to_form_values(configured_team) | dict(changed_values)
    )
    if not volumes.covers_slot_count(team.slots_per_year):
        raise UserError(
            f"That team has {team.slots_per_year:,.0f} places a year, and the last report knows "
            f"the calls for up to {volumes.places[-1]:,.0f}. Try a smaller team."
        )
    return team


def _parse_assumption(name: str, text: str) -> float:
    max_value, scale = _MAX_AND_SCALE_BY_UNIT[ASSUMPTIONS_BY_NAME[name].unit]
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not 0 <= number <= max_value:
        raise UserError(
            f"{ASSUMPTIONS_BY_NAME[name].label}: give a number from 0 to {max_value:,}."
        )
    return number / scale
