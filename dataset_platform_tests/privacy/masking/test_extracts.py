import polars as pl
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.exports.extract import extract_dataset


@pytest.fixture
def taken(project):
    """The rows that leave `d` under the rule `r`. The table has two batches."""
    project.loads("id,email,plan,empty\n1,ann@corp.fr,a,\n2,bob@corp.fr,b,\n")
    project.loads("id,email,plan,empty\n3,cy@corp.fr,a,\n4,eve@corp.fr,a,\n")

    def take(rule="r", **options) -> pl.DataFrame:
        result = extract_dataset(ProjectConfig(project.root).dataset("d"), rule=rule, **options)
        rows, again = (pl.concat([pl.DataFrame(schema=result.schema), *result.blocks()]) for _ in range(2))
        assert rows.height == result.row_count and rows.equals(again)
        return rows

    return take


def test_an_extract_has_the_rows_of_the_masked_dataset(rule, taken):
    masked = rule(
        columns={"id": "hash", "plan": "keep"},
        tags={"email": "fake"},
        include="plan = 'a'",
        exclude="empty > 5",
        limit=2,
    )
    masked.refreshes()
    assert sorted(taken().rows()) == masked.rows()
    assert taken().height == 2 and not taken()["email"].str.contains("corp").any()


def test_only_the_chosen_columns_need_a_mask_and_conditions_see_all(rule, taken):
    rule(exclude="email like 'eve%'", exclude_columns="plan")
    assert taken(columns=["_batch", "id"], batches=[2]).rows() == [(2, 3)]
    with pytest.raises(ConfigError, match="unmasked: email"):
        taken()
    with pytest.raises(ConfigError, match="leaves out the column plan"):
        taken(columns=["id", "plan"])
    with pytest.raises(ConfigError, match='no masking rule "q"'):
        taken(rule="q")


def test_a_random_subset_is_drawn_once(project, rule, taken):
    project.loads(pl.DataFrame({"id": range(1000)}))
    rule(include="random() < 0.5", include_columns="id")
    assert 300 < taken().height < 700


def test_a_rule_may_name_the_columns_of_its_other_datasets(project, rule, taken):
    project.other("staff").declare(columns={"pay": {}})
    rule(columns={"email": None, "pay": None})
    with pytest.raises(ConfigError, match='no column "pay"'):
        taken()
    rule(columns={"email": None, "pay": None}, datasets="staff")
    assert taken()["email"].null_count() == 4
