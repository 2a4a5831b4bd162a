"""`dsp erase --all`: one person in every dataset, by a tag and a value."""

import json

import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform_tests.lifecycle.erasure.scenarios import derive, problems
from dataset_platform_tests.projects import holds
from dataset_platform_tests.servers.s3 import storage_settings

JO = "jo@example.com"
ALL = ("erase", "--all", "--tag", "email", "--value", JO)


def tagged(project, dataset_id, column, content, tag="email", settings=None, **column_settings):
    dataset = project.other(dataset_id)
    dataset.declare(columns={column: {"tags": [tag], **column_settings}}, **settings or {})
    dataset.loads(content)
    return dataset


@pytest.fixture
def shop(project):
    people = tagged(
        project, "d", "email", "id,email\n1,old@example.com\n2,al@example.com\n", settings={"load": {"key": "id"}}
    )
    people.loads({"b.csv": f"id,email\n1,{JO}\n"})
    tagged(project, "orders", "buyer", "n,buyer\n1,JO@Example.com\n2,mojo@example.com\n3,Jo <jo@example.com>\n")
    tagged(project, "untouched", "mail", "n,mail\n1,al@example.com\n")
    derive(project, "snap", "select upper(email) as who from d", "append")
    return project


@pytest.mark.slow
def test_a_person_is_erased_from_every_dataset_however_it_spells_them(shop):
    asked = shop.dsp(*ALL, status=2)
    assert asked.count("add --yes") == 1 and "orders, by buyer: This will erase 2 rows" in asked
    assert "untouched" not in asked and len(shop.rows()) == 2

    result = shop.dsp_json(*ALL, "--yes")
    assert sorted(result["datasets"]) == ["d", "orders", "snap"] and JO not in json.dumps(result)
    gone = ("JO@Example.com", "<jo@example.com>", "JO@EXAMPLE.COM", "old@example.com")
    assert [holder for value in gone for holder in shop.holders_of(value)] == []
    assert shop.other("orders").rows("n") == [(2,)] and problems(shop) == []
    assert shop.other("untouched").dataset.undo().ok
    shop.other("orders").loads({"b.csv": f"n,buyer\n4,{JO}\n5,JO@Example.com\n"})
    assert shop.other("orders").rows("n") == [(2,)]


@pytest.mark.slow
def test_an_export_has_what_an_erasure_would_take_and_is_audited_without_the_value(shop):
    before = shop.stored_files()
    shop.dsp(*ALL, "--export", "in/jo.json")
    path = shop.root / "in/jo.json"
    exported = json.loads(path.read_text())["datasets"]
    assert exported["d"] == {"table": [{"id": 1, "email": JO}], "old_versions": [{"id": 1, "email": "old@example.com"}]}
    assert [row["n"] for row in exported["orders"]["table"]] == [1, 3]
    assert path.stat().st_mode & 0o077 == 0 and shop.stored_files() == before
    trail = shop.dsp("audit", "--json")
    assert '"export"' in trail and JO not in trail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tag", "value", "stored", "other", "settings"),
    [
        ("phone", "06 12 34 56 78", "+33 6 12 34 56 78", "+33 7 12 34 56 78", {}),
        ("phone", "+33612345678", "06.12.34.56.78", "07.12.34.56.78", {}),
        ("iban", "DE89370400440532013000", "de89 3704 0044 0532 0130 00", "DE89370400440532013001", {}),
        ("name", "Zoë O'Neil", "Zoë  O'Neil", "Zoe O'Neill", {"prepare": ["strip_accents", "uppercase"]}),
        ("name", "x' OR '1'='1", "x' or '1'='1", "Al", {}),
        ("customer", "42", "42", "421", {}),
    ],
)
def test_a_value_is_found_in_the_spellings_of_its_tag_and_stays_text(project, tag, value, stored, other, settings):
    tagged(project, "d", "v", f"n,v\n1,{stored}\n2,{other}\n", tag, **settings)
    result = open_project(project.root).erase_person(tag, value)
    assert result.ok, result
    project.loads({"b.csv": f"n,v\n3,{stored}\n4,{other}\n"})
    assert project.rows("n") == [(2,), (4,)]


def test_a_value_inside_a_nested_column_is_found(project):
    rows = f'{{"n": 1, "to": ["x@example.com", "{JO}"]}}\n{{"n": 2, "to": ["x@example.com"]}}\n'
    tagged(project, "d", "to", {"a.jsonl": rows})
    assert open_project(project.root).erase_person("email", JO).ok
    assert (project.rows("n"), project.holders_of(JO)) == ([(2,)], [])


