"""What roles allow, and which columns they hide."""

import polars as pl
import pytest
import yaml

from dataset_platform.api import people
from dataset_platform.config.access.roles import ALL_PERMISSIONS, Person, person_id
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform_tests.server.test_serving import dsp

ANA = Person("ana@example.com", "Ana", ("Sales",))
READER = {"find", "view", "view_rows"}


def grant(project, *roles, **sections):
    entries = [{"people": "ana@example.com", "reason": "A test."} | role for role in roles]
    project.write("grants.yaml", yaml.safe_dump({"roles": entries, **sections}))


def allowed(project, dataset_id="d", person=ANA):
    return people.permissions(person, ProjectConfig(project.root), dataset_id)


def hidden(project):
    return people.hidden_columns(frozenset(READER), ProjectConfig(project.root).dataset(project.id))


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("view", READER),
        ("view_sensitive", READER | {"view_sensitive"}),
        ("load", READER | {"load"}),
        ("overwrite", READER | {"load", "overwrite"}),
        (["delete", "load"], READER | {"delete", "load"}),
        ("admin", ALL_PERMISSIONS),
    ],
)
def test_what_a_role_includes(project, role, expected):
    grant(project, {"role": role})
    assert allowed(project, "D") == expected
    assert not allowed(project, "missing")


@pytest.mark.parametrize(
    ("holders", "is_held"),
    [
        ({"people": "ANA@example.com"}, True),
        ({"people": "*@Example.com"}, True),
        ({"people": [], "groups": "Sales"}, True),
        ({"people": [], "groups": ["sales", "ana@example.com"]}, False),
        ({"people": ["ana", "Sales", "*@ample.com", "*@com"]}, False),
    ],
)
def test_who_holds_a_role(project, holders, is_held):
    grant(project, {"role": "view", **holders})
    assert allowed(project) == (READER if is_held else set())


def test_an_address_that_only_unicode_folds_into_a_colleagues_is_another():
    assert person_id("\N{KELVIN SIGN}im@example.com") != person_id("Kim@example.com") == "kim@example.com"


@pytest.mark.parametrize(
    ("settings", "role", "expected"),
    [
        ("{}", {"role": "admin", "space": "."}, {"find"}),
        ("{}", {"role": "admin", "dataset": "d"}, {"find"}),
        ("sensitivity: sensitive", {"role": "load"}, {"find", "view", "load"}),
        ("sensitivity: sensitive", {"role": "view_sensitive"}, READER | {"view_sensitive"}),
        ("sensitivity: restricted", {"role": "view_sensitive"}, {"find"}),
        ("sensitivity: restricted", {"role": "view_sensitive", "space": "hr"}, READER | {"view_sensitive"}),
        ("visibility: space", {"role": "view_sensitive"}, set()),
        ("visibility: space", {"role": "view", "dataset": "PAY"}, READER),
        ("{visibility: space, sensitivity: restricted}", {"role": "admin"}, ALL_PERMISSIONS),
        ("visibilty: space", {"role": "view"}, set()),
        ("visibilty: space", {"role": "view_sensitive", "space": "hr"}, {"find", "view"}),
    ],
)
def test_how_far_a_role_reaches(project, settings, role, expected):
    project.write("datasets/hr/pay.yaml", settings)
    grant(project, role)
    assert allowed(project, "pay") == expected


@pytest.mark.parametrize(
    ("settings", "expected"), [("sensitivity: sensitive", {"find", "view"}), ("visibility: space", {"find"})]
)
def test_a_copy_in_another_space_is_protected_too(project, settings, expected):
    project.write("datasets/hr/pay.yaml", settings)
    project.declare(source={"type": "query", "sql": "select * from pay"})
    grant(project, {"role": "view"}, grants=[{"space": ".", "dataset": "pay", "reason": "A test."}])
    assert allowed(project) == expected


def test_a_ban_on_publishing_keeps_rows_from_everybody_unless_it_leaves_the_site_out(project):
    grant(project, {"role": "admin"}, no_publishing=[{"space": ".", "reason": "A test."}])
    for person in (ANA, Person("root", "root", is_operator=True)):
        assert allowed(project, person=person) == ALL_PERMISSIONS - {"view_rows", "view_sensitive"}
    grant(project, {"role": "admin"}, no_publishing=[{"space": ".", "through": ["keys", "links"], "reason": "A test."}])
    assert allowed(project) == ALL_PERMISSIONS


