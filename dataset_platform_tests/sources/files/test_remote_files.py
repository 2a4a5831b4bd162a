import os

import paramiko
import pytest

from dataset_platform.sources.files import watched_folder
from dataset_platform.sources.files.watched_folder import RemoteFile
from dataset_platform_tests.servers.processes import free_ports
from dataset_platform_tests.servers.web import Reply
from dataset_platform_tests.sources.remotes import sftp_settings


def on(*kinds):
    marks = {"s3": pytest.mark.xdist_group("s3")}
    return pytest.mark.parametrize("remote", [pytest.param(k, marks=marks.get(k, ())) for k in kinds], indirect=True)


on_servers = on("sftp", "s3", "azure")


@pytest.fixture
def downloads(monkeypatch):
    names, download = [], RemoteFile.download
    monkeypatch.setattr(RemoteFile, "download", lambda file, *most: names.append(file.name) or download(file, *most))
    return names


def fill(remote, **ids):
    for name, number in ids.items():
        remote.put(name, f"id\n{number}\n")


@on_servers
def test_a_file_is_downloaded_only_when_it_is_new_or_has_changed(project, remote, downloads):
    fill(remote, **{"a.csv": 1, "bad.csv": "1,2"})
    assert project.refresh().status == "warning"
    assert not project.refreshes().files
    fill(remote, **{"a.csv": 2, "é #1 [x]%20?.csv": 3})
    project.refreshes()
    assert (project.rows(), sorted(downloads)) == (
        [(1,), (2,), (3,)],
        ["a.csv", "a.csv", "bad.csv", "é #1 [x]%20?.csv"],
    )
    assert project.dataset.reload().ok


def test_pattern_exclusions_subfolders_and_dates_choose_and_order_the_files(project, remote):
    names = [
        "in/2025/02/s.csv",
        "in/2025/01/S.CSV",
        "in/2025/03/s_test.csv",
        "in/2025/04/old/s.csv",
        "in/2025/05/s.txt",
    ]
    names += ["in/2025/06/s.csv.filepart", "in/.hidden/2025/07/s.csv", "inbox/2025/08/s.csv", "2025/09/s.csv"]
    fill(remote, **{name: n for n, name in enumerate(names)})
    project.pulls("files", path="in")
    assert not project.refreshes().files
    source = {
        "pattern": "s*.csv*",
        "exclude": ["*_test.*", "old"],
        "subfolders": True,
        "date_pattern": r"(\d{4})/(\d\d)",
    }
    project.pulls("files", path="in/", add_columns=["file_name"], **source)
    project.refreshes()
    assert project.rows("_batch", "file_name") == [(1, "2025/01/S.CSV"), (2, "2025/02/s.csv")]


def test_latest_takes_one_file_and_never_falls_back_to_an_older(project, remote, downloads):
    project.pulls("files", select="latest", date_pattern=r"(\d{8})")
    fill(remote, **{"20250102.csv": 2, "20250101.csv": 1})
    project.refreshes()
    remote.remove("20250102.csv")
    project.refreshes()
    fill(remote, **{"20250103.csv": 3})
    project.refreshes()
    assert project.rows() == [(2,), (3,)]
    assert "20250101.csv" not in downloads


@on_servers
def test_a_union_downloads_only_what_has_changed(project, remote, downloads):
    project.pulls("files", {"load": {"mode": "replace"}}, select="all")
    fill(remote, **{"a.csv": 1, "b.csv": 2})
    project.refreshes()
    fill(remote, **{"b.csv": 3})
    project.refreshes()
    assert (project.rows(), sorted(downloads)) == ([(1,), (3,)], ["a.csv", "b.csv", "b.csv"])


