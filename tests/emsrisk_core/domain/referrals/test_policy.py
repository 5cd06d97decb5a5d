"""The referral state machine, with call-count scores and no storage."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from emsrisk_core.domain.models.scoring import RiskScorer
from emsrisk_core.domain.records.visit import VisitFlag
from emsrisk_core.domain.referrals.cases import transition_case
from emsrisk_core.domain.referrals.policy import (
    ReferralPolicy,
    assess_with_cases,
    build_erasure_withdrawal,
    derive_alert_id,
)
from schemas.alerts import Lane
from schemas.cases import Case, CaseStatus
from tests.support.histories import (
    convert_day_to_timestamp,
    make_histories,
    make_scoring_context,
    make_visits,
)

PATIENT = "patient"
PATIENTS = ("a", "b")
# A binary fraction, so that day arithmetic is exact and every step has a distinct timestamp.
STEP_DAYS = 1 / 128
THRESHOLDS = {Lane.RISING: 3, Lane.ESTABLISHED: 4}
COOLDOWN_DAYS = 60
SCORER = RiskScorer(
    make_scoring_context(range(-1, 10_000), cooldown_days=COOLDOWN_DAYS), None, None
)
QUALIFYING_CALL_DAYS = [1, 2, 3]

# Listed independently of schemas.cases, so that a change to its status groups fails these tests.
IN_PROGRESS_STATUSES = ["crew_referral", "in_review", "outreach_attempted"]
CLIENT_STATUSES = ["enrolled", "connected"]
TERMINAL_STATUSES = ["died", "opted_out"]
HOLD_DAYS_BY_STATUS = {"snoozed": 30} | dict.fromkeys(
    ["declined", "unreachable", "moved", "in_facility", "wrong_person"], COOLDOWN_DAYS
)


def make_case(status, day, previous_case=None):
    timestamp = convert_day_to_timestamp(day)
    team = SCORER.context.team
    return transition_case(previous_case or Case(), CaseStatus(status), timestamp, team)


def make_policy(visits, days, case=None, patient=PATIENT):
    """Return a policy with one row for `patient` on each of `days`."""
    as_of = np.array([convert_day_to_timestamp(day) for day in days])
    cases_by_row = dict.fromkeys(range(len(days)), case) if case else {}
    patient_indexes = np.zeros(len(days), np.int64)
    histories = make_histories(visits)
    assessment = assess_with_cases(SCORER, histories, patient_indexes, as_of, cases_by_row)
    patients = [patient] * len(days)
    return ReferralPolicy(SCORER, THRESHOLDS, patients, as_of, assessment, cases_by_row)


def decide_changes(policy, referral=None, *, may_refer=True, is_corrected=False):
    """Return (referral, alert) for each state change, as `ReferralService` computes them."""
    patient = policy.patients[0]
    rows = policy.get_candidate_rows([patient] if is_corrected else [])
    changes = policy.decide_referrals(rows, {patient: referral} if referral else {}, may_refer)
    return [(new_referral, alert) for _, new_referral, alert in changes]


@pytest.fixture
def open_referral():
    [(referral, _)] = decide_changes(make_policy(make_visits(QUALIFYING_CALL_DAYS), [3]))
    return referral


@pytest.mark.parametrize(
    ("visits", "day", "expected_lane"),
    [
        pytest.param(make_visits([1, 2]), 2, None, id="below-threshold"),
        pytest.param(make_visits([1, 2, 3]), 3, Lane.RISING, id="above-threshold"),
        pytest.param(make_visits(range(10)), 9, Lane.ESTABLISHED, id="super-user"),
        pytest.param(make_visits([1, 2, 3]), 33, Lane.RISING, id="last-call-30-days-ago"),
        pytest.param(make_visits([1, 2, 3]), 34, None, id="last-call-31-days-ago"),
        pytest.param(make_visits([1, 2, 3], age=17), 3, None, id="minor"),
        pytest.param(make_visits([1, 2, 3], flags=[0, 0, VisitFlag.DEATH]), 3, None, id="dead"),
    ],
)
def test_referral_requires_threshold_and_eligibility(visits, day, expected_lane):
    changes = decide_changes(make_policy(visits, [day]))
    actual = [(alert.kind, alert.lane, alert.threshold) for _, alert in changes]
    expected = [("referral", expected_lane, THRESHOLDS[expected_lane])] if expected_lane else []
    assert actual == expected


def test_import_raises_no_referral():
    policy = make_policy(make_visits(QUALIFYING_CALL_DAYS), [3])
    assert decide_changes(policy, may_refer=False) == []


def test_batch_raises_one_referral_at_first_crossing():
    days = [1, 2, 3, 4, 5]
    [(referral, alert)] = decide_changes(make_policy(make_visits(days), days))
    assert (referral.number, referral.open, referral.calls) == (1, True, 3)
    assert alert.raised_at.timestamp() == convert_day_to_timestamp(3)


def test_death_later_in_batch_prevents_referral():
    visits = make_visits([1, 2, 3, 4], flags=[0, 0, 0, VisitFlag.DEATH])
    assert decide_changes(make_policy(visits, [3, 4])) == []


@pytest.mark.parametrize("status", IN_PROGRESS_STATUSES + CLIENT_STATUSES + TERMINAL_STATUSES)
def test_status_blocks_referral_indefinitely(status):
    policy = make_policy(make_visits([501, 502, 503]), [503], make_case(status, 0))
    assert decide_changes(policy) == []


@pytest.mark.parametrize(("status", "hold_days"), HOLD_DAYS_BY_STATUS.items())
def test_dismissal_blocks_referral_until_hold_expires(status, hold_days):
    visits = make_visits([hold_days - 3, hold_days - 2, hold_days - 1])
    policy = make_policy(visits, [hold_days - 0.001, hold_days], make_case(status, 0))
    [(_, alert)] = decide_changes(policy)
    assert alert.raised_at.timestamp() == convert_day_to_timestamp(hold_days)


@pytest.mark.parametrize(
    ("call_days", "is_referred"),
    [
        pytest.param([1, 2, 3, 11, 12], False, id="two-calls-since-discharge"),
        pytest.param([1, 11, 12, 13], True, id="three-calls-since-discharge"),
        pytest.param([1, 11, 110, 111], False, id="two-calls-in-relapse-window"),
    ],
)
def test_former_client_referral_requires_relapse_calls(call_days, is_referred):
    policy = make_policy(make_visits(call_days), call_days[-1:], make_case("discharged", 10))
    actual = [(alert.lane, alert.reasons[0]) for _, alert in decide_changes(policy)]
    expected = [(Lane.ESTABLISHED, "A former client whose calls have climbed again")]
    assert actual == (expected if is_referred else [])


@pytest.mark.parametrize(
    ("visits", "status", "day", "expected_reason"),
    [
        (make_visits([1, 2, 3, 4]), None, 4, None),
        (make_visits([1, 2, 3]), None, 93, None),
        (make_visits([1, 2, 3]), None, 94, "No call in 90 days"),
        (make_visits([1, 2, 3]), "in_review", 94, None),
        (make_visits([1, 2, 3]), "died", 4, "The patient has died"),
        (make_visits([1, 2, 3], flags=VisitFlag.DEATH), "in_review", 4, "The patient has died"),
        (make_visits([1, 2, 3]), "opted_out", 4, "The team has closed it"),
        (make_visits([1, 2, 3]), "declined", 4, "The team has closed it"),
        (make_visits([1, 2, 3]), "discharged", 4, "The team has closed it"),
    ],
)
def test_withdrawal_reason(open_referral, visits, status, day, expected_reason):
    policy = make_policy(visits, [day], status and make_case(status, 4))
    changes = decide_changes(policy, open_referral)
    actual = [(referral.open, alert.kind, alert.reasons) for referral, alert in changes]
    assert actual == ([(False, "withdrawn", [expected_reason])] if expected_reason else [])


@pytest.mark.parametrize(("call_days", "is_withdrawn"), [([1, 2], True), ([1, 2, 4], False)])
def test_voided_call_withdraws_referral_below_threshold(open_referral, call_days, is_withdrawn):
    policy = make_policy(make_visits(call_days), [4])
    changes = decide_changes(policy, open_referral, is_corrected=True)
    assert [alert.kind for _, alert in changes] == (["withdrawn"] if is_withdrawn else [])


def test_withdrawal_retains_lane_of_referral(open_referral):
    policy = make_policy(make_visits(range(1, 11)), [10], make_case("declined", 10))
    [(_, alert)] = decide_changes(policy, open_referral)
    assert (policy.assessment.get_lane(0), alert.lane) == (Lane.ESTABLISHED, Lane.RISING)


@pytest.mark.parametrize("status", CLIENT_STATUSES)
def test_enrolment_closes_referral_without_alert(open_referral, status):
    policy = make_policy(make_visits(QUALIFYING_CALL_DAYS), [4], make_case(status, 4))
    [(referral, alert)] = decide_changes(policy, open_referral)
    assert (referral.open, referral.closed_at, alert) == (False, convert_day_to_timestamp(4), None)


@pytest.mark.parametrize(("call_days", "expected_numbers"), [([1, 2, 3], []), ([1, 2, 3, 6], [2])])
def test_closed_referral_reopens_only_after_new_call(open_referral, call_days, expected_numbers):
    closure = {"open": False, "closed_at": convert_day_to_timestamp(5)}
    closed_referral = open_referral.model_copy(update=closure)
    changes = decide_changes(make_policy(make_visits(call_days), [6]), closed_referral)
    assert [referral.number for referral, _ in changes] == expected_numbers


@pytest.mark.parametrize(
    ("status", "call_day", "day", "expected_count"),
    [
        pytest.param("enrolled", 11, 11, 1, id="client"),
        pytest.param("enrolled", 9, 11, 0, id="call-before-enrolment"),
        pytest.param("enrolled", 11, 42, 0, id="call-31-days-ago"),
        pytest.param("in_review", 11, 11, 0, id="not-a-client"),
    ],
)
def test_client_call_alert_requires_recent_call_as_client(status, call_day, day, expected_count):
    policy = make_policy(make_visits([call_day]), [day], make_case(status, 10))
    alerts = policy.build_client_call_alerts([(PATIENT, convert_day_to_timestamp(call_day))])
    assert [alert.kind for alert in alerts] == ["client_called"] * expected_count


def test_alert_id_is_stable(open_referral):
    # The first 24 hexadecimal digits of the SHA-256 of "patient|referral|1".
    assert open_referral.alert.alert_id == "004d348f495449f59068780f"


def test_erasure_withdrawal_omits_scores(open_referral):
    scored_alert = open_referral.alert.model_copy(
        update={"risk": 0.5, "batch_risk": 0.4, "online_risk": 0.6}
    )
    referral = open_referral.model_copy(update={"alert": scored_alert})
    alert = build_erasure_withdrawal(PATIENT, referral, convert_day_to_timestamp(4))
    assert (alert.kind, alert.alert_id) == ("withdrawn", derive_alert_id(PATIENT, "withdrawn", 1))
    assert (alert.score, alert.risk, alert.batch_risk, alert.online_risk) == (0, None, None, None)


class PatientState:
    """One patient's inputs, stored referral, and independently tracked expected state."""

    def __init__(self):
        self.call_days = []
        self.call_flags = []
        self.case = None
        self.referral = None
        self.status = "new"
        self.hold_until_day = 0
        self.is_referral_open = False
        self.referral_count = 0
        self.call_count_at_closure = 0
        self.was_discharged = False

    @property
    def is_dead(self):
        """A call at least 30 days after a recorded death invalidates that record."""
        calls = zip(self.call_days, self.call_flags, strict=True)
        return any(flags and self.call_days[-1] - day < 30 for day, flags in calls)

    def is_excluded(self, day):
        has_excluded_status = self.status in CLIENT_STATUSES + TERMINAL_STATUSES
        return self.is_dead or has_excluded_status or day < self.hold_until_day


