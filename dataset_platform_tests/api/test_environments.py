"""A development environment reads production, changes nothing outside its lake, and follows production's erasures."""

import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import dagster as dg
import pytest
import yaml
from fastapi.testclient import TestClient

from dataset_platform import ConfigError, api, build_definitions, open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import open_for_writing
from dataset_platform.db.settings import parse_database_url
from dataset_platform.sources.pulls.fingerprints import origin_fingerprint
from dataset_platform.store.snapshot import table_to_read
from dataset_platform_tests.projects import REPOSITORY
from dataset_platform_tests.servers.s3 import storage_settings

JO = "jo@example.com"
PEOPLE = f"id,email\n1,ann@example.com\n2,{JO}\n"
COPY = {"type": "query", "sql": "select * from d"}


def configure(project, **sections):
    path = project.root / "platform.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | sections, sort_keys=False))


@pytest.fixture
def dev(project):
    configure(project, environments={"dev": None})
    return open_project(project.root, env="dev")


def contents(*folders) -> dict:
    """With the times of folders too, which show a lock or a scratch file that has come and gone."""
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def ids(environment, dataset_id="d") -> list[int]:
    return environment.query(f"select id from {dataset_id} order by id")["id"].to_list()


def succeeds(report):
    assert report.ok, report.all_errors()
    return report


# Choosing


def test_the_option_wins_over_the_variable_and_that_over_the_env_file(project, dev, monkeypatch):
    assert ProjectConfig(project.root).lake.name == "lake"
    project.write(".env", "DSP_ENV=dev\n")
    assert ProjectConfig(project.root).lake.name == "lake-dev"
    monkeypatch.setenv("DSP_ENV", "base")
    assert ProjectConfig(project.root).lake.name == "lake"
    project.dsp("load", "d", project.write("a.csv", PEOPLE), "--env", "dev")
    assert ids(dev) == [1, 2]
    assert not (project.root / "lake").exists()


def test_an_unknown_or_empty_name_is_a_config_error(project, dev):
    assert 'no environment "deb"' in project.dsp("--env=deb", "validate", status=2)
    assert "needs the name" in project.dsp("--env", "", "list", status=2)
    with pytest.raises(ConfigError, match='no environment "deb"'):
        open_project(project.root, env="deb")


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("storage: lake", "needs its own"),
        ("production: dev", "must be base"),
        ("allow: [sink]", '"sink" is not one of'),
        ("connections: {rh: {type: folder, path: x}}", "overrides no connection"),
        ("connections: {hr: {paht: x}}", "unknown key"),
        ("connections: {hr: {sensitivity: internal}}", "cannot be below restricted"),
    ],
)
def test_validation_locates_the_mistakes_of_every_environment(project, section, message):
    connections = "connections: {hr: {type: folder, path: hr, sensitivity: restricted}}"
    project.write("platform.yaml", f"{connections}\nenvironments:\n  dev:\n    {section}\n")
    with pytest.raises(ConfigError, match=rf"platform.yaml:4: .*{message}"):
        ProjectConfig(project.root).validate()


@pytest.mark.parametrize("storage", ["./lake/", "lake/dev", ".", "link"])
def test_a_development_lake_cannot_overlap_production(project, storage):
    project.loads(PEOPLE)
    (project.root / "link").symlink_to("lake")
    configure(project, environments={"dev": {"storage": storage}})
    with pytest.raises(ConfigError, match="overlaps the lake of base"):
        open_project(project.root, env="dev").dataset("d").refresh()


@pytest.mark.parametrize(
    ("dev_section", "owner"),
    [({"production": "base", "storage": "lake-live"}, "live"), ({"production": "live", "storage": "./lake"}, "base")],
)
def test_a_development_lake_cannot_overlap_any_lake_with_real_data(project, dev_section, owner):
    configure(project, environments={"live": {"development": False}, "dev": dev_section})
    with pytest.raises(ConfigError, match=f"overlaps the lake of {owner}"):
        open_project(project.root, env="dev").dataset("d").refresh()


