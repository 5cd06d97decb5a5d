"""The flags, codes and binary layout of visits."""

from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

UNKNOWN_AGE = 255
MISSING_CODE, NO_CODE, YES_CODE = 0, 1, 2
VisitArray = NDArray[np.void]


class VisitFlag(IntFlag):
    LIFT_ASSIST = 1 << 0
    SICKLE_CELL = 1 << 1
    FALL = 1 << 2
    NOT_TRANSPORTED = 1 << 3
    DEATH = 1 << 4


# Stored as raw bytes, so changing this layout changes the storage format.
VISIT_DTYPE = np.dtype(
    [
        ("at", "<u4"),  # Unix seconds
        ("incident", "<u8"),  # key of the incident's records
        ("flags", "u1"),
        ("phrases", "<u2"),  # bit i is set if the text contains complaint phrase i
        ("age", "u1"),
        ("homeless", "u1"),  # MISSING_CODE, NO_CODE or YES_CODE
        ("public_insurance", "u1"),
        ("zip_code", "<u4"),  # the five digits as a number
        ("gender", "<u2"),  # this field and the following ones are `hash_category` codes
        ("race", "<u2"),
        ("dispatch_reason", "<u4"),
        ("disposition", "<u4"),
        ("destination", "<u4"),
    ]
)
