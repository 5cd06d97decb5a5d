import pytest

from batch.datasets.file_source import FileSource
from batch.datasets.reconciliation import reconcile_rows
from emsrisk_core.domain.records.coding import CallDisposition, is_emergency, parse_call_disposition
from emsrisk_core.formats.dispatch import nemsis
from emsrisk_core.formats.dispatch.nemsis_codes import DISPOSITION_BY_CODE, LABEL_BY_CODE
from schemas.errors import UserError
from schemas.settings.root import Settings
from tests.support.samples import get_sample_path

DEFAULT_ELEMENTS = {
    "eRecord.01": "R1",
    "eResponse.03": "26-1",
    "eTimes.03": "2026-03-01T14:05:00-05:00",
    "ePatient.01": "P7",
}
NO_CONTACT_ELEMENTS = {"eDisposition.27": "4227007"}
TRANSPORTED_ELEMENTS = {"eDisposition.27": "4227001", "eDisposition.30": "4230001"}


def build_report_xml(elements=None, agency="A"):
    """Build a Header with one report. Keys of `elements` are start tags, with any attributes."""
    tag_text_pairs = (DEFAULT_ELEMENTS | (elements or {})).items()
    elements_xml = "".join(f"<{tag}>{text}</{tag.split()[0]}>" for tag, text in tag_text_pairs)
    agency_xml = f"<DemographicGroup><dAgency.02>{agency}</dAgency.02></DemographicGroup>"
    return f"<Header>{agency_xml}<PatientCareReport>{elements_xml}</PatientCareReport></Header>\n"


def build_dataset_xml(*reports):
    return f'<EMSDataSet xmlns="http://www.nemsis.org">\n{"".join(reports)}</EMSDataSet>'


@pytest.fixture
def get_import_counts(tmp_path):
    """A function that returns the visit, lift assist and death counts of `reports`."""

    def count_results(*reports):
        (tmp_path / "a.xml").write_text(build_dataset_xml(*reports))
        report = reconcile_rows(FileSource([tmp_path / "a.xml"]).load_files(Settings()))
        return report.visits, report.lift_assists, report.deaths

    return count_results


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        (TRANSPORTED_ELEMENTS, (1, 0, 0)),
        (TRANSPORTED_ELEMENTS | {"eResponse.05": "2205019"}, (0, 0, 0)),
        (TRANSPORTED_ELEMENTS | {"eResponse.05": "2205011"}, (1, 0, 0)),
        ({"eResponse.05": "2205031"}, (0, 0, 0)),
        ({"eDisposition.27": "4227005"}, (0, 0, 0)),
        (NO_CONTACT_ELEMENTS, (0, 0, 0)),
        (NO_CONTACT_ELEMENTS | {"eDispatch.03": "17A4G"}, (1, 1, 0)),
        (NO_CONTACT_ELEMENTS | {"eDispatch.01": "2301033"}, (1, 1, 0)),
        (NO_CONTACT_ELEMENTS | {"eResponse.05": "2205011"}, (1, 1, 0)),
        ({"eDisposition.27": "4227011", "eSituation.04": "lift assist"}, (1, 1, 0)),
        ({"eDisposition.12": "4212003"}, (1, 1, 0)),
        ({"eDisposition.12": "4212031"}, (1, 0, 0)),
        ({"eDisposition.12": "4212015"}, (1, 0, 1)),
        (TRANSPORTED_ELEMENTS | {"eDisposition.19": "4219009"}, (1, 0, 1)),
        (TRANSPORTED_ELEMENTS | {"eDispatch.01": "2301019", "eArrest.18": "3018005"}, (1, 0, 0)),
        ({"eSituation.13": "2813007", "eDisposition.19": "4219001"}, (1, 0, 0)),
    ],
)
def test_codes_determine_visit_lift_assist_and_death_counts(get_import_counts, elements, expected):
    assert get_import_counts(build_report_xml(elements)) == expected