def test_a_forgotten_key_neither_makes_real_data_disposable_nor_hides_its_erasures(project):
    project.loads(PEOPLE)
    configure(project, environments={"prod": {"storage": "real"}})
    with pytest.raises(ConfigError, match=r"environments\.prod: needs development: false"):
        open_project(project.root, env="prod").dataset("d").load(project.write("a.csv", PEOPLE))
    assert not (project.root / "real").exists()
    configure(project, environments={"prod": {"development": False}, "dev": None})
    with pytest.raises(ConfigError, match="needs production: the one of base, prod"):
        ProjectConfig(project.root).validate()


def test_production_needs_no_permission_to_read_the_env_file(project, monkeypatch):
    project.write(".env", "TOKEN=a\n")
    read_bytes = Path.read_bytes

    def read_unless_secret(path):
        if path.name == ".env":
            raise PermissionError
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", read_unless_secret)
    project.loads(PEOPLE)


def test_an_override_changes_removes_or_replaces_settings(project):
    api = {"type": "rest", "base_url": "https://a.example.com", "auth": {"type": "bearer", "token": "${TOKEN}"}}
    overrides = {
        "moved": {"base_url": "https://b.example.com"},
        "open": {"auth": None},
        "other": {"type": "folder", "path": "samples"},
    }
    connections = {name: api | {"sensitivity": "restricted"} for name in overrides}
    configure(project, connections=connections, environments={"dev": {"connections": overrides}})
    moved, without_login, other = ProjectConfig(project.root, "dev").platform.connections.values()
    assert (moved.base_url, moved.auth.token) == ("https://b.example.com", "${TOKEN}")
    assert without_login.auth is None
    assert (other.path, other.sensitivity) == ("samples", "restricted")


def test_a_plan_against_a_ref_hides_the_secrets_of_a_new_environment(project):
    project.connect(type="sql", url="postgresql://me@localhost/a")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=project.root, check=True, capture_output=True)
    configure(project, environments={"dev": {"connections": {"c": {"password": "hunter22"}}}})
    plan = project.dsp("--env", "dev", "plan", "--base", "HEAD")
    assert "environments.dev.connections.c.password" in plan
    assert "hunter22" not in plan


def test_production_may_be_another_environment(project):
    configure(project, environments={"live": {"development": False}, "dev": {"production": "live"}})
    waiting = project.drop("a.csv", PEOPLE)
    succeeds(open_project(project.root, env="live").dataset("d").refresh())
    assert not waiting.exists()
    assert ids(open_project(project.root, env="dev")) == [1, 2]


# Reading production


def test_nothing_that_a_developer_does_changes_production_or_its_files(project, dev):
    project.declare(
        checks=[{"column": "id", "unique": True}], columns={"email": {"tags": ["email"]}}, sensitivity="sensitive"
    )
    project.other("copy").declare(source=COPY)
    project.other("child").declare(checks=[{"column": "id", "references": "d.id"}])
    project.other("fed").declare(source={"connection": "inbox", "after": "delete"})
    project.drop("old.csv", PEOPLE)
    project.refreshes()
    project.drop("new.csv", f"id,email\n3,bo@example.com\n4,{JO}\n")
    project.write("inbox/a.csv", "id\n7\n")
    outside = [project.root / name for name in ("lake", "dropzones", "inbox")]
    before = contents(*outside)

    table = dev.dataset("d")
    assert table.scan().collect().height == table.export(project.root / "out.csv") == 2
    assert len(table.batches()) == 1
    assert succeeds(table.check()).table_rows == 2
    assert dev.status("d") == []
    assert "no table of its own in dev" in project.dsp("--env", "dev", "undo", "d", "--yes", status=1)
    assert project.dsp_json("--env", "dev", "show", "d")["table"] == "lake/d"
    project.dsp("--env", "dev", "plan")
    succeeds(dev.dataset("copy").refresh())
    assert ids(dev, "copy") == [1, 2]
    succeeds(dev.dataset("child").load(project.write("known.csv", "id\n1\n")))
    assert not dev.dataset("child").load(project.write("unknown.csv", "id\n9\n")).ok

    assert all(outcome.ok for outcome in dev.refresh("d", "fed", "copy"))
    assert (ids(dev), ids(dev, "copy"), ids(dev, "fed")) == ([3, 4], [3, 4], [7])
    succeeds(table.backup("before"))
    succeeds(table.reload())
    assert dev.erase_person("email", JO).ok
    succeeds(table.maintain())
    assert "Rename it there" in project.dsp("--env", "dev", "rename", "d", "e", status=2)
    project.dsp("--env", "dev", "drop", "d", "--yes")
    assert ids(dev) == [1, 2]
    assert contents(*outside) == before


