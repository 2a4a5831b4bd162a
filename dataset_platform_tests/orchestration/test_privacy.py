import polars as pl
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.loading import privacy
from dataset_platform.store.report import Message


def declaration(project):
    return ProjectConfig(project.root).dataset("d")


def test_a_preview_leaves_out_detected_columns_and_says_which(project, dagster, tmp_path):
    project.declare(columns={"shop": {"tags": ["email", "not_personal"]}})
    project.drop("a.csv", "id,surname,note,shop\n1,SECRET,fine,a@shop.org\n2,SECRET,ask SECRET@x.org,a@shop.org\n")
    dagster.run()
    (facts,) = dagster.materializations()
    assert facts["preview"].records[0].data == {"id": "1", "shop": "a@shop.org"}
    assert facts["hidden_columns"] == "surname, note"
    assert facts["dagster/column_schema"].columns[3].tags == {"email": "", "not_personal": ""}
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())


def test_a_preview_judges_its_own_rows_whatever_the_sample_had(project, dagster, monkeypatch):
    monkeypatch.setattr(privacy, "sample_of", lambda _: pl.DataFrame({"note": ["fine"]}))
    project.drop("a.csv", f"id,note\n1,fine\n2,{'x ' * 35}someone@example.org\n")
    dagster.run()
    assert dagster.materializations()[0]["hidden_columns"] == "note"


def test_the_sample_reaches_the_end_of_a_table_and_follows_its_loads(project):
    project.loads(pl.DataFrame({"v": ["fine"] * 5000}))
    assert privacy.personal_columns(declaration(project)) == set()
    project.loads(pl.DataFrame({"v": ["fine"] * 4000 + ["a@example.org"] * 1000}))
    assert privacy.personal_columns(declaration(project)) == {"v"}


@pytest.mark.parametrize(
    ("column", "value", "is_shown"),
    [("n", "12x", True), ("n", "ask a@example.org", False), ("n", "Marie Dupont", False), ("nachname", "Oka", False)],
)
def test_a_first_file_that_is_rejected_is_quoted_unless_personal(project, column, value, is_shown):
    project.declare(columns={column: {"max_length": 2}})
    (error,) = project.load(f"id,{column}\n1,{value}\n").all_errors()
    assert value in error.message
    assert (value in privacy.words(declaration(project), error)) == is_shown


def test_many_messages_read_the_table_once_and_a_broken_table_withholds_values(project, monkeypatch):
    project.loads("n\n1\n")
    message, reads, sample_of = Message(message="x", without_values="-", column="n", value="x"), [], privacy.sample_of
    monkeypatch.setattr(privacy, "sample_of", lambda snapshot: reads.append(1) or sample_of(snapshot))
    assert ({privacy.words(declaration(project), message) for _ in range(5)}, reads) == ({"x"}, [1])
    project.write(f"lake/d/_delta_log/{1:020}.json", "broken")
    privacy._detect.cache_clear()
    assert privacy.words(declaration(project), message) == "-"


@pytest.mark.parametrize("check", [{"column": ["n", "surname"], "unique": True}, {"sql": "length(surname) < n"}])
def test_a_check_on_several_columns_quotes_none_that_the_table_has_yet_to_see(project, check):
    project.loads("n\n1\n")
    project.declare(checks=[check])
    error = project.load("n,surname\n2,Okafor\n2,Okafor\n").all_errors()[0]
    assert "Okafor" in error.message
    assert "a value in columns n, surname" in privacy.words(declaration(project), error)


@pytest.mark.parametrize(("tags", "is_shown"), [(["pii"], False), ([], True)])
def test_a_column_that_refers_to_a_personal_one_is_personal(project, tags, is_shown):
    patients = project.other("patients")
    patients.declare(columns={"code": {"tags": tags}})
    patients.loads("code\nA1\n")
    project.declare(checks=[{"column": "code", "references": "patients.code"}])
    (error,) = project.load("n,code\n1,SECRET\n").all_errors()
    assert ("SECRET" in privacy.words(declaration(project), error)) == is_shown
