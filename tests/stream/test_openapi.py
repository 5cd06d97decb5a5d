import pytest

from emsrisk.runtime.web_app import build_web_app
from schemas.json_schemas import build_event_schema
from stream.http.openapi import build_openapi_document
from stream.submitter import EventSubmitter


@pytest.fixture
def document(harness):
    return build_openapi_document(build_web_app(harness.db, EventSubmitter(harness.db)))


def test_document_describes_only_event_route_with_bearer_authentication(document):
    assert list(document["paths"]) == ["/v1/events"]
    operation = document["paths"]["/v1/events"]["post"]
    assert list(operation["responses"]) == ["200", "400", "401", "403", "413", "422", "503"]
    assert operation["security"] == [{"token": []}]
    expected_schemes = {"token": {"type": "http", "scheme": "bearer"}}
    assert document["components"]["securitySchemes"] == expected_schemes


def test_document_contains_event_and_receipt_schemas(document):
    schemas_by_name = document["components"]["schemas"]
    assert set(schemas_by_name) == {"Cause", "Event", "EventResult", "Receipt"}
    assert schemas_by_name["Event"] == build_event_schema()
