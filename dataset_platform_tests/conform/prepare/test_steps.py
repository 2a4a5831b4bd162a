import json
import sqlite3
from decimal import Decimal

import jsonschema
import polars as pl
import pytest
import yaml
from pydantic import TypeAdapter

from dataset_platform.config.json_schema import write_schemas
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.errors import ConfigError
from dataset_platform_tests.workbooks import workbook

JO = "+33660036339"
EVERY_STEP = r"""
columns:
  a: {prepare: [trim, lowercase, uppercase, titlecase, strip_accents, email, {email: true, invalid: empty}]}
  b: {prepare: [{replace: 0, with: 1}, {replace: x}, {regex: '(\d)', with: '${1}a'}, {phone: "NO", invalid: reject}]}
  c: {prepare: trim}
"""


@pytest.mark.parametrize(
    ("step", "text", "expected"),
    [
        ("trim", "\u00a0 a b\t", "a b"),
        ("trim", "  ", None),
        ("lowercase", "ÉA", "éa"),
        ("uppercase", "éa", "ÉA"),
        ("titlecase", "jean-LUC o'neil élan", "Jean-Luc O'Neil Élan"),
        ("strip_accents", "Zoë Łódź Ørsted cœur Nguyễn e\u0301", "Zoe Lodz Orsted coeur Nguyen e"),
        ("strip_accents", "й हिंदी が 한", "й हिंदी が 한"),
        ({"replace": ".", "with": "$0\\1"}, "a.b.", "a$0\\1b$0\\1"),
        ({"regex": r"(\w+), (?<first>\w+)", "with": "${first} $1"}, "Doe, Jo", "Jo Doe"),
        ({"regex": "a", "with": "$0$$"}, "aba", "a$ba$"),
        ("email", " Jo.B+Tag@Example.com ", "jo.b+tag@example.com"),
        ("email", "MAILTO:jo@example.com?subject=Hi", "jo@example.com"),
        ("email", '"Doe, Jo" <JO@example.com>', "jo@example.com"),
        ("email", "Jo <mailto:jo@example.com>", "jo@example.com"),
        ({"phone": "fr"}, "+1 (212) 555-0100", "+12125550100"),
    ],
)
def test_a_step_rewrites_text(step, text, expected):
    result = apply_steps(pl.Series([text, None]), TypeAdapter(PrepareSteps).validate_python([step]))
    assert (result.values.to_list(), result.is_unparsed.to_list()) == ([expected, None], [False, False])


@pytest.mark.parametrize("text", ["Jo", "Jo@Home", "A <a@b.fr>, B <b@b.fr>", "a@b.fr; B <b@b.fr>", "a@b.fr,c@d.fr"])
def test_what_is_not_one_address_is_unparsed_and_stays_as_written(text):
    result = apply_steps(pl.Series([f" {text} ", " "]), ("email",))
    assert (result.values.to_list(), result.is_unparsed.to_list()) == ([text, None], [True, False])


def test_two_spellings_of_a_contact_are_one_key(project):
    project.declare("load: {key: [email, phone]}\ncolumns: {email: {prepare: email}, phone: {prepare: [{phone: FR}]}}")
    project.loads("email,phone,v\nJO@example.com,0660036339,1\n")
    project.loads("email,phone,v\njo@example.com,+33660036339,2\n")
    assert project.rows() == [("jo@example.com", JO, 2)]
    assert project.dataset.config.personal_columns == {"email", "phone"}


def test_no_stays_norway(project):
    project.declare("columns: {p: {prepare: [{phone: NO}]}}")
    project.loads("p\n40612345\n")
    assert project.rows() == [("+4740612345",)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "p,price\n660036339,12.50 €\n"},
        {"a.xlsx": workbook(Data=[["p", "price"], [660036339, "12.50 €"]])},
        {"a.json": '[{"p": 660036339, "price": "12.50 €"}]'},
        {"a.xml": "<r><o><p> 0660036339 </p><price>12.50 €</price></o><o><p/><price>€</price></o></r>"},
        pl.DataFrame({"p": [660036339], "price": ["12.50 €"]}),
        pl.DataFrame({"p": [33660036339.0], "price": [12.5]}),
        pl.DataFrame({"p": [Decimal("660036339.00")], "price": [Decimal("12.5")]}),
    ],
)
def test_steps_run_before_types_in_every_format(project, files):
    project.declare("columns: {p: {prepare: [{phone: FR}]}, price: {type: decimal, prepare: [{replace: €}]}}")
    project.loads(files)
    assert [row for row in project.rows() if any(row)] == [(JO, Decimal("12.50"))]


