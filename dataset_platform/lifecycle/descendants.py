"""The datasets that are built from one, directly or not, and how an erasure can reach each of them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

import polars as pl

from dataset_platform.config.project import Declaration, ProjectConfig, in_order
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.matching import Matcher, matcher_of
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.backups import backups
from dataset_platform.store.snapshot import Snapshot

MOST_COMPOUND_KEYS = 200
MOST_WAYS = 64


@dataclass(frozen=True)
class Descendant:
    dataset: Declaration
    can_rebuild: bool
    where: str | None
    """The erasure's condition in its own columns, if those are plain copies."""
    is_exact: bool
    """Whether that finds every row which came from the erased ones."""

    def note(self) -> str:
        name, kept = self.dataset.id, [backup.name for backup in backups(self.dataset.table_folder)]
        if self.can_rebuild and (self.where or not kept):
            return f"{name} is built anew, and loses its old versions."
        if self.can_rebuild:
            return f"{name} is built anew, and loses its old versions. Not reached: its backups {', '.join(kept)}."
        if self.where and not self.is_exact:
            reason = "It lacks the condition's columns or the key, so rows from earlier versions of those may stay."
            return f"{name} loses the rows that are known to come from those, and its old versions. {reason}"
        if self.where:
            return f"{name} loses the rows that came from those, and its old versions."
        return f"Not reached: {name}, which keeps earlier results without the condition's columns. Erase there too."


def descendants(root: Declaration, matcher: Matcher) -> tuple[list[Descendant], list[str]]:
    """Those that have a table, each after its inputs; and the ids of the tables that are out of reach."""
    ids, valid, ungranted = root.project.readers_of(root.id), [], set()
    lenient = ProjectConfig(root.project.root, needs_grants=False)
    for name in ids:
        ids += [reader for reader in root.project.readers_of(name) if reader not in ids]
        try:
            valid.append(root.project.dataset(name))
        except ConfigError:
            with suppress(ConfigError):
                valid.append(lenient.dataset(name))
                ungranted.add(name)
    unreached = _strays(root, valid, ids)
    if not valid:
        return [], unreached
    from dataset_platform.sources.derived.lineage import lineage_of
    from dataset_platform.sources.derived.standing import Standing

    found, copies = [], {(root.id, name): name for name in matcher.columns}
    needed = set(matcher.names)
    for dataset in in_order(valid):
        if (snapshot := Snapshot(dataset.table_folder)).version < 0:
            continue
        names: dict[str, list[str]] = defaultdict(list)
        for name, origin in lineage_of(dataset, snapshot.columns).items():
            # A column that other datasets fill too may have the same value for someone else.
            roots = {copies.get(column) for column in origin.columns}
            if origin.is_copy and len(roots) == 1 and (theirs := roots.pop()):
                copies[dataset.id, name] = theirs
                names[theirs].append(name)
        standing, where = Standing(dataset, snapshot), None
        with suppress(ConfigError):
            # A join of a dataset with itself copies a column twice.
            ways = islice(product(*(names[name] for name in needed & names.keys())), MOST_WAYS)
            conditions = (_condition(matcher, dict(zip(needed & names.keys(), way, strict=True))) for way in ways)
            text = " OR ".join(dict.fromkeys(filter(None, conditions)))
            where = matcher_of(text, dataset.config, snapshot.columns).sql if text else None
        is_exact = needed <= names.keys() and not _takes_nulls(matcher)
        # Without its grant, a rebuild would hand it the rows that have come since.
        can_rebuild = standing.has_all_inputs and standing.loss is None and dataset.id not in ungranted
        if dataset.id in ungranted and not where:
            unreached.append(dataset.id)
        else:
            found.append(Descendant(dataset, can_rebuild, where, is_exact))
    return found, unreached


def _strays(root: Declaration, valid: list[Declaration], readers: list[str]) -> list[str]:
    """Tables built from these whose YAML is wrong or gone. Where it cannot be read, their ledgers tell."""
    project, sources = root.project, {Snapshot(each.table_folder).table_id for each in (root, *valid)}
    sound = {each.id.lower() for each in (*project.datasets()[0], *valid)}
    found, tables = set[str](), dict[str, tuple[str, set[str]]]()
    for folder in project.lake.glob("[0-9A-Za-z]*"):
        if folder.name.lower() in sound or not (folder / "_ledger").is_dir():
            continue
        found |= {folder.name} & set(readers)
        with suppress(PlatformError, OSError):  # a damaged table elsewhere must not stand in the way
            table = Snapshot(folder)
            read = table.ledger.state.consumption
            tables[folder.name] = (table.table_id, set(read.positions if read else ()))
    while more := [name for name, (_, inputs) in tables.items() if name in found or inputs & sources]:
        found |= set(more)
        sources |= {tables.pop(name)[0] for name in more}
    return sorted(found)


def _takes_nulls(matcher: Matcher) -> bool:
    """Then it would also take the rows that an outer join has left empty, which came from nobody."""
    return bool(matcher.matches(pl.DataFrame({BATCH: [None]})).item())


def _condition(matcher: Matcher, names: dict[str, str]) -> str | None:
    """`names` are the descendant's columns, by the columns that they copy."""
    import sqlglot
    from sqlglot import exp

    parts = []
    if matcher.sql and set(matcher.condition.meta.root_names()) <= names.keys() and not _takes_nulls(matcher):
        with suppress(sqlglot.errors.SqlglotError):
            text = matcher.sql
            for column in sorted(sqlglot.parse_one(text).find_all(exp.Column), key=lambda c: -c.this.meta["start"]):
                text = f'{text[: column.this.meta["start"]]}"{names[column.name]}"{text[column.this.meta["end"] + 1 :]}'
            parts.append(f"({text}\n)")
    keys = matcher.keys
    if (
        keys is not None
        and set(keys.columns) <= names.keys()
        and (keys.width == 1 or keys.height <= MOST_COMPOUND_KEYS)
    ):
        literals = {f'"{names[values.name]}"': _literals(values) for values in keys.unique()}
        if keys.width == 1:
            parts += [f"{name} IN ({', '.join(values)})" for name, values in literals.items() if values]
        else:
            rows = zip(*literals.values(), strict=True)
            parts += ["(" + " AND ".join(map("{} = {}".format, literals, row)) + ")" for row in rows]
    return " OR ".join(parts) or None


def _literals(values: pl.Series) -> list[str]:
    text = values.cast(pl.String)
    return (text if values.dtype.is_numeric() else "'" + text.str.replace_all("'", "''") + "'").to_list()
