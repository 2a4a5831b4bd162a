"""Whatever happens at the source and to the pulls, after each refresh the table equals its source."""

import random
import signal
from contextlib import closing
from pathlib import Path

import pytest

from dataset_platform_tests.forks import run_forked

FAULTY = Path(__file__).parents[2] / "loading" / "faulty.py"
FOLLOWS = [
    pytest.param("postgres", {"cursor": "rev"}, ["id"], 1, id="postgres by cursor"),
    pytest.param("postgres", {"cdc": True}, ["id"], 3, id="postgres by log"),
    pytest.param("mysql", {"cursor": "rev"}, ["code", "id"], 2, id="mysql by cursor"),
]
"""Each has the database, how the dataset follows it, its key and a seed."""
FIRST_ROWS = 1500
BEYOND_LOOK_BACK = 1500


class Source:
    """A table that changes at random. One transaction may stay open while others commit."""

    def __init__(self, database, slow_connection, key, rng):
        self.database = database
        self.slow = slow_connection
        self.rng = rng
        self.rev = FIRST_ROWS
        self.locked = set()
        """The ids that the open transaction has written."""
        self.columns = ["id", "code", "rev", "amount"]
        self.dropped = []
        database.run(
            f"create table t (id int, code varchar(20), rev bigint, amount int, primary key ({', '.join(key)}))"
        )
        self.ids = set(range(0, 3 * FIRST_ROWS, 3))
        database.run("insert into t values " + ", ".join(f"({n}, 'c{n}', {n // 3}, 0)" for n in sorted(self.ids)))

    def rows(self):
        with closing(self.database.connect()) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(f"select {', '.join(self.columns)} from t")
            return sorted(cursor.fetchall())

    def change(self, run=None) -> set[int]:
        """Insert, update, delete or renumber one row. Returns the ids that it wrote."""
        self.rev += 1
        old = self.rng.choice(sorted(self.ids - self.locked))
        new = self.rng.choice(sorted(set(range(-300, 4 * FIRST_ROWS)) - self.ids - self.locked))
        where = f"where id = {old} and code = 'c{old}'"
        statement, removed, added = self.rng.choice(
            [
                (f"insert into t (id, code, rev, amount) values ({new}, 'c{new}', {self.rev}, 1)", set(), {new}),
                (f"update t set rev = {self.rev}, amount = amount + 1 {where}", set(), set()),
                (f"update t set rev = rev - 1, amount = amount - 1 {where}", set(), set()),
                (f"update t set id = {new}, code = 'c{new}' {where}", {old}, {new}),
                (f"delete from t {where}", {old}, set()),
            ]
        )
        (run or self.database.run)(statement)
        self.ids = (self.ids - removed) | added
        return {old, new}

    def write_slowly(self):
        for _ in range(4):
            self.locked |= self.change(self.slow.cursor().execute)
        self.rev += BEYOND_LOOK_BACK

    def commit(self):
        self.slow.commit()
        self.locked = set()

    def add_column(self):
        name = f"extra_{self.rev}"
        self._alter(f"add column {name} int default {self.rng.randrange(9)}")
        self.columns.append(name)

    def drop_column(self):
        if not self.columns[-1].startswith("extra"):
            return self.add_column()
        self.dropped.append(self.columns.pop())
        return self._alter(f"drop column {self.dropped[-1]}")

    def widen_column(self):
        is_postgres = self.database.scheme == "postgresql"
        self._alter("alter column amount type bigint" if is_postgres else "modify amount bigint")
        self.rev += 1
        self.database.run(f"update t set amount = {2**40}, rev = {self.rev} where id = {min(self.ids)}")

    def _alter(self, change):
        self.commit()  # it would wait for the open transaction
        self.database.run(f"alter table t {change}")


@pytest.mark.slow
@pytest.mark.parametrize(("database", "follows", "key", "seed"), FOLLOWS, indirect=["database"])
def test_after_each_refresh_the_table_equals_its_source(project, database, follows, key, seed):
    rng = random.Random(seed)
    project.pulls("sql", {"load": {"key": key}}, table="t", **follows)

    def kill():
        before = project.rows()
        code, _ = run_forked(FAULTY, "kill", rng.randrange(5, 25), "refresh", "d", cwd=project.root)
        assert code in (0, -signal.SIGKILL)
        assert project.rows() == before or project.rows(*source.columns) == source.rows()

    def undo():
        for _ in range(min(2, len(project.dataset.batches()))):
            project.dataset.undo()

    with closing(database.connect()) as slow:
        source = Source(database, slow, key, rng)
        project.refreshes()
        events = [source.write_slowly, source.commit, kill, undo] * 2
        events += [source.add_column, source.drop_column, source.widen_column]
        rng.shuffle(events)
        for event in [source.write_slowly, source.commit, *events, source.commit]:
            for _ in range(rng.randrange(1, 8)):
                source.change()
            event()
            project.refreshes()
            table = project.frame()
            assert sorted(table.select(source.columns).rows()) == source.rows(), event.__name__
            assert all(table[name].is_null().all() for name in source.dropped if name in table.columns)
    assert project.dataset.verify().ok
    assert project.dataset.reload().ok
    assert project.rows(*source.columns) == source.rows()
