"""The population survey of a simulated county, and its web pages."""

import re

import numpy as np
import pytest

from batch.datasets.population import Population
from batch.datasets.snapshot import load_snapshot
from batch.jobs.retention import complete_pending_erasures
from batch.population.survey import update_population_survey
from batch.studies.maine.cohort import MAINE_OUTCOME, MaineCohort
from batch.training.outcome_model import fit_outcome_model
from emsrisk.web.patient_cards import load_patient_cards
from emsrisk_core.domain.primitives import SECONDS_PER_DAY
from emsrisk_core.domain.referrals.funnel import is_small_count
from emsrisk_core.services.patient_lists import import_deaths
from emsrisk_core.services.privacy import erase_patient, record_opt_out
from schemas.clinical_codes import Codebook
from schemas.patients import PatientListRow
from tests.support.browser import find_accessibility_violations, open_chromium_page, sign_in_user
from tests.support.store_harness import StoreHarness
from tests.support.web_client import WebClient, serve_web_app

ENABLED_OUTCOMES = {"emergency_6m": {}}


class SurveyHarness(StoreHarness):
    def train_model(self):
        state = self.db.metadata.load_state()
        self.population = Population(load_snapshot(self.db, state), Codebook())
        self.as_of = state.as_of
        cohort = MaineCohort.from_population(self.population, self.as_of - 182 * SECONDS_PER_DAY)
        target = cohort.has_visit * 1.0
        self.model = fit_outcome_model(MAINE_OUTCOME, cohort.table, target, cohort.is_alive)

    def run_survey(self, as_of=None):
        update_population_survey(self.db, self.population, self.model, as_of or self.as_of)
        return self.db.population.load_survey(is_suppressed=False)

    def list_members(self, key="high"):
        return [member.patient for member in self.db.population.load_members(key).first]


@pytest.fixture(scope="module")
def survey_harness(redis_url, tmp_path_factory, county_csv):
    survey_harness = SurveyHarness(redis_url, tmp_path_factory.mktemp("population"))
    survey_harness.reset_store(outcomes=ENABLED_OUTCOMES)
    survey_harness.import_file(county_csv[0])
    survey_harness.train_model()
    with serve_web_app(survey_harness.db) as survey_harness.url:
        survey_harness.worker = WebClient(survey_harness.db, survey_harness.url)
        survey_harness.analyst = WebClient(survey_harness.db, survey_harness.url, "analyst")
        yield survey_harness


@pytest.fixture
def survey(survey_harness):
    return survey_harness.run_survey()


def extract_linked_patients(page):
    return re.findall(r'href="/patients/(\w+)"', page.text)


