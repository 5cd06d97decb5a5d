import numpy as np
import pytest

from emsrisk_core.domain.referrals.savings import (
    BENCHMARK_COST_PER_CALL,
    PROGRAMME_BENCHMARKS,
    CallVolumeCurve,
    compute_annual_slots,
    compute_budget,
    compute_budgets,
    compute_call_growth,
    compute_scenarios,
    select_best_budget,
)
from emsrisk_core.domain.referrals.savings_text import (
    format_dollars,
    format_headline,
    format_staffing_finding,
    get_assumption_source,
)
from schemas.settings.county import SavingsSettings, TeamSettings

GUILFORD_ASSUMPTIONS = SavingsSettings(
    transport=1500, diversion=0, overhead=0, salary=37_426, benefits=0, engagement=1, reduction=0.5
)
CALL_VOLUME_CURVE = CallVolumeCurve([0, 88, 132, 176], [0, 309, 408, 440])


def test_guilford_assumptions_reproduce_published_figures():
    assert [round(benchmark.cost_per_call) for benchmark in PROGRAMME_BENCHMARKS] == [
        423,
        1026,
        524,
    ]
    assert round(BENCHMARK_COST_PER_CALL) == 538
    assert compute_annual_slots(1, TeamSettings(caseload=11, case_months=3)) == 44
    budget, larger_budget = (
        compute_budget(team_size, CALL_VOLUME_CURVE, TeamSettings(), GUILFORD_ASSUMPTIONS)
        for team_size in (2, 3)
    )
    assert (budget.baseline_calls, budget.calls_averted) == (309, 154.5)
    assert [format_dollars(amount) for amount in (budget.gross, budget.net)] == [
        "$232,000",
        "$157,000",
    ]
    assert format_dollars(larger_budget.marginal) == "$37,000"


def test_default_cost_per_call_equals_benchmark():
    assert SavingsSettings().cost_per_call == round(BENCHMARK_COST_PER_CALL)


def test_engagement_scales_savings_and_benefits_scale_cost():
    assumptions = GUILFORD_ASSUMPTIONS.model_copy(
        update={"engagement": 0.5, "benefits": 0.25, "overhead": 100}
    )
    budget = compute_budget(2, CALL_VOLUME_CURVE, TeamSettings(), assumptions)
    assert (budget.gross, budget.staffing) == (309 / 4 * 1600, 93_565)


def test_net_is_zero_at_break_even():
    budget = compute_budget(
        2, CALL_VOLUME_CURVE, TeamSettings(), SavingsSettings(diversion=0, overhead=0)
    )
    for change in (
        {"transport": budget.break_even_cost},
        {"reduction": budget.break_even_reduction},
    ):
        assumptions = SavingsSettings(diversion=0, overhead=0).model_copy(update=change)
        adjusted_budget = compute_budget(2, CALL_VOLUME_CURVE, TeamSettings(), assumptions)
        assert adjusted_budget.net == pytest.approx(0, abs=1e-6)


def test_zero_reduction_net_loss_equals_staffing_cost():
    budgets = compute_scenarios(CALL_VOLUME_CURVE, TeamSettings(), GUILFORD_ASSUMPTIONS)["None"]
    assert [budget.net for budget in budgets] == [-37_426 * team_size for team_size in (1, 2, 3, 4)]
    assert (select_best_budget(budgets), budgets[0].break_even_cost) == (None, None)


def test_marginal_savings_sum_to_net_and_best_team_size_maximizes_net():
    budgets = compute_budgets(CALL_VOLUME_CURVE, TeamSettings(), GUILFORD_ASSUMPTIONS)
    assert np.cumsum([budget.marginal for budget in budgets]) == pytest.approx(
        [budget.net for budget in budgets]
    )
    finding = format_staffing_finding(budgets, GUILFORD_ASSUMPTIONS)
    assert finding.endswith("peak at about 3 workers")
    finding = format_staffing_finding(budgets[:2], GUILFORD_ASSUMPTIONS)
    assert finding.endswith("still rising at 2 workers")


def test_budgets_stop_at_max_slot_count():
    budgets = compute_budgets(CALL_VOLUME_CURVE, TeamSettings(caseload=20), GUILFORD_ASSUMPTIONS)
    assert [budget.places for budget in budgets] == [80, 160]


def test_headline_states_break_even():
    headline = format_headline(
        compute_budget(2, CALL_VOLUME_CURVE, TeamSettings(), GUILFORD_ASSUMPTIONS),
        GUILFORD_ASSUMPTIONS,
    )
    assert "only if the clients who take part call at least 16% less" in headline
    assert "randomized trial found 4%" in headline
    for assumptions in (SavingsSettings(transport=0), SavingsSettings(engagement=0)):
        assert "cannot pay" in format_headline(
            compute_budget(2, CALL_VOLUME_CURVE, TeamSettings(), assumptions), assumptions
        )


def test_overridden_assumption_is_attributed_to_user():
    sources = [
        get_assumption_source(*assumption)
        for assumption in [("salary", 37_426), ("salary", 50_000)]
    ]
    assert sources == ["Guilford report", "Your figure"]
    assert get_assumption_source("transport", SavingsSettings().transport) == "Placeholder"


def test_call_growth_follows_caller_age_bands():
    population = {0: {2020: 1000, 2040: 1000}, 65: {2020: 100, 2040: 300}}
    ages = np.array([30, 64, 65, 101])
    assert compute_call_growth(ages, population, 2030, 2040) == (1 + 1 + 1.5 + 1.5) / 4