class ReferralStateMachine(RuleBasedStateMachine):
    """Interleaves calls, replays, elapsed time and case transitions."""

    def __init__(self):
        super().__init__()
        self.day = 0
        self.states_by_patient = {patient: PatientState() for patient in PATIENTS}
        self.alert_ids = set()

    @rule(
        patient=st.sampled_from(PATIENTS),
        call_count=st.integers(1, 4),
        is_fatal=st.sampled_from([False] * 7 + [True]),
    )
    def add_calls(self, patient, call_count, is_fatal):
        state = self.states_by_patient[patient]
        for index in range(call_count):
            self.day += STEP_DAYS
            state.call_days.append(self.day)
            state.call_flags.append(VisitFlag.DEATH if is_fatal and index == call_count - 1 else 0)
        self.apply_policy(patient, state.call_days[-call_count:], may_refer=True)

        recent_call_count = sum(day > self.day - 365 for day in state.call_days)
        is_blocked = state.is_excluded(self.day) or state.status in IN_PROGRESS_STATUSES
        if recent_call_count >= max(THRESHOLDS.values()) and not is_blocked:
            assert state.is_referral_open or state.was_discharged, "missing referral"

    @rule(patient=st.sampled_from(PATIENTS))
    def replay_calls(self, patient):
        self.day += STEP_DAYS
        self.apply_policy(patient, [self.day], may_refer=True)

    @rule(days=st.sampled_from([1, 10, 29, 30, 59, 60, 91]))
    def advance_time(self, days):
        self.day += days
        for patient in PATIENTS:
            self.apply_policy(patient, [self.day], may_refer=False)

    @rule(patient=st.sampled_from(PATIENTS), status=st.sampled_from(CaseStatus))
    def change_status(self, patient, status):
        state = self.states_by_patient[patient]
        self.day += STEP_DAYS
        state.case = make_case(status, self.day, state.case)
        ends_enrolment = state.status in CLIENT_STATUSES and status not in CLIENT_STATUSES
        state.was_discharged |= ends_enrolment or status == "discharged"
        state.status = status
        state.hold_until_day = self.day + HOLD_DAYS_BY_STATUS.get(status, 0)
        if status in CLIENT_STATUSES and state.is_referral_open:
            state.is_referral_open = False
            state.call_count_at_closure = len(state.call_days)
        self.apply_policy(patient, [self.day], may_refer=False)

    @rule(
        patient=st.sampled_from(PATIENTS),
        status=st.sampled_from(TERMINAL_STATUSES) | st.sampled_from(list(HOLD_DAYS_BY_STATUS)),
        days=st.sampled_from([1, 29, 30, 59, 60]),
    )
    def add_calls_after_exclusion(self, patient, status, days):
        """Generate a sequence that random selection of the other rules rarely produces."""
        self.change_status(patient, status)
        self.advance_time(days)
        self.add_calls(patient, call_count=4, is_fatal=False)

    @invariant()
    def check_open_referrals(self):
        for state in self.states_by_patient.values():
            assert bool(state.referral and state.referral.open) == state.is_referral_open
            assert not (state.is_referral_open and state.is_excluded(self.day))

    def apply_policy(self, patient, days, may_refer):
        state = self.states_by_patient[patient]
        visits = make_visits(state.call_days, flags=state.call_flags)
        changes, repeated_changes = (
            decide_changes(
                make_policy(visits, days, state.case, patient), state.referral, may_refer=may_refer
            )
            for _ in range(2)
        )
        assert changes == repeated_changes, "nondeterministic decision"
        for referral, alert in changes:
            state.referral = referral
            if alert:
                self.check_alert(state, alert, may_refer)

    def check_alert(self, state, alert, may_refer):
        if alert.kind == "referral":
            assert may_refer
            assert not state.is_referral_open, "second open referral"
            assert not state.is_excluded(self.day), "referral of an excluded patient"
            assert len(state.call_days) > state.call_count_at_closure, "referral without a new call"
            state.referral_count += 1
        else:
            assert state.is_referral_open, "withdrawal without an open referral"
            timestamp = alert.raised_at.timestamp()
            state.call_count_at_closure = sum(
                convert_day_to_timestamp(day) < timestamp for day in state.call_days
            )
        state.is_referral_open = alert.kind == "referral"
        assert alert.alert_id == derive_alert_id(alert.patient, alert.kind, state.referral_count)
        assert alert.alert_id not in self.alert_ids, "duplicate alert id"
        self.alert_ids.add(alert.alert_id)


def test_referral_invariants_hold_for_any_interleaving():
    run_state_machine_as_test(
        ReferralStateMachine,
        settings=settings(max_examples=40, stateful_step_count=30, derandomize=True),
    )
