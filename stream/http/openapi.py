"""Serves the OpenAPI document of the event API, and a reference page that uses no JavaScript."""

from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from jinja2 import Template

from schemas.json_schemas import JsonSchema, build_event_schema
from stream.http.authentication import is_valid_bearer_token, is_valid_token
from stream.http.event_routes import BearerCredentials

_CSP_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'self'"}
_REALM = "emsrisk"

BasicCredentials = Annotated[
    HTTPBasicCredentials | None, Depends(HTTPBasic(realm=_REALM, auto_error=False))
]


def create_openapi_router(token: str) -> APIRouter:
    """The routes accept `token` as a bearer token, or as a Basic password from a browser."""

    async def require_token(bearer: BearerCredentials, basic: BasicCredentials) -> None:
        if is_valid_bearer_token(bearer, token) or (
            basic and is_valid_token(basic.password, token)
        ):
            return
        detail = "Send the ingest token as a bearer token, or as the password with any username."
        raise HTTPException(401, detail, {"WWW-Authenticate": f'Basic realm="{_REALM}"'})

    router = APIRouter(include_in_schema=False, dependencies=[Depends(require_token)])
    package_files = files("stream.http")
    template = Template(package_files.joinpath("reference.html").read_text(), autoescape=True)
    stylesheet = package_files.joinpath("reference.css").read_text()
    get_document = cache(build_openapi_document)

    @router.get("/openapi.json")
    async def get_openapi_document(request: Request) -> Response:
        return JSONResponse(get_document(request.app))

    @router.get("/docs")
    async def get_reference_page(request: Request) -> Response:
        return HTMLResponse(template.render(get_document(request.app)), headers=_CSP_HEADERS)

    @router.get("/docs.css")
    async def get_reference_stylesheet() -> Response:
        return Response(stylesheet, media_type="text/css")

    return router


def build_openapi_document(app: FastAPI) -> JsonSchema:
    document = get_openapi(title="emsrisk events", version=version("emsrisk"), routes=app.routes)
    # The schema that FastAPI would derive from Event omits the types that validation coerces.
    document["components"]["schemas"]["Event"] = build_event_schema()
    return document
