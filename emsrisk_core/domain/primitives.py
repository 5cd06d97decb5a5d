"""Time constants and NumPy array aliases."""

import numpy as np
from numpy.typing import NDArray

SECONDS_PER_HOUR = 3_600
SECONDS_PER_DAY = 86_400
SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
MAX_TIMESTAMP = 2**32 - 1  # the largest storable timestamp; also means "never"

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
