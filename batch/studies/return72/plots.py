"""Plots of the 72-hour return study: AUC by model and SHAP importance."""

import altair as alt

from batch.evaluation.documents.blocks import (
    ACCENT_COLOR,
    NEUTRAL_COLOR,
    RISING_LANE_COLOR,
    PlotBlock,
)
from batch.studies.return72.formatting import format_input_name, format_model_name
from batch.studies.return72.results import Return72StudyResult, ShapImportance

_LABEL_BY_DIRECTION = {True: "Higher values raise risk", False: "Higher values lower risk"}


def plot_model_aucs(study: Return72StudyResult) -> PlotBlock:
    auc_by_label = {
        format_model_name(name): model.auc for name, model in study.models.items() if model.auc
    }
    rows = [{"model": label, **auc.model_dump()} for label, auc in auc_by_label.items()]
    axis_min = min(0.45, *(auc.low for auc in auc_by_label.values()))
    x_encoding = (
        alt.X("value:Q", title="AUC on the test set").scale(domain=[axis_min, 1]).axis(tickCount=6)
    )
    sorted_labels = sorted(auc_by_label, key=lambda label: -auc_by_label[label].value)
    base_plot = alt.Chart({"values": rows}, width=400, height=alt.Step(24)).encode(
        alt.Y("model:N", title=None, sort=sorted_labels)
    )
    reference_line = alt.Chart({"values": [{"value": 0.5}]}).mark_rule(
        color=NEUTRAL_COLOR, strokeDash=[4, 4]
    )
    significant_count = sum(auc.low > 0.5 for auc in auc_by_label.values())
    max_auc = max(auc.value for auc in auc_by_label.values())
    return PlotBlock(
        f"{significant_count} of {len(rows)} models beat chance, and the best AUC is {max_auc:.2f}",
        reference_line.encode(x_encoding)
        + base_plot.mark_rule().encode(x="low:Q", x2="high:Q")
        + base_plot.mark_point(filled=True, size=70, opacity=1).encode(x_encoding),
        "Lines are 95% intervals, and the dashed line is chance.",
    )


def plot_shap_importance(model_name: str, importances: list[ShapImportance]) -> PlotBlock:
    rows = [
        {
            # The rank makes labels unique: two call categories can have the same label.
            "feature": f"{rank}. {format_input_name(importance.feature)}",
            "size": importance.mean_absolute_shap,
            "direction": _LABEL_BY_DIRECTION[importance.raises_risk],
        }
        for rank, importance in enumerate(importances, 1)
    ]
    bars = alt.Chart({"values": rows}, width=400, height=alt.Step(18)).mark_bar()
    top_feature_label = format_input_name(importances[0].feature)
    return PlotBlock(
        f"{format_model_name(model_name)} leans most on {top_feature_label}",
        bars.encode(
            alt.X("size:Q", title="Mean absolute SHAP value (log odds)").axis(tickCount=6),
            alt.Y("feature:N", title=None, sort=None).axis(labelLimit=340),
            alt.Color("direction:N", title=None).scale(
                domain=list(_LABEL_BY_DIRECTION.values()), range=[RISING_LANE_COLOR, ACCENT_COLOR]
            ),
        ),
        "On the test set. These go with returning, and need not cause it. Features that move "
        "together share the credit, and a cluster takes it from those that define it.",
    )
