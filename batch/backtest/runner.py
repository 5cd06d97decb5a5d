"""The backtest entry point: plan, replay and summary."""

from collections.abc import Callable

from batch.backtest.plan import BacktestOptions, build_backtest_plan
from batch.backtest.policies import CrewReferrals
from batch.backtest.replay import BacktestReplay
from batch.backtest.results import BacktestResult
from batch.backtest.slot_assignment import ShuffledPopulation
from batch.backtest.summary import summarize_replay
from batch.datasets.dataset import Dataset
from batch.training.config import TrainingConfig


def run_backtest(
    dataset: Dataset,
    config: TrainingConfig,
    options: BacktestOptions,
    crew_referrals: CrewReferrals | None = None,
    report_progress: Callable[[str], object] = str,
) -> tuple[BacktestResult, BacktestReplay]:
    """Return the summary, and the replay with its slot assignments and holdout scores."""
    plan = build_backtest_plan(options, dataset.histories, dataset.context)
    population = ShuffledPopulation(dataset, config.seed)
    replay = BacktestReplay(population, plan, config, crew_referrals)
    replay.replay_history(report_progress)
    return summarize_replay(replay, config.seed), replay
