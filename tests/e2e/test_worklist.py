"""The case workflow, from dispatch to discharge, in Chromium."""

import re

import httpx
from playwright.sync_api import expect

from tests.support.browser import find_accessibility_violations, open_chromium_page
from tests.support.events import make_call_events, make_event
from tests.support.web_client import USER_PASSWORD

PATIENT_FIELDS = {"first_name": "Ada", "last_name": "<i>Quill</i>", "age": 78, "phone": "555-0142"}
PATIENT_NAME = "Ada <i>Quill</i>"
CASE_NOTE = '<img src="/x" onerror="alert(1)"> Agreed to a visit'
POLL_TIMEOUT_MS = 20_000


def post_events(cli, events):
    token = (cli.home / "ingest.token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}"}
    httpx.post(f"{cli.url}/v1/events", json=events, headers=headers).raise_for_status()


def submit_case_status(page, status, note=""):
    page.get_by_label("What happened").select_option(label=status)
    page.get_by_role("textbox", name="Note").fill(note)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name=status)).to_be_visible()


def test_live_referral_is_enrolled_flagged_and_discharged(cli):
    with cli.start_system() as supervisor, open_chromium_page() as page:
        console_messages = []
        loaded_urls = []
        page.on("console", lambda message: console_messages.append(message.text))
        page.on("load", lambda _: loaded_urls.append(page.url))
        link = next(
            match for line in supervisor.stdout if (match := re.search(r"\S+/welcome/\S+", line))
        )
        page.goto(link[0])
        page.get_by_label("Name").fill("Dana")
        page.get_by_label("Password").fill(USER_PASSWORD)
        page.get_by_role("button", name="Continue").click()
        expect(page.get_by_text("No calls have arrived yet")).to_be_visible()
        assert find_accessibility_violations(page) == []

        loaded_urls.clear()
        post_events(cli, make_call_events("PT1", range(6), **PATIENT_FIELDS))
        rising_region = page.get_by_role("region", name="Rising")
        expect(rising_region).to_contain_text("New referral", timeout=POLL_TIMEOUT_MS)
        assert loaded_urls == []
        assert find_accessibility_violations(page) == []

        page.goto(f"{cli.url}/lanes/rising")
        assert find_accessibility_violations(page) == []
        page.get_by_role("link", name=PATIENT_NAME).click()
        submit_case_status(page, "Enrolled", CASE_NOTE)
        expect(page.get_by_text(CASE_NOTE)).to_be_visible()
        expect(page.locator("main i, main img")).to_have_count(0)
        assert find_accessibility_violations(page) == []
        page.emulate_media(media="print")
        expect(page.get_by_text(PATIENT_FIELDS["phone"])).to_be_visible()
        expect(page.get_by_role("button")).to_have_count(0)
        page.emulate_media(media="screen")

        page.get_by_role("link", name="This week").click()
        client_calls_region = page.get_by_role("region", name="Clients who called")
        expect(client_calls_region).to_contain_text("None since you last looked")
        expect(page.get_by_text("21 of 22 places free")).to_be_visible()
        post_events(cli, [make_event("client-call-1", "PT1", 7, **PATIENT_FIELDS)])
        expect(client_calls_region).to_contain_text("1 new call", timeout=POLL_TIMEOUT_MS)
        client_calls_region.get_by_role("link", name=PATIENT_NAME).focus()
        post_events(cli, [make_event("client-call-2", "PT1", 8, **PATIENT_FIELDS)])
        expect(client_calls_region).to_contain_text("2 new calls", timeout=POLL_TIMEOUT_MS)
        expect(client_calls_region.get_by_role("link", name=PATIENT_NAME)).to_be_focused()

        page.get_by_role("link", name="Clients", exact=True).click()
        expect(page.get_by_role("row", name=PATIENT_NAME)).to_contain_text("2 new calls")
        assert find_accessibility_violations(page) == []
        page.get_by_role("link", name="Search").click()
        page.get_by_label("Name or patient id").fill("PT1")
        page.get_by_role("button", name="Search").click()
        expect(page.get_by_role("row", name=PATIENT_NAME)).to_contain_text("Enrolled")
        assert find_accessibility_violations(page) == []
        page.get_by_role("link", name=PATIENT_NAME).click()
        submit_case_status(page, "Discharged")
        assert cli.run_json_command("patient", "PT1")["case_status"] == "discharged"

        page.get_by_role("link", name="This week").click()
        expect(page.get_by_text("22 of 22 places free")).to_be_visible()
        expect(page.get_by_text(PATIENT_NAME)).to_have_count(0)
        assert console_messages == []

        page.context.clear_cookies()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible(timeout=POLL_TIMEOUT_MS)
