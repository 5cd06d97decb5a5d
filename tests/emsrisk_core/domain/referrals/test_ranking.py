import numpy as np

from emsrisk_core.domain.referrals.ranking import rank_candidates


def test_order_is_score_then_most_recent_call_then_input_order():
    scores = np.array([1.0, 2.0, 2.0, 2.0, 3.0])
    last_call_at = np.array([90, 10, 20, 10, 0])
    assert rank_candidates(scores, last_call_at).tolist() == [4, 2, 1, 3, 0]
