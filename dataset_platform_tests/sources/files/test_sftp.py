import pytest

from dataset_platform_tests.servers.sftp import running_strict_sftp
from dataset_platform_tests.sources.remotes import sftp_settings


@pytest.mark.slow
def test_a_strict_server_gets_the_password_after_it_has_refused_the_key(project, pauses):
    with running_strict_sftp() as server:
        (server.folder / "a.csv").write_text("id\n1\n")
        settings = sftp_settings(server) | {"path": "/", "private_key_file": str(server.key_file)}
        project.pulls("files", after="move")
        project.connect(**settings | {"password": "wrong"})
        assert "refused the login" in project.refresh_fails()
        project.connect(**settings)
        project.refreshes()
        assert (project.rows(), pauses) == ([(1,)], [])
        assert (server.folder / "processed/a.csv").exists()
