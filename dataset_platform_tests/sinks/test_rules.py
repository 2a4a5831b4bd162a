"""Sinks whose rows go through a masking rule."""

import json

import pytest

from dataset_platform_tests.privacy.masking.conftest import rule  # noqa: F401
from dataset_platform_tests.sinks.pushing import REPLACE, allow_overwrite, declare, fails, pushes, rows

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def masking(request):
    return request.getfixturevalue("rule")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "merge"])
def test_a_limit_counts_over_all_pushes_in_a_diverged_table(project, database, masking, mode):
    database.run("create table t (id bigint)")
    allow_overwrite(project, database)
    masking(limit=3)
    declare(project, mode, key="id", rule="r")
    for text in ("id\n1\n2\n", "id\n3\n4\n", "id\n5\n"):
        project.loads(text)
        report = pushes(project)
    assert (rows(database), report.rows.read) == ([(1,), (2,), (3,)], 0)


def test_a_diverged_merge_does_not_mix_rows_of_two_rules(project, database, masking):
    masking(columns={"k": "hash"})
    declare(project, "merge", REPLACE, key="k")
    for text in ("k\nann\n", "k\nbob\n"):
        project.loads(text)
        pushes(project)
    declare(project, "merge", REPLACE, key="k", rule="r")
    assert "masked differently" in fails(project)
    assert rows(database) == [("ann",), ("bob",)]
    pushes(project, full=True)
    assert [len(key) for (key,) in rows(database)] == [32]


def test_a_merge_of_a_masked_dataset_does_not_mix_rows_of_two_rules(project, database, masking):
    project.loads("k\nann\n")
    masked = masking(columns={"k": "keep"})
    source = {"source": {"type": "masked", "dataset": "d", "rule": "r"}}
    declare(masked, "merge", source, key="k")
    masked.refreshes()
    pushes(masked)
    declare(masking(columns={"k": "hash"}), "merge", source, key="k")
    masked.refreshes()
    assert "masked differently" in fails(masked)
    pushes(masked, "warning", force=True)
    assert len(rows(database)) == 2


def test_a_tag_that_is_detected_later_masks_the_rows_that_were_sent_before(project, database, masking):
    masking(tags={"email": "redact", "personal": "keep", "unclassified": "keep"})
    declare(project, rule="r")
    project.loads("id,v\n1,ann at home\n")
    pushes(project)
    project.loads("id,v\n" + "".join(f"{n},u{n}@example.com\n" for n in range(2, 40)))
    pushes(project)
    assert set(rows(database, "v")) == {("***",)}


def test_a_mask_that_would_make_one_key_of_two_is_refused(project, database, masking):
    masking(columns={"k": "partial"})
    declare(project, "merge", key="k", rule="r")
    project.loads("k,n\nann-1234,1\n")
    project.loads("k,n\nbob-1234,2\n")
    assert "cannot keep k unique" in fails(project)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["update", "merge"])
def test_masked_values_overwrite_the_rows_of_others_only_if_the_connection_allows_it(project, database, masking, mode):
    database.run("create table t (id bigint primary key, v text)")
    database.run("insert into t values (1, 'original')")
    masking(columns={"v": "redact"})
    declare(project, mode, key="id", rule="r")
    project.loads("id,v\n1,original\n")
    assert "connections.c.allow_overwrite" in fails(project)
    assert rows(database) == [(1, "original")]
    project.connect(type="sql", url=database.url, allow_overwrite=True)
    pushes(project)
    assert rows(database) == [(1, "***")]


def test_a_tag_that_is_no_longer_detected_unmasks_nothing(project, database, masking):
    masking(tags={"email": "redact", "personal": "keep", "unclassified": "keep"})
    declare(project, dataset=REPLACE, rule="r")
    project.loads("id,v\n1,ann@example.com\n2,bob@example.com\n")
    pushes(project)
    project.loads("id,v\n1,ann at example.com\n")
    assert "Declare its tags" in fails(project)
    assert rows(database, "v") == [("***",)] * 2


@pytest.mark.slow
def test_a_condition_on_the_time_is_evaluated_again_for_rows_that_were_sent(project, database, masking):
    masking(include="day > current_date - 30")
    declare(project, rule="r")
    project.loads("day\n2999-01-01\n2000-01-01\n")
    pushes(project)
    sent = pushes(project).rows
    assert (sent.deleted, sent.inserted, rows(database)) == (1, 1, [("2999-01-01",)])


def built_on(masked, mode, key):
    """`q` reads `p`, which reads the masked dataset."""
    between, last = masked.other("p"), masked.other("q")
    between.declare(source={"type": "query", "sql": "select * from m"})
    declare(last, mode, {"source": {"type": "query", "sql": "select * from p"}}, key=key)
    for dataset in (masked, between, last):
        dataset.refreshes()
    return last


@pytest.mark.slow
@pytest.mark.parametrize("is_from_0_2_0", [False, True])
def test_what_is_built_from_a_masked_dataset_overwrites_no_rows_of_others(project, database, masking, is_from_0_2_0):
    database.run("create table t (id bigint primary key, v text)")
    database.run("insert into t values (1, 'original')")
    project.loads("id,v\n1,original\n")
    last = built_on(masking(columns={"v": "redact"}), "merge", "id")
    for path in project.root.glob("lake/*/_ledger/*.json") if is_from_0_2_0 else ():
        state = json.loads(path.read_text())
        (state["consumption"] or {}).pop("masked_by", None)
        path.write_text(json.dumps(state))
    assert "connections.c.allow_overwrite" in fails(last)
    assert rows(database) == [(1, "original")]


@pytest.mark.slow
def test_what_is_built_from_a_masked_dataset_does_not_mix_rows_of_two_rules(project, database, masking):
    project.loads("k\nann\n")
    last = built_on(masking(columns={"k": "keep"}), "merge", "k")
    pushes(last)
    masked = masking(columns={"k": "hash"})
    masked.refreshes()
    pushes(last)  # it still has the rows of the first rule
    built_on(masked, "merge", "k")
    assert "masked differently" in fails(last)
    assert rows(database) == [("ann",)]
    pushes(last, full=True)
    assert [len(key) for (key,) in rows(database)] == [32]
