"""The order of referral candidates, shared by the worklist, `rank` and the backtest."""

import numpy as np

from emsrisk_core.domain.primitives import FloatArray, IntArray


def rank_candidates(scores: FloatArray, last_call_at: IntArray) -> IntArray:
    """Return indexes sorted by `scores`, then `last_call_at`, both descending; ties are stable."""
    return np.lexsort((-last_call_at, -scores))
