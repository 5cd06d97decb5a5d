"""The input of the report sections, loaded from files or from the database."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batch.backtest.plan import BacktestOptions, InsufficientHistoryError
from batch.backtest.replay import BacktestReplay
from batch.backtest.results import BacktestResult
from batch.backtest.runner import run_backtest
from batch.datasets.dataset import Dataset
from batch.evaluation.documents.blocks import InsufficientDataError
from batch.training.config import TrainingConfig
from emsrisk_core.domain.primitives import IntArray
from emsrisk_core.domain.records.visit import VisitArray
from schemas.errors import UserError
from schemas.settings.root import Settings

REPORT_SCORE_DTYPE = np.dtype(
    [("patient", "<i8"), ("at", "<i8"), ("score", "<f8"), ("risk", "<f8")]
)


@dataclass(frozen=True)
class ReportInput:
    """A report's data. Patients are identified by their indexes in `dataset`."""

    dataset: Dataset
    training_config: TrainingConfig
    settings: Settings
    is_simulated: bool
    enrolled_at: IntArray  # MAX_TIMESTAMP if never enrolled
    issued_scores: VisitArray | None = None  # live scores as issued, in REPORT_SCORE_DTYPE

    @property
    def backtest(self) -> tuple[BacktestResult, BacktestReplay]:
        """The cached backtest. Raises InsufficientDataError if `dataset` is insufficient.

        Patient i of the replay is patient `replay.population.original_indexes[i]` of `dataset`.
        """
        if isinstance(self._backtest_or_error, str):
            raise InsufficientDataError(self._backtest_or_error)
        return self._backtest_or_error

    @cached_property
    def _backtest_or_error(self) -> tuple[BacktestResult, BacktestReplay] | str:
        try:
            return run_backtest(self.dataset, self.training_config, BacktestOptions())
        except InsufficientHistoryError as error:
            return error.cause
        except UserError as error:
            return str(error)
