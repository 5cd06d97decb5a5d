"""Parses the team settings that a supervisor may edit, and computes the referral rate."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.storage.database import Database
from emsrisk_core.storage.redis.metadata import SystemState
from schemas.alerts import Lane
from schemas.errors import UserError
from schemas.settings.county import TeamSettings

REFERRAL_RATE_WINDOW_DAYS = 90
MIN_REFERRAL_RATE_WINDOW_DAYS = 7  # the rate over a shorter window is too noisy


class EditableSetting(NamedTuple):
    label: str
    min_value: int
    max_value: int
    step: float = 1
    scale: int = 1  # form value = setting value * scale


EDITABLE_SETTINGS = {
    "workers": EditableSetting("Workers", 1, 100),
    "caseload": EditableSetting("Clients for each worker", 1, 100),
    "case_months": EditableSetting("Length of a case, in months", 1, 36, step=0.5),
    "rising_share": EditableSetting("Places for the rising lane, in %", 0, 100, scale=100),
    "minimum_age": EditableSetting("Minimum age", 0, 100),
}


class RecentReferralRate(NamedTuple):
    window_days: int
    monthly_rate_by_lane: dict[Lane, float]


def convert_to_form_values(team: TeamSettings) -> dict[str, str]:
    return {
        name: f"{getattr(team, name) * setting.scale:g}"
        for name, setting in EDITABLE_SETTINGS.items()
    }


def apply_form_values(team: TeamSettings, form_values: Mapping[str, str]) -> TeamSettings:
    changes = {
        name: _parse_setting_value(setting, form_values.get(name, ""))
        for name, setting in EDITABLE_SETTINGS.items()
    }
    return TeamSettings.model_validate(team.model_dump() | changes)


def get_team_overrides(team: TeamSettings, configured_team: TeamSettings) -> dict[str, float]:
    """Return the editable settings whose values in `team` differ from `configured_team`."""
    values_by_name = {name: getattr(team, name) for name in EDITABLE_SETTINGS}
    return {
        name: value
        for name, value in values_by_name.items()
        if value != getattr(configured_team, name)
    }


def compute_recent_referral_rate(db: Database, state: SystemState) -> RecentReferralRate | None:
    window_start = max(
        state.now - REFERRAL_RATE_WINDOW_DAYS * SECONDS_PER_DAY, state.live_since or state.now
    )
    if (
        window_days := (state.now - window_start) / SECONDS_PER_DAY
    ) < MIN_REFERRAL_RATE_WINDOW_DAYS:
        return None
    alerts = (
        alert for alert in db.alerts.create_reader().read_alerts() if alert.kind == "referral"
    )
    referral_counts_by_lane = Counter(
        alert.lane for alert in alerts if alert.raised_at.timestamp() >= window_start
    )
    return RecentReferralRate(
        round(window_days),
        {lane: referral_counts_by_lane[lane] / window_days * 365 / 12 for lane in Lane},
    )


def _parse_setting_value(setting: EditableSetting, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not setting.min_value <= number <= setting.max_value or number % setting.step:
        number_kind = "a whole number" if setting.step == 1 else "a whole or half number"
        bounds = f"from {setting.min_value} to {setting.max_value}"
        raise UserError(f"{setting.label}: give {number_kind} {bounds}.")
    return number / setting.scale
