"""Options and arguments that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

DATE_FORMATS = ["%Y-%m-%d"]
PATIENT_IDENTIFIER_HELP = 'A patient id from the source, a pseudonym, or "FIRST LAST" with --born.'
COUNTY_SCALE_HELP = "Size of the simulated county, as a multiple of Guilford County's."

JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
InputPathsArgument = Annotated[
    list[Path], Argument(metavar="FILE...", help="Files of dispatch or hospital records.")
]
ColumnMapOption = Annotated[
    list[str] | None,
    Option("--map", metavar="FIELD=COLUMN", help="Read FIELD from COLUMN. Repeatable."),
]
RosterColumnMapOption = Annotated[
    list[str] | None,
    Option(
        "--roster-map",
        metavar="FIELD=COLUMN",
        help="Read FIELD from COLUMN of the roster. Repeatable.",
    ),
]
DayFirstOption = Annotated[
    bool, Option("--day-first", help="Parse dates as day/month/year: 03/04/2025 is 3 April.")
]
IdentityRuleOption = Annotated[
    Literal["id", "name"] | None,
    Option(
        "--identity",
        help="Patient identity rule. id: by patient id, with name and birth date as the fallback. "
        "name: by name only. Default: the identity setting.",
    ),
]
BirthDateOption = Annotated[
    datetime | None,
    Option("--born", formats=DATE_FORMATS, help='Birth date of a patient given as "FIRST LAST".'),
]
KafkaOption = Annotated[
    str | None,
    Option(
        "--kafka",
        metavar="local|HOST:PORT",
        help="Start a local broker, or connect to an existing one. Default: the kafka setting.",
    ),
]
