"""A page in headless Chromium that reaches this machine only."""

import os
import re
import shutil

import pytest

from dataset_platform_tests.projects import lacking


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        lacking("Chromium is needed: apt-get install chromium fonts-dejavu-core, or set CHROMIUM to a browser")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=program, args=quiet)
        page = browser.new_page(viewport={"width": 1400, "height": 1000}, locale="en-US", ignore_https_errors=True)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page
        browser.close()
