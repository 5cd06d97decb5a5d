"""Builds the referral funnel, and counts its stages with small-cell suppression."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from schemas.alerts import Lane
from schemas.cases import CLIENT_STATUSES, IN_PROGRESS_STATUSES, TERMINAL_STATUSES, CaseStatus

MIN_CELL_SIZE = 11
MAX_RESUME_DAYS = 180  # later casework is not attributed to the preceding referral
WORKLIST_SOURCE = "list"
CREW_SOURCE = "crew"
ROSTER_SOURCE = "roster"


class FunnelEvent(NamedTuple):
    """A referral alert if `lane` is set, otherwise a case status change."""

    timestamp: int
    status: CaseStatus = CaseStatus.NEW
    lane: Lane | None = None
    is_from_roster: bool = False


@dataclass
class FunnelEntry:
    source: str  # a lane, WORKLIST_SOURCE, CREW_SOURCE or ROSTER_SOURCE
    started_at: int
    updated_at: int
    status: CaseStatus = CaseStatus.NEW
    reached_statuses: set[CaseStatus] = field(default_factory=set)
    is_pending: bool = False

    @property
    def is_enrolled(self) -> bool:
        return bool(self.reached_statuses & {*CLIENT_STATUSES, CaseStatus.DISCHARGED})

    @property
    def is_outreach_attempted(self) -> bool:
        outreach_statuses = {
            CaseStatus.OUTREACH_ATTEMPTED,
            CaseStatus.DECLINED,
            CaseStatus.UNREACHABLE,
        }
        return self.is_enrolled or bool(self.reached_statuses & outreach_statuses)

    @property
    def is_reviewed(self) -> bool:
        return bool(self.reached_statuses - {CaseStatus.CREW_REFERRAL, *TERMINAL_STATUSES})


FunnelPredicate = Callable[[FunnelEntry], bool]


def _build_exit_predicate(*statuses: CaseStatus) -> FunnelPredicate:
    return lambda entry: not entry.is_enrolled and entry.status in statuses


STAGE_PREDICATES_BY_LABEL: dict[str, FunnelPredicate] = {
    "Referred": lambda _: True,
    "Reviewed": lambda entry: entry.is_reviewed,
    "Outreach tried": lambda entry: entry.is_outreach_attempted,
    "Enrolled": lambda entry: entry.is_enrolled,
    "Connected to services": lambda entry: CaseStatus.CONNECTED in entry.reached_statuses,
    "Discharged": lambda entry: entry.is_enrolled and entry.status not in CLIENT_STATUSES,
}
# An entry that was never enrolled satisfies exactly one of these predicates.
EXIT_PREDICATES_BY_LABEL: dict[str, FunnelPredicate] = {
    "Still open": lambda entry: (
        entry.is_pending or _build_exit_predicate(*IN_PROGRESS_STATUSES)(entry)
    ),
    "Ended before it was taken up": lambda entry: (
        _build_exit_predicate(CaseStatus.NEW)(entry) and not entry.is_pending
    ),
    "Snoozed": _build_exit_predicate(CaseStatus.SNOOZED),
    "Declined or opted out": _build_exit_predicate(CaseStatus.DECLINED, CaseStatus.OPTED_OUT),
    "Could not be reached": _build_exit_predicate(CaseStatus.UNREACHABLE),
    "Moved away": _build_exit_predicate(CaseStatus.MOVED),
    "In a facility": _build_exit_predicate(CaseStatus.IN_FACILITY),
    "Wrong person": _build_exit_predicate(CaseStatus.WRONG_PERSON),
    "Died": _build_exit_predicate(CaseStatus.DIED),
}


def build_funnel_entries(
    events: Sequence[FunnelEvent], is_referral_open: bool
) -> list[FunnelEntry]:
    """Return one patient's entries. Status changes in `events` must be in journal order."""
    entries: list[FunnelEntry] = []
    for event in _sort_events(events):
        if source := _get_new_entry_source(event, entries[-1] if entries else None):
            entries.append(FunnelEntry(source, event.timestamp, event.timestamp))
        if entries and event.status is not CaseStatus.NEW:
            entries[-1].status, entries[-1].updated_at = event.status, event.timestamp
            entries[-1].reached_statuses.add(event.status)
    if entries and not entries[-1].reached_statuses:
        entries[-1].is_pending = is_referral_open
    return entries


def is_small_count(count: float) -> bool:
    """Return whether 0 < `count` < MIN_CELL_SIZE, which could identify a patient."""
    return bool(0 < count < MIN_CELL_SIZE)


def count_funnel_entries(
    entries: Sequence[FunnelEntry], *, suppress_small_cells: bool
) -> Mapping[str, int | None]:
    """Return the count of each stage and exit, or None if it is suppressed.

    The published counts partition `entries`. A count is published only if every resulting cell has
    at least MIN_CELL_SIZE entries, so that no sum or difference reveals a small group.
    """
    counts_by_label: dict[str, int | None] = {}
    cells: list[tuple[bool, ...]] = [()] * len(entries)
    for label, predicate in (STAGE_PREDICATES_BY_LABEL | EXIT_PREDICATES_BY_LABEL).items():
        split_cells = [
            (*cell, predicate(entry)) for cell, entry in zip(cells, entries, strict=True)
        ]
        if suppress_small_cells and any(map(is_small_count, Counter(split_cells).values())):
            counts_by_label[label] = None
        else:
            cells, counts_by_label[label] = split_cells, sum(cell[-1] for cell in split_cells)
    return counts_by_label


def _sort_events(events: Sequence[FunnelEvent]) -> list[FunnelEvent]:
    """Sort by timestamp, but keep a backdated status change after the preceding changes."""
    keyed_events = []
    latest_change_at = 0
    for event in events:
        latest_change_at = (
            latest_change_at if event.lane else max(latest_change_at, event.timestamp)
        )
        keyed_events.append((event.timestamp if event.lane else latest_change_at, event))
    return [
        event
        for _, event in sorted(
            keyed_events, key=lambda keyed_event: (keyed_event[0], not keyed_event[1].lane)
        )
    ]


def _get_new_entry_source(event: FunnelEvent, last_entry: FunnelEntry | None) -> str | None:
    if event.lane:
        return event.lane
    is_client = last_entry and last_entry.status in CLIENT_STATUSES
    if is_client or event.status in {CaseStatus.NEW, *TERMINAL_STATUSES}:
        return None
    if event.is_from_roster:
        return ROSTER_SOURCE
    if last_entry and last_entry.status in IN_PROGRESS_STATUSES:
        return None
    if event.status is CaseStatus.CREW_REFERRAL:
        return CREW_SOURCE
    is_resumed = (
        last_entry
        and not last_entry.is_enrolled
        and event.timestamp - last_entry.updated_at <= MAX_RESUME_DAYS * SECONDS_PER_DAY
    )
    return None if is_resumed else WORKLIST_SOURCE
