"""Rendering of 72-hour return study results as text, tables and plots."""

from collections.abc import Mapping, Sequence

from batch.evaluation.documents.blocks import DocumentBlock, TableBlock
from batch.studies.document import StudyDocument, format_provenance
from batch.studies.return72.cohort import RETURN_OUTCOME, TEST_SPLIT, TRAINING_SPLIT
from batch.studies.return72.features import LABEL_BY_CLINICAL_SCORE_FEATURE
from batch.studies.return72.formatting import format_input_name, format_model_name
from batch.studies.return72.metrics import MIN_TEST_VISITS_PER_CLASS
from batch.studies.return72.plots import plot_model_aucs, plot_shap_importance
from batch.studies.return72.results import (
    ExclusionSummary,
    Return72Performance,
    Return72StudyResult,
    ReturnCounts,
)
from emsrisk_core.domain.outcomes.formatting import format_outcome_label

_METRIC_HEADERS = "AUC", "Sensitivity", "Specificity", "LR+", "LR-"


def build_return72_document(
    study: Return72StudyResult,
    file_names: Sequence[str],
    second_site_file_names: Sequence[str] = (),
) -> StudyDocument:
    introduction = (
        f"{format_provenance(file_names, study.simulated)} A return is "
        f"{format_outcome_label(RETURN_OUTCOME, study.has_hospital)}. Small counts are not "
        "suppressed, so keep this within the team."
    )
    blocks: list[DocumentBlock] = [
        introduction,
        *study.not_done,
        _build_exclusion_table(study.cohort),
        _build_model_table(study),
        plot_model_aucs(study),
        _build_dice_trial_table(study),
    ]
    if study.clusters:
        blocks += [_build_cluster_table(study), _build_auc_gain_table(study)]
    blocks += [
        plot_shap_importance(model_name, importances)
        for model_name, importances in study.explanations.items()
        if importances
    ]
    blocks.append(_build_subgroup_table(study))
    if study.without_discharge:
        blocks.append(_build_discharge_ablation_table(study, study.without_discharge))
    if study.second_cohort and study.second_site:
        blocks.append(_build_second_site_table(study, study.second_site, second_site_file_names))
        blocks.append(_build_exclusion_table(study.second_cohort, "At the second site, "))
    return StudyDocument("Who returns within 72 hours?", blocks)


def _build_exclusion_table(summary: ExclusionSummary, title_prefix: str = "") -> TableBlock:
    rows = [("All visits", "", f"{summary.considered:,}")]
    remaining_count = summary.considered
    for rule, excluded_count in summary.excluded.items():
        remaining_count -= excluded_count
        rows.append((rule, f"{excluded_count:,}", f"{remaining_count:,}"))
    return TableBlock(
        f"{title_prefix}{summary.returns:,} of {summary.visits:,} index visits were followed by a "
        "return",
        "A visit is counted under the first rule that removes it. Frequent visitors are left out "
        "of this study alone: live scoring includes them.",
        ("Exclusion", "Removed", "Left"),
        rows,
    )


def _build_model_table(study: Return72StudyResult) -> TableBlock:
    test_counts = study.sets[TEST_SPLIT]
    title = f"The main model's AUC is {_format_auc(study.models[study.main])}"
    if clinical_performance := study.models.get("clinical"):
        title += f", against {_format_auc(clinical_performance)} for the clinical score"
    factor_text = ", ".join(LABEL_BY_CLINICAL_SCORE_FEATURE[name] for name in study.clinical_score)
    return TableBlock(
        title,
        f"The main model, fixed in advance, is {format_model_name(study.main)}. The test set has "
        f"{test_counts.visits:,} visits and {test_counts.returns:,} returns. Each threshold is "
        "Youden's on the validation set. LR+ and LR- are the likelihood ratios of a flag and of "
        f"none. The clinical score is refitted on {factor_text or 'nothing here'}. The live model "
        "is the kind that emsrisk scores by, refitted on these visits.",
        ("Model", *_METRIC_HEADERS),
        [
            (format_model_name(name), *_format_metrics(performance))
            for name, performance in study.models.items()
        ],
    )


def _build_dice_trial_table(study: Return72StudyResult) -> TableBlock:
    return TableBlock(
        f"DICE found {len(study.clusters)} clusters whose risks differ"
        if study.clusters
        else "No DICE fit had clusters whose risks all differ, so every model goes without them",
        "A fit is kept only if every pair of its clusters differs at p ≤ 0.05 in training, and "
        f"again in validation at 0.05 ÷ {len(study.attempts)} fits. Each p is the largest of any "
        "pair, or 1 if a cluster is empty or out of order. Of those kept, the best validation AUC "
        "is chosen.",
        ("Clusters", "Width", "p, training", "p, validation", "Validation AUC"),
        [
            (
                f"{trial.clusters}{', chosen' if trial.chosen else ''}",
                str(trial.width),
                _format_p_value(trial.p_training),
                _format_p_value(trial.p_validation),
                f"{trial.validation_auc:.3f}",
            )
            for trial in study.attempts
        ],
    )


