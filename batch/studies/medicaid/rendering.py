"""Rendering of Medicaid study results as text, tables and plots."""

from collections.abc import Iterator, Sequence

from batch.evaluation.documents.blocks import DocumentBlock, TableBlock
from batch.evaluation.suppression import format_suppressed_value
from batch.studies.document import StudyDocument, format_provenance
from batch.studies.medicaid.ablation import TOTAL_GAIN_LABEL
from batch.studies.medicaid.formatting import (
    LABEL_BY_ANALYSIS,
    LABEL_BY_FEATURE_SET,
    LABEL_BY_METRIC,
    capitalize_first_letter,
    format_finding,
    format_metric,
    format_model_name,
    get_primary_metric,
    select_direction_label,
)
from batch.studies.medicaid.plots import plot_ablation, plot_feature_importance
from batch.studies.medicaid.results import (
    AblationSummary,
    CostModelComparison,
    MedicaidModelResult,
    MedicaidStudyResult,
    RobustnessResult,
)
from emsrisk_core.domain.outcomes.formatting import format_feature_label

_EQUITY_METRICS = ("sensitivity", "specificity")
_COST_COMPARISON_METRICS = ("baseline", "best", "difference")


def build_medicaid_document(study: MedicaidStudyResult, file_names: Sequence[str]) -> StudyDocument:
    blocks: list[DocumentBlock] = [
        format_provenance(file_names, study.simulated),
        _format_cohort_summary(study),
    ]
    blocks += [f"{format_finding(summary)}." for summary in study.outcomes.values()]
    blocks += [
        f"Not run: {LABEL_BY_ANALYSIS[analysis].lower()}. {reason}"
        for analysis, reason in study.not_run.items()
    ]
    for outcome_name, summary in study.outcomes.items():
        blocks += _build_ablation_blocks(summary)
        if outcome_name == "acute":
            blocks += _build_association_blocks(study)
        if outcome_name in study.checks:
            blocks += _build_robustness_blocks(summary, study.checks[outcome_name])
    if study.costs:
        blocks += _build_cost_blocks(study.costs)
    return StudyDocument("Acute care and cost over six months: the Medicaid design", blocks)


def _format_cohort_summary(study: MedicaidStudyResult) -> str:
    cohort_description = (
        "members, each scored six months after coverage or the records began"
        if study.has_members
        else "patients, each scored at the end of the first half-year in which they were seen"
    )
    date_range = " to ".join(map(str, sorted({study.first_as_of, study.last_as_of})))
    sampling_note = ""
    if study.eligible != study.patients:
        eligible_text = f"{study.eligible:,}" if study.eligible else "more"
        sampling_note = f", drawn at random from {eligible_text}"
    return (
        f"{study.patients:,} {cohort_description} ({date_range}){sampling_note}. Models are "
        f"judged on {study.test_patients:,} who had no part in fitting or choosing them, with 95% "
        "intervals. Race is never an input."
    )


def _build_ablation_blocks(summary: AblationSummary) -> Iterator[DocumentBlock]:
    is_cost = get_primary_metric(summary.best) == "r2"
    mean_text = f"The mean is ${summary.mean:,.0f}" if is_cost else f"{summary.mean:.1%} had it"
    yield _build_model_table(
        format_finding(summary),
        f"{mean_text}. Best on the validation set: {format_model_name(summary.best)}."
        + ("" if is_cost else " Thresholds give the best MCC there."),
        [*summary.entries, *filter(None, [summary.live_model])],
    )
    if len({model.features for model in summary.entries}) > 1:
        yield plot_ablation(summary)
        yield _build_gain_table(summary)
    if summary.importance:
        yield plot_feature_importance(summary)


def _build_gain_table(summary: AblationSummary) -> TableBlock:
    primary_metric = get_primary_metric(summary.best)
    metrics = ["auc", "mcc"] if primary_metric == "auc" else [primary_metric]
    total_gain = summary.gains[TOTAL_GAIN_LABEL][primary_metric]
    direction = select_direction_label(total_gain, "beats", "trails", "does not clearly beat")
    return TableBlock(
        f"The best model {direction} regression on the baseline features, by "
        f"{LABEL_BY_METRIC[primary_metric]}",
        f"For {summary.outcome}. Each set of features is against the one before, by XGBoost.",
        ["Step", *(f"Gain in {LABEL_BY_METRIC[metric]}" for metric in metrics)],
        [
            [
                capitalize_first_letter(LABEL_BY_FEATURE_SET.get(comparison, comparison)),
                *(format_metric(gains, metric, "+.3f") for metric in metrics),
            ]
            for comparison, gains in summary.gains.items()
        ],
    )


def _build_model_table(title: str, note: str, models: Sequence[MedicaidModelResult]) -> TableBlock:
    is_cost = get_primary_metric(models[0]) == "r2"
    metrics = [metric for metric in LABEL_BY_METRIC if (metric == "r2") == is_cost]
    format_spec = ".3f" if is_cost else ".2f"
    header = ["Model", *(LABEL_BY_METRIC[metric] for metric in metrics)]
    rows = [
        [
            format_model_name(model),
            *(format_metric(model.measures, metric, format_spec) for metric in metrics),
        ]
        for model in models
    ]
    return TableBlock(title, note, header, rows)


