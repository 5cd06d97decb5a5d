"""Projects call volume and staffing from a population projection."""

from datetime import datetime
from typing import NamedTuple

from batch.evaluation.documents.blocks import DocumentBlock, InsufficientDataError, TableBlock
from batch.report.inputs import ReportInput
from emsrisk_core.domain.features.labels import compute_super_user_timestamps
from emsrisk_core.domain.primitives import SECONDS_PER_DAY, BoolArray, IntArray
from emsrisk_core.domain.records.visit import UNKNOWN_AGE
from emsrisk_core.domain.referrals.funnel import MIN_CELL_SIZE
from emsrisk_core.domain.referrals.savings import compute_call_growth
from emsrisk_core.domain.referrals.savings_text import format_dollars
from emsrisk_core.formats.reference.population_projection import read_population_projection
from schemas.errors import UserError

MAX_TABLE_ROWS = 12


class ProjectedYear(NamedTuple):
    year: int
    calls: int
    super_user_growth: float  # super users' calls as a multiple of the base year's
    workers: float
    staffing: int


def build_demand_projection(
    report_input: ReportInput,
) -> tuple[list[DocumentBlock], list[dict[str, float]] | None]:
    """Return (blocks, figures), or ([error message], None) if `_project_demand` fails."""
    try:
        base_year, projected_years = _project_demand(report_input)
    except (InsufficientDataError, UserError) as error:
        return [f"Demand and staffing are not projected. {error}"], None
    return [_build_projection_table(base_year, projected_years)], [
        projection._asdict() for projection in projected_years
    ]


def _project_demand(report_input: ReportInput) -> tuple[int, list[ProjectedYear]]:
    if not (path := report_input.settings.savings.projection):
        raise InsufficientDataError(
            "Set savings.projection to a table of population by year and age band."
        )
    population_by_age_band = read_population_projection(path)
    histories = report_input.dataset.histories
    current_year = datetime.fromtimestamp(
        report_input.dataset.as_of, report_input.dataset.context.timezone
    ).year
    years = sorted(population_by_age_band[0])
    base_year = max(current_year, years[0])
    if years[-1] <= base_year:
        raise InsufficientDataError(f"{path.name} needs a year after {base_year}.")
    is_recent = histories.timestamps > report_input.dataset.as_of - 365 * SECONDS_PER_DAY
    super_user_timestamps = compute_super_user_timestamps(histories, report_input.dataset.context)
    is_super_user_call = (
        super_user_timestamps[histories.patient_indexes] <= report_input.dataset.as_of
    )
    all_ages = _get_known_ages(report_input, is_recent)
    super_user_ages = _get_known_ages(report_input, is_recent & is_super_user_call)
    projected_years = []
    for year in (base_year, *(later_year for later_year in years if later_year > base_year)):
        growth_factor = compute_call_growth(
            super_user_ages, population_by_age_band, base_year, year
        )
        worker_count = report_input.dataset.context.team.workers * growth_factor
        call_count = is_recent.sum() * compute_call_growth(
            all_ages, population_by_age_band, base_year, year
        )
        staffing_cost = worker_count * report_input.settings.savings.cost_per_worker
        projected_years.append(
            ProjectedYear(
                year,
                round(call_count),
                round(growth_factor, 3),
                round(worker_count, 2),
                round(staffing_cost),
            )
        )
    return base_year, projected_years


def _get_known_ages(report_input: ReportInput, call_mask: BoolArray) -> IntArray:
    ages: IntArray = report_input.dataset.histories.visits["age"].astype(int)
    has_age: BoolArray = call_mask & (ages != UNKNOWN_AGE)
    if len(set(report_input.dataset.histories.patient_indexes[has_age].tolist())) < MIN_CELL_SIZE:
        raise InsufficientDataError(
            f"That needs the ages of at least {MIN_CELL_SIZE} recent super users."
        )
    return ages[has_age]


def _build_projection_table(base_year: int, projected_years: list[ProjectedYear]) -> TableBlock:
    final_projection = projected_years[-1]
    table_years = [
        projection
        for projection in projected_years
        if len(projected_years) <= MAX_TABLE_ROWS
        or projection.year in (base_year, final_projection.year)
        or not projection.year % 5
    ]
    rows = [
        (
            f"{projection.year}",
            f"{projection.calls:,}",
            f"{projection.super_user_growth - 1:+.0%}",
            f"{projection.workers:.1f}",
            format_dollars(projection.staffing),
        )
        for projection in table_years
    ]
    note = (
        f"The last 365 days' calls stand for {base_year}. Each age band keeps its rate of calls, "
        "and the team grows with super users' calls. Costs are in today's dollars."
    )
    header = "Year", "Calls by known patients", "Super users' calls", "Workers", "Staff cost"
    title = (
        f"Keeping pace with the population takes {final_projection.workers:.1f} workers "
        f"by {final_projection.year}"
    )
    return TableBlock(title, note, header, rows)