@on_servers
def test_a_union_loses_a_removed_file_but_not_one_that_a_pattern_leaves_out(project, remote):
    project.pulls("files", {"load": {"mode": "replace"}}, select="all", subfolders=True)
    fill(remote, **{"x/a.csv": 1, "x/b.csv": 2})
    project.refreshes()
    project.pulls("files", {"load": {"mode": "replace"}}, select="all", subfolders=True, pattern="a*")
    assert "x/b.csv is still there" in project.refresh_fails()
    remote.remove("x/b.csv")
    project.refreshes()
    assert project.rows() == [(1,)]


def test_files_are_moved_after_their_commit_and_nothing_is_overwritten(project, remote):
    project.pulls("files", after="move", subfolders=True)
    for number in (1, 2):
        fill(remote, **{"x/a.csv": number, "bad.csv": "1,2"})
        project.refresh()
    project.refresh()
    assert project.rows() == [(1,), (2,)]
    assert remote.files() == {
        "processed/x/a.csv": "id\n1\n",
        "processed/x/a (2).csv": "id\n2\n",
        "bad.csv": "id\n1,2\n",
    }


def test_only_a_file_whose_rows_were_loaded_is_deleted(project, remote):
    project.pulls("files", {"load": {"mode": "replace"}}, after="delete", date_pattern=r"(\d{4})")
    fill(remote, **{"2024.csv": 1, "2025.csv": 2})
    project.refreshes()
    assert (project.rows(), remote.files()) == ([(2,)], {"processed/2024.csv": "id\n1\n"})


@pytest.mark.parametrize("happening", ["crash", "change"])
def test_what_happens_between_commit_and_deletion_loses_and_repeats_nothing(project, remote, happening, monkeypatch):
    project.pulls("files", after="delete")
    fill(remote, **{"a.csv": 1})
    put_away = watched_folder.WatchedFolder.move_or_delete

    def disturbed(*arguments, **options):
        if happening == "crash":
            raise KeyboardInterrupt
        fill(remote, **{"a.csv": 2})
        put_away(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) if happening == "crash" else patch.context():
        patch.setattr(watched_folder.WatchedFolder, "move_or_delete", disturbed)
        project.refresh()
    project.refreshes()
    assert (project.rows(), remote.files()) == ([(1,)] if happening == "crash" else [(1,), (2,)], {})


@on_servers
def test_a_file_that_changes_during_its_download_waits(project, remote, monkeypatch):
    fill(remote, **{"a.csv": 1})
    download = RemoteFile.download
    with monkeypatch.context() as patch:
        patch.setattr(RemoteFile, "download", lambda file: fill(remote, **{"a.csv": 2}) or download(file))
        assert project.refreshes().files[0].status == "skipped"
    project.refreshes()
    assert project.rows("id", "_batch") == [(2, 1)]


@on_servers
def test_a_young_file_waits(project, remote):
    fill(remote, **{"a.csv": 1})
    if remote.settings["type"] == "sftp":
        os.utime(remote.folder / "a.csv")
    project.pulls("files", settle_seconds=600)
    assert "Left for later" in project.refreshes().notes[0].message
    assert project.rows() == []


@on("sftp")
def test_an_upload_is_left_alone_although_the_servers_clock_makes_it_look_old(project, remote, monkeypatch):
    project.pulls("files", settle_seconds=5)
    remote.put("a.csv", "id\n1")
    with monkeypatch.context() as patch:
        patch.setattr(watched_folder, "sleep", lambda _: remote.put("a.csv", "id\n12\n"))
        assert "Left for later" in project.refreshes().notes[0].message
        patch.setattr(watched_folder, "sleep", lambda _: None)
        project.refreshes()
    assert project.rows("id", "_batch") == [(12, 1)]


@on("sftp")
def test_a_forbidden_file_holds_back_no_other_and_loads_once_it_may_be_read(project, remote):
    fill(remote, **{"a.csv": 1, "b.csv": 2})
    (remote.folder / "a.csv").chmod(0)
    assert "a.csv: cannot be downloaded: permission denied" in project.refresh().all_errors()[0].message
    (remote.folder / "a.csv").chmod(0o664)
    project.refreshes()
    assert project.rows("id", "_batch") == [(1, 2), (2, 1)]


