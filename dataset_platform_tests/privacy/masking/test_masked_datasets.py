import pytest

from dataset_platform import open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.lineage import column_lineage
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.privacy.masking.conftest import KEY

PEOPLE = "id,contact,plan\n1,ann@corp.fr,a\n2,bob@corp.fr,b\n3,,\n4,eve@corp.fr,a\n"


def test_masked_datasets_join_as_their_inputs_do(project, rule):
    project.loads(PEOPLE)
    orders = project.other("orders")
    orders.declare(columns={"buyer": {"type": "integer"}})
    orders.loads("buyer,amount\n2,10\n2,20\n4,30\n")
    people = rule(columns={"id": "hash", "buyer": "hash", "plan": "keep"}, tags={"email": "fake"})
    bought = project.other("n")
    bought.declare(source={"type": "masked", "dataset": "orders", "rule": "r"})
    people.refreshes()
    bought.refreshes()
    joined = bought.frame().join(people.frame(), left_on="buyer", right_on="id")
    assert sorted(joined.select("amount", "plan").rows()) == [(10, "b"), (20, "b"), (30, "a")]
    assert (people.types(), bought.types()) == (project.types(), orders.types())
    assert not {1, 2, 3, 4} & set(people.column("id"))
    assert not [path for path in project.holders_of("corp.fr") if path.startswith("lake/m")]
    assert not project.holders_of(KEY)


@pytest.mark.parametrize(
    "settings, ids",
    [
        ({"include": "plan = 'a' -- paying"}, [1, 4]),
        ({"exclude": "plan = 'a'"}, [2, 3]),
        ({"include": "contact like '%corp.fr'", "exclude": "ID = 1", "limit": 1}, [2]),
        ({"include": "false"}, []),
    ],
)
def test_a_rule_takes_a_subset_of_rows_and_columns(project, rule, settings, ids):
    project.loads(PEOPLE)
    masked = rule(include_columns=["id", "contact"], exclude_columns="contact", **settings)
    masked.refreshes()
    assert (masked.rows(), masked.types()) == ([(each,) for each in ids], {"id": "long"})


def test_a_name_outweighs_a_tag_and_personal_takes_what_is_left(project, rule):
    project.declare(columns={"pay": {"tags": ["Top Secret"]}, "shop": {"tags": ["not_personal"]}})
    project.loads("a,b,phone,pay,shop,none\nann@corp.fr,bob@corp.fr,+33612345678,5,shop@corp.fr,\n")
    masked = rule(
        columns={"b": "keep", "none": "hash"}, tags={"personal": "redact", "email": "partial", "top_secret": None}
    )
    masked.refreshes()
    assert masked.rows() == [("*******p.fr", "bob@corp.fr", "***", None, "shop@corp.fr", None)]


@pytest.mark.parametrize(
    "settings, words",
    [
        ({}, "would leave personal data of d unmasked: contact"),
        ({"columns": {"contact": "hash", "plam": "hash"}}, 'no column "plam" in d. Did you mean "plan"?'),
        ({"exclude_columns": ["contact", "pay"]}, 'exclude_columns: there is no column "pay"'),
        ({"tags": {"email": "hash", "secrte": None}}, 'no tag "secrte"'),
        ({"columns": {"contact": "hash", "id": None}}, "cannot keep id unique"),
        ({"columns": {"contact": "hash"}, "exclude": "staff"}, "masking.r.exclude, on d, failed"),
        ({"columns": {"contact": "hash"}, "include": "id"}, "must be true or false"),
    ],
)
def test_a_rule_that_could_leak_is_refused(project, rule, settings, words):
    project.declare(load={"key": "id"})
    project.loads(PEOPLE)
    assert words in rule(**settings).refresh_fails()


@pytest.mark.parametrize("key, words", [("", "has no value"), ("hunter2", "too short")])
def test_a_missing_or_short_key_is_refused_and_not_shown(project, rule, monkeypatch, key, words):
    project.loads(PEOPLE)
    masked = rule(tags={"email": "hash"})
    monkeypatch.setenv("MASKING_KEY", key)
    assert words in masked.refresh_fails()
    assert not project.holders_of("hunter2")


@pytest.mark.parametrize(
    "settings, dataset, words",
    [
        ({"key": "hunter2"}, {}, "masking.r.key: is a secret"),
        ({"columns": {"a": "fake"}}, {}, "columns.a needs a kind"),
        ({"columns": {"a": {"method": "hash", "days": 3}}}, {}, 'hash takes no "days"'),
        ({"columns": {"a": {"method": "hash", "lenght": 3}}}, {}, 'Did you mean "length"'),
        ({"include": "id in (select 1)"}, {}, "must be a SQL expression"),
        ({}, {"source": {"type": "masked", "dataset": "d", "rule": "q"}}, 'no masking rule "q"'),
        (
            {},
            {"source": {"type": "masked", "dataset": "d", "rule": "r"}, "load": {"mode": "append"}},
            "must be replace",
        ),
    ],
)
def test_mistakes_are_config_errors(project, rule, settings, dataset, words):
    rule(**settings).declare(**dataset)
    with pytest.raises(ConfigError, match=words) as error:
        open_project(project.root).dataset("m")
    assert "hunter2" not in str(error.value)


def test_it_is_due_again_when_the_rule_or_the_key_changes(project, rule, monkeypatch):
    def follows() -> bool:
        is_due = UpstreamStatus(ProjectConfig(project.root).dataset("m"), Snapshot(masked.table_folder)).is_due({})
        masked.refreshes()
        results.append(masked.rows())
        return is_due

    project.loads(PEOPLE)
    masked, results = rule(tags={"email": "hash", "unclassified": "keep"}), []
    assert follows() and not follows()
    monkeypatch.setenv("MASKING_KEY", KEY[::-1])
    assert follows()
    rule(tags={"email": "redact", "unclassified": "keep"})
    assert follows()
    assert results[0] == results[1] != results[2] != results[3]


def test_lineage_tells_masked_columns_from_copies(project, rule):
    project.loads("id,day,plan\n1,2020-01-01,a\n")
    masked = rule(columns={"id": "hash", "day": {"method": "date_shift", "by": "id"}})
    masked.refreshes()
    lineage = column_lineage(ProjectConfig(project.root).dataset("m"), Snapshot(masked.table_folder).columns)
    found = {name: (sorted(column for _, column in each.columns), each.is_copy) for name, each in lineage.items()}
    assert found == {"id": (["id"], False), "day": (["day", "id"], False), "plan": (["plan"], True)}


@pytest.mark.slow
def test_erasing_in_the_input_reaches_the_masked_rows(project, rule):
    project.loads(PEOPLE)
    masked = rule(columns={"id": "hash", "contact": "hash"})
    masked.refreshes()
    (bob,) = (contact for _, contact, plan in masked.rows() if plan == "b")
    assert project.holders_of(bob)
    project.dsp("erase", "d", "--where", "id = 2", "--yes")
    assert len(masked.rows()) == 3 and not project.holders_of(bob)