def test_steps_run_on_pulled_columns(project):
    with sqlite3.connect(project.root / "x.db") as database:
        database.executescript("create table t (p integer, e text); insert into t values (660036339, 'JO@a.fr')")
    project.connect(type="sql", url="sqlite:///x.db")
    project.pulls("sql", {"columns": {"p": {"prepare": [{"phone": "FR"}]}, "e": {"prepare": ["email"]}}}, table="t")
    project.refreshes()
    assert project.rows() == [(JO, "jo@a.fr")]


@pytest.mark.parametrize(
    "files",
    [{"a.xlsx": workbook(Data=[["n"], [1234.5], ["1.234,50"]])}, {"a.json": '[{"n": 1234.5}, {"n": "1.234,50"}]'}],
)
def test_a_number_that_has_its_type_takes_steps_only_into_text(project, files):
    project.declare("columns: {n: {type: double, locale: de_DE, prepare: [{replace: .}]}}")
    project.loads(files)
    assert project.column("n") == [1234.5, 1234.5]
    project.dataset.undo()
    project.declare("columns: {n: {prepare: [{regex: '^', with: x}]}}")
    project.loads(files, force=True)
    assert project.column("n") == ["x1234.5", "x1.234,50"]


def test_types_constraints_and_defaults_see_the_prepared_text(project):
    project.declare(
        "columns: {n: {prepare: [{replace: kg}], default: 7}, c: {prepare: [{replace: '-'}], max_length: 2}}"
    )
    project.loads("n,c\n5 kg,a-b\nkg,-\n")
    assert project.rows() == [(5, "ab"), (7, None)]


@pytest.mark.parametrize("files", [{"a.json": '[{"x": ["A"]}]'}, pl.DataFrame({"x": [["A"]]})])
def test_a_nested_column_is_rejected_rather_than_left_unprepared(project, files):
    project.declare("columns: {x: {prepare: [lowercase]}}")
    assert "Remove columns.x.prepare" in project.refuses(files)


@pytest.mark.parametrize(
    ("invalid", "stored", "expected_text"), [("keep", "Ask Jo", "kept"), ("empty", None, "emptied")]
)
def test_unparsed_values_are_counted_in_a_note(project, invalid, stored, expected_text):
    project.declare(columns={"p": {"prepare": [{"phone": "FR", "invalid": invalid}]}})
    notes = project.loads("id,p\n" + "1,Ask Jo\n" * 10 + "2,0660036339\n3,\n").files[0].notes
    assert set(project.rows()) == {(1, stored), (2, JO), (3, None)}
    assert sum(note.count for note in notes) == 10
    assert f'line 2, column p: "Ask Jo" is not a phone number, and was {expected_text}' in notes[0].message
    assert "Jo" not in notes[0].without_values


def test_an_unparsed_value_can_make_its_row_invalid(project):
    columns = {"e": {"prepare": [{"email": True, "invalid": "reject"}], "nullable": False}}
    project.declare(columns=columns)
    assert 'line 3, column e: "Nobody" is not an email address' in project.refuses("e\nA@b.fr\nNobody\n")
    project.declare(columns=columns, load={"on_invalid": "quarantine"})
    project.load("e\nA@b.fr\nNobody\n")
    assert project.rows() == [("a@b.fr",)]
    assert project.dataset.rejects().collect()["value"].to_list() == ["Nobody"]


