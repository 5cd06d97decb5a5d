"""Referral quality and batch job resource usage against their thresholds, as a Markdown table.

Run with `python -m benchmarks.referrals DIRECTORY`. Benchmarks without input files are skipped.
"""

import sys
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from batch.backtest.follow_up import compute_follow_up_fraction, compute_referral_outcomes
from batch.backtest.plan import BacktestOptions
from batch.backtest.policies import MODEL_POLICIES, BacktestPolicy
from batch.backtest.replay import BacktestReplay
from batch.backtest.results import LaneResult
from batch.backtest.runner import run_backtest
from batch.datasets.date_range import exclude_late_outliers
from batch.datasets.file_source import FileSource
from batch.training.config import TrainingConfig
from benchmarks.command_timing import TimedCommandRunner, create_temporary_runner
from emsrisk_core.domain.primitives import FloatArray
from schemas.alerts import Lane
from schemas.settings.county import SuperUserSettings
from schemas.settings.root import Settings

EASTERN_TIMEZONE = ZoneInfo("America/New_York")
PACIFIC_TIMEZONE = ZoneInfo("America/Los_Angeles")
SYNTHETIC_COUNTY_FILES = [f"county_5y_{letter}.csv.gz" for letter in "abcd"]
SYNTHETIC_BACKTEST_OPTIONS = BacktestOptions(date(2024, 1, 1), date(2025, 1, 1), 88, Lane.RISING)
REAL_LOG_START_DATE = date(2023, 8, 17)
REAL_LOG_BACKTEST_OPTIONS = BacktestOptions(
    REAL_LOG_START_DATE, REAL_LOG_START_DATE + timedelta(180), 88, Lane.RISING
)


class BenchmarkResultRow(NamedTuple):
    dataset: str
    metric: str
    value: str
    threshold: str = ""
    has_passed: bool | None = None

    def __str__(self) -> str:
        result = {None: "", True: "pass", False: "**FAIL**"}[self.has_passed]
        return f"| {' | '.join((*self[:4], result))} |"


def evaluate_synthetic_counties(*paths: Path) -> Iterator[BenchmarkResultRow]:
    dataset_name = "synthetic, four counties"
    lane_results, score_arrays = [], []
    for path in paths:
        lane_result, replay = _run_rising_lane_backtest(
            path, SYNTHETIC_BACKTEST_OPTIONS, EASTERN_TIMEZONE, 365
        )
        lane_results.append(lane_result)
        score_arrays.append(_collect_risks_and_outcomes(replay))
    for policy in lane_results[0].policies:
        super_user_share, later_calls, lead_days = (
            _compute_mean_estimate(lane_results, policy, name)
            for name in ("became_super", "later_calls", "lead_days")
        )
        value = (
            f"{super_user_share:.1%} became super users, {later_calls:.2f} later calls, "
            f"{lead_days:.0f} lead days"
        )
        if policy is BacktestPolicy.EMSRISK:
            has_passed = super_user_share >= 0.78 and later_calls >= 6.6
            yield BenchmarkResultRow(dataset_name, policy, value, "78% and 6.6", has_passed)
        else:
            yield BenchmarkResultRow(dataset_name, policy, value)
    score, risk, became_super = np.hstack(score_arrays)
    is_top_score = score >= np.quantile(score, 0.95)
    predicted_rate, observed_rate = risk[is_top_score].mean(), became_super[is_top_score].mean()
    value = f"risk {predicted_rate:.1%}, observed {observed_rate:.1%}"
    has_passed = abs(predicted_rate / observed_rate - 1) <= 0.2
    yield BenchmarkResultRow(
        dataset_name, "top 5% of held-out scores", value, "within 20%", has_passed
    )