def test_production_in_a_bucket_is_read_and_followed_without_a_write(project, s3):
    configure(project, **storage_settings(s3, "live"), environments={"dev": {"storage": f"s3://{s3.bucket}/live-dev"}})
    project.other("copy").declare(source=COPY)
    project.loads(PEOPLE)
    before = s3.store.list("live/").collect()
    dev = open_project(project.root, env="dev")
    succeeds(dev.dataset("copy").refresh())
    assert ids(dev, "copy") == [1, 2]
    assert s3.store.list("live/").collect() == before
    succeeds(project.dataset.erase("id = 2"))
    assert not [file for file in s3.store.list("live-dev/copy/").collect() if "/part-" in file["path"]]
    succeeds(dev.dataset("copy").refresh())
    assert ids(dev, "copy") == [1]


def test_every_write_through_a_path_of_production_is_refused(project, dev):
    project.loads(PEOPLE)
    before = contents(project.root / "lake")
    folder = table_to_read(ProjectConfig(project.root, "dev").dataset("d")).folder
    file = next(folder.glob("*.parquet"))
    new = folder / "new"
    for write in (new.mkdir, new.touch, new.lock, new.is_locked, new.open_new, file.unlink, folder.remove_folder):
        with pytest.raises(OSError, match="read-only"):
            write()
    for write in (new.create, new.write_atomically, file.write_if_unchanged):
        with pytest.raises(OSError, match="read-only"):
            write(b"")
    assert contents(project.root / "lake") == before


def test_an_incremental_consumer_follows_its_input_between_the_lakes(project, dev):
    project.other("log").declare(source=COPY | {"inputs": {"d": {"rows": "new"}}}, load={"mode": "append"})
    log = dev.dataset("log")
    project.loads("id\n" + "".join(f"{number}\n" for number in range(100, 300)))
    succeeds(log.refresh())
    project.loads({"b.csv": "id\n1\n"})
    assert succeeds(log.refresh()).rows.inserted == 1
    succeeds(dev.dataset("d").load(project.write("own.csv", "id\n5\n")))
    succeeds(log.refresh())
    assert ids(dev, "log") == [5]
    succeeds(dev.dataset("d").undo())
    succeeds(log.refresh())
    assert ids(dev, "log") == [1, *range(100, 300)]


def test_a_function_that_opens_its_project_stays_in_the_environment(project, dev):
    project.loads("id\n1\n")
    succeeds(dev.dataset("d").load(project.write("own.csv", "id\n5\n")))
    body = f"return open_project({str(project.root)!r}).query('select id from d')"
    project.write("reads.py", f"from dataset_platform import open_project\ndef rows():\n    {body}\n")
    project.other("e").declare(source={"type": "python", "function": "reads.py:rows"})
    succeeds(dev.dataset("e").refresh())
    assert ids(dev, "e") == [5]


def test_the_server_reads_production_with_the_keys_of_its_own_lake(project, dev, monkeypatch):
    from dataset_platform.server.app import create_app

    project.loads(PEOPLE)
    create = ("keys", "create", "reader", "--dataset", "d")
    of_production = project.dsp_json(*create)["key"]
    before = contents(project.root / "lake")
    monkeypatch.setenv("DSP_ENV", "dev")
    own = project.dsp_json(*create)["key"]
    with TestClient(create_app(project.root)) as client:
        assert JO in client.get("/datasets/d/rows", headers={"Authorization": f"Bearer {own}"}).text
        refused = client.get("/datasets/d/rows", headers={"Authorization": f"Bearer {of_production}"})
    assert refused.status_code == 401
    assert contents(project.root / "lake") == before


