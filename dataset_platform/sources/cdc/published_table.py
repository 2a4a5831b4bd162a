"""A source table as change data capture sees it: its partitions, their replica identities, and its definition."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dataset_platform.db.catalog import TableRef
from dataset_platform.db.engine import Engine
from dataset_platform.store.ledger.fingerprints import digest

# Each table comes before its descendants. A deferrable primary key is no replica identity. From PostgreSQL 18 on,
# updates and deletes of a published table fail if its identity has a generated column.
_RELATIONS_QUERY = """
    with recursive tree(root, oid, link, depth) as (
        select name, to_regclass(name)::oid, '', 0 from unnest(%s::text[]) name
        union select root, inhrelid, i.xmin::text, depth + 1 from pg_inherits i join tree on inhparent = tree.oid)
    select root, c.oid, format('%%I.%%I', nspname, relname), relkind, relpersistence = 'p',
        array(select attname::text from pg_attribute a
            where attrelid = c.oid and attnum > 0 and not attisdropped and (relreplident = 'f' or exists (
                select from pg_index where indrelid = c.oid and indisvalid and indimmediate
                    and attnum = any((indkey::int2[])[0:indnkeyatts - 1])
                    and case relreplident when 'd' then indisprimary when 'i' then indisreplident end))),
        array(select attname::text from pg_attribute where attrelid = c.oid and attgenerated <> '' and not attisdropped
            and current_setting('server_version_num')::int >= 180000),
        relreplident = 'd', concat_ws(' ', relfilenode, link, relreplident, relrowsecurity, relforcerowsecurity,
            array(select (p.oid, p.xmin, current_user)::text from pg_policy p where polrelid = c.oid order by p.oid))
    from tree join pg_class c using (oid) join pg_namespace n on n.oid = relnamespace order by depth, c.oid
"""
# Renaming an enum's label or changing a composite type changes values, and writes no row.
_COLUMNS_QUERY = """
    select attrelid, attname, attgenerated <> '' or typcategory in ('A', 'C'), attnum, atttypid, atttypmod,
        array(select enumlabel::text from pg_enum where enumtypid in (t.oid, typelem, typbasetype) order by oid),
        array(select f.attnum from pg_attribute f where f.attrelid = typrelid and not f.attisdropped order by 1)
    from pg_attribute join pg_type t on t.oid = atttypid
    where attrelid = any(%s::oid[]) and attnum > 0 and not attisdropped order by attnum
"""


@dataclass(frozen=True)
class Relation:
    """A table, a partition, or a table that inherits from another."""

    oid: int
    sql_name: str
    kind: str
    """Its `relkind`: r for a plain table, and p for a partitioned one, which has no rows of its own."""
    is_logged: bool
    identity: list[str]
    """The columns of its replica identity."""
    barred_from_identity: list[str]
    """The columns that a published table must not have in its replica identity."""
    has_default_identity: bool
    storage: str
    """Changes when it is truncated, rewritten or attached, or its row security changes."""

    @property
    def has_usable_identity(self) -> bool:
        return bool(self.identity) and set(self.identity).isdisjoint(self.barred_from_identity)


@dataclass(frozen=True)
class PublishedTable:
    """A table with everything that a SELECT from it reads."""

    relations: list[Relation]
    """The table itself comes first."""
    columns: list[str]
    unfit_for_key: list[str]
    """The generated columns, which the log leaves out, and those of array or composite types."""
    fingerprint: str
    """Changes with whatever can change the rows without a message in the log. That includes TRUNCATE."""

    @property
    def leaves(self) -> list[Relation]:
        """The relations that hold rows. The log names these."""
        return [relation for relation in self.relations if relation.kind != "p"]

    @property
    def without_identity(self) -> list[Relation]:
        """While one of these is published, updates and deletes fail at the source."""
        lacking = [relation for relation in self.leaves if not relation.has_usable_identity]
        root = self.relations[0]
        return [root, *lacking] if lacking and root.kind == "p" else lacking

    @property
    def to_publish(self) -> list[Relation]:
        """Publishing a partitioned table includes its future partitions. Only a primary key gives them an identity."""
        root = self.relations[0]
        return [root] if root.kind == "p" and root.has_default_identity and root.identity else self.leaves

    @property
    def may_be_published(self) -> bool:
        return not self.without_identity and not self.refusal(())

    def refusal(self, key: Sequence[str]) -> tuple[str, str] | None:
        """Why the log cannot tell the changes of this key, and the fix."""
        for relation in self.leaves:
            if relation.kind != "r":
                reason = f"{relation.sql_name} is a view or a foreign table, whose changes are not in the log"
                return reason, "Pull it without source.cdc."
            if not relation.is_logged:
                fix = f"Pull it without source.cdc, or run: ALTER TABLE {relation.sql_name} SET LOGGED;"
                return f"{relation.sql_name} is unlogged", fix
        if unfit := [name for name in key if name in self.unfit_for_key]:
            reason = f"source.cdc cannot follow the key {unfit[0]}, which is generated, an array or a composite value"
            return reason, "Choose another load.key."
        lacking = [relation for relation in self.leaves if not set(relation.identity) >= set(key)]
        for relation in self.leaves:
            if relation.barred_from_identity and (relation in lacking or not relation.has_usable_identity):
                reason = (
                    f"{relation.sql_name} has the generated column {relation.barred_from_identity[0]}, so only an "
                    "index without it can be its replica identity"
                )
                statement = f"ALTER TABLE {relation.sql_name} REPLICA IDENTITY DEFAULT;"
                return reason, f"Make load.key its primary key, and have its owner run: {statement}"
        if not lacking:
            return None
        statements = " ".join(f"ALTER TABLE {relation.sql_name} REPLICA IDENTITY FULL;" for relation in lacking)
        first = lacking[0]
        if first.identity:
            reason = f"the log identifies the rows of {first.sql_name} by {', '.join(first.identity)}, not by the key"
            return reason, f"Make that the load.key, or have the table's owner run: {statements}"
        reason = f"{first.sql_name} has no replica identity, so publishing it would make its updates and deletes fail"
        return reason, f"Give it a primary key, or have its owner run: {statements}"


def describe_tables(engine: Engine, tables: Sequence[TableRef]) -> dict[TableRef, PublishedTable]:
    """Without those that were dropped meanwhile."""
    by_name = {engine.quote_table(table): table for table in tables}
    trees = defaultdict(list)
    for name, *row in engine.query(_RELATIONS_QUERY, [list(by_name)]):
        trees[by_name[name]].append(Relation(*row))
    columns_by_oid = defaultdict(list)
    for oid, *row in engine.query(_COLUMNS_QUERY, [[relations[0].oid for relations in trees.values()]]):
        columns_by_oid[oid].append(row)
    described = {}
    for table, relations in trees.items():
        columns = columns_by_oid[relations[0].oid]
        storage = [(relation.oid, relation.storage) for relation in relations]
        described[table] = PublishedTable(
            relations,
            columns=[name for name, *_ in columns],
            unfit_for_key=[name for name, is_unfit, *_ in columns if is_unfit],
            fingerprint=digest(f"{storage} {columns}"),
        )
    return described
