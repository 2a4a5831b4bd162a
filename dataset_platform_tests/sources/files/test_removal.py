"""With `after: delete` or `after: move`, a new file takes the name of a loaded one just before that is removed."""

import base64
import hmac
import os
from urllib.parse import urlencode

import pytest

from dataset_platform.sources.files.folder import UnreadablePath
from dataset_platform.sources.files.local import LocalFolder
from dataset_platform.sources.files.object_store import ObjectStoreFolder
from dataset_platform.sources.files.sftp import SftpFolder
from dataset_platform_tests.sources.files.test_remote_files import fill, on

FIRST_STEPS = [(LocalFolder, "move"), (SftpFolder, "move"), (ObjectStoreFolder, "_delete_if_match")]


def before(patch, methods, action):
    def disturbed(method):
        def call(folder, path, *arguments):
            action(path)
            return method(folder, path, *arguments)

        return call

    for kind, name in methods:
        patch.setattr(kind, name, disturbed(getattr(kind, name)))


@on("folder", "sftp", "s3", "azure")
@pytest.mark.parametrize("after", ["delete", "move"])
def test_a_file_of_the_same_size_that_arrives_after_the_last_check_is_loaded_too(project, remote, after, monkeypatch):
    project.pulls("files", after=after)
    fill(remote, **{"a.csv": 1})
    with monkeypatch.context() as patch:
        before(patch, FIRST_STEPS, lambda path: path == "a.csv" and fill(remote, **{"a.csv": 2}))
        project.refreshes()
    assert remote.files()["a.csv"] == "id\n2\n"
    if remote.settings["type"] in ("s3", "azure"):
        monkeypatch.delattr(ObjectStoreFolder, "delete")  # the conditional delete is enough
    project.refreshes()
    assert project.rows() == [(1,), (2,)]
    assert all(name.startswith("processed/") for name in remote.files())


@on("folder", "sftp")
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_load_that_dies_after_the_rename_loses_and_repeats_nothing(project, remote, is_replaced, monkeypatch):
    def die(*arguments):
        raise KeyboardInterrupt

    project.pulls("files", after="delete")
    fill(remote, **{"a.csv": 1})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before(patch, FIRST_STEPS, lambda path: is_replaced and fill(remote, **{"a.csv": 2}))
        patch.setattr("dataset_platform.sources.files.removal._delete_or_restore", die)
        project.refresh()
    project.refreshes()
    assert (project.rows(), remote.files()) == ([(1,), (2,)] if is_replaced else [(1,)], {})


@on("sftp")
@pytest.mark.parametrize(("refused", "left"), [("move", []), ("delete", ["a.csv"])])
def test_a_server_that_refuses_one_step_is_left_without_a_hidden_file(project, remote, refused, left, monkeypatch):
    def refuse(path):
        raise UnreadablePath("The user may not.")

    project.pulls("files", after="delete")
    fill(remote, **{"a.csv": 1})
    before(monkeypatch, [(SftpFolder, refused)], refuse)
    assert (project.refresh().status, list(remote.files())) == ("warning" if left else "success", left)


@on("sftp")
@pytest.mark.parametrize(("after", "left"), [("delete", []), ("move", ["processed/a.csv"])])
def test_a_server_that_gives_a_renamed_file_a_new_time_still_gets_rid_of_it(project, remote, after, left, monkeypatch):
    project.pulls("files", after=after)
    fill(remote, **{"a.csv": 1})
    before(monkeypatch, [(SftpFolder, "move")], lambda path: os.utime(remote.folder / path))
    project.refreshes()
    assert list(remote.files()) == left


@on("azure")
def test_a_name_that_cannot_be_signed_is_still_deleted(project, remote):
    project.pulls("files", after="delete")
    fill(remote, **{"a é.csv": 1})
    project.refreshes()
    assert remote.files() == {}


@on("azure")
def test_a_shared_access_signature_deletes_on_condition_under_any_name(project, remote, azure, monkeypatch):
    fields = {"sp": "rdl", "ss": "b", "srt": "sco", "se": "2100-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = [azure.account, fields["sp"], fields["ss"], fields["srt"], "", fields["se"], "", "", fields["sv"], ""]
    signature = hmac.digest(base64.b64decode(azure.account_key), "\n".join(signed).encode(), "sha256")
    token = urlencode(fields | {"sig": base64.b64encode(signature)})
    project.connect(**remote.settings | {"account_key": None, "sas_token": f"?{token}"})
    project.pulls("files", after="delete")
    fill(remote, **{"a é#.csv": 1})
    monkeypatch.delattr(ObjectStoreFolder, "delete")
    project.refreshes()
    assert remote.files() == {}