@pytest.mark.parametrize(
    ("column", "expected_text"),
    [
        ("prepare: [lowercas]", 'Did you mean "lowercase"?'),
        ("prepare: [phone]", "{phone: FR}"),
        ("prepare: [[trim]]", "a step is one of"),
        ("prepare: [{phone: UK}]", 'Did you mean "GB"?'),
        ("prepare: [{phone: }]", "prepare.phone: is required"),
        ("prepare: [{phone: FR, invalid: null}]", "keep, empty or reject"),
        ("prepare: [{phone: FR, invalid: drop}]", "not one of keep, empty, reject"),
        ("prepare: [{email: false}]", "must be true"),
        ("prepare: [{replace: a, regex: b}]", "steps of their own"),
        ("prepare: [{replace: a, by: b}]", 'unknown key "by"'),
        ("prepare: [{replace: ''}]", "must not be empty"),
        ("prepare: [{regex: 'a(?=b)'}]", "look-around"),
        ("prepare: [{regex: '(a)', with: '$1b'}]", "has $1b, and the regex has no such group"),
        (r"prepare: [{regex: '(a)', with: '\1'}]", "is written $1"),
        ("prepare: [trim], type: array<string>", "does not apply to"),
    ],
)
def test_a_wrong_step_is_a_config_error(project, column, expected_text):
    project.declare(f"columns:\n  x: {{{column}}}")
    with pytest.raises(ConfigError, match=r"d\.yaml:2: columns\.x\.prepare") as error:
        project.dataset.columns()
    assert expected_text in str(error.value)


@pytest.mark.filterwarnings("error")
def test_steps_survive_the_ledger_and_suit_an_editor(project, tmp_path):
    project.declare(EVERY_STEP)
    config = project.dataset.config
    assert DatasetConfig.model_validate_json(config.read_settings_json).columns == config.columns
    jsonschema.validate(yaml.safe_load(EVERY_STEP), json.loads(write_schemas(tmp_path)[0].read_text()))


def keyed(*steps):
    return {"load": {"key": ["e"]}, "columns": {"e": {"prepare": list(steps)}}}


@pytest.mark.parametrize(("before", "after", "key"), [([], ["email"], "jo@a.fr"), (["lowercase"], [], "JO@a.fr")])
def test_new_steps_of_a_key_hold_loads_back_until_a_reload(project, before, after, key):
    project.declare(**keyed(*before))
    project.loads("e,v\nJO@a.fr,1\n")
    project.declare(**keyed(*after))
    waiting = project.drop("b.csv", "e,v\nJO@a.fr,2\n")
    assert "reload()" in project.refresh_fails()
    assert waiting.exists()
    assert project.dataset.reload().ok
    project.refreshes()
    assert project.rows() == [(key, 2)]


def test_an_added_step_that_changes_no_stored_key_needs_no_reload(project):
    project.declare(**keyed())
    project.loads("e,v\njo@a.fr,1\n")
    project.declare(**keyed("email"))
    project.loads("e,v\nJO@a.fr,2\n")
    assert project.rows() == [("jo@a.fr", 2)]


def test_a_step_that_cannot_run_twice_is_no_changed_step(project):
    project.declare(**keyed({"regex": "^", "with": "x"}))
    project.loads("e,v\na,1\n")
    project.loads("e,v\na,2\n")
    assert project.rows() == [("xa", 2)]


@pytest.mark.slow
def test_erasing_finds_other_spellings_in_originals_quarantine_and_backups(project):
    settings = {"load": {"on_invalid": "quarantine"}, "columns": {"n": {"type": "long"}}}
    project.declare(**settings)
    project.load("p,n\n06 60 03 63 39,1\n06.60.03.63.39,bad\n0611111111,2\n0622222222,bad\n")
    project.dataset.backup("early")
    settings["columns"]["p"] = {"prepare": [{"phone": "FR"}]}
    project.declare(**settings)
    project.dataset.reload()
    project.load({"b.csv": "p,n\n06-60-03-63-39,3\n06/60/03/63/39,bad\n"})
    spellings = [JO, *(sign.join(["06", "60", "03", "63", "39"]) for sign in " .-/")]
    assert all(map(project.holders_of, spellings))
    assert project.dataset.erase(f"p = '{JO}'").ok
    assert not any(map(project.holders_of, spellings))
    project.dataset.reload()
    assert project.rows("p") == [("+33611111111",)]
    assert project.dataset.rejects().collect().height == 1