def _build_association_blocks(study: MedicaidStudyResult) -> Iterator[DocumentBlock]:
    if trajectory := study.trajectory:
        direction = select_direction_label(
            trajectory.difference,
            "came back more often than",
            "came back less often than",
            "did not clearly differ from",
        )
        yield TableBlock(
            f"Count for count, patients whose use was rising {direction} those whose use was "
            "falling",
            f"The difference is {trajectory.difference:+.1%}. The slope is of six monthly counts.",
            ["Visits in six months", "Came back: falling", "Came back: rising"],
            [
                [stratum, *(format_suppressed_value(rate, ".0%") for rate in rates)]
                for stratum, rates in trajectory.rates.items()
            ],
        )
    if not study.interactions:
        yield "No interaction of a condition or drug with a social factor stands clear of noise."
        return
    pair_labels = [
        f"{format_feature_label(interaction.clinical)} "
        f"with {format_feature_label(interaction.social)}"
        for interaction in study.interactions
    ]
    yield TableBlock(
        f"The clearest interaction is of {pair_labels[0]}",
        "The share who had acute care. An area's figure counts when above the mean. The ratio is "
        "of the social factor's odds ratios, with the clinical one and without. All pairs were "
        "tested, with Holm's correction; pairs may overlap.",
        ["Pair", "Neither", "Social alone", "Clinical alone", "Both", "Ratio"],
        [
            [
                capitalize_first_letter(label),
                *(f"{rate:.0%}" for rate in interaction.rates),
                f"{interaction.ratio:.1f}",
            ]
            for label, interaction in zip(pair_labels, study.interactions, strict=True)
        ],
    )


def _build_robustness_blocks(
    summary: AblationSummary, robustness: RobustnessResult
) -> Iterator[DocumentBlock]:
    aucs = [variant.measures["auc"].value for variant in robustness.variants]
    yield _build_model_table(
        f"Trained on other samples, AUC runs from {min(aucs):.2f} to {max(aucs):.2f}, against "
        f"{summary.best.measures['auc'].value:.2f} for the best model",
        f"For {summary.outcome}, on the best model's features. Downsampling the outcome raises "
        "every score, so compare the forests at their tuned cuts too.",
        robustness.variants,
    )
    if not (audits := robustness.equity):
        return
    title = "Too few patients to compare the best model's errors by race"
    if gap := audits[0].equalized_odds_gap:
        direction = select_direction_label(gap, "differ", "differ", "do not clearly differ")
        title = f"The best model's errors {direction} by race: the equalized-odds gap is {gap:.2f}"
    rows = [
        [
            f"{race}: {audit.model}",
            *(format_metric(audit.groups[race], metric) for metric in _EQUITY_METRICS),
        ]
        for race in audits[0].groups
        for audit in audits
    ]
    gap_summary = "; ".join(
        f"{audit.model} {audit.equalized_odds_gap:.2f}"
        for audit in audits
        if audit.equalized_odds_gap
    )
    yield TableBlock(
        title,
        f"For {summary.outcome}. The gap is the widest difference in either rate: "
        f"{gap_summary or 'none can be shown'}. "
        "A cost baseline flags about as many as the best model.",
        ["Race and model", *(LABEL_BY_METRIC[metric] for metric in _EQUITY_METRICS)],
        rows,
    )


def _build_cost_blocks(cost_comparison: CostModelComparison) -> Iterator[DocumentBlock]:
    difference = cost_comparison.by_subgroup["Everyone"]["difference"]
    direction = select_direction_label(difference, "beats", "trails", "does not clearly beat")
    yield TableBlock(
        f"The best cost model {direction} a linear one on demographics, diagnoses and drugs",
        "R-squared, in dollars a month.",
        ["Patients", "Linear baseline", "Best model", "Difference"],
        [
            [group, *(format_metric(estimates, name, ".3f") for name in _COST_COMPARISON_METRICS)]
            for group, estimates in cost_comparison.by_subgroup.items()
        ],
    )
    if len(cost_comparison.by_race) < 2:
        return
    races_with_bias = [
        race
        for race, estimates in cost_comparison.by_race.items()
        if estimates and estimates["best"].low * estimates["best"].high > 0
    ]
    yield TableBlock(
        f"The best model's error in cost is clear of zero for: {', '.join(races_with_bias)}"
        if races_with_bias
        else "The best model's error in cost is within noise for each race shown",
        "Dollars a month. An error below zero is an underestimate. Of several groups, one may "
        "stand out by chance.",
        ["Race", "Observed", "Linear baseline's error", "Best model's error"],
        [
            [
                race,
                format_metric(estimates, "observed", ",.0f"),
                *(format_metric(estimates, model, "+,.0f") for model in ("baseline", "best")),
            ]
            for race, estimates in cost_comparison.by_race.items()
        ],
    )