def evaluate_real_log(input_path: Path) -> Iterator[BenchmarkResultRow]:
    with TemporaryDirectory() as directory:
        units_path = Path(directory, "units.csv")
        pl.read_csv(input_path, infer_schema=False).filter(place_kind="unit").write_csv(units_path)
        for name, calls_path in (("all locations", input_path), ("dwelling units", units_path)):
            lane_result, _ = _run_rising_lane_backtest(
                calls_path, REAL_LOG_BACKTEST_OPTIONS, PACIFIC_TIMEZONE, 180
            )
            mean_calls_by_policy = {
                policy: _compute_mean_estimate([lane_result], policy, "later_calls")
                for policy in lane_result.policies
            }
            baselines = [policy for policy in mean_calls_by_policy if policy not in MODEL_POLICIES]
            best_baseline = max(baselines, key=mean_calls_by_policy.__getitem__)
            model_mean, baseline_mean = (
                mean_calls_by_policy[BacktestPolicy.EMSRISK],
                mean_calls_by_policy[best_baseline],
            )
            ratio = model_mean / baseline_mean
            value = f"{model_mean:.2f} later calls, {ratio:.0%} of {baseline_mean:.2f}"
            metric = f"emsrisk against {best_baseline}"
            has_passed = model_mean >= 0.95 * baseline_mean
            yield BenchmarkResultRow(f"real, San Mateo, {name}", metric, value, "95%", has_passed)


def measure_batch_jobs(input_path: Path) -> Iterator[BenchmarkResultRow]:
    with create_temporary_runner() as runner:
        yield _measure_against_threshold(runner, 60, "backtest", input_path)
        with runner.start_system():
            runner.measure_command("import", input_path)
            yield _measure_against_threshold(runner, 30, "nightly")


def _run_rising_lane_backtest(
    input_path: Path, options: BacktestOptions, timezone: ZoneInfo, horizon_days: int
) -> tuple[LaneResult, BacktestReplay]:
    # model_construct skips the environment and settings files, so the defaults are measured.
    settings = Settings.model_construct(
        timezone=timezone, super_user=SuperUserSettings(horizon_days=horizon_days)
    )
    dataset = exclude_late_outliers(FileSource([input_path]).load_files(settings).dataset)
    result, replay = run_backtest(dataset, TrainingConfig.from_settings(settings), options)
    if not result.outcomes_known:
        sys.exit(f"{input_path} ends before the follow-up period of the last slot.")
    return result.lanes[Lane.RISING], replay


def _compute_mean_estimate(
    lane_results: Sequence[LaneResult], policy: BacktestPolicy, metric_name: str
) -> float:
    estimates = (getattr(lane_result.policies[policy], metric_name) for lane_result in lane_results)
    return float(np.mean([estimate.value if estimate else np.nan for estimate in estimates]))


def _collect_risks_and_outcomes(replay: BacktestReplay) -> FloatArray:
    """Return rows of score, risk and outcome for rising-lane calls with complete follow-up."""
    histories = replay.population.histories
    holdout = replay.holdout_scores
    context = replay.context
    follow_up_fraction = compute_follow_up_fraction(histories, holdout.timestamps, context)
    mask = ~np.isnan(holdout.risk) & (follow_up_fraction == 1)
    outcomes = compute_referral_outcomes(
        histories, holdout.patients[mask], holdout.timestamps[mask], context
    )
    return np.array([holdout.score[mask], holdout.risk[mask], outcomes.became_super_user])


def _measure_against_threshold(
    runner: TimedCommandRunner, max_seconds: int, *arguments: str | Path
) -> BenchmarkResultRow:
    usage = runner.measure_command(*arguments)
    threshold = f"{max_seconds} s and 2 GB"
    has_passed = usage.wall_seconds < max_seconds and usage.peak_memory_gb < 2
    return BenchmarkResultRow(
        "synthetic, three years", f"`{arguments[0]}`", str(usage), threshold, has_passed
    )


def main(directory: Path) -> None:
    print("| dataset | metric | value | threshold | result |\n|---|---|---|---|---|")
    # Batch jobs run first, because a child inherits the peak RSS of this process.
    for run_benchmark, file_names in (
        (measure_batch_jobs, ["county_3y.csv.gz"]),
        (evaluate_synthetic_counties, SYNTHETIC_COUNTY_FILES),
        (evaluate_real_log, ["san_mateo_medical_calls.csv.gz"]),
    ):
        input_paths = [directory / name for name in file_names]
        if missing_paths := [
            str(input_path) for input_path in input_paths if not input_path.exists()
        ]:
            print(
                f"Skipped {run_benchmark.__name__}: missing {', '.join(missing_paths)}.",
                file=sys.stderr,
            )
            continue
        for row in run_benchmark(*input_paths):
            print(row, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
