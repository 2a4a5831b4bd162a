import polars as pl
import pytest

PATIENTS = "id,email,ward,diagnosis,age\n1,ann@corp.fr,north,gout,40\n"


@pytest.mark.slow
def test_a_rule_by_tags_refuses_unclassified_text_until_dsp_tag_has_classified_it(project, rule):
    project.loads(PATIENTS)
    masked = rule(tags={"personal": None})
    assert "text columns of d: ward, diagnosis." in masked.refresh_fails()
    assert "gout" not in project.dsp("export", "d", "--rule", "r", status=2)
    assert project.dsp_json("tag", "d")["unclassified_columns"] == ["ward", "diagnosis"]

    project.dsp("tag", "d", "--write", "diagnosis=personal", "unclassified=not_personal")
    assert project.dataset.config.columns["diagnosis"].tags == ("personal",)
    masked.refreshes()
    assert masked.rows() == [(1, None, "north", None, 40)]

    project.loads("id,ward,diagnosis,remark\n2,south,flu,called about her divorce\n")
    assert "text columns of d: remark." in masked.refresh_fails()


@pytest.mark.parametrize(
    ("settings", "row"),
    [
        ({"tags": {"unclassified": "redact", "personal": None}}, (1, None, "***", "***", 40)),
        ({"columns": {"ward": "keep", "diagnosis": None}}, (1, None, "north", None, 40)),
        ({"exclude_columns": ["ward", "diagnosis"]}, (1, None, 40)),
        ({"include_columns": ["email", "age"]}, (None, 40)),
    ],
)
def test_the_rule_itself_can_classify_columns(project, rule, settings, row):
    project.loads(PATIENTS)
    masked = rule(**{"tags": {"personal": None}} | settings)
    masked.refreshes()
    assert masked.rows() == [row]


def test_a_tag_that_says_nothing_of_people_classifies_only_if_the_rule_has_it(project, rule):
    project.declare(columns={"ward": {"tags": ["place"]}, "diagnosis": {"tags": ["crm"]}})
    project.loads(PATIENTS)
    assert "text columns of d: diagnosis." in rule(tags={"personal": None, "place": "keep"}).refresh_fails()


def test_nested_and_binary_columns_count_as_text(project, rule):
    project.loads(pl.DataFrame({"scores": [[1]], "visit": [{"why": "gout"}], "scan": [b"gout"]}))
    assert "text columns of d: visit, scan." in rule(tags={"personal": None}).refresh_fails()


def test_national_ids_and_passwords_are_masked_as_personal(project, rule):
    project.loads("id,ssn,password,api_key\n1,078-05-1120,hunter2hunter2,9f8e7d6c5b4a39281706\n")
    masked = rule(tags={"personal": None})
    masked.refreshes()
    assert masked.rows() == [(1, None, None, None)]


@pytest.mark.slow
def test_a_derived_column_is_classified_if_all_that_it_is_made_from_is(project, rule):
    project.declare(columns={"ward": {"tags": ["not_personal"]}})
    project.loads(PATIENTS)
    rule(tags={"personal": None})
    derived = project.other("q")
    derived.declare(source={"type": "query", "sql": "select upper(ward) as a, ward || diagnosis as b from d"})
    derived.refreshes()
    assert "text columns of q: b." in project.dsp("export", "q", "--rule", "r", status=2)


def test_a_country_among_its_fields_does_not_classify_a_nested_column(project, rule):
    countries = ["FR", "DE", "US"]
    visits = [{"country": country, "why": "gout"} for country in countries]
    project.loads(pl.DataFrame({"country": countries, "visit": visits}))
    assert "text columns of d: visit." in rule(tags={"personal": None}).refresh_fails()
