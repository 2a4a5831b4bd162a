"""No connection, link or variable leads a dataset to files that are guarded under another name."""

import pytest
import yaml

from dataset_platform import ConfigError
from dataset_platform_tests.sources.remotes import remote_of

PAY = "id,salary\n1,91234\n"
PAYROLL = {"type": "folder", "path": "share/hr", "sensitivity": "restricted"}


def connect(project, **connections):
    platform = {"defaults": {"source": {"settle_seconds": 0}}, "connections": connections}
    project.write("platform.yaml", yaml.safe_dump(platform))


@pytest.fixture
def share(project):
    project.write("share/hr/pay.csv", PAY)
    project.write("share/hr/old/pay.csv", PAY)
    project.write("share/open/list.csv", "id\n1\n")

    def declare(folder="share", dataset=None, level="internal", **source):
        connect(project, c={"type": "folder", "path": folder, "sensitivity": level}, payroll=PAYROLL)
        project.pulls("files", dataset, **source)
        return project

    return declare


@pytest.mark.parametrize(
    "settings",
    [{"path": "hr"}, {"subfolders": True}, {"folder": "share/hr/old"}, {"folder": "share/open/../hr/"}],
    ids=["inside", "recursive", "reverse", "dots"],
)
def test_validation_refuses_what_the_yaml_shows(share, settings):
    with pytest.raises(ConfigError, match="reaches the files of connection payroll, which is restricted"):
        share(**settings).refresh()


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "open/folder_link"},
        {"path": "open"},
        {"folder": "${INSIDE}"},
        {"path": "open/${UP}"},
        {"subfolders": True, "exclude": "open"},
    ],
    ids=["folder link", "file link", "variable", "variable with dots", "other exclusion"],
)
def test_a_load_refuses_files_by_where_they_really_are(project, share, settings):
    (project.root / "share/open/folder_link").symlink_to("../hr")
    (project.root / "share/open/z.csv").symlink_to("../hr/pay.csv")
    project.write(".env", "INSIDE=share/hr\nUP=../hr\n")
    assert "reaches the files of connection payroll" in share(**settings).refresh_fails()


@pytest.mark.parametrize("settings", [{"path": "open"}, {"subfolders": True, "exclude": "hr"}])
def test_the_rest_of_the_share_stays_open(share, settings):
    assert share(**settings).refreshes().table_rows == 1


def test_a_grant_opens_it_only_to_a_dataset_that_is_as_sensitive(project, share):
    project.write("grants.yaml", "grants: [{space: ., connection: payroll, reason: Costs.}]")
    with pytest.raises(ConfigError, match="payroll"):
        share(path="hr").refresh()
    assert share(path="hr", dataset={"sensitivity": "restricted"}).refreshes().table_rows == 1


def test_a_restricted_connection_may_narrow_another(project, share):
    project.write("grants.yaml", "grants: [{space: ., connection: c, reason: Archive.}]")
    assert share("share/hr/old", level="restricted").refreshes().table_rows == 1


def test_a_link_in_a_dropzone_is_followed_too(project, share):
    share().declare()
    project.dropzone.mkdir(parents=True)
    (project.dropzone / "pay.csv").symlink_to(project.root / "share/hr/pay.csv")
    assert "A link in the dropzone of d reaches the files of connection payroll" in project.refresh_fails()


def test_the_lake_and_a_guarded_dropzone_are_out_of_reach(project, share):
    pay = project.other("pay")
    pay.declare(sensitivity="restricted")
    pay.loads(PAY)
    pay.drop("next.csv", PAY)
    assert "the files of the lake" in share(".", path="lake/pay").refresh_fails()
    assert "the dropzone of pay" in share(".", path="dropzones", subfolders=True).refresh_fails()
    project.write("lake/incoming/list.csv", "id\n1\n")
    assert share("lake/incoming").refreshes().table_rows == 1


@pytest.mark.parametrize("kind", ["sftp", pytest.param("s3", marks=pytest.mark.xdist_group("s3")), "azure"])
def test_prefixes_on_one_server_are_guarded(project, request, kind):
    remote = remote_of(kind, request)
    remote.put("hr/pay.csv", PAY)
    remote.put("hr_news/list.csv", "id\n1\n")
    payroll = remote.settings | {"path": f"{remote.settings['path']}/${{HR}}", "sensitivity": "restricted"}
    connect(project, c=remote.settings, payroll=payroll)
    project.write(".env", "HR=hr\n")
    project.pulls("files", subfolders=True)
    assert "connection payroll" in project.refresh_fails()
    project.pulls("files", path="hr_news")
    assert project.refreshes().table_rows == 1


@pytest.mark.slow
def test_links_and_relative_paths_are_resolved_on_an_sftp_server(project, request):
    remote = remote_of("sftp", request)
    remote.put("hr/pay.csv", PAY)
    (remote.folder / "list.csv").symlink_to("hr/pay.csv")
    payroll = remote.settings | {"path": f"{remote.folder.name}/hr", "sensitivity": "restricted"}
    connect(project, c=remote.settings, payroll=payroll)
    project.pulls("files")
    assert "connection payroll" in project.refresh_fails()
    connect(project, c=remote.settings, payroll=payroll | {"path": f"{remote.folder}/hr", "user": "${UNSET}x"})
    assert "connection payroll" in project.refresh_fails()


@pytest.mark.slow
@pytest.mark.xdist_group("s3")
def test_a_lake_in_a_bucket_is_out_of_reach(project, request):
    settings = remote_of("s3", request).settings
    options = {name: settings[name] for name in ("endpoint", "region", "access_key_id", "secret_access_key")}
    platform = {"storage": f"s3://{settings['bucket']}/root/lake", "storage_options": options}
    project.write("platform.yaml", yaml.safe_dump(platform | {"connections": {"c": settings}}))
    project.other("pay").declare()
    project.other("pay").loads(PAY)
    project.pulls("files", subfolders=True, pattern="*.parquet", settle_seconds=0)
    assert "the files of the lake" in project.refresh_fails()
