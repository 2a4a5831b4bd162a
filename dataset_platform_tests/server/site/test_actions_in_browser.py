"""A data owner's main work, in a browser."""

import re
from pathlib import Path

from dataset_platform_tests.server.clients import running
from dataset_platform_tests.server.site.visitors import log_in


def test_an_owner_subscribes_refreshes_undoes_exports_and_shares(project, page):
    project.declare(columns={"id": {"type": "long"}})
    project.loads("id,town\n1,Oslo\n")
    project.drop("good.csv", "id,town\n2,Bern\n")
    project.drop("bad.csv", "id,town\nx,Rome\n")
    with running(project) as url:
        log_in(page, url, project, "admin")

        def press(name):
            page.get_by_role("main").get_by_role("button", name=name, exact=True).click()

        page.goto(f"{url}/catalog/d/subscribe")
        press("Subscribe")
        page.goto(f"{url}/catalog/d/actions/refresh")
        press("Refresh now")
        page.get_by_text("1 row added.").wait_for()
        page.get_by_role("link", name="Inbox (1)").click()
        page.get_by_role("link", name="d: a file was rejected").wait_for()

        page.goto(f"{url}/catalog/d/actions/undo")
        press("Undo")
        page.get_by_text("Done", exact=True).wait_for()

        page.goto(f"{url}/catalog/d/export")
        assert not page.get_by_label("Separator").is_visible()
        page.get_by_label("Format").select_option("CSV")
        page.get_by_label("Separator").select_option("Semicolon")
        with page.expect_download() as download:
            press("Download")
        assert Path(download.value.path()).read_text() == '"id";"town"\n1;"Oslo"\n'

        page.goto(f"{url}/catalog/d/share")
        press("None")
        page.get_by_label("town").check()
        press("Make the link")
        link = re.sub(r"xlsx$", "csv", page.get_by_label("Excel").input_value())
        assert page.request.get(link).text().split() == ['"town"', '"Oslo"']