def test_report_numbers_are_scoped_by_agency(get_import_counts):
    transport_report = build_report_xml(TRANSPORTED_ELEMENTS)
    no_contact_report = build_report_xml(NO_CONTACT_ELEMENTS, agency="B")
    assert get_import_counts(transport_report, no_contact_report) == (1, 0, 0)
    other_patient_report = build_report_xml({"ePatient.01": "P8"}, agency="B")
    assert get_import_counts(build_report_xml(), other_patient_report) == (2, 0, 0)


def test_age_units_and_pertinent_negatives_are_applied(read_events):
    elements = {'ePatient.15 PN="8801029"': "6", "ePatient.16": "2516007"}
    elements |= {"ePatient.13": "9906003", "ePatient.25": "9919001", "ePayment.01": "2601003"}
    elements |= {'eSituation.09 PN="8801031"': "R29.6", "eHistory.08": "D57.00"}
    elements |= {"eSituation.12": "Z59.00"}
    (event,) = read_events(build_dataset_xml(build_report_xml(elements)), "a.xml")
    assert (event.age, event.gender, event.insurance) == (0.5, "Female", "Medicaid")
    assert (event.impression, event.homeless) == ("Z59.00; D57.00", True)


def test_code_labels_are_classified_by_code_meaning():
    label_by_code = {
        code: label for code, label in LABEL_BY_CODE.items() if code[:4] in ("2205", "2301")
    }
    non_emergency_codes = {
        int(code) for code, label in label_by_code.items() if not is_emergency(label)
    }
    assert non_emergency_codes == {2205005, 2205007, *range(2205013, 2205036, 2), 2301065, 2301071}
    death_codes = {
        code
        for code, label in DISPOSITION_BY_CODE.items()
        if parse_call_disposition(label) is CallDisposition.DIED
    }
    assert death_codes == {"4212013", "4212015", "4212017", "4212019"}


@pytest.mark.parametrize("version", ["3.4.0", "3.5.1"])
def test_every_standard_code_has_label(version):
    path = get_sample_path(f"nemsis/{version}_EMSDataSet_ElementEnumerations.txt")
    rows = [line.replace("'", "").split("|") for line in path.read_text("latin-1").splitlines()]
    elements = {"eResponse.05", "eDispatch.01", "ePayment.01"}
    elements |= {f"ePatient.{element_number}" for element_number in (13, 14, 16, 25)}
    elements |= {f"eDisposition.{element_number}" for element_number in (12, 21, 27, 28, 30)}
    codes = {row[3] for row in rows if len(row) > 3 and row[1] in elements}
    assert len(codes) > 100
    # 4227001 (patient contact made) has no label: the next element gives the disposition.
    assert codes - {*LABEL_BY_CODE, *DISPOSITION_BY_CODE} <= {"4227001"}


def test_external_entity_is_rejected(read_events, tmp_path):
    (tmp_path / "external_entity.txt").write_text("P9")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "external_entity.txt").as_uri()}">]>'
    with pytest.raises(UserError, match="DOCTYPE"):
        read_events(doctype + build_dataset_xml(build_report_xml({"ePatient.01": "&e;"})), "a.xml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_dataset_xml(build_report_xml())[:-20], "truncated"),
        (build_dataset_xml("<a>" * 300 + "</a>" * 300), "nested over 256"),
        (
            build_dataset_xml(build_report_xml({"eOther.11": "x" * 200_000})),
            "without a complete report",
        ),
        ("<calls/>", "no EMSDataSet"),
        ("", "no EMSDataSet"),
    ],
    ids=range(5),
)
def test_invalid_xml_is_rejected(read_events, monkeypatch, content, message):
    monkeypatch.setattr(nemsis, "MAX_REPORT_BYTES", 100_000)
    with pytest.raises(UserError, match=message):
        read_events(content, "a.xml")
