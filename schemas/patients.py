"""Patient list rows, merge proposals, patient profiles and shortlist columns."""

from datetime import date, datetime

from pydantic import AwareDatetime, BaseModel, Field

from schemas.alerts import Lane
from schemas.cases import CaseStatus
from schemas.outcome_scores import OutcomeScore

ENROLLED_ON_FIELD = "enrolled_on"
DISCHARGED_ON_FIELD = "discharged_on"

SHORTLIST_PERSONAL_COLUMNS = ("name", "birth_date", "age", "address", "phone", "zip_code")
SHORTLIST_COLUMNS = (
    *("rank", "lane", "patient_id", *SHORTLIST_PERSONAL_COLUMNS),
    *("last_call", "calls_30d", "calls_365d", "risk", "score", "reasons", "as_of"),
)


class PatientListRow(BaseModel):
    """One row of a roster or death list. Unparseable values are None or absent."""

    position: str = Field("", description="FILE:LINE.")
    patient_id: str | None = None
    first_name: str | None = None
    last_name: str | None = None
    birth_date: date | None = None
    dates: dict[str, datetime] = Field(
        {}, description="Naive, unless the file specifies a timezone."
    )
    status: str | None = None
    is_excluded: bool = Field(False, description="True if the row is skipped; see `problems`.")
    problems: list[str] = Field([], description="Error messages, without personal data.")


class DeathImportResult(BaseModel):
    """The result of importing a death list. Rows are identified as FILE:LINE."""

    rows: int
    matched: int = Field(description="Rows that match a stored patient.")
    changed: int = Field(description="Stored patients whose case changed.")
    unmatched: list[str] = Field(
        description="Rows that match no stored patient, retained for later calls."
    )
    unidentified: list[str] = Field(
        description="Rows with neither an id nor a name and birth date."
    )
    problems: list[str]


class RosterImportResult(BaseModel):
    """The result of importing a client roster. Rows are identified as FILE:LINE."""

    rows: int
    current: int = Field(description="Stored patients listed as current clients.")
    past: int = Field(description="Stored patients listed as former clients.")
    changed: int = Field(description="Stored patients whose case changed.")
    unmatched: list[str] = Field(
        description="Rows that match no stored patient, retained for later calls."
    )
    unidentified: list[str] = Field(
        description="Rows with neither an id nor a name and birth date."
    )
    overruled: list[str] = Field(description="Rows superseded by a later decision on the case.")
    problems: list[str]


class MergeCandidate(BaseModel):
    """One patient of a pair, as of their latest call."""

    patient: str = Field(description="The pseudonym.")
    patient_id: str | None
    first_name: str | None
    last_name: str | None
    birth_date: str | None
    address: str | None
    phone: str | None
    calls: int


class MergeProposal(BaseModel):
    kept: MergeCandidate = Field(description="The patient with the larger history.")
    other: MergeCandidate
    reason: str


class ActiveMerge(BaseModel):
    """A merge that has not been reverted."""

    patient: str = Field(description="The source pseudonym of the merge.")
    into: str
    at: AwareDatetime
    actor: str


class PatientProfile(BaseModel):
    """A patient's aggregates, scores and referral status at `as_of`.

    `repeats_*` count the calls made within that interval of the previous call.
    """

    patient: str = Field(description="The pseudonym that alerts carry.")
    as_of: AwareDatetime
    calls_total: int
    calls_7d: int
    calls_30d: int
    calls_90d: int
    calls_365d: int
    calls_3y: int
    repeats_48h: int
    repeats_7d: int
    repeats_30d: int
    days_since_last: float | None
    days_between_last_two: float | None
    lift_assists: int
    sickle_cell_calls: int
    any_lift_assist: bool
    any_sickle_cell: bool
    age: int | None
    gender: str | None
    homeless: bool | None
    insurance: str | None
    zip_code: str | None
    super_user: bool
    dead: bool
    lane: Lane
    referred: bool = Field(description="Whether a referral is open.")
    case_status: CaseStatus
    standing: str = Field(description="Explanation of the referral status.")
    score: float
    threshold: float
    risk: float | None
    batch_risk: float | None
    online_risk: float | None
    reasons: list[str]
    model: str
    hospital: dict[str, int] = Field(description="Empty unless hospitals share data.")
    outcomes: list[OutcomeScore] = Field(
        description="Scores for the outcomes whose cohort includes the patient."
    )