def test_first_survey_has_trend_and_consistent_totals(survey):
    totals = np.sum(list(survey.tiers.values()), axis=0).tolist()
    assert len(totals) == 7
    assert set(np.diff(survey.dates[:-1]) // SECONDS_PER_DAY) <= {27, 28, 29, 30, 31}
    for groups in (survey.zips, survey.ages):
        assert np.sum([group.people for group in groups], axis=0).tolist() == totals
    for groups in (survey.zips, survey.ages, survey.clusters):
        assert np.sum([group.high for group in groups], axis=0).tolist() == survey.tiers["high"]


def test_high_tier_ppv_is_about_70_percent(survey_harness):
    as_of = survey_harness.as_of - 182 * SECONDS_PER_DAY
    survey_harness.run_survey(as_of)
    patients = np.searchsorted(survey_harness.population.patients, survey_harness.list_members())
    timestamps = np.full(len(patients), as_of)
    labels = survey_harness.population.compute_outcome_labels(MAINE_OUTCOME, patients, timestamps)
    assert labels.has_event.mean() == pytest.approx(0.7, abs=0.1)


def test_rising_list_is_sorted_by_probability_increase(survey_harness, survey):
    rising_list = survey_harness.db.population.load_members("rising")
    increases = [member.chance - (member.before or 0) for member in rising_list.first]
    assert rising_list.total == survey.rising > 0
    assert increases == sorted(increases, reverse=True)
    assert increases[-1] >= 0.1


def test_worker_member_list_shows_identities_and_is_audited(survey_harness, survey):
    links = re.findall(
        r'href="(/population/people[^"]+)"', survey_harness.worker.get("/population").text
    )
    group_types = {re.search(r"=([a-z]+)", link)[1] for link in links}
    assert group_types == {"high", "medium", "rising", "cluster", "age", "zip"}
    page = survey_harness.worker.get("/population/people?group=high&page=2")
    assert extract_linked_patients(page) == survey_harness.list_members()[25:50]
    for card in load_patient_cards(survey_harness.db, extract_linked_patients(page)):
        record = card.latest_record
        assert record.patient_id in page.text or record.last_name in page.text
        audit_entry = survey_harness.db.audit.list_patient_entries(card.patient)[0]
        assert audit_entry.action == "listed from the population"
    assert survey_harness.worker.get("/population/people?group=zip-1").status_code == 400


def test_analyst_cannot_see_small_counts_or_member_lists(survey_harness, survey):
    def find_small_counts(client):
        page = client.get("/population").text
        cells = re.findall(r'<td class="number(?: wide)?">(\d+)</td>', page)
        trends = re.findall(r"\d+", " ".join(re.findall(r'oldest first: ([^"]+)', page)))
        return [count for count in map(int, cells + trends) if is_small_count(count)]

    assert find_small_counts(survey_harness.worker)
    assert not find_small_counts(survey_harness.analyst)
    assert "/population/people" not in survey_harness.analyst.get("/population").text
    assert survey_harness.analyst.get("/population/people").status_code == 403


def test_opted_out_dead_and_erased_patients_are_excluded_immediately(survey_harness, survey):
    db = survey_harness.db
    excluded_patients = survey_harness.list_members()[:3]
    deceased_id = load_patient_cards(db, excluded_patients)[1].latest_record.patient_id
    record_opt_out(db, "supervisor", excluded_patients[0])
    death_rows = [PatientListRow(patient_id=deceased_id)]
    assert import_deaths(db, "supervisor", death_rows).changed == 1
    erase_patient(db, "supervisor", excluded_patients[2])
    page = survey_harness.worker.get("/population/people")
    assert extract_linked_patients(page) == survey_harness.list_members()[3:25]
    complete_pending_erasures(db)
    stored_lists = db.redis.hvals("population_lists")
    assert not any(excluded_patients[2].encode() in payload for payload in stored_lists)
    # The harness's population predates the exclusions, as a nightly snapshot can.
    new_survey = survey_harness.run_survey()
    assert not set(excluded_patients) & set(survey_harness.list_members())
    assert sum(counts[-1] for counts in new_survey.tiers.values()) == (
        sum(counts[-1] for counts in survey.tiers.values()) - 3
    )


def test_pages_are_accessible_and_fit_mobile_viewport(survey_harness, survey):
    with open_chromium_page(viewport={"width": 390, "height": 800}) as page:
        sign_in_user(page, survey_harness.url, "worker")
        for path in ("/population", "/population/people?group=rising"):
            page.goto(survey_harness.url + path)
            assert find_accessibility_violations(page) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_page_shows_empty_state_without_survey(survey_harness, survey):
    survey_harness.db.population.delete_survey()
    assert survey_harness.db.population.load_members("high") is None
    page = survey_harness.worker.get("/population/people").text
    assert "Nothing to show yet" in page
    assert 'href="/population"' in page


def test_navigation_links_to_population_when_outcome_is_enabled(survey_harness):
    assert 'href="/population"' in survey_harness.worker.get("/clients").text


def test_disabled_outcome_hides_link_and_shows_setting(harness):
    with serve_web_app(harness.db) as url:
        page = WebClient(harness.db, url).get("/population").text
    assert "[outcomes.emergency_6m]" in page
    assert 'href="/population"' not in page