@pytest.mark.slow
def test_what_could_not_be_searched_or_lacks_the_tag_is_named_and_fails(project):
    tagged(project, "d", "email", f"id,email\n1,{JO}\n")
    for name, content in {
        "leads": f"contact\n{JO}\n",
        "notes": f"text\nCall {JO} back\n",
        "staff": "mail\nx@example.com\n",
    }.items():
        project.other(name).declare()
        project.other(name).loads(content)
    project.other("broken").declare("source: [")
    said = project.dsp(*ALL, "--yes", status=1)
    assert "Not searched: broken" in said and "dsp tag leads --write contact=email" in said
    assert "column text of notes" in said and "staff.mail" in said and "column mail of staff" not in said
    assert (project.rows(), len(project.other("leads").rows())) == ([], 1)


def test_a_tag_that_no_column_has_is_no_success(project):
    project.loads("id\n1\n")
    assert "No column of any table has the tag email" in project.dsp(*ALL, status=1)


@pytest.mark.parametrize(
    "arguments",
    [(), ("d",), ALL[1:4], (*ALL[1:], "d"), ("d", "--where", "id = 1", "--export", "x.json")],
)
def test_options_that_do_not_go_together_are_refused(project, arguments):
    assert "--tag" in project.dsp("erase", *arguments, "--yes", status=2)


def test_a_blank_value_is_refused(project):
    assert "Name a tag and the person's value" in project.dsp(*ALL[:5], " ", "--yes", status=2)


def test_a_person_who_was_erased_by_tag_is_blocked_in_any_case_until_that_is_lifted(project):
    people = tagged(project, "d", "email", "email\nJO@example.com\nal@example.com\n")
    assert open_project(project.root).erase_person("email", JO).ok
    later = {"b.csv": "email\nJo@Example.com\ncy@example.com\n"}
    assert people.loads(later).rows.blocked == 1
    assert people.dataset.unblock(f"email = '{JO}'").ok
    assert people.dataset.blocklist() == []


def test_an_address_with_an_apostrophe_is_someone_elses(project):
    people = tagged(project, "d", "email", "email\nbrien@example.com\no'brien@example.com\n'brien@example.com'\n")
    assert open_project(project.root).erase_person("email", "brien@example.com").ok
    assert people.column("email") == ["o'brien@example.com"]


def test_a_phone_number_that_matches_in_two_countries_erases_nobody(project):
    people = tagged(project, "d", "tel", "tel\n+33612345678\n+31612345678\n", "phone", type="string")
    result = open_project(project.root).erase_person("phone", "0612345678")
    assert not result.ok and "with its country code" in result.model_dump_json()
    assert (len(people.rows()), people.dataset.status()) == (2, [])
    assert open_project(project.root).erase_person("phone", "+33 6 12 34 56 78").ok
    assert people.column("tel") == ["+31612345678"]


@pytest.mark.slow
@pytest.mark.parametrize("tags", [[], ["email"]], ids=["no tag", "another tagged column"])
def test_an_ignored_column_of_a_kept_file_that_has_the_value_is_named(project, tags):
    tagged(project, "orders", "buyer", f"n,buyer\n1,{JO}\n")
    project.declare(columns={"id": {"type": "long"}, "work": {"tags": tags}}, load={"extra_columns": "ignore"})
    project.loads(f"id,work,private\n1,info@example.com,{JO}\n2,al@example.com,al@example.org\n")
    (problem,) = open_project(project.root).erase_person("email", JO).problems
    assert "a kept file of d" in problem
    assert project.dataset.erase("id = 1").ok
    assert open_project(project.root).erase_person("email", JO).ok
    assert project.holders_of(JO) == []


@pytest.mark.xdist_group("s3")
def test_the_kept_originals_of_a_lake_in_s3_are_searched_and_erased_from(project, s3):
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    project.write("platform.yaml", yaml.safe_dump(platform | storage_settings(s3, "lake")))
    lake = ProjectConfig(project.root).lake
    orders = tagged(project, "orders", "buyer", f"n,buyer\n1,{JO}\n2,al@example.com\n")
    project.declare(columns={"id": {"type": "long"}}, load={"extra_columns": "ignore"})
    project.loads(f"id,private\n1,{JO}\n2,al@example.org\n")

    def holders():
        return [path.relative_to(lake) for path in lake.list_files() if holds(path.read_bytes(), JO)]

    result = open_project(project.root).erase_person("email", JO)
    (problem,) = result.problems
    assert result.datasets == ["orders"] and "a kept file of d has the value" in problem
    (original,) = holders()
    assert original.startswith("d/_originals/")

    assert project.dataset.erase("id = 1").ok
    assert open_project(project.root).erase_person("email", JO).ok
    assert holders() == []
    assert orders.dataset.reload().ok
    assert orders.dataset.scan().collect()["buyer"].to_list() == ["al@example.com"]
