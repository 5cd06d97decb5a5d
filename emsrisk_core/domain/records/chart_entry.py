"""The kinds and binary layout of chart entries."""

from enum import IntEnum

import numpy as np


# The numeric values are stored, so they must not change.
class ChartEntryKind(IntEnum):
    EMERGENCY = 1  # an arrival; value is the acuity or 0, code is the facility
    INPATIENT = 2
    DISCHARGE = 3  # value is the stay's length in hours, code is the disposition class
    COST = 4
    DIAGNOSIS = 5  # value is 1 for the principal diagnosis
    MEDICATION = 6
    PROCEDURE = 7
    ORDER = 8
    LAB = 9
    VITAL = 10
    COVERAGE = 11  # from `at` (0 if unknown) to `until` (MAX_TIMESTAMP if open-ended)
    DEATH = 12
    BORN = 13  # value is years since 1970
    ZIP = 14
    RACE = 15  # for audits only
    GENDER = 16
    INSURANCE = 17  # value is 1 if public
    HOMELESS = 18
    SOCIAL = 19  # code is name=value


PATIENT_EVENT_KINDS = (
    ChartEntryKind.EMERGENCY,
    ChartEntryKind.INPATIENT,
    ChartEntryKind.DISCHARGE,
    ChartEntryKind.DEATH,
)

# (availability timestamp, end timestamp, kind, value, code)
ChartEntry = tuple[int, int, int, float, str]
CHART_ENTRY_DTYPE = np.dtype(
    [
        ("at", "<u4"),
        ("until", "<u4"),
        ("kind", "u1"),
        ("value", "<f4"),
        ("code", "<u4"),  # an index into `Charts.code_table`
        ("encounter", "<u8"),
    ]
)
