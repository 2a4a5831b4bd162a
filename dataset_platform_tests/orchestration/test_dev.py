"""The README's first command, with the real daemon, web server and browser."""

import shutil
import signal
import subprocess

from playwright.sync_api import expect

from dataset_platform import open_project
from dataset_platform_tests.dev import TIMEOUT_SECONDS, dev, eventually
from dataset_platform_tests.projects import DSP, REPOSITORY


def have_ended(processes):
    return not any(process.is_running() and process.status() != "zombie" for process in processes)


def sees(page, url, *texts):
    page.goto(url)
    for text in texts:
        expect(page.get_by_text(text, exact=True).first).to_be_visible(timeout=TIMEOUT_SECONDS * 1000)


def test_the_example_loads_by_itself_takes_a_dropped_file_through_to_gold_and_survives_a_restart(tmp_path, page):
    root = tmp_path / "example"
    shutil.copytree(REPOSITORY / "example", root, ignore=shutil.ignore_patterns("lake", ".dagster", "dropzones"))
    (root / "datasets" / "broken.yaml").write_text("nme: x")
    project = open_project(root)

    def rows(dataset_id):
        return project.dataset(dataset_id).scan().collect().height

    with dev(root, stop=signal.SIGKILL) as (url, orphans):
        eventually(lambda: [rows(name) for name in ("orders", "customers", "products")] == [24, 5, 5])
        content = "Code,Runway Length\n" + "".join(f"A{n},{n}\n" for n in range(1234))
        (root / "dropzones" / "airports" / "airports.csv").write_text(content)
        eventually(lambda: (root / "dropzones" / "airports" / "processed" / "airports.csv").exists())
        sees(page, f"{url}/assets/airports", "1,234", "runway_length", "Runway Length")
        run = next(project.dataset("airports").history()).started_by
        assert (run.kind, run.name) == ("sensor", "dropzones")
        sees(page, f"{url}/runs/{run.dagster_run}", "Success")

        eventually(lambda: rows("top_customers_france") == 2)
        moved = "Mail,Country,Modified\nSAM@example.com,FR,2025-06-01\n"
        (root / "dropzones" / "crm_contacts" / "moved.csv").write_text(moved)
        eventually(lambda: rows("top_customers_france") == 3)
        sees(page, f"{url}/assets/top_customers_france", "order_count")

        (root / "datasets" / "added.yaml").write_text("schedule: '* * * * *'")
        eventually(lambda: any(r.started_by.kind == "schedule" for r in project.dataset("added").history()))

    (tmp_path / "more.csv").write_text("Code\nB1\n")
    subprocess.run([DSP, "--project", root, "load", "airports", tmp_path / "more.csv"], check=True)
    with dev(root) as (url, family):
        assert have_ended(orphans)
        sees(page, f"{url}/runs/{run.dagster_run}", "Success")
        eventually(lambda: not list(root.glob("lake/airports/_reports/unannounced/*")))
        sees(page, f"{url}/assets/airports", "1,235")
    eventually(lambda: have_ended(family))
    assert rows("orders") == 24
