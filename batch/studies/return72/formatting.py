"""Display labels for the models and features of the 72-hour return study."""

from emsrisk_core.domain.outcomes.feature_table import get_feature_family
from emsrisk_core.domain.outcomes.formatting import format_feature_label

_LABEL_BY_MODEL = {
    "forward": "L1 logistic, forward selection",
    "lasso": "L1 logistic",
    "boosting": "Gradient boosting",
    "xgboost": "XGBoost",
    "clinical": "Clinical score",
    "live": "The live model",
}


def format_model_name(name: str) -> str:
    label = _LABEL_BY_MODEL[name.removeprefix("dice_")]
    return f"DICE + {label}" if name.startswith("dice_") else label


def format_input_name(name: str) -> str:
    if get_feature_family(name) == "cluster":
        return f"the chance of being in cluster {name.partition(':')[2]}"
    return format_feature_label(name).removeprefix("latest ")