def _build_cluster_table(study: Return72StudyResult) -> TableBlock:
    lowest_risk, highest_risk = study.clusters[0], study.clusters[-1]
    feature_summary = "; ".join(
        f"{format_input_name(name)} ({difference:+.1f})"
        for name, difference in highest_risk.marks.items()
    )
    return TableBlock(
        f"In the test set, {_format_return_rate(highest_risk.sets[TEST_SPLIT])} of the riskiest "
        f"cluster returned, against {_format_return_rate(lowest_risk.sets[TEST_SPLIT])} of the "
        "safest",
        f"What sets the riskiest apart, in standard deviations: {feature_summary}. Risk ratios "
        "are to cluster 1.",
        ("Cluster", "Test visits", "Returns", "Risk ratio, test", "Risk ratio, training"),
        [
            (
                str(cluster_number),
                *_format_counts(cluster.sets[TEST_SPLIT]),
                _format_optional_value(cluster.risk_ratios[TEST_SPLIT], ".1f"),
                _format_optional_value(cluster.risk_ratios[TRAINING_SPLIT], ".1f"),
            )
            for cluster_number, cluster in enumerate(study.clusters, 1)
        ],
    )


def _build_auc_gain_table(study: Return72StudyResult) -> TableBlock:
    main_gain = study.dice_adds["forward"]
    if main_gain.low > 0:
        direction = "raised"
    elif main_gain.high < 0:
        direction = "lowered"
    else:
        direction = "made no clear change to"
    return TableBlock(
        f"The clusters {direction} the main model's AUC",
        "Test AUC with the clusters less that without. The 95% interval allows for the luck of "
        "the test set, but not of the fitting: forward selection varies much with the seed.",
        ("Model", "Change in AUC"),
        [(format_model_name(name), f"{gain:+.3f}") for name, gain in study.dice_adds.items()],
    )


def _build_subgroup_table(study: Return72StudyResult) -> TableBlock:
    aucs = sorted(subgroup.auc.value for subgroup in study.subgroups.values() if subgroup.auc)
    return _build_comparison_table(
        f"AUC runs from {aucs[0]:.2f} to {aucs[-1]:.2f} across subgroups"
        if len(aucs) > 1
        else "Too few subgroups have enough returns to compare",
        "The main model and its one threshold, on the test set. Race is never an input. A group "
        f"with under {MIN_TEST_VISITS_PER_CLASS} returns is not judged; read the intervals before "
        "comparing.",
        study.subgroups,
    )


def _build_discharge_ablation_table(
    study: Return72StudyResult, ablated_performance: Return72Performance
) -> TableBlock:
    main_performance = study.models[study.main]
    return _build_comparison_table(
        f"Without discharge variables the AUC is {_format_auc(ablated_performance)}, against "
        f"{_format_auc(main_performance)} with them",
        "The main model, made afresh without the disposition, the length of stay, the last vital "
        "signs and the visit's diagnosis codes.",
        {"With": main_performance, "Without": ablated_performance},
    )


def _build_second_site_table(
    study: Return72StudyResult, site_performance: Return72Performance, file_names: Sequence[str]
) -> TableBlock:
    main_performance = study.models[study.main]
    return _build_comparison_table(
        f"At the second site the AUC is {_format_auc(site_performance)}, against "
        f"{_format_auc(main_performance)} at the first"
        if site_performance.auc
        else "The second site has too few returns to judge by",
        f"Every index visit in {', '.join(file_names)}, with the main model, its scaling and its "
        "threshold unchanged. A code that the site spells differently counts as absent.",
        {"First site's test set": main_performance, "Second site": site_performance},
    )


def _build_comparison_table(
    title: str, note: str, performance_by_group: Mapping[str, Return72Performance]
) -> TableBlock:
    rows = [
        (group, *_format_counts(performance), *_format_metrics(performance)[:-1])
        for group, performance in performance_by_group.items()
    ]
    return TableBlock(title, note, ("Group", "Visits", "Returns", *_METRIC_HEADERS[:-1]), rows)


def _format_metrics(performance: Return72Performance) -> list[str]:
    confusion = performance.confusion
    rates = (confusion.recall, confusion.specificity) if confusion else (None, None)
    return [
        "-" if performance.auc is None else f"{performance.auc:.2f}",
        *(_format_optional_value(rate, ".0%") for rate in rates),
        _format_optional_value(performance.positive_likelihood_ratio, ".1f"),
        _format_optional_value(performance.negative_likelihood_ratio, ".2f"),
    ]


def _format_auc(performance: Return72Performance) -> str:
    return f"{performance.auc.value:.2f}" if performance.auc else "-"


def _format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _format_counts(counts: ReturnCounts) -> tuple[str, str]:
    return f"{counts.visits:,}", f"{counts.returns:,}"


def _format_return_rate(counts: ReturnCounts) -> str:
    return f"{counts.returns / counts.visits:.1%}" if counts.visits else "none"


def _format_optional_value(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