@on_servers
def test_a_large_file_arrives_whole_and_its_preview_fetches_only_its_start(project, remote):
    remote.put("a.csv", "id,v\n" + "".join(f'{n},"{"x" * 40}\n{"y" * 40}"\n' for n in range(110_000)))
    preview = project.dataset.preview()
    assert preview.ok and preview.is_sample and 50 < preview.rows.read < 2000
    project.refreshes()
    assert sorted(project.column("id")) == list(range(110_000))


def test_a_full_refresh_mirrors_the_folder_or_changes_nothing(project, remote):
    fill(remote, **{"a.csv": 1, "b.csv": 2, "copy.csv": 2})
    project.refreshes()
    remote.remove("a.csv")
    project.refreshes(full=True)
    assert project.rows() == [(2,)]
    fill(remote, **{"bad.csv": "1,2"})
    assert "all of its files or none" in project.refresh_fails(full=True)


@pytest.mark.slow
def test_discover_and_add(project, remote):
    fill(remote, **{"out/Stock [1].csv": 1, "out/stock 1.csv": 2, "daily/a.csv": 3})
    assert [(e["name"], e["kind"]) for e in project.dsp_json("discover", "c")["found"]] == [
        ("daily", "folder"),
        ("out", "folder"),
    ]
    project.dsp("add", "--from", "c", "out/Stock [1].csv", "daily")
    assert [project.dsp_json("refresh", name)["table_rows"] for name in ("stock_1", "daily")] == [1, 1]


@on("s3", "azure")
def test_a_listing_of_several_pages_is_complete(project, remote):
    for n in range(1050):
        remote.put(f"{n:04}.skip", "")
    fill(remote, **{"z.csv": 1})
    project.pulls("files", pattern="*.csv")
    project.refreshes()
    assert project.rows() == [(1,)]


@on_servers
def test_a_wrong_login_and_a_dead_server_say_what_to_check(project, remote, pauses):
    kind, (port,) = remote.settings["type"], free_ports(1)
    key = {"sftp": "password", "s3": "secret_access_key", "azure": "account_key"}[kind]
    project.connect(**remote.settings | {key: "d3Jvbmc="})
    assert ("refused the login" if kind == "sftp" else "Check the keys") in project.refresh_fails()
    project.connect(
        **remote.settings
        | {"retries": 0}
        | ({"port": port} if kind == "sftp" else {"endpoint": f"http://127.0.0.1:{port}"})
    )
    assert f"Check connections.c.{'host' if kind == 'sftp' else 'endpoint'}" in project.refresh_fails()
    project.connect(**remote.settings | {{"sftp": "path", "s3": "bucket", "azure": "container"}[kind]: "nowhere"})
    assert ("it does not exist" if kind == "sftp" else "Check connections.c.") in project.refresh_fails()


def test_a_store_that_throttles_is_asked_again(project, serve):
    replies = [Reply("", 503), Reply("<ListBucketResult></ListBucketResult>")]
    keys = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
    project.connect(type="s3", bucket="b", endpoint=serve(lambda _: replies.pop(0)).url, **keys)
    project.pulls("files")
    assert project.refreshes().status == "success" and not replies


@pytest.mark.parametrize("how", ["key", "fingerprint", "rsa", "known_hosts", "hashed"])
def test_a_host_key_can_be_trusted_in_several_ways(project, sftp, how):
    name = f"[{sftp.host}]:{sftp.port}"
    fingerprint = paramiko.hostkeys.HostKeyEntry.from_line(f"h {sftp.host_key}").key.fingerprint
    name = paramiko.HostKeys.hash_host(name) if how == "hashed" else name
    project.write(
        "hosts",
        f"# ours\nbroken line x\n{name} {sftp.other_host_key}\n",
    )
    host_key = {"key": sftp.host_key, "fingerprint": fingerprint, "rsa": sftp.other_host_key}.get(how)
    login = {"password": None, "private_key_file": str(sftp.key_file)}
    project.connect(**sftp_settings(sftp) | login | {"host_key": host_key, "known_hosts": "hosts"})
    (sftp.folder / "a.csv").write_text("id\n1\n")
    project.pulls("files")
    project.refreshes()
    assert project.rows() == [(1,)]