def test_a_run_keeps_the_environment_of_its_code_location(project, dev, monkeypatch):
    waiting = project.drop("a.csv", PEOPLE)
    monkeypatch.setenv("DSP_ENV", "dev")
    job = build_definitions(project.root).resolve_job_def("load_datasets")
    monkeypatch.delenv("DSP_ENV")
    assert job.execute_in_process(instance=dg.DagsterInstance.ephemeral()).success
    assert ids(dev) == [1, 2]
    assert waiting.exists()
    assert not (project.root / "lake").exists()


# Effects


def test_files_that_stay_are_loaded_or_rejected_once(project, dev):
    project.declare(source={"connection": "inbox", "after": "move"}, columns={"id": {"type": "long"}})
    files = [
        project.drop("a.csv", "id\n1\n"),
        project.drop("twin.csv", "id\n1\n"),
        project.write("inbox/b.csv", "id\n2\n"),
    ]
    succeeds(dev.dataset("d").refresh())
    files.append(project.drop("bad.csv", "id\nx\n"))
    assert [file.name for file in dev.dataset("d").refresh().files] == ["bad.csv"]
    assert succeeds(dev.dataset("d").refresh()).files == []
    assert ids(dev) == [1, 2]
    assert all(file.exists() for file in files)


def test_sinks_and_alerts_are_off_until_they_are_allowed(project, dev, monkeypatch):
    project.connect(type="sql", url="sqlite:///production.db")
    configure(project, alerts={"channels": {"ops": {"type": "webhook", "url": "${HOOK}"}}})
    project.declare(sinks={"out": {"connection": "c", "table": "people"}})
    succeeds(dev.dataset("d").load(project.write("a.csv", PEOPLE)))
    with pytest.raises(ConfigError, match=r"add sinks to environments\.dev\.allow"):
        dev.dataset("d").push("out")
    with pytest.raises(ConfigError, match="does not mask"):
        open_for_writing(connection_context(ProjectConfig(project.root, "dev"), "c"), "masking_in_place")
    assert "does not send alerts" in project.dsp("--env", "dev", "alerts", "test", "--to", "ops", status=2)
    succeeds(dev.dataset("d").erase("id = 2"))
    assert dev.status() == []
    monkeypatch.setenv("DSP_ENV", "dev")
    assert not {"sinks", "alerts"} & {sensor.name for sensor in build_definitions(project.root).sensors}

    configure(project, environments={"dev": {"allow": ["sinks"], "connections": {"c": {"url": "sqlite:///own.db"}}}})
    succeeds(dev.dataset("d").push("out"))
    with closing(sqlite3.connect(project.root / "own.db")) as database:
        assert database.execute("select id from people").fetchall() == [(1,)]
    assert not (project.root / "production.db").exists()


def test_change_data_capture_compares_the_rows_without_a_slot(project, dev, postgres):
    postgres.run("create table env_rows (id int primary key); insert into env_rows values (1), (2)")
    project.connect(type="sql", url=postgres.url)
    project.pulls("sql", {"load": {"key": "id"}}, table="env_rows", cdc=True)
    count = "select (select count(*) from pg_replication_slots), (select count(*) from pg_publication)"
    before = postgres.run(count)
    succeeds(dev.dataset("d").refresh())
    postgres.run("update env_rows set id = 3 where id = 2")
    succeeds(dev.dataset("d").refresh())
    assert ids(dev) == [1, 3]
    assert postgres.run(count) == before
    assert dev.status() == []


# Grants and erasure


@pytest.mark.parametrize(("path", "message"), [("lake/d", "files of the lake"), ("files/hr", "hr")])
def test_a_connection_reaches_neither_production_s_lake_nor_its_restricted_folders(project, path, message):
    project.loads(PEOPLE)
    project.write("files/hr/pay.csv", PEOPLE)
    connections = {
        "open": {"type": "folder", "path": "inbox"},
        "hr": {"type": "folder", "path": "files/hr", "sensitivity": "restricted"},
    }
    overrides = {"open": {"path": path.partition("/")[0]}, "hr": {"path": "samples"}}
    configure(project, connections=connections, environments={"dev": {"connections": overrides}})
    project.other("e").declare(source={"connection": "open", "subfolders": True})
    report = open_project(project.root, env="dev").dataset("e").refresh()
    assert message in report.errors[0].message


