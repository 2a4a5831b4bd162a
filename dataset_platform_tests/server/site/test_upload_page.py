"""The pages, in Chromium. With SCREENSHOTS=FOLDER, each step leaves a picture there."""

import os
import re

import pytest
from playwright.sync_api import expect

from dataset_platform_tests.dev import TIMEOUT_SECONDS
from dataset_platform_tests.server.clients import new_key, running

DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def sees(page, text, picture=None):
    expect(page.get_by_text(re.compile(re.escape(text))).first).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)
    if picture and (folder := os.environ.get("SCREENSHOTS")):
        page.screenshot(path=f"{folder}/{picture}.png", full_page=True)


def test_files_are_dropped_previewed_mapped_and_confirmed_with_nothing_from_another_host(project, page):
    project.declare(name="Orders", description="One row per order.")
    project.loads("id,customer,amount\n1,Ada,9.5\n")
    key, asked, faults = new_key(project, "read", "upload", modes=["replace"]), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    with running(project) as url:
        page.goto(url)
        for typed, text in [("wrong", "The key is not known."), (key, "One row per order.")]:
            page.get_by_label("Key").fill(typed)
            page.get_by_role("button", name="Continue").click()
            sees(page, text, "key" if typed == "wrong" else "empty")

        expect(page.get_by_label("Mode")).to_be_enabled()
        page.evaluate(DROP, ["march.csv", "ID;Client;Amount\n2;<b>Bo</b>;12.25\n3;Cy;0\n"])
        sees(page, "Columns that the dataset does not have: client")
        page.get_by_label("Column for Client").fill("customer")
        page.keyboard.press("Enter")
        expect(page.locator("th:text-is('customer')")).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)
        sees(page, "<b>Bo</b>", "preview")
        assert len(project.rows()) == 1
        page.get_by_role("button", name="Load 1 file").click()
        sees(page, "Loaded: 2 rows read, 2 inserted.", "report")
        assert project.rows() == [(1, "Ada", 9.5), (2, "<b>Bo</b>", 12.25), (3, "Cy", 0.0)]

        page.locator("#files").set_input_files(project.write("bad.csv", "id,amount\n4,lots\n"))
        sees(page, 'bad.csv, line 2, column amount: "lots"', "rejected")
        expect(page.get_by_role("button", name="Load")).to_have_count(0)

        page.set_viewport_size({"width": 420, "height": 800})
        page.get_by_label("Mode").select_option("replace")
        expect(page.get_by_label("Mode")).to_be_enabled(timeout=TIMEOUT_SECONDS * 1000)
        page.locator("#files").set_input_files(project.write("all.csv", "id,customer,amount\n9,Di,1\n"))
        sees(page, "This removes every row that Orders has now.", "replace")
        page.get_by_role("button", name="Replace all rows with 1 file").click()
        sees(page, "Loaded: 1 row read, 1 inserted, 3 deleted.")
        assert project.rows() == [(9, "Di", 1.0)]

        page.set_viewport_size({"width": 1400, "height": 1000})
        page.goto(f"{url}/docs")
        sees(page, "Upload Files", "docs")
    assert not faults
    assert [each for each in asked if not each.startswith((url, "data:")) or key in each] == []


@pytest.mark.parametrize("scopes", [["read", "upload"], ["upload"]])
def test_an_upload_that_shrinks_the_table_loads_only_once_it_is_confirmed(project, page, scopes):
    project.declare(name="Orders", load={"mode": "replace"})
    project.loads("id\n" + "".join(f"{number}\n" for number in range(1200)))
    with running(project) as url:
        page.goto(url)
        page.get_by_label("Key").fill(new_key(project, *scopes))
        page.get_by_role("button", name="Continue").click()
        sees(page, "Drop files here")
        expect(page.get_by_label("Mode")).to_be_enabled(timeout=TIMEOUT_SECONDS * 1000)
        page.evaluate(DROP, ["cut.csv", "id\n7\n"])
        if "read" not in scopes:
            page.get_by_role("button", name="Replace all rows with 1 file").click()
        sees(page, "cut.csv would shrink the table from 1,200 rows to 1.", f"shrink-{scopes[0]}")
        button = page.get_by_role("button", name="Remove the data and load")
        expect(button).to_be_disabled()
        assert len(project.rows()) == 1200
        page.get_by_label("this data should be removed").check()
        button.click()
        sees(page, "1 row read, 1 inserted, 1,200 deleted.", "forced")
    assert project.rows() == [(7,)]
