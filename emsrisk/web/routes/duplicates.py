"""Review of proposed duplicate patients, and undoing of merges."""

from datetime import UTC
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response

from emsrisk.web.auth import SupervisorContext
from emsrisk.web.rendering import build_redirect, render_template
from emsrisk_core.services.duplicates import (
    list_merges,
    list_proposals,
    load_identities,
    merge_patients,
    reject_merge,
    undo_merge,
)

router = APIRouter(prefix="/duplicates")

_PSEUDONYM_PATTERN = r"^[0-9a-f]{20}$"
PseudonymField = Annotated[str, Form(pattern=_PSEUDONYM_PATTERN)]
FirstPatientField = Annotated[str, Form(alias="one", pattern=_PSEUDONYM_PATTERN)]
SecondPatientField = Annotated[str, Form(alias="other", pattern=_PSEUDONYM_PATTERN)]
CompletedAction = Literal["merged", "rejected", "undone"]

PAGE_SIZE = 10
_NOTICE_BY_ACTION = {
    "merged": "They are one patient now. You can undo that below.",
    "rejected": "They stay two people, and will not be proposed again.",
    "undone": "They are two patients again.",
}


@router.get("")
def get_duplicates_page(
    context: SupervisorContext,
    page: Annotated[int, Query(ge=0, le=1_000_000)] = 0,
    completed_action: Annotated[CompletedAction | None, Query(alias="done")] = None,
) -> Response:
    db = context.db
    start_index = page * PAGE_SIZE
    proposals = list_proposals(db, start_index, PAGE_SIZE)
    active_merges = list_merges(db)
    proposal_count = db.merge_proposals.count_proposals()
    merges = active_merges[start_index : start_index + PAGE_SIZE]
    merge_targets = db.aliases.resolve_pseudonyms([merge.into for merge in merges])
    compared_patients = [
        candidate.patient for proposal in proposals for candidate in (proposal.kept, proposal.other)
    ]
    db.audit.record_access(
        context.user.name, "compared duplicates", {*compared_patients, *merge_targets}
    )
    return render_template(
        context.request,
        "duplicates.html",
        timezone=db.metadata.load_state().timezone or UTC,
        notice=completed_action and _NOTICE_BY_ACTION[completed_action],
        proposals=proposals,
        proposal_count=proposal_count,
        merges=list(zip(merges, load_identities(db, merge_targets), strict=True)),
        page=page,
        has_more=max(proposal_count, len(active_merges)) > start_index + PAGE_SIZE,
    )


@router.post("/confirm")
def post_duplicate_confirmation(
    context: SupervisorContext, first_patient: FirstPatientField, second_patient: SecondPatientField
) -> Response:
    merge_patients(context.db, context.user.name, first_patient, second_patient)
    return build_redirect("/duplicates?done=merged")


@router.post("/reject")
def post_duplicate_rejection(
    context: SupervisorContext, first_patient: FirstPatientField, second_patient: SecondPatientField
) -> Response:
    reject_merge(context.db, context.user.name, first_patient, second_patient)
    return build_redirect("/duplicates?done=rejected")


@router.post("/undo")
def post_merge_undo(context: SupervisorContext, patient: PseudonymField) -> Response:
    undo_merge(context.db, context.user.name, patient)
    return build_redirect("/duplicates?done=undone")