def test_an_input_from_production_needs_its_grant(project, dev):
    (project.root / "datasets/d.yaml").unlink()
    project.write("datasets/hr/d.yaml", "sensitivity: restricted\n")
    project.loads(PEOPLE)
    project.write("datasets/sales/copy.yaml", yaml.safe_dump({"source": COPY}))
    with pytest.raises(ConfigError, match="grant"):
        dev.dataset("copy")


def test_a_clone_follows_an_erasure_that_could_not_reach_it(project, tmp_path_factory):
    configure(project, storage=str(project.root / "lake"), environments={"dev": None})
    project.other("copy").declare(source=COPY)
    project.other("unrelated").declare()
    clone = project.other("d")
    clone.root = shutil.copytree(project.root, tmp_path_factory.mktemp("clone") / "project")
    project.loads(PEOPLE)
    dev = open_project(clone.root, env="dev")
    opened_before = dev.dataset("copy")
    succeeds(opened_before.refresh())
    succeeds(dev.dataset("unrelated").load(project.write("other.csv", "id\n8\n")))
    clone.other("copy").declare(source={"type": "query", "sql": "select * from unrelated"})
    succeeds(dev.dataset("copy").refresh(force=True))  # its old version still has the person
    assert clone.holders_of(JO)

    project.dsp("rename", "d", "people")
    succeeds(project.other("people").dataset.erase(f"email = '{JO}'"))
    assert opened_before.columns() == []
    assert clone.holders_of(JO) == []
    assert ids(dev, "unrelated") == [8]


def test_an_erasure_reaches_the_report_of_a_check_on_production_s_table(project, dev):
    project.loads(f"{PEOPLE}3,{JO}\n")
    project.declare(checks=[{"column": "email", "unique": True}])
    assert not dev.dataset("d").check().ok
    assert [name for name in project.holders_of(JO) if "lake-dev" in name]
    report = succeeds(project.dataset.erase(f"email = '{JO}'"))
    assert "lost its table" not in report.notes[-1].message
    assert [name for name in project.holders_of(JO) if "lake" in name] == []


def test_an_erasure_without_a_match_asks_before_it_drops_development_tables(project, dev):
    project.declare(columns={"email": {"tags": ["email"]}})
    project.loads(PEOPLE)
    project.other("copy").declare(source=COPY)
    project.other("unrelated").declare()
    succeeds(dev.dataset("copy").refresh())
    succeeds(dev.dataset("unrelated").load(project.write("other.csv", "id\n8\n")))

    def decline(question):
        raise ConfigError(question)

    caller = replace(api.Caller.user("cli"), confirm=decline)
    production = ProjectConfig(project.root)
    with pytest.raises(ConfigError, match=r"dev .* loses its tables: copy\.$"):
        api.erasure.erase(production.dataset("d"), caller, "id = 99")
    with pytest.raises(ConfigError, match=r"dev .* loses its tables: copy, unrelated\.$"):
        api.erasure.erase_person(production, caller, "email", "typo@example.com")
    assert (ids(dev, "copy"), ids(dev, "unrelated")) == ([1, 2], [8])


def test_dbt_follows_an_erasure_that_could_not_reach_its_lake(project, dev):
    project.loads(PEOPLE)
    succeeds(dev.dataset("d").load(project.write("own.csv", PEOPLE)))
    configure(project, environments={})
    succeeds(project.dataset.erase("id = 2"))
    configure(project, environments={"dev": None})
    table = api.dbt.open_source(ProjectConfig(project.root, "dev"), api.Caller.user("python"), "d", None)
    assert table.scan().collect()["id"].to_list() == [1]