@pytest.mark.parametrize(
    ("entry", "mistake", "is_void"),
    [
        ({"role": "viewer"}, "role", True),
        ({"role": []}, "role", True),
        ({"role": "view", "people": []}, "needs people or groups", True),
        ({"role": "view", "people": "*"}, "whole domain", True),
        ({"role": "view", "people": "a@example.com, b@example.com"}, "one email address", True),
        ({"role": "view", "space": None}, "space is empty", True),
        ({"role": "view", "dataset": ""}, "must not be empty", True),
        ({"role": "view", "space": ".", "dataset": "d"}, "not both", True),
        ({"role": "view", "dataset": "dd"}, 'no dataset "dd"', False),
        ({"role": "view", "space": "hr"}, 'no space "hr"', False),
    ],
)
def test_a_wrong_entry_is_a_mistake_and_a_malformed_one_voids_all(project, entry, mistake, is_void):
    grant(project, {"role": "view"}, entry)
    with pytest.raises(InvalidConfig, match=rf"grants.yaml:\d+: .*{mistake}"):
        ProjectConfig(project.root).validate()
    assert allowed(project) == (set() if is_void else READER)


def test_declared_detected_and_inherited_columns_are_hidden_until_a_tag_clears_them(project):
    project.declare(columns={"pay": {"tags": ["pii"]}, "shop_email": {"tags": ["not_personal"]}})
    project.loads("city,pay,contact,shop_email\nOslo,5,kari@example.org,shop@example.org\n")
    assert hidden(project) == {"pay", "contact"}
    derived = project.other("e")
    derived.declare(source={"type": "query", "sql": "select city, pay * 2 as twice, length(contact) as n from d"})
    derived.refreshes()
    assert hidden(derived) == {"twice", "n"}


def test_a_tagged_column_stays_hidden_under_its_old_name(project):
    project.declare(columns={"pay": {"tags": ["pii"]}})
    project.loads("pay\n5\n")
    project.declare(columns={"salary": {"tags": ["pii"]}})
    assert "pay" in hidden(project)


@pytest.mark.parametrize(
    "rare", ["ask kari@example.org", "call +47 22 86 50 00", "to DE89 3704 0044 0532 0130 00", ["kari@example.org"]]
)
@pytest.mark.slow
def test_one_personal_value_that_the_sample_lacks_hides_its_column_while_it_is_there(project, rare):
    usual = ["fine"] if isinstance(rare, list) else "fine"
    rows = pl.DataFrame({"note": [usual] * 5000, "code": ["AB12-0001"] * 5000})
    file = project.root / "rows.parquet"
    rows.write_parquet(file)
    assert project.dataset.load(file).ok
    assert hidden(project) == set()
    rows.with_columns(note=pl.Series([usual] * 300 + [rare] + [usual] * 4699)).write_parquet(file)
    assert project.dataset.load(file).ok
    assert hidden(project) == {"note"}
    assert project.dataset.undo().ok
    assert hidden(project) == set()


def test_what_is_computed_from_such_a_column_is_hidden_too(project):
    project.loads("id,note\n" + "".join(f"{n},{'kari@example.org' if n == 300 else 'fine'}\n" for n in range(5000)))
    derived = project.other("e")
    derived.declare(source={"type": "query", "sql": "select id, split_part(note, '@', 1) as head from d"})
    derived.refreshes()
    assert hidden(derived) == {"head"}


def test_columns_of_every_type_can_be_searched(project):
    columns = "map {'k': 'fine'} as pairs, {'a': ['fine']} as nested, 'x'::blob as bytes, null as nothing, 1.5 as n"
    project.loads("a\n1\n")
    derived = project.other("e")
    derived.declare(source={"type": "query", "sql": f"select {columns} from d"})
    derived.refreshes()
    assert hidden(derived) == {"bytes"}


def test_roles_are_listed_with_the_other_grants(project):
    grant(project, {"role": "load", "dataset": "d"})
    assert "ana@example.com has the role load for d" in dsp(project, "access", "list")
