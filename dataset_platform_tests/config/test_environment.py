import pytest

from dataset_platform import ConfigError, open_project
from dataset_platform.config.environment import expand_variables


def test_a_default_applies_while_its_variable_is_unset_or_empty(project, monkeypatch):
    project.write("platform.yaml", 'storage: "${LAKE:-lake}"\n')
    project.loads("id\n1\n")
    assert project.rows() == [(1,)]
    monkeypatch.setenv("LAKE", "")
    assert project.dataset.scan().collect().height == 1
    monkeypatch.setenv("LAKE", "other")
    project.loads("id\n2\n")
    assert (project.root / "other/d/_delta_log").is_dir()


def test_a_default_may_be_empty_or_an_address(tmp_path):
    assert expand_variables("a${UNSET_A:-}/${UNSET_B:-s3://b/c:1}", tmp_path) == "a/s3://b/c:1"


@pytest.mark.parametrize(
    "storage", ["${LAKE-lake}", "${LAKE:?unset}", "${LAKE", "${A:-${B}}", "$LAKE", "%LAKE%/a", "{{ env.LAKE }}"]
)
def test_a_variable_in_another_syntax_never_becomes_a_folder(project, storage):
    project.write("platform.yaml", f'storage: "{storage}"\n')
    with pytest.raises(ConfigError, match=r"platform.yaml:1: storage: .*\$\{NAME:-default\}"):
        open_project(project.root).datasets()


def test_another_syntax_fails_wherever_variables_are_read_and_is_not_quoted(tmp_path):
    with pytest.raises(ConfigError, match="neither") as error:
        expand_variables("secret${env:PASSWORD}", tmp_path)
    assert "secret" not in str(error.value)


def test_a_masking_key_takes_no_default(project):
    project.write("platform.yaml", 'masking: {r: {key: "${KEY:-0123456789abcdef0123456789abcdef}"}}\n')
    with pytest.raises(ConfigError, match="is a secret"):
        open_project(project.root).datasets()
