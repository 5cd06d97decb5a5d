"""The stored report. It identifies no patient, so every role may read it."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from emsrisk.web.auth import AuthenticatedContext
from emsrisk.web.rendering import build_redirect, render_template

router = APIRouter()


@router.get("/report")
def get_report_page(context: AuthenticatedContext) -> Response:
    return render_template(
        context.request, "report.html", body=context.db.reports.read_rendering("body")
    )


@router.get("/report/style.css")
def get_report_stylesheet(context: AuthenticatedContext) -> Response:
    return Response(context.db.reports.read_rendering("style"), media_type="text/css")


@router.get("/report/download")
def download_report(context: AuthenticatedContext) -> Response:
    if not (report_html := context.db.reports.read_rendering("page")):
        return build_redirect("/report")
    return HTMLResponse(
        report_html, headers={"Content-Disposition": 'attachment; filename="report.html"'}
    )
