"""Display labels of outcomes and features."""

from emsrisk_core.domain.outcomes.feature_table import get_feature_family
from schemas.settings.outcomes import SIX_MONTH_HORIZON_DAYS, OutcomeDefinition

_LABEL_BY_EVENT = {
    "emergency": "an emergency department visit",
    "acute": "an emergency visit or admission",
    "admission": "an emergency visit that ends in admission",
    "non_emergent": "a non-emergent visit",
    "cost": "hospital cost a month",
}
_LABEL_BY_FAMILY = {
    "ems": "ambulance calls",
    "use": "hospital use",
    "trend": "six-month trend",
    "chronic": "comorbidity",
    "condition": "condition",
    "area": "neighbourhood",
    "social": "social factor",
    "stay": "latest visit",
    "vital": "vital sign",
}
_DRIVER_LABEL_BY_FAMILY = {
    "ems": "their ambulance calls",
    "use": "how often and how lately they went to hospital",
    "trend": "the last six months' trend",
    "chronic": "chronic illness",
    "demographic": "age, gender and insurance",
    "area": "the area they live in",
    "stay": "the latest visit's urgency, length and ending",
}


def format_outcome_label(outcome: OutcomeDefinition, has_hospital: bool) -> str:
    event = _LABEL_BY_EVENT[outcome.event] if has_hospital else "another ambulance call"
    horizon = {SIX_MONTH_HORIZON_DAYS: "six months", 3: "72 hours", 1: "a day"}.get(outcome.days)
    suffix = " of discharge" if outcome.cohort == "discharged" and has_hospital else ""
    preposition = "over the next" if outcome.event == "cost" else "within"
    return f"{event} {preposition} {horizon or f'{outcome.days} days'}{suffix}"


def format_feature_label(name: str) -> str:
    family = get_feature_family(name)
    term = name.partition(":")[2]
    if family == "ems" and "=" in term:  # only the hash of the category's text is stored
        term = f"a kind of {term.partition('=')[0].removeprefix('last_')}"
    term = term.replace("_", " ").replace("=", " ")
    if family == "demographic":
        return term
    return f"{_LABEL_BY_FAMILY.get(family) or family.replace('stay_', 'latest ')}: {term}"


def format_driver_label(name: str) -> str:
    """Return the patient page's label of a feature. Correlated features share a label."""
    family = get_feature_family(name).removeprefix("stay_")
    term = name.partition(":")[2]
    match family:
        case "vital":
            return term.rpartition(" ")[0]
        case "condition":
            return term
        case "social":
            return term.replace("_", " ").replace("=", ": ")
        case "lab":
            return f"the {term} result"
    default_label = f"the {family} {term if family == 'diagnosis' else term.lower()}"
    return _DRIVER_LABEL_BY_FAMILY.get(family) or default_label
