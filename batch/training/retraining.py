"""One retraining: train a candidate, apply the promotion check, warm-start the online model."""

from dataclasses import dataclass

from batch.datasets.dataset import Dataset
from batch.training.config import TrainingConfig
from batch.training.pipeline import warm_start_online_model
from batch.training.promotion import PromotionDecision, evaluate_candidate
from emsrisk_core.domain.models.prediction import OnlineModelState, RiskModel
from emsrisk_core.domain.models.scoring import RiskScorer


@dataclass(frozen=True)
class RetrainingResult:
    decision: PromotionDecision
    scorer: RiskScorer  # uses the candidate if it was promoted, otherwise the current model
    initial_online_state: OnlineModelState | None  # None unless this retraining warm-started it


def retrain_model(
    dataset: Dataset,
    config: TrainingConfig,
    current_model: RiskModel | None = None,
    online_state: OnlineModelState | None = None,
) -> RetrainingResult:
    """Retrain at `dataset.as_of`, with outcomes censored at `dataset.censored_at`.

    The online model is warm-started if `online_state` is None, and either the candidate is promoted
    or `current_model` is set.
    """
    histories, as_of, context = dataset.histories, dataset.as_of, dataset.context
    censored_at = dataset.censored_at
    decision = evaluate_candidate(histories, as_of, context, config, current_model, censored_at)
    model = decision.candidate if decision.should_promote else current_model
    initial_state = None
    if model and online_state is None:
        initial_state = warm_start_online_model(model, histories, as_of, context, censored_at)
    scorer = RiskScorer(context, model, initial_state or online_state)
    return RetrainingResult(decision, scorer, initial_state)