def test_an_erased_person_does_not_come_back_from_a_file_that_stayed(project, dev):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", PEOPLE)
    project.refreshes()
    succeeds(dev.dataset("d").refresh())
    report = succeeds(project.dataset.erase(f"email = '{JO}'"))
    assert "dev lost its table d" in report.notes[-1].message
    assert not (project.root / "lake-dev/d").exists()
    succeeds(dev.dataset("d").refresh())
    succeeds(dev.dataset("d").reload())
    assert ids(dev) == [1]
    assert [name for name in project.holders_of(JO) if "lake" in name] == []


def test_a_person_erased_everywhere_leaves_a_dataset_that_production_lacks(project, dev):
    project.declare(columns={"email": {"tags": ["email"]}})
    project.loads(PEOPLE)
    project.other("leads").declare(columns={"contact": {"tags": ["email"]}})
    leads = project.write("leads.csv", "id,contact\n5,JO@example.com\n6,bo@example.com\n")
    succeeds(dev.dataset("leads").load(leads))
    assert open_project(project.root).erase_person("email", JO).ok
    assert dev.dataset("leads").columns() == []
    succeeds(dev.dataset("leads").load(leads))
    assert ids(dev, "leads") == [6]


# Mounted secrets


def test_a_mounted_secret_is_read_on_each_use_and_redacted(project):
    project.connect(type="sql", url="sqlite:///${file:secrets/name}.db")
    context = connection_context(ProjectConfig(project.root), "c")
    assert context.resolve("${file:secrets/name:-unset}") == "unset"
    with pytest.raises(ConfigError, match=r"\$\{file:secrets/name\} cannot be read"):
        context.resolve("${file:secrets/name}")
    for content, message in ((b"\n", "is empty"), (b"\xff", "not UTF-8"), (b"x" * 2**21, "larger")):
        project.write("secrets/name", content)
        with pytest.raises(ConfigError, match=message):
            context.resolve("${file:secrets/name}")
    project.write("secrets/name", " two\n${lines} \r\n")
    assert context.resolve("${file:secrets/name}") == " two\n${lines} "

    project.write("secrets/name", "hunter22\n")
    project.pulls("sql", table="t")
    assert "hunter22" not in project.refresh_fails()
    assert project.holders_of("hunter22") == ["secrets/name"]
    assert context.redact(context.resolve("${file:secrets/name}")) == "${file:secrets/name}"


def test_a_password_from_a_file_may_stand_in_a_url_and_rotate(project):
    project.connect(type="sql", url="postgresql://me:${file:secrets/password}@localhost/erp")
    config = ProjectConfig(project.root)
    origins = set()
    for password in ("a/b@c?d", "e@f/g#h"):
        project.write("secrets/password", password)
        url = parse_database_url(connection_context(config, "c"))
        assert (url.host, url.password) == ("localhost", password)
        origins.add(origin_fingerprint(config.connection("c"), project.root))
    assert len(origins) == 1


def test_a_dataset_cannot_send_a_file_that_the_platform_does_not_name(project):
    project.connect(type="rest", base_url="https://example.com", headers={"X-Token": "${file:token}"})
    project.pulls("rest", endpoint="/a", params={"token": "${file:token}"})
    assert project.dataset.id == "d"
    project.pulls("rest", endpoint="/a", params={"echo": "${file:dropzones/hr/pay.csv}"})
    with pytest.raises(ConfigError, match=r"source\.params: cannot read dropzones/hr/pay\.csv"):
        open_project(project.root).datasets()


# The guide


def test_the_guide_does_what_it_says(project):
    """Each command must print the lines below it."""
    guide = (REPOSITORY / "docs/environments.md").read_text()
    project.dsp("init", "shop")
    project.root /= "shop"
    for language, block in re.findall(r"```(console|yaml)\n(.*?)```", guide, re.DOTALL):
        if language == "yaml":
            name = block.partition("\n")[0].removeprefix("# ")
            project.write(name, block)
            ProjectConfig(project.root).validate()
            continue
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            program, *arguments = shlex.split(command)
            if program == "printf":
                project.write(arguments[2], arguments[0].replace("\\n", "\n"))
                continue
            output = project.dsp(*arguments).split()
            assert " ".join(expected.split()) in " ".join(output)
