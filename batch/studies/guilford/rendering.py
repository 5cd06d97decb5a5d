"""Rendering of Guilford study results as text and tables."""

from collections.abc import Sequence

from batch.evaluation.documents.blocks import TableBlock
from batch.studies.document import StudyDocument
from batch.studies.guilford.results import GuilfordModelResult, GuilfordStudyResult

_LABEL_BY_MODEL = {"logistic": "Logistic regression", "forest": "Random forest"}
_THRESHOLD_METRICS = ("risk", "flagged", "precision", "recall", "specificity", "accuracy")


def build_guilford_document(study: GuilfordStudyResult, file_names: Sequence[str]) -> StudyDocument:
    introduction = (
        f"The Guilford County report's design, run on {', '.join(file_names)}. Every figure "
        "describes that data alone: the report's own came from private records, and cannot be "
        "compared with these. Small counts are not suppressed, so keep this within the team."
    )
    model_label = _LABEL_BY_MODEL[study.selected]
    selected_model = study.models[study.selected]
    tables = [
        _build_window_table(study),
        _build_cohort_table(study),
        _build_model_table(study),
        _build_top_k_table(study),
        _build_confusion_table(model_label, selected_model),
        _build_threshold_table(model_label, selected_model),
    ]
    return StudyDocument("Who becomes a super user?", [introduction, *tables])


def _build_window_table(study: GuilfordStudyResult) -> TableBlock:
    windows = study.windows
    bounds_by_label = {
        "First year": (windows.start, windows.antecedent_end),
        "Buffer": (windows.antecedent_end, windows.buffer_end),
        "Outcome": (windows.buffer_end, windows.outcome_end),
    }
    return TableBlock(
        "Windows",
        f"Time zone: {study.timezone}. The buffer's visits count towards nothing.",
        ("Window", "From", "To", "Days"),
        [
            (label, f"{start:%Y-%m-%d}", f"{end:%Y-%m-%d}", str((end - start).days))
            for label, (start, end) in bounds_by_label.items()
        ],
    )


def _build_cohort_table(study: GuilfordStudyResult) -> TableBlock:
    cohort = study.cohort
    count_by_label = {
        "Visits": cohort.visits,
        "Patients": cohort.patients,
        "Super users at any time": cohort.super_users,
        "First-year patients": cohort.first_year_patients,
        "Of those, already super users": cohort.already_super,
        "Of those, became super users": cohort.became_super,
        "Training set": study.training_patients,
        "Test set": study.test_patients,
        "Of those, new super users": study.test_positives,
    }
    return TableBlock(
        "Cohort",
        f"Census figures used: {', '.join(study.census_figures) or 'none'}.",
        ("Group", "Count"),
        [(label, f"{count:,}") for label, count in count_by_label.items()],
    )


def _build_model_table(study: GuilfordStudyResult) -> TableBlock:
    columns = [
        {
            "PR-AUC": model.pr_auc,
            "ROC-AUC": model.roc_auc,
            "Brier score": model.brier,
            "Brier score, downsampling undone": model.brier_corrected,
            "PR-AUC, cross-validated": model.cross_validated.pr_auc,
            "ROC-AUC, cross-validated": model.cross_validated.roc_auc,
        }
        for model in study.models.values()
    ]
    return TableBlock(
        "Models",
        "On the test set, where chance gives a PR-AUC of "
        f"{study.test_positives / study.test_patients:.3f}. "
        f"{_LABEL_BY_MODEL[study.selected]} had the better cross-validated PR-AUC.",
        ("Measure", *(_LABEL_BY_MODEL[name] for name in study.models)),
        [(metric, *(f"{column[metric]:.3f}" for column in columns)) for metric in columns[0]],
    )


def _build_top_k_table(study: GuilfordStudyResult) -> TableBlock:
    cohort_to_test_ratio = 1 + study.training_patients / study.test_patients
    return TableBlock(
        "The top of the list",
        "Precision is the share of the list who became super users. Recall, or capture, is the "
        "share of new super users who were on it. The test set is a quarter of the county, so "
        "its top 22 stands for the county's top 88.",
        ("Model", "Top", "County's top", "Precision", "Recall"),
        [
            (
                _LABEL_BY_MODEL[name],
                str(top_k.size),
                f"{top_k.size * cohort_to_test_ratio:.0f}",
                *_format_percentages(top_k.precision, top_k.recall),
            )
            for name, model in study.models.items()
            for top_k in model.top
        ],
    )


def _build_confusion_table(model_label: str, model: GuilfordModelResult) -> TableBlock:
    metrics = model.confusion
    return TableBlock(
        f"{model_label} at a score of {metrics.threshold:.2f}",
        f"Downsampling inflates scores: this one is a risk of {metrics.risk:.1%}, and it flags "
        f"{metrics.flagged:.1%} of the test set.",
        ("Outcome", "Flagged", "Not flagged"),
        [
            ("Became a super user", f"{metrics.true_positives:,}", f"{metrics.false_negatives:,}"),
            ("Did not", f"{metrics.false_positives:,}", f"{metrics.true_negatives:,}"),
        ],
    )


def _build_threshold_table(model_label: str, model: GuilfordModelResult) -> TableBlock:
    return TableBlock(
        f"{model_label} by threshold",
        "Cross-validated on the training set. Risk is the score with downsampling undone.",
        ("Score", *map(str.capitalize, _THRESHOLD_METRICS)),
        [
            (
                f"{metrics.threshold:.2f}",
                *_format_percentages(*(getattr(metrics, name) for name in _THRESHOLD_METRICS)),
            )
            for metrics in model.thresholds
        ],
    )


def _format_percentages(*fractions: float | None) -> list[str]:
    return ["-" if fraction is None else f"{fraction:.1%}" for fraction in fractions]