@pytest.mark.parametrize(("host_key", "words"), [(None, "which is unknown"), ("SHA256:other", "not the trusted one")])
def test_no_password_goes_to_a_server_whose_key_is_not_trusted(project, sftp, host_key, words, monkeypatch):
    monkeypatch.setattr(paramiko.Transport, "auth_password", lambda *_: pytest.fail("It was sent"))
    project.connect(**sftp_settings(sftp) | {"host_key": host_key, "known_hosts": "none"})
    project.pulls("files")
    assert words in (message := project.refresh_fails()) and "SHA256:" in message


@on("sftp")
def test_a_session_that_is_cut_is_opened_again(project, remote, pauses, monkeypatch):
    fill(remote, **{"a.csv": 1})
    readv, cuts = paramiko.SFTPFile.readv, [True]

    def cut_once(file, *arguments):
        if cuts and cuts.pop():
            file.sftp.get_channel().get_transport().sock.shutdown(2)
        return readv(file, *arguments)

    monkeypatch.setattr(paramiko.SFTPFile, "readv", cut_once)
    project.refreshes()
    assert (project.rows(), len(pauses)) == ([(1,)], 1)


@on("sftp")
def test_in_upsert_mode_a_later_file_waits_for_an_earlier_and_a_late_one_is_refused(project, remote, monkeypatch):
    monkeypatch.setattr(watched_folder, "sleep", lambda _: None)
    project.pulls("files", {"load": {"key": "id"}}, date_pattern=r"(\d{4})", settle_seconds=600)
    remote.put("2024.csv", "id,v\n1,old\n")
    remote.put("2025.csv", "id,v\n1,new\n")
    os.utime(remote.folder / "2024.csv")
    assert not project.refreshes().files
    remote.put("2024.csv", "id,v\n1,old\n")
    project.refreshes()
    remote.put("2023.csv", "id,v\n1,older\n")
    assert "is older than 2025.csv, whose rows it would overwrite" in project.refresh_fails()
    assert project.rows() == [(1, "new")]


@on("folder")
def test_latest_continues_after_a_file_with_a_wrong_date_is_undone(project, remote):
    project.pulls("files", select="latest", date_pattern=r"(\d{4})")
    fill(remote, **{"2052.csv": 1})
    project.refreshes()
    project.dataset.undo()
    remote.remove("2052.csv")
    fill(remote, **{"2025.csv": 2})
    project.refreshes()
    assert project.rows() == [(2,)]


@on("folder")
def test_files_can_move_to_a_folder_above(project, remote):
    project.pulls("files", path="in/new", after="move", move_to="..", subfolders=True)
    fill(remote, **{"in/new/a.csv": 1})
    project.refreshes()
    assert (project.rows(), list(remote.files())) == ([(1,)], ["in/a.csv"])


@pytest.mark.slow
@on("folder")
@pytest.mark.parametrize(
    ("other", "clashes"),
    [
        ({"path": "in"}, True),
        ({"subfolders": True}, True),
        ({"path": "in", "pattern": "b_*"}, False),
        ({"path": "out"}, False),
    ],
)
def test_no_dataset_takes_files_away_from_another(project, remote, other, clashes):
    project.pulls("files", path="in/", pattern="a_*.csv", after="delete")
    project.other("e").pulls("files", **other)
    assert ("would take files away from e" in project.dsp("validate", status=2 * clashes)) == clashes
