"""Chromium helpers. `python -m tests.support.browser` installs it unless it is on PATH."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.support.web_client import USER_PASSWORD


def find_chromium_executable():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def open_chromium_page(**options):
    """Yield a page in a new browser. `options` are passed to `Browser.new_page`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium_executable())
        with closing(browser):
            yield browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options)


def sign_in_user(page, url, name):
    page.goto(f"{url}/sign-in")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(USER_PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def find_accessibility_violations(page):
    violations = Axe().run(page).response["violations"]
    return [
        (violation["id"], [node["html"] for node in violation["nodes"]])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ]


def install_chromium():
    """As root, install Debian's build with its shared libraries; otherwise Playwright's."""
    command = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        command = ["apt-get", "install", "-y", "-qq", "chromium"]
    if subprocess.run(command).returncode:
        sys.exit("Chromium installation failed. Install it manually and add `chromium` to PATH.")


if __name__ == "__main__" and not find_chromium_executable():
    install_chromium()
